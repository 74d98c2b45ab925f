"""Run the original and the result, one at a time, and give the verdict."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from operator import itemgetter
from pathlib import Path
from time import perf_counter
from typing import Literal

from optimizer.errors import ModelError
from optimizer.options import Checks
from optimizer.outcome import Difference, Verdict
from optimizer.verify.branches import mark_branches, unreached
from optimizer.verify.cases import GENERATED, Case, Search
from optimizer.verify.compare import Comparison, compare, is_blank
from optimizer.verify.interface import inputs_of, interface_change
from optimizer.verify.jitter import jittered_runs
from optimizer.verify.probe import PREFIX, Probe
from optimizer.verify.randomness import pin_randomness
from optimizer.verify.running import Feed, Outputs, Refusal, Runtime, run
from optimizer.verify.samples import Samples, samples_beside
from optimizer.verify.saturation import Logits

Shapes = Mapping[str, tuple[int, ...]]
Runs = list[Outputs]
"""What one model gave for each case."""

_DEFAULT_CHECKS = Checks()
_OPTIMIZING = "with ONNX Runtime's optimizations on, "


def verify(
    original: Path,
    result: Path,
    checks: Checks = _DEFAULT_CHECKS,
    *,
    input_shapes: Mapping[str, tuple[int, ...]] = {},
    samples: Samples | None = None,
    data_files: Mapping[str, Path] | None = None,
    threads: int = 0,
) -> Verdict:
    """`samples` and `data_files` say where the original's files are, if not beside it. 0 threads is all cores.

    Raises a ModelError if the original cannot even be read.
    """
    started = perf_counter()
    source = Probe(original, data_files)
    try:
        target = Probe(result)
    except ModelError as error:
        return Verdict("mismatch", f"the result cannot be read: {error}")
    if change := interface_change(source.proto, target.proto, input_shapes):
        return Verdict("mismatch", change)
    trial = _Trial(source, target, checks, Runtime(threads, checks.custom_op_libraries))
    verdict = trial.judge(input_shapes, samples_beside(original) if samples is None else samples)
    return replace(verdict, seconds=perf_counter() - started)


def accepted_feeds(
    model: Path,
    checks: Checks = _DEFAULT_CHECKS,
    *,
    input_shapes: Mapping[str, tuple[int, ...]] = {},
    samples: Samples | None = None,
    data_files: Mapping[str, Path] | None = None,
) -> list[Feed]:
    """Inputs that a model runs on, its samples first. Raises a ModelError that says what to supply if there is none."""
    probe = Probe(model, data_files)
    try:
        session = Runtime(0, checks.custom_op_libraries).open(probe, optimize=False)
    except Refusal as refusal:
        raise ModelError(_unloadable(refusal)) from None
    search = Search(probe, inputs_of(probe.proto, input_shapes), checks.sizes, partial(run, session))
    return [case.feed for case in search.find(samples_beside(model) if samples is None else samples)]


class _Conclusion(Exception):
    def __init__(self, status: Literal["mismatch", "unverified"], reason: str) -> None:
        self.status = status
        self.reason = reason


class _Trial:
    def __init__(self, source: Probe, target: Probe, checks: Checks, runtime: Runtime) -> None:
        self.source = source
        self.target = target
        self.checks = checks
        self.runtime = runtime
        self.is_random = pin_randomness(source, target)
        self.logits = Logits(source, target)
        self.cases: list[Case] = []
        self.notes = self.logits.notes
        self.worst: dict[str, Comparison] = {}
        self._disturbed: list[Runs] = []

    def judge(self, input_shapes: Shapes, samples: Samples) -> Verdict:
        try:
            emptiness = self._run_original(input_shapes, samples)
            self._check_result()
            self._check_optimized_result()
            verdict = Verdict("unverified", emptiness) if emptiness else Verdict("verified")
        except _Conclusion as conclusion:
            verdict = Verdict(conclusion.status, conclusion.reason)
        differences = [Difference(name, c.max_error, c.share, c.allowance) for name, c in self.worst.items()]
        return replace(verdict, inputs=list(map(str, self.cases)), differences=differences, notes=self.notes)

    def _run_original(self, input_shapes: Shapes, samples: Samples) -> str | None:
        """Find the cases. Returns why they show nothing, if so."""
        branches = mark_branches(self.source)
        with tempfile.TemporaryDirectory() as folder:
            open_ = partial(
                self.runtime.open, self.source, optimize=False, profile_into=Path(folder) if branches else None
            )
            try:
                session = open_()
                inputs = inputs_of(self.source.proto, input_shapes)
                search = Search(self.source, inputs, self.checks.sizes, lambda feed: run(session, feed))
                self.cases = search.find(samples, is_random=self.is_random)
                if (branches or self.is_random) and search.runs != len(self.cases):
                    # Inputs that were tried and dropped have reached branches, and used up random numbers.
                    session = None
                    session = open_()
                    self.cases = [replace(case, expected=run(session, case.feed)) for case in self.cases]
            except Refusal as refusal:
                raise _Conclusion("unverified", _unloadable(refusal)) from None
            except ModelError as error:
                raise _Conclusion("unverified", f"the original cannot be run: {error}") from None
            self.notes += search.notes
            if branches:
                self.notes += [f"no input reached {label}" for label in unreached(session, branches)]
            session = None
        return self._emptiness(search)

    def _emptiness(self, search: Search) -> str | None:
        blank = [name for name in search.blank_outputs(self.cases) if not name.startswith(PREFIX)]
        is_generated = self.cases[0].origin == GENERATED
        answers = [tensors for case in self.cases for tensors in case.expected.values() if not is_blank(tensors)]
        if blank and (is_generated or not answers):
            return f"the output {blank[0]} is empty or NaN on every input, which shows nothing; {search.remedy}"
        if not any(data.any() for tensors in answers for data in tensors.values()):
            # That is how a detector with outputs of a fixed size answers noise, and it leaves its weights untested.
            if is_generated and any(tensor.data_location for tensor in self.source.constants.values()):
                return f"every output is zero on every input, which shows nothing; {search.remedy}"
            self.notes.append("every output is zero on every input")
        self.notes += [f"the output {name} is empty or NaN on every input" for name in blank]
        return None

    def _check_result(self) -> None:
        try:
            actual = self.runtime.run_all(self.target, self._feeds, optimize=False)
        except Refusal as refusal:
            raise _refused(refusal, "") from None
        self._require_agreement(actual, [], "")

    def _check_optimized_result(self) -> None:
        """The file itself, as users will run it. Only a probe can be made to draw the original's random numbers."""
        try:
            actual = self.runtime.run_all(
                self.target if self.is_random else self.target.path, self._feeds, optimize=True
            )
        except Refusal as refusal:
            if self._optimized_original is not None:
                raise _refused(refusal, _OPTIMIZING) from None
            self.notes.append(f"{_OPTIMIZING}neither model runs: {refusal}")
            return
        if self._agree(self._expected, actual, self._disturbed):
            return
        peer = self._optimized_original
        if peer is not None and self._agree(peer, actual, []):
            self.notes.append(f"{_OPTIMIZING}both models give other results than without, and agree with each other")
        else:
            self._require_agreement(actual, [peer] if peer else [], _OPTIMIZING)

    def _agree(self, expected: Runs, actual: Runs, disturbed: Sequence[Runs]) -> bool:
        found = [item for runs in zip(expected, actual, *disturbed) for item in self._compare(*runs).items()]
        if any(comparison.fault for _, comparison in found):
            return False
        for name, comparison in found:
            self._record(name, comparison)
        return True

    def _require_agreement(self, actual: Runs, peers: list[Runs], setting: str) -> None:
        """The original is disturbed only if there is a difference to account for, and no more often than that takes."""
        while not self._agree(self._expected, actual, self._disturbed + peers):
            if not (more := list(islice(self._jitter, 2))):
                raise self._disagreement(actual, self._disturbed + peers, setting)
            self._disturbed += more

    def _disagreement(self, actual: Runs, disturbed: Sequence[Runs], setting: str) -> _Conclusion:
        faults = []
        for case, *runs in zip(self.cases, actual, *disturbed):
            for name, comparison in self._compare(case.expected, *runs).items():
                self._record(name, comparison)
                if comparison.fault:
                    faults.append((comparison.is_in_doubt, f"{setting}{name} {comparison.fault} on {case}"))
        is_in_doubt, reason = min(faults, key=itemgetter(0))
        if is_in_doubt:
            remedy = "rounding alone moves the original as far, so supply samples on which it is steady"
            return _Conclusion("unverified", f"{reason}; {remedy}")
        return _Conclusion("mismatch", reason)

    def _compare(self, expected: Outputs, actual: Outputs, *disturbed: Outputs) -> dict[str, Comparison]:
        expected, actual, *others = map(self.logits.completed, (expected, actual, *disturbed))
        found = {}
        for output, tensors in actual.items():
            name = output.removeprefix(PREFIX)
            if tensors.keys() != expected[output].keys():
                found[name] = Comparison(f"held {len(expected[output])} tensors and holds {len(tensors)}")
                continue
            parts = (
                compare(
                    expected[output][at],
                    data,
                    self.checks.tolerance,
                    [o[output][at] for o in others if at in o[output]],
                )
                for at, data in tensors.items()
            )
            found[name] = max(parts, key=_severity, default=Comparison())
        return found

    def _record(self, name: str, comparison: Comparison) -> None:
        known = self.worst.get(name, comparison)
        self.worst[name] = Comparison(
            max_error=max(known.max_error, comparison.max_error),
            share=max(known.share, comparison.share),
            allowance=max(known.allowance, comparison.allowance),
        )

    @property
    def _feeds(self) -> list[Feed]:
        return [case.feed for case in self.cases]

    @property
    def _expected(self) -> Runs:
        return [case.expected for case in self.cases]

    @cached_property
    def _optimized_original(self) -> Runs | None:
        try:
            return self.runtime.run_all(self.source, self._feeds, optimize=True)
        except Refusal:
            return None

    @cached_property
    def _jitter(self) -> Iterator[Runs]:
        return jittered_runs(self.source, self.runtime, self._feeds, is_random=self.is_random)


def _severity(comparison: Comparison) -> tuple[bool, bool, float]:
    return bool(comparison.fault), not comparison.is_in_doubt, comparison.share


def _unloadable(refusal: Refusal) -> str:
    if "not a registered function/op" in str(refusal):
        return f"ONNX Runtime lacks an operator of the original ({refusal}); name its custom-operator library"
    return f"ONNX Runtime cannot load the original ({refusal}); only --no-verify will write a result"


def _refused(refusal: Refusal, setting: str) -> _Conclusion:
    if "bad_alloc" in str(refusal):
        raise MemoryError(str(refusal))  # no rule is to blame
    return _Conclusion("mismatch", f"{setting}the result does not run: {refusal}")
