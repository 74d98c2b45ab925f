"""The figures that can regress, and how much worse is worse."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import sqlalchemy as sa

from zoosmith.infra.history.records import Kind, ModelRecord, SlowerTest

Result: TypeAlias = sa.Row[Any]
"""A row of `results`, with its latency measurement."""


class Measure(ABC):
    kind: ClassVar[Kind]

    @abstractmethod
    def value(self, result: Result) -> float: ...

    @abstractmethod
    def describe(self, baseline: float, value: float) -> str: ...

    @abstractmethod
    def is_worse(self, result: Result, other: Result) -> bool:
        """By enough to tell someone."""

    def context(self, result: Result) -> str | None:
        """What a result shares with those that it is compared with. None if it has no such figure.

        A new source starts a new baseline, and an unverified result, which may be small because it is wrong, sets
        none for verified ones.
        """
        return None if result.nodes_after is None else f"{result.source_digest} {result.status}"

    def has_regressed(self, result: Result, baseline: Result | None) -> bool:
        return baseline is not None and self.is_worse(result, baseline)

    def may_open(self, result: Result, baseline: Result | None, anything_changed: bool) -> bool:
        return True

    def is_better(self, result: Result, baseline: Result) -> bool:
        """A tie goes to the newer, which keeps the list of what changed since the baseline short."""
        return self.value(result) <= self.value(baseline)

    def facts(self, result: Result, baseline: Result | None) -> dict[str, Any]:
        was, value = self.value(baseline) if baseline else 1.0, self.value(result)
        return {"baseline": was, "value": value, "summary": self.describe(was, value)}


class Bulk(Measure):
    def context(self, result: Result) -> str | None:
        """A tuned model buys speed with nodes and bytes, and by a measurement that may fall either way."""
        return None if result.options.get("target") == "ort-cpu" else super().context(result)


class Nodes(Bulk):
    kind = "nodes"

    def value(self, result: Result) -> float:
        return float(result.nodes_after)

    def describe(self, baseline: float, value: float) -> str:
        return f"{value:,.0f} nodes, up from {baseline:,.0f}"

    def is_worse(self, result: Result, other: Result) -> bool:
        return self.value(result) > self.value(other)


class FileSize(Bulk):
    kind = "size"

    def value(self, result: Result) -> float:
        return float(result.bytes_after)

    def describe(self, baseline: float, value: float) -> str:
        return f"{value:,.0f} bytes, up {value / baseline - 1:.1%} from {baseline:,.0f}"

    def is_worse(self, result: Result, other: Result) -> bool:
        """Most changes to a rule move a few bytes of names."""
        return self.value(result) - self.value(other) > max(0.01 * self.value(other), 1024)


@dataclass(frozen=True)
class Latency(Measure):
    """As a share of the original's, timed in the same rounds: that holds from night to night, and seconds do not."""

    kind = "latency"
    is_slower: SlowerTest

    def value(self, result: Result) -> float:
        return float(result.seconds_after / result.seconds_before)

    def describe(self, baseline: float, value: float) -> str:
        share = f"takes {value:.0%} of the original's time"
        return share if baseline == 1 else f"{share}, up from {baseline:.0%}"

    def is_worse(self, result: Result, other: Result) -> bool:
        return self.is_slower(result.trials, other.trials)

    def context(self, result: Result) -> str | None:
        return f"{super().context(result)} {result.threads} {result.cpu}" if result.trials else None

    def has_regressed(self, result: Result, baseline: Result | None) -> bool:
        accepted_as_slower = baseline is not None and self.is_slower(baseline.trials, None)
        slower_than_original = self.is_slower(result.trials, None) and not accepted_as_slower
        return slower_than_original or super().has_regressed(result, baseline)

    def is_better(self, result: Result, baseline: Result) -> bool:
        """Beyond doubt, or the baseline would drift to the luckiest measurement."""
        return self.is_worse(baseline, result)


@dataclass(frozen=True)
class OptimizerTime(Measure):
    """Timed once, beside other models, so only a doubling counts."""

    kind = "optimizer_time"
    seconds_spent: float
    """Without cache hits. A result's own figure has them at what they once took, which is fit to show a recovery."""

    def value(self, result: Result) -> float:
        return float(result.optimizer_seconds)

    def describe(self, baseline: float, value: float) -> str:
        return f"the passes take {value:.1f} s, up from {baseline:.1f} s"

    def is_worse(self, result: Result, other: Result) -> bool:
        return _has_doubled(self.value(result), self.value(other))

    def may_open(self, result: Result, baseline: Result | None, anything_changed: bool) -> bool:
        """With the same code, libraries and options, it was the machine that was slow."""
        return anything_changed and baseline is not None and _has_doubled(self.seconds_spent, self.value(baseline))


def _has_doubled(seconds: float, baseline: float) -> bool:
    return seconds - baseline > max(baseline, 2.0)


def measures(outcome: ModelRecord, is_slower: SlowerTest) -> tuple[Measure, ...]:
    spent = 0.0 if outcome.cached else sum(pass_.seconds for pass_ in outcome.passes if not pass_.cached)
    return Nodes(), FileSize(), Latency(is_slower), OptimizerTime(spent)
