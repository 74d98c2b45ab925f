"""Every tool's figures on one model. A tool runs when a table first asks for it, and the others share that run."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from original import Feed, Original, speed_up
from printing import naming, paragraph
from tools import Failure, Tool, Usage, metered

from zoosmith.optimizer.verify import accepted_feeds


class Result(NamedTuple):
    nodes: int
    executed: int
    speed_ups: list[float]


@contextmanager
def optimized(tool: Tool, source: Path, *, watched: bool = False) -> Iterator[tuple[Path, Usage]]:
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch, "model.onnx")
        yield result, metered(tool.on(source, result), Path(scratch), watched=watched)


class Race:
    """Results are too large to keep, so `timed` says beforehand on how many inputs each tool's is to be timed."""

    def __init__(self, source: Path, timed: Mapping[Tool, int], feeds: list[Feed] | None = None) -> None:
        self.source, self.name = source, source.parent.name
        self.failures: dict[Tool, str] = {}
        self._timed, self._feeds = timed, feeds
        self._results: dict[Tool, Result] = {}
        self._usages: dict[Tool, Usage] = {}

    @cached_property
    def original(self) -> Original:
        return Original(self.source, self._feeds or accepted_feeds(self.source)[:2])

    def result(self, tool: Tool) -> Result | None:
        """None if the tool is not installed, or its result does not count."""
        if tool.is_installed and tool not in self._results and tool not in self.failures:
            with self.noting_failure(tool):
                self._results[tool] = self._run(tool)
        return self._results.get(tool)

    @contextmanager
    def noting_failure(self, tool: Tool) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            self.failures[tool] = str(failure)

    def usage(self, tool: Tool) -> Usage | None:
        """Also of a run whose result does not count."""
        self.result(tool)
        return self._usages.get(tool)

    def seconds(self, tool: Tool, repeat: int = 1) -> float | None:
        if not self.result(tool):
            return None
        times = [self._usages[tool].seconds, *(self._run_again(tool).seconds for _ in range(repeat - 1))]
        return sorted(times)[repeat // 2]

    def megabytes(self, tool: Tool) -> float | None:
        """The kernel knows the peak of a lone process. That of several together takes a second, watched run."""
        if not self.result(tool):
            return None
        together = self._run_again(tool, watched=True).megabytes if self._usages[tool].had_children else 0
        return max(self._usages[tool].megabytes, together)

    def nodes(self, tool: Tool) -> int | None:
        return (result := self.result(tool)) and result.nodes

    def executed(self, tool: Tool) -> int | None:
        return (result := self.result(tool)) and result.executed

    def speed_up(self, tool: Tool, feed: int = 0) -> float | None:
        result = self.result(tool)
        return result.speed_ups[feed] if result and feed < len(result.speed_ups) else None

    def _run(self, tool: Tool) -> Result:
        original = self.original  # first, so that no tool is the one to read the model from disk
        with optimized(tool, self.source) as (result, usage):
            self._usages[tool] = usage
            original.check(result)
            speed_ups = [speed_up(self.source, result, feed) for feed in original.feeds[: self._timed.get(tool, 0)]]
            return Result(*original.graph_of(result), speed_ups)

    def _run_again(self, tool: Tool, *, watched: bool = False) -> Usage:
        with optimized(tool, self.source, watched=watched) as (_, usage):
            return usage


def print_failures(races: list[Race], tools: Iterable[Tool]) -> None:
    paragraph(
        *(
            naming(f"`{tool.name}` {reason} on", (race.name for race in races if race.failures.get(tool) == reason))
            for tool in tools
            for reason in sorted({race.failures[tool] for race in races if tool in race.failures})
        )
    )
