"""Run the pipeline and verify its result. If a rule breaks the model, find the rule and do without it."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from zoosmith.optimizer.driver import pipeline
from zoosmith.optimizer.errors import ModelError, RuleError
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.report.outcome import NAMES_TAKEN_FOR_EQUAL, Outcome, PassStats, Repair, Tuning, Verdict
from zoosmith.optimizer.rewrite.rules import Pass

MAX_REPAIRS = 5
_ANNOTATING = "annotate_distinct_dimensions"


class PassExecutor(Protocol):
    """Holds one model as it goes from pass to pass: live for the command line, as cached snapshots for a flow."""

    def restart(self) -> None:
        """Go back to the source."""

    def run(self, pass_: Pass, options: Options) -> PassStats:
        """`pipeline.run_pass` on the current state. After a `RuleError` comes a `restart`."""

    def write(self) -> Verdict | None:
        """Write the current state as a draft that will not be verified. A mismatch if a weight cannot be computed."""

    def verify(self, options: Options) -> Verdict:
        """Write the current state as a draft, and verify that against the source."""

    def reproduce(self, pass_: Pass, rule: str, options: Options) -> str:
        """`reproducer.reproduce` on the current state, which that uses up: next comes a `restart`."""


def optimize(executor: PassExecutor, options: Options, *, verify: bool = True, tuning: Tuning | None = None) -> Outcome:
    """Afterwards a publishable result is the executor's current state, and its last draft."""
    options = tuning.applied_to(options) if tuning else options
    repairs: list[Repair] = []
    while True:
        attempt = _Attempt(executor, replace(options, skip=options.skip | {repair.rule for repair in repairs}), verify)
        may_repair = len(repairs) < MAX_REPAIRS
        try:
            attempt.run()
        except RuleError as error:
            if not may_repair or not _can_skip(error.rule, attempt.options):
                raise ModelError(str(error)) from error
            repairs.append(attempt.repair(len(attempt.history), error.rule, error.reason))
            continue
        verdict = attempt.check()
        if verdict and verdict.reason.endswith(NAMES_TAKEN_FOR_EQUAL) and _ANNOTATING not in options.enable:
            options = replace(options, enable=options.enable | {_ANNOTATING})
            continue
        repair = (
            attempt.find_culprit(verdict.reason) if verdict and verdict.status == "mismatch" and may_repair else None
        )
        if repair is None:
            return Outcome(attempt.history, verdict, repairs, tuning)
        repairs.append(repair)


class _Attempt:
    """One run of the pipeline, any beginning of which can be played again."""

    def __init__(self, executor: PassExecutor, options: Options, verify: bool) -> None:
        self.executor = executor
        self.options = options
        self.verify = verify
        self.passes: list[Pass] = []
        """Longer than the history by one if a pass raised."""
        self.history: list[PassStats] = []

    def run(self) -> None:
        def run_pass(pass_: Pass) -> PassStats:
            self.passes.append(pass_)
            self.history.append(self.executor.run(pass_, self.options))
            return self.history[-1]

        self.executor.restart()
        pipeline.run_pipeline(run_pass, self.options)

    def check(self) -> Verdict | None:
        return self.executor.verify(self.options) if self.verify else self.executor.write()

    def find_culprit(self, reason: str) -> Repair | None:
        """None if the fault lies in what cannot be left out."""
        suspects = [index for index, stats in enumerate(self.history[:-1]) if stats.rule_counts or not index]
        index = suspects[_first(suspects, self._breaks)]
        pass_, fired = self.passes[index], self.history[index].rule_counts
        # Rules are let in one after another, so one is found even where two are wrong.
        rules = [step.name for step in pass_.steps if step.name in fired] or [pass_.name]
        rule = rules[_first(range(len(rules)), lambda last: self._breaks(index, without=rules[last + 1 :]))]
        return self.repair(index, rule, reason) if _can_skip(rule, self.options) else None

    def repair(self, index: int, rule: str, reason: str) -> Repair:
        self._replay(index)
        pass_ = self.passes[index]
        return Repair(pass_.name, rule, reason, self.executor.reproduce(pass_, rule, self.options))

    def _breaks(self, index: int, without: Sequence[str] = ()) -> bool:
        """Whether the model is wrong if the pipeline is cut short after this pass."""
        self._replay(index)
        left_out = [rule for rule in without if _can_skip(rule, self.options)]
        try:
            self.executor.run(self.passes[index], replace(self.options, skip=self.options.skip.union(left_out)))
            self.executor.run(self.passes[-1], self.options)  # only a finished model can be written
        except RuleError:
            return True
        verdict = self.check()
        return verdict is not None and verdict.status == "mismatch"

    def _replay(self, count: int) -> None:
        self.executor.restart()
        for pass_, stats in zip(self.passes[:count], self.history):
            if stats.changed:
                self.executor.run(pass_, self.options)


def _first(candidates: Sequence[int], is_broken: Callable[[int], bool]) -> int:
    """The position of the first broken candidate. The last is known to be broken, so it is never tried."""
    return bisect_left(candidates, True, hi=max(len(candidates) - 1, 0), key=is_broken)


def _can_skip(name: str, options: Options) -> bool:
    try:
        pipeline.check_skip(frozenset({name}))
    except ModelError:
        return False
    return name not in options.skip
