"""Whether a model's outputs agree with the original's, allowing for what rounding does to the original itself."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from zoosmith.optimizer.verify.cases import Case
from zoosmith.optimizer.verify.checkpoints import INNER
from zoosmith.optimizer.verify.compare import Comparison, compare, distance
from zoosmith.optimizer.verify.probe import PREFIX
from zoosmith.optimizer.verify.running import Outputs, Refusal, Runs
from zoosmith.optimizer.verify.saturation import Logits
from zoosmith.optimizer.verify.tolerance import Tolerance

_COMPARABLE = 10
"""How many times as far as the disturbed original a result may move, if it agrees piece by piece."""


class Conclusion(Exception):
    """The trial is over, and the result is not verified."""

    def __init__(self, status: Literal["mismatch", "unverified"], reason: str) -> None:
        self.status = status
        self.reason = reason


def refused(refusal: Refusal, case: Case | None, setting: str = "") -> Conclusion:
    """What follows if the result does not load, or does not run on a case."""
    if "bad_alloc" in str(refusal):
        raise MemoryError(str(refusal))  # no rule is to blame
    return Conclusion("mismatch", f"{setting}the result does not run{f' on {case}' if case else ''}: {refusal}")


Jitter = Iterator[tuple[int, Outputs]]
"""Runs of the disturbed original, each with the index of its case. All cases come once before any comes again."""


class Findings(NamedTuple):
    runs: Runs
    comparisons: list[dict[str, Comparison]]
    """For each run, by output."""

    @property
    def failing(self) -> list[int]:
        return [index for index, each in enumerate(self.comparisons) if any(c.fault for c in each.values())]

    def faults(self) -> Iterator[tuple[int, str, Comparison]]:
        return ((i, name, c) for i, each in enumerate(self.comparisons) for name, c in each.items() if c.fault)


class Agreement:
    def __init__(
        self,
        cases: Sequence[Case],
        jitter: Jitter,
        logits: Logits,
        tolerance_of: Callable[[str, Runs], Tolerance],
        ignored: Collection[str] = (),
    ) -> None:
        """`jitter` is drawn from only if there is a difference to account for, and no more often than that takes."""
        self.worst: dict[str, Comparison] = {}
        """By output, over all that has agreed, or has been concluded not to."""
        self.dropped: set[int] = set()
        self._cases = cases
        self._logits = logits
        self._expected = [logits.completed(case.expected) for case in cases]
        self._jitter = jitter
        self._tolerance_of = tolerance_of
        self._ignored = ignored
        self._disturbed: list[tuple[int, Outputs]] = []

    @property
    def took_allowance(self) -> bool:
        return any(comparison.allowance for comparison in self.worst.values())

    def compare(self, actual: Runs, expected: Runs | None = None) -> Findings:
        """Within the tolerance alone. There may be fewer runs than cases."""
        wanted, runs = self._expected if expected is None else self._completed(expected), self._completed(actual)
        found = Findings(runs, list(map(self._compare, wanted, runs)))
        self.drop(found, ())
        for name, comparison in (item for each in found.comparisons for item in each.items() if not item[1].fault):
            self._record(name, comparison)
        return found

    def drop(self, found: Findings, indices: Iterable[int]) -> None:
        """These cases count no longer."""
        self.dropped.update(indices)
        for index in self.dropped.intersection(range(len(found.comparisons))):
            found.comparisons[index] = {}

    def is_like_rounding(self, found: Findings, peer: Runs = ()) -> bool:
        """Whether rounding moves the original about as far, on some case. `peer` are other runs of the original."""
        owed: dict[str, float] = {}
        for index, name, _ in found.faults():
            owed[name] = max(owed.get(name, 0), distance(self._expected[index][name], found.runs[index][name]))
        for index, outputs in self._draws(peer):
            moved = {name: distance(self._expected[index][name], outputs[name]) for name in owed if name in outputs}
            if not (owed := {name: far for name, far in owed.items() if far > _COMPARABLE * moved.get(name, 0)}):
                return True
        return False

    def excuse(self, found: Findings, share: float) -> None:
        """For differences that are rounding, amplified. `share` of the tolerance is what the pieces use."""
        for _, name, comparison in found.faults():
            self._record(name, Comparison("", comparison.max_error, share, comparison.max_error or 1.0))

    def require(self, found: Findings, setting: str = "", peer: Runs = ()) -> None:
        """Entry by entry, within the tolerance and what rounding does to that entry of the original."""
        disturbed: list[list[Outputs]] = [[] for _ in self._cases]
        for index, outputs in self._draws(peer) if found.failing else ():
            disturbed[index].append(outputs)
            if index in found.failing:
                found.comparisons[index] = self._compare(self._expected[index], found.runs[index], *disturbed[index])
            if not found.failing:
                break
        for name, comparison in (item for each in found.comparisons for item in each.items()):
            self._record(name, comparison)
        for index, name, comparison in sorted(found.faults(), key=self._telling_first):
            reason = f"{setting}{name.removeprefix(PREFIX)} {comparison.fault} on {self._cases[index]}"
            if comparison.is_in_doubt:
                remedy = "rounding alone moves the original as far, so supply samples on which it is steady"
                raise Conclusion("unverified", f"{reason}; {remedy}")
            raise Conclusion("mismatch", reason)

    def _telling_first(self, fault: tuple[int, str, Comparison]) -> tuple[bool, bool, bool]:
        index, name, comparison = fault
        return comparison.is_in_doubt, self._cases[index].is_forced, name.startswith(INNER)

    def _draws(self, peer: Runs) -> Jitter:
        yield from (*enumerate(self._completed(peer)), *self._disturbed)
        for index, outputs in self._jitter:
            self._disturbed.append((index, self._logits.completed(outputs)))
            yield self._disturbed[-1]

    def _completed(self, runs: Runs) -> Runs:
        return list(map(self._logits.completed, runs))

    def _compare(self, expected: Outputs, actual: Outputs, *others: Outputs) -> dict[str, Comparison]:
        found = {}
        for name in (name for name in actual if name in expected and name not in self._ignored):
            tensors, wanted = actual[name], expected[name]
            if name.startswith(INNER) and [each.shape for each in tensors.values()] != [
                each.shape for each in wanted.values()
            ]:
                continue  # one may be broadcast later
            if tensors.keys() != wanted.keys():
                found[name] = Comparison(f"held {len(wanted)} tensors and holds {len(tensors)}")
                continue
            parts = (
                compare(
                    wanted[at],
                    data,
                    self._tolerance_of(name, self._expected),
                    [o[name][at] for o in others if at in o.get(name, ())],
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


def _severity(comparison: Comparison) -> tuple[bool, bool, float]:
    return bool(comparison.fault), not comparison.is_in_doubt, comparison.share
