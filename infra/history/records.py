"""The history's input records, as plain data. Cheap to import."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any, Literal, Self, get_args

from zoosmith.errors import ZoosmithError

Status = Literal["optimized", "unverified", "failed", "removed"]
Publication = Literal["published", "stale", "held", "withheld"]
"""What the destination holds: this result; an earlier one; one that a rollback put back; or nothing."""
Kind = Literal["correctness", "failure", "nodes", "size", "latency", "fidelity", "source", "optimizer_time"]
State = Literal["open", "acknowledged", "accepted", "resolved"]

KINDS: tuple[Kind, ...] = get_args(Kind)
STATES: tuple[State, ...] = get_args(State)
LIVE_STATES: tuple[State, ...] = ("open", "acknowledged")

CORE = "core"
"""Among the fingerprints of passes, the code that all of them share."""
SHARED = ""
"""Among those of a pass's rules, the rest of its code."""

Trials = Sequence[tuple[Sequence[float], Sequence[float]]]
"""For each independent trial, the seconds that the original and the result took, round by round."""
StoredProfile = Mapping[str, Any]
"""The `inputs`' shapes, and rows of `operators` and `nodes`: a `name`, and `seconds` and `kernels` before and after."""
SlowerTest = Callable[[Trials, Trials | None], bool]
"""Is a result slower than that of a baseline or, without one, than its original?"""


def medians(trials: Trials) -> tuple[float, float]:
    """Median seconds of the original and the result. The latter uses per-round ratios, to cancel drift."""
    rounds = [pair for trial in trials for pair in zip(*trial)]
    original = median(before for before, _ in rounds)
    return original, original * median(after / before for before, after in rounds)


class HistoryError(ZoosmithError):
    """The database, or what was asked of it, is at fault. The message is one line for the user, without secrets."""


class DatabaseUnavailable(HistoryError):
    """The database cannot be used now."""


class NotFound(HistoryError):
    pass


@dataclass(frozen=True)
class Run:
    """A release."""

    source: str
    destination: str
    zoo: str | None = None
    """Its name in the configuration. A zoo without one is known by its two addresses, which are absolute."""
    trigger: str = "manual"
    """Or "schedule", or "webhook"."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """Library versions, by name."""
    fingerprints: Mapping[str, str] = field(default_factory=dict)
    """Code hashes by pass name."""
    rule_fingerprints: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By pass and rule."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Those that were given for this run, as JSON."""
    prefect_run_id: str | None = None


@dataclass(frozen=True)
class Figures:
    nodes: int
    bytes: int
    """The total size of the model's files."""
    operators: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class PassRun:
    name: str
    seconds: float
    """For a cache hit, the time of the original run."""
    nodes_before: int
    nodes_after: int
    bytes_before: int
    bytes_after: int
    cached: bool = False
    rule_counts: Mapping[str, int] = field(default_factory=dict)
    rule_seconds: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Check:
    """The worst difference between one output of the result and the original's."""

    output: str
    passed: bool
    max_error: float | None = None
    tolerance_used: float | None = None
    """The error as a fraction of the tolerance."""
    detail: str | None = None


@dataclass(frozen=True)
class TuningTrial:
    """The outcome of one candidate of `ort-cpu`."""

    candidate: str
    result: str
    speed_up: float | None = None
    reason: str = ""


@dataclass(frozen=True)
class RepairRecord:
    """A pass or rule that broke the model and was left out."""

    pass_name: str
    rule: str | None
    reason: str
    reproducer: str | None = None
    """A small model that shows the fault, as ONNX text."""


@dataclass(frozen=True)
class Suspect:
    """A pass or rule that has changed since a baseline."""

    pass_name: str
    rule: str | None
    remedy: Literal["use", "skip", "revert"]
    """What undoes the change."""


@dataclass(frozen=True)
class Inquiry:
    """The suspects of a regression from one baseline, and the code that made that."""

    baseline: int
    suspects: Sequence[Suspect]
    passes: Mapping[str, str]
    core: str
    versions: Mapping[str, str]


@dataclass(frozen=True)
class Experiment:
    """What the passes give with one change since a baseline undone."""

    baseline: int
    suspect: Suspect
    result_digest: str
    nodes_after: int
    bytes_after: int


@dataclass(frozen=True)
class LatencyKey:
    source_digest: str
    """Of the workload: the original, and all that decides the inputs that it is timed on."""
    result_digest: str
    cpu: str
    threads: int
    runtime: str
    """ONNX Runtime's version."""


@dataclass(frozen=True)
class Side:
    """One of the two results in a comparison."""

    nodes: int
    bytes: int
    seconds: float | None = None
    fidelity: float | None = None
    """None if it is exact."""


@dataclass(frozen=True)
class ResultComparison:
    """A new result against a published one."""

    token: str
    """Tells this comparison from any other."""
    new: Side
    old: Side | None = None
    """None if nothing is published."""
    old_model: str | None = None
    """Its name, if that is another, as for the version before in MLflow."""
    is_identical: bool = False
    interface_changes: Sequence[str] = ()
    excesses: Sequence[str] = ()
    """What grew by more than `max_growth`."""

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        sides: dict[str, Any] = {key: content[key] and Side(**content[key]) for key in ("new", "old")}
        return cls(**content | sides)

    @property
    def problems(self) -> list[str]:
        return [*self.interface_changes, *self.excesses]


@dataclass(frozen=True)
class TrialOutcome:
    model: str
    publication: Publication
    error: str | None
    comparison: ResultComparison | None

    @property
    def problems(self) -> list[str]:
        return [self.error] if self.error else self.comparison.problems if self.comparison else []


@dataclass(frozen=True)
class ModelRecord:
    """The outcome of one model in one run."""

    model: str
    """Its result's path below the destination."""
    status: Status
    publication: Publication = "published"
    cached: bool = False
    """Nothing was computed. If the result is already stored, the run only refers to it."""
    source_digest: str | None = None
    result_digest: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """The effective options for this model, as JSON."""
    before: Figures | None = None
    after: Figures | None = None
    seconds: float = 0.0
    error: str | None = None
    """Why it failed or could not be verified, which opens a `failure`. None if verification was turned off."""
    failed_pass: str | None = None
    passes: Sequence[PassRun] = ()
    checks: Sequence[Check] = ()
    repairs: Sequence[RepairRecord] = ()
    tuning: Sequence[TuningTrial] = ()
    latency: LatencyKey | None = None
    """Of a measurement that is already stored."""
    warnings: Sequence[str] = ()
    """For the run's summary. The history does not store them."""
    prefect_run_id: str | None = None
    fidelity: float | None = None
    """To the original. This and its floor are None for an exact result."""
    min_fidelity: float | None = None
    variant: str | None = None
    variant_of: str | None = None
    """The path of a variant's source."""
    comparison: ResultComparison | None = None
    """In a trial, with what is published. In a release, with the result of the source's last version."""
    experiments: Sequence[Experiment] = ()
