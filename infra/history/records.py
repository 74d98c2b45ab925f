"""What the history is told, as plain data. Cheap to import."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from zoosmith.errors import ZoosmithError

Status = Literal["optimized", "unverified", "failed", "removed"]
Publication = Literal["published", "stale", "withheld"]
"""What the destination holds: this result; an earlier one that stands in for it; or nothing of this run's."""
Kind = Literal["correctness", "failure", "nodes", "size", "latency", "optimizer_time"]
State = Literal["open", "acknowledged", "accepted", "resolved"]

KINDS: tuple[Kind, ...] = get_args(Kind)
STATES: tuple[State, ...] = get_args(State)
LIVE_STATES: tuple[State, ...] = ("open", "acknowledged")

Trials = Sequence[tuple[Sequence[float], Sequence[float]]]
"""For each independent trial, the seconds that the original and the result took, round by round."""
SlowerTest = Callable[[Trials, Trials | None], bool]
"""Is a result slower than that of a baseline or, without one, than its original?"""


class HistoryError(ZoosmithError):
    """The database, or what was asked of it, is at fault. The message is one line for the user, without secrets."""


class DatabaseUnavailable(HistoryError):
    """The database cannot be used now."""


class NotFound(HistoryError):
    pass


@dataclass(frozen=True)
class Run:
    source: str
    destination: str
    """With the source, it identifies the zoo. Both are absolute."""
    zoo: str | None = None
    """Its name in the configuration."""
    trigger: str = "manual"
    """Or "schedule", or "webhook"."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """By library."""
    fingerprints: Mapping[str, str] = field(default_factory=dict)
    """Of each pass's own code, by its name, and of the code under all passes, as "core"."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Those given for this run on top of the configuration, as JSON. Each set of them has its own baselines."""
    prefect_run_id: str | None = None


@dataclass(frozen=True)
class Figures:
    nodes: int
    bytes: int
    """Of the model's files."""
    operators: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class PassRun:
    name: str
    seconds: float
    """For a cache hit, what it took when it really ran."""
    nodes_before: int
    nodes_after: int
    bytes_before: int
    bytes_after: int
    cached: bool = False
    rule_counts: Mapping[str, int] = field(default_factory=dict)
    rule_seconds: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Check:
    """How one output of the result compared with the original's, at its worst."""

    output: str
    passed: bool
    max_error: float | None = None
    tolerance_used: float | None = None
    """1 is all of it."""
    detail: str | None = None


@dataclass(frozen=True)
class TuningTrial:
    """What became of one candidate of `ort-cpu`."""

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
class LatencyKey:
    source_digest: str
    result_digest: str
    cpu: str
    threads: int
    runtime: str
    """ONNX Runtime's version."""


@dataclass(frozen=True)
class ModelRecord:
    """What became of one model in one run."""

    model: str
    """Its path below the zoo."""
    status: Status
    publication: Publication = "published"
    cached: bool = False
    """Nothing was computed. If the history knows this result, it only notes that the run had it too."""
    source_digest: str | None = None
    result_digest: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """Those in force for this model, as JSON."""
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
