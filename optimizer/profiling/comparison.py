"""One or two models' profiles, side by side."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from zoosmith.optimizer.algebra.partition import Partition
from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.profiling.attribution import Attributed
from zoosmith.optimizer.profiling.profiler import Profiler, WarmUp
from zoosmith.optimizer.report.lineage import Lineage
from zoosmith.optimizer.runtime import latency
from zoosmith.optimizer.runtime.subject import Subject
from zoosmith.optimizer.verify import accepted_feeds
from zoosmith.optimizer.verify.probe import Probe
from zoosmith.optimizer.verify.running import Refusal, refusing

_SECONDS = 1.0
_MOST_OVERHEAD = 2e-6  # that the profiler adds to a kernel
_WARM_UP = WarmUp(_SECONDS, 3, 20)
_ADDED = "(added or renamed by the runtime)"


@dataclass(frozen=True)
class Row:
    name: str
    seconds: list[float]
    """For each model."""
    kernels: list[int]


@dataclass(frozen=True)
class Profile:
    inputs: dict[str, list[int]]
    seconds: list[float]
    """Of a whole run of each model, without the profiler. The operators add up to it, and so do the nodes."""
    operators: list[Row]
    nodes: list[Row]


def compare(subject: Subject, other: Path | None, lineage: Lineage | None, options: Options) -> Profile:
    """With the other's `lineage`, its kernels count for the original's nodes that they stand for."""
    feed = accepted_feeds(
        subject.path,
        subject.checks,
        input_shapes=options.input_shapes,
        equal_dims=options.equal_dims,
        samples=subject.samples,
        may_enlarge=True,
    )[0]
    runs, profilers = [], []
    for model in filter(None, [subject.path, other]):
        profilers.append(Profiler(Probe(model), feed, options.threads, subject.checks.custom_op_libraries))
        try:
            with refusing():
                runs.append(profilers[-1].open(_WARM_UP))
        except Refusal as refusal:
            raise ModelError(f"{model} does not run: {refusal}") from None
    timing = latency.alternate(runs[0], runs[-1], latency.clock_for(options.threads), _SECONDS, is_warm=True)
    seconds = median(timing[0])
    return side_by_side(profilers, feed, [seconds, seconds * latency.slowdown([timing])][: len(runs)], lineage)


def side_by_side(
    profilers: Sequence[Profiler], feed: Mapping[str, Any], seconds: list[float], lineage: Lineage | None
) -> Profile:
    sides = [scaled(profiler.kernels(), measured) for profiler, measured in zip(profilers, seconds)]
    operators = _rows(sides, [[each.kernel.op for each in side] for side in sides])
    shapes = {name: list(getattr(data, "shape", ())) for name, data in feed.items()}
    return Profile(shapes, seconds, operators, _rows(sides, _node_labels(sides, lineage)))


def scaled(kernels: Sequence[Attributed], seconds: float) -> list[Attributed]:
    """The profiler reads the wall clock, so it gives only each kernel's share of the `seconds` that were measured.

    Its own cost is the same for each kernel, and goes first. Otherwise it would swell the cheap ones.
    """
    if not kernels:
        return []
    times = [each.kernel.seconds for each in kernels]
    overhead = max(0, min(_MOST_OVERHEAD, *times, (sum(times) - seconds) / len(times)))
    shares = [time - overhead for time in times] if any(times) else [1.0] * len(times)
    scale = seconds / sum(shares)
    return [Attributed(kernel._replace(seconds=share * scale), node) for (kernel, node), share in zip(kernels, shares)]


def abridged(rows: Sequence[Row], count: int) -> list[Row]:
    """The first rows, then one for all others, then the total."""
    rest = rows[count:]
    others = [_sum(f"{len(rest):,} other{'s' * (len(rest) > 1)}", rest)] if rest else []
    return [*rows[:count], *others, _sum("All", rows)] if rows else []


def _sum(name: str, rows: Sequence[Row]) -> Row:
    seconds, kernels = zip(*(row.seconds for row in rows)), zip(*(row.kernels for row in rows))
    return Row(name, list(map(sum, seconds)), list(map(sum, kernels)))


def _node_labels(sides: Sequence[Sequence[Attributed]], lineage: Lineage | None) -> list[list[str]]:
    """Originals that became one node share a row, under the name of the slowest."""
    origins, partition = _origins(lineage), Partition[str]()
    for first, *others in filter(None, origins.values()):
        for name in others:
            partition.join(name, first)
    names = [[each.node or _ADDED for each in side] for side in sides]
    names[1:] = [[(origins.get(name) or [name])[0] for name in side] for side in names[1:]]
    members = defaultdict[str, Counter[str]](Counter)
    for name, each in zip(names[0], sides[0]):
        members[partition.root(name)][name] += round(each.kernel.seconds * 1e9)
    labels = {
        root: f"{its.most_common(1)[0][0]}{f' and {len(its) - 1} more' * (len(its) > 1)}"
        for root, its in members.items()
    }
    return [[labels.get(partition.root(name), name) for name in side] for side in names]


def _origins(lineage: Lineage | None) -> Mapping[str, list[str]]:
    if lineage is None:
        return {}
    return {
        node["name"]: [lineage["originals"][index]["name"] for index in node["origins"]] for node in lineage["nodes"]
    }


def _rows(sides: Sequence[Sequence[Attributed]], labels: Sequence[Sequence[str]]) -> list[Row]:
    """The slowest first."""
    rows: dict[str, Row] = {}
    for column, (side, names) in enumerate(zip(sides, labels)):
        for each, name in zip(side, names):
            row = rows.setdefault(name, Row(name, [0.0] * len(sides), [0] * len(sides)))
            row.seconds[column] += each.kernel.seconds
            row.kernels[column] += 1
    return sorted(rows.values(), key=lambda row: -max(row.seconds))
