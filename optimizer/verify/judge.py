"""Run the original and the result, one at a time, and give the verdict."""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter

from optimizer.errors import ModelError
from optimizer.options import Checks
from optimizer.outcome import Difference, Verdict
from optimizer.verify.agreement import Agreement, Conclusion
from optimizer.verify.branches import mark_branches, unreached
from optimizer.verify.cases import GENERATED, Case, Search
from optimizer.verify.compare import is_blank
from optimizer.verify.interface import inputs_of, interface_change
from optimizer.verify.jitter import jittered_runs
from optimizer.verify.probe import PREFIX, Probe
from optimizer.verify.quantizers import exposing, held_values, holding, quantized_in_both
from optimizer.verify.randomness import pin_randomness
from optimizer.verify.running import Feed, Refusal, Runs, Runtime, run
from optimizer.verify.samples import Samples, samples_beside
from optimizer.verify.saturation import Logits

Shapes = Mapping[str, tuple[int, ...]]

_DEFAULT_CHECKS = Checks()
_QUICK_SECONDS = 0.05
_OPTIMIZING = "with ONNX Runtime's optimizations on, "
_HOLDING = "with the quantizers fed as in the original, "


def verify(
    original: Path,
    result: Path,
    checks: Checks = _DEFAULT_CHECKS,
    *,
    input_shapes: Mapping[str, tuple[int, ...]] = {},
    equal_dims: Collection[str] = (),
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
    equal_dims: Collection[str] = (),
    samples: Samples | None = None,
    data_files: Mapping[str, Path] | None = None,
    may_enlarge: bool = False,
) -> list[Feed]:
    """Inputs that a model runs on, its samples first. Raises a ModelError that says what to supply if there is none.

    Generated ones are small. With `may_enlarge`, one of a typical size comes first if the model is quick enough for it.
    """
    probe = Probe(model, data_files)
    try:
        session = Runtime(0, checks.custom_op_libraries).open(probe, optimize=False)
    except Refusal as refusal:
        raise ModelError(_unloadable(refusal)) from None
    search = partial(Search, probe, inputs_of(probe.proto, input_shapes), checks.sizes, partial(run, session))
    cases = search().find(samples_beside(model) if samples is None else samples)
    if may_enlarge and cases[0].origin == GENERATED:
        started = perf_counter()
        run(session, cases[0].feed)
        if perf_counter() - started < _QUICK_SECONDS:
            cases = search().find_typical() + cases
    return [case.feed for case in cases]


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

    def judge(self, input_shapes: Shapes, samples: Samples) -> Verdict:
        agreement = None
        try:
            emptiness = self._run_original(input_shapes, samples)
            agreement = self._agreement(self.source, self.cases, self._feeds)
            self._check_result(agreement)
            if agreement.took_allowance:
                self._check_between_quantizers()
            self._check_optimized_result(agreement)
            verdict = Verdict("unverified", emptiness) if emptiness else Verdict("verified")
        except Conclusion as conclusion:
            verdict = Verdict(conclusion.status, conclusion.reason)
        worst = agreement.worst if agreement else {}
        differences = [Difference(name, c.max_error, c.share, c.allowance) for name, c in worst.items()]
        return replace(verdict, inputs=list(map(str, self.cases)), differences=differences, notes=self.notes)

    def _run_original(self, input_shapes: Shapes, samples: Samples) -> str | None:
        """Find the cases. Returns why they show nothing, if so."""
        branches = mark_branches(self.source)
        with tempfile.TemporaryDirectory() if branches else nullcontext() as folder:
            open_ = partial(self.runtime.open, self.source, optimize=False, profile_into=folder)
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
                raise Conclusion("unverified", _unloadable(refusal)) from None
            except ModelError as error:
                raise Conclusion("unverified", f"the original cannot be run: {error}") from None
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
            if is_generated and self.source.has_weights:
                return f"every output is zero on every input, which shows nothing; {search.remedy}"
            self.notes.append("every output is zero on every input")
        self.notes += [f"the output {name} is empty or NaN on every input" for name in blank]
        return None

    def _check_result(self, agreement: Agreement) -> None:
        try:
            actual = self.runtime.run_all(self.target, self._feeds, optimize=False)
        except Refusal as refusal:
            raise _refused(refusal, "") from None
        agreement.require(actual)

    def _check_between_quantizers(self) -> None:
        """Catches the faults that would hide in the allowance which quantized activations need."""
        if not (names := quantized_in_both(self.source, self.target)):
            return
        case = min(self.cases, key=lambda case: case.size)
        try:
            (expected,) = self.runtime.run_all(exposing(self.source, names), [case.feed], optimize=False)
            held = held_values(expected, names)
            source, target = (holding(probe, names, held) for probe in (self.source, self.target))
            actual = self.runtime.run_all(target, [case.feed | held], optimize=False)
        except Refusal as refusal:
            self.notes.append(f"what feeds the quantizers was not compared: {refusal}")
            return
        self._agreement(source, [replace(case, expected=expected)], [case.feed | held]).require(actual, _HOLDING)

    def _check_optimized_result(self, agreement: Agreement) -> None:
        """The file itself, as users will run it. Only a probe can be made to draw the original's random numbers."""
        result = self.target if self.is_random else self.target.path
        try:
            actual = self.runtime.run_all(result, self._feeds, optimize=True)
        except Refusal as refusal:
            if self._run_optimized_original() is not None:
                raise _refused(refusal, _OPTIMIZING) from None
            self.notes.append(f"{_OPTIMIZING}neither model runs: {refusal}")
            return
        if agreement.holds(actual):
            return
        peer = self._run_optimized_original()
        if peer is not None and agreement.holds_between(peer, actual):
            self.notes.append(f"{_OPTIMIZING}both models give other results than without, and agree with each other")
        else:
            agreement.require(actual, _OPTIMIZING, [peer] if peer else [])

    def _run_optimized_original(self) -> Runs | None:
        try:
            return self.runtime.run_all(self.source, self._feeds, optimize=True)
        except Refusal:
            return None

    def _agreement(self, original: Probe, cases: Sequence[Case], feeds: Sequence[Feed]) -> Agreement:
        jitter = jittered_runs(original, self.runtime, feeds, is_random=self.is_random)
        return Agreement(cases, jitter, self.logits, self.checks.tolerance)

    @property
    def _feeds(self) -> list[Feed]:
        return [case.feed for case in self.cases]


def _unloadable(refusal: Refusal) -> str:
    if "not a registered function/op" in str(refusal):
        return f"ONNX Runtime lacks an operator of the original ({refusal}); name its custom-operator library"
    return f"ONNX Runtime cannot load the original ({refusal}); only --no-verify will write a result"


def _refused(refusal: Refusal, setting: str) -> Conclusion:
    if "bad_alloc" in str(refusal):
        raise MemoryError(str(refusal))  # no rule is to blame
    return Conclusion("mismatch", f"{setting}the result does not run: {refusal}")
