"""Operators' settings in one normal form, for shape inference, evaluation and rules alike."""

from typing import NamedTuple

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir.dims import Dim, Shape
from zoosmith.optimizer.ir.graph import Node, Value

UNBOUNDED = 10**9
"""Exporters write this, or more, for "to the end". No single dimension is taken to exceed it."""


class Cut(NamedTuple):
    """What a Slice takes of one axis. A bound is None where nothing is known of it."""

    start: Dim | None
    end: Dim | None
    step: int

    def indices(self, size: int) -> range:
        start, end, step = self
        if not isinstance(start, int) or not isinstance(end, int) or (step < 0 and end >= UNBOUNDED):
            raise NotKnown("a bound is not constant, or is one that runtimes read differently")
        start, end = (bound + size if bound < 0 else bound for bound in (start, end))
        if step > 0:
            return range(min(max(start, 0), size), min(max(end, 0), size), step)
        return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


def slice_cuts(node: Node) -> dict[int, Cut]:
    """By axis, counted from the front."""
    if node.opset < 10:
        starts, ends = node.get("starts"), node.get("ends")
    else:
        starts, ends = node[1].partial_entries, node[2].partial_entries
    axes = node.get("axes") or range(len(starts))
    steps = node.get("steps") or [1] * len(starts)
    cuts = {axis if axis >= 0 else node[0].axis(axis): Cut(*cut) for axis, *cut in zip(axes, starts, ends, steps)}
    if len(cuts) != len(starts) or 0 in steps:
        raise NotKnown("the Slice is not valid")
    return cuts


def permutation(node: Node) -> tuple[int, ...]:
    """Of a Transpose."""
    return node.get("perm") or tuple(reversed(range(node[0].rank)))


def axes_of(node: Node, rank: int) -> list[int]:
    """The `axes` setting, counted from the front and sorted."""
    axes = node.get("axes", ())
    listed = [axes] if isinstance(axes, int) else axes
    if not all(-rank <= axis < rank for axis in listed):
        raise NotKnown("an axis is out of range")
    return sorted({axis % rank for axis in listed})


def reduced_axes(node: Node) -> list[int]:
    rank = node[0].rank
    if node.op == "GlobalAveragePool":
        return list(range(2, rank))
    return axes_of(node, rank) or ([] if node.get("noop_with_empty_axes") else list(range(rank)))


def reduced_shape(node: Node, keepdims: bool) -> Shape:
    axes = reduced_axes(node)
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(node[0].shape) if keepdims or axis not in axes)


def einsum_terms(node: Node) -> tuple[list[str], str]:
    """The letters of each operand and of the result."""
    operands, arrow, result = node.get("equation").replace(" ", "").partition("->")
    if "." in operands:
        raise NotKnown("the equation has an ellipsis")
    if not arrow:
        result = "".join(sorted(letter for letter in operands.replace(",", "") if operands.count(letter) == 1))
    return operands.split(","), result


def pad_amounts(node: Node) -> tuple[list[Dim | None], list[Dim | None]]:
    """What a Pad adds before and after each axis."""
    pads = list(node.get("pads")) if node.opset < 11 else node[1].partial_entries
    half = len(pads) // 2
    axes = node.get("axes")
    if axes is None:
        return pads[:half], pads[half:]
    before: list[Dim | None] = [0] * node[0].rank
    after = before.copy()
    for axis, first, last in zip(axes, pads, pads[half:]):
        before[node[0].axis(axis)], after[node[0].axis(axis)] = first, last
    return before, after


def kernel_of(convolution: Node) -> Value:
    return convolution[3 if convolution.op == "QLinearConv" else 1]


class Window(NamedTuple):
    """How a convolution or a pool moves over the spatial axes."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[int, ...] | None
    """None where the operator works them out from the input's size."""

    @staticmethod
    def of(node: Node) -> "Window":
        kernel = tuple(node.get("kernel_shape") or kernel_of(node).static_shape[2:])
        ones, no_pads = (1,) * len(kernel), (0,) * (2 * len(kernel))
        pads = {"NOTSET": node.get("pads") or no_pads, "VALID": no_pads}.get(node.get("auto_pad") or "NOTSET")
        return Window(kernel, node.get("strides") or ones, node.get("dilations") or ones, pads)

    @property
    def is_padded(self) -> bool:
        return any(size > 1 for size in self.kernel) if self.pads is None else any(self.pads)

    def reach(self, axis: int) -> int:
        return self.dilations[axis] * (self.kernel[axis] - 1) + 1
