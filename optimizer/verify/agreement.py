"""Whether a model's outputs agree with the original's, allowing for what rounding does to the original itself."""

from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Literal

from optimizer.verify.cases import Case
from optimizer.verify.compare import Comparison, compare
from optimizer.verify.probe import PREFIX
from optimizer.verify.running import Outputs, Runs
from optimizer.verify.saturation import Logits


class Conclusion(Exception):
    """The trial is over, and the result is not verified."""

    def __init__(self, status: Literal["mismatch", "unverified"], reason: str) -> None:
        self.status = status
        self.reason = reason


class Agreement:
    def __init__(self, cases: Sequence[Case], jitter: Iterator[Runs], logits: Logits, tolerance: float | None) -> None:
        """`jitter` is drawn from only if there is a difference to account for, and no more often than that takes."""
        self.worst: dict[str, Comparison] = {}
        """By output, over all that has agreed, or has been concluded not to."""
        self._cases = cases
        self._expected = [case.expected for case in cases]
        self._jitter = jitter
        self._logits = logits
        self._tolerance = tolerance
        self._disturbed: list[Runs] = []

    @property
    def took_allowance(self) -> bool:
        return any(comparison.allowance for comparison in self.worst.values())

    def holds(self, actual: Runs) -> bool:
        """By what is known of the original so far."""
        return self._holds(self._expected, actual, self._disturbed)

    def holds_between(self, expected: Runs, actual: Runs) -> bool:
        return self._holds(expected, actual, [])

    def require(self, actual: Runs, setting: str = "", peers: Sequence[Runs] = ()) -> None:
        """`peers` are other runs of the original, which count like disturbed ones."""
        while not self._holds(self._expected, actual, [*self._disturbed, *peers]):
            if (more := next(self._jitter, None)) is None:
                raise self._disagreement(actual, [*self._disturbed, *peers], setting)
            self._disturbed.append(more)

    def _holds(self, expected: Runs, actual: Runs, disturbed: Sequence[Runs]) -> bool:
        found = [item for runs in zip(expected, actual, *disturbed) for item in self._compare(*runs).items()]
        if any(comparison.fault for _, comparison in found):
            return False
        for name, comparison in found:
            self._record(name, comparison)
        return True

    def _disagreement(self, actual: Runs, disturbed: Sequence[Runs], setting: str) -> Conclusion:
        faults = []
        for case, *runs in zip(self._cases, actual, *disturbed):
            for name, comparison in self._compare(case.expected, *runs).items():
                self._record(name, comparison)
                if comparison.fault:
                    faults.append((comparison.is_in_doubt, f"{setting}{name} {comparison.fault} on {case}"))
        is_in_doubt, reason = min(faults, key=itemgetter(0))
        if is_in_doubt:
            remedy = "rounding alone moves the original as far, so supply samples on which it is steady"
            return Conclusion("unverified", f"{reason}; {remedy}")
        return Conclusion("mismatch", reason)

    def _compare(self, expected: Outputs, actual: Outputs, *disturbed: Outputs) -> dict[str, Comparison]:
        expected, actual, *others = map(self._logits.completed, (expected, actual, *disturbed))
        found = {}
        for output, tensors in actual.items():
            name, wanted = output.removeprefix(PREFIX), expected[output]
            if tensors.keys() != wanted.keys():
                found[name] = Comparison(f"held {len(wanted)} tensors and holds {len(tensors)}")
                continue
            parts = (
                compare(wanted[at], data, self._tolerance, [o[output][at] for o in others if at in o[output]])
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
