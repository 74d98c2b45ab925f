"""An input set, with what the original makes of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from zoosmith.optimizer.verify.branches import FLIPS, BranchKey
from zoosmith.optimizer.verify.running import Feed, Outputs

GENERATED = "generated"
_LEAST_SECONDS, _PATIENCE = 8, 20


@dataclass(frozen=True)
class Case:
    origin: str
    feed: Feed
    expected: Outputs
    entered: frozenset[BranchKey] = frozenset()
    seconds: float = 0.0
    """Of CPU time, that the original took."""
    selected: frozenset[BranchKey] = frozenset()
    """Of the sides of a Where that are watched."""

    @property
    def is_forced(self) -> bool:
        """Whether a branch was taken against its condition. No user can give such an input."""
        return FLIPS in self.feed

    @property
    def unforced_feed(self) -> Feed:
        return {name: data for name, data in self.feed.items() if name != FLIPS}

    @property
    def allowed_seconds(self) -> float:
        """For any model that stands in for the original."""
        return _LEAST_SECONDS + _PATIENCE * self.seconds

    @property
    def size(self) -> int:
        return size_of(self.feed)

    def __str__(self) -> str:
        feed = self.unforced_feed.items()
        shapes = [f"{name} {list(data.shape)}" for name, data in feed if isinstance(data, np.ndarray)]
        return f"{self.origin}: {', '.join(shapes[:6])}{', ...' * (len(shapes) > 6)}" if shapes else self.origin


def size_of(feed: Feed) -> int:
    return sum(getattr(data, "size", 0) for data in feed.values())


def in_running_order(cases: Sequence[Case], *, is_random: bool) -> Iterable[tuple[int, Case]]:
    """With their indices. The largest goes first, since the others then fit into the memory that it took.

    A random model has to draw its numbers in the same order as the original did.
    """
    return enumerate(cases) if is_random else sorted(enumerate(cases), key=lambda each: -each[1].size)
