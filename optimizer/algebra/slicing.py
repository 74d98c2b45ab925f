"""Slices whose bounds are known."""

from collections.abc import Mapping
from itertools import accumulate

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.ir.settings import UNBOUNDED, Cut, slice_cuts
from zoosmith.optimizer.rewrite import Builder


def effective_cuts(node: Node) -> dict[int, Cut]:
    """Those that do something."""
    before, after = node[0].shape, node.output.shape
    return {axis: cut for axis, cut in slice_cuts(node).items() if cut.step < 0 or before[axis] != after[axis]}


def single_cut(node: Node) -> tuple[int, range]:
    """The axis and the indices of a Slice that cuts one static axis."""
    cuts = effective_cuts(node)
    if len(cuts) != 1:
        raise NotKnown("the Slice does not cut exactly one axis")
    ((axis, cut),) = cuts.items()
    return axis, cut.indices(node[0].size(axis))


def cut_of(indices: range) -> Cut:
    if not indices:
        return Cut(0, 0, 1)
    return Cut(indices.start, indices.stop if indices.stop >= 0 else -UNBOUNDED, indices.step)


def build_slice(build: Builder, x: Value, cuts: Mapping[int, Cut]) -> Value:
    if not cuts:
        return x
    starts, ends, steps = (list(column) for column in zip(*cuts.values()))
    if not all(isinstance(bound, int) for bound in starts + ends):
        raise NotKnown("the bounds are not constant")
    return build.Slice(x, starts=starts, ends=ends, axes=list(cuts), steps=steps if set(steps) != {1} else None)


def piece_of(part: Value, whole: Value, axis: int) -> range:
    """Which indices of `whole` a value holds."""
    node = part.made_by("Slice", "Split")
    if node is not None and node[0] is whole:
        if node.op == "Slice" and (cut := single_cut(node))[0] == axis:
            return cut[1]
        if node.op == "Split" and whole.axis(node.get("axis")) == axis:
            ends = dict(zip(node.outputs, accumulate(output.size(axis) for output in node.outputs)))
            return range(ends[part] - part.size(axis), ends[part])
    raise NotKnown("the node is no part of a Slice or a Split")
