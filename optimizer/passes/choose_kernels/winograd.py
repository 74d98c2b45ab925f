"""Convolutions by minimal filtering. Over many channels, the products at each point are one matrix product."""

import math
from collections.abc import Iterator

import numpy as np

from zoosmith.optimizer.algebra.filtering import Transform, fourier, winograd
from zoosmith.optimizer.algebra.images import TO_PIXELS, TO_PLANES, fills_blocks, regrouped, size_of
from zoosmith.optimizer.algebra.weights import own_weight
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.ir.dtypes import FLOAT
from zoosmith.optimizer.ir.settings import Window
from zoosmith.optimizer.rewrite import Builder, op, rule, variables

(x,) = variables("x")

_COPY_COST = 60  # what moving an entry through the steps costs, in multiplications
_WORTHWHILE = 0.7
_FEWEST_TILES = 12  # the kernel grows, and fewer tiles than this do not pay for reading it
_SMALL_KERNEL_BYTES, _LARGE_KERNEL_BYTES = 4 << 20, 16 << 20

Plan = tuple[Transform, Transform]
"""Down the rows, and across the columns."""


@rule(op.Conv(x, group=1), since_opset=11, dtypes={FLOAT}, default=False)
def convolve_by_large_winograd(build: Builder, node: Node, x: Value) -> Value | None:
    """Winograd's form with a kernel of over 4 MB, which only pays if there are many tiles to read it for."""
    plan = _best_plan(node, _LARGE_KERNEL_BYTES)
    return _convolve(build, node, x, plan) if plan and _kernel_bytes(node, plan) > _SMALL_KERNEL_BYTES else None


@rule(op.Conv(x, group=1), since_opset=11, dtypes={FLOAT}, default=False)
def convolve_by_winograd(build: Builder, node: Node, x: Value) -> Value | None:
    """A 3x3 kernel, or a wide one along one axis, takes under half the multiplications in Winograd's form."""
    plan = _best_plan(node, _SMALL_KERNEL_BYTES)
    return plan and _convolve(build, node, x, plan)


def _convolve(build: Builder, node: Node, x: Value, plan: Plan) -> Value:
    window, weight = Window.of(node), own_weight(node)
    maps, channels = weight.static_shape[:2]
    assert window.pads is not None
    transform, bias = plan[0].by(plan[1]), node.input("B")
    points = transform.products
    kernel = build.derive(
        lambda array: transform.of_kernel @ array.reshape(maps * channels, -1).T,
        weight,
        shape=(points * maps, channels, 1, 1),
    )
    rows, columns = (_Axis(build, x, window, axis, plan[axis]) for axis in (0, 1))

    pads = build.Concat([0, *window.pads[:2], 0, 0], rows.padding, columns.padding, [0], axis=0)
    padded = build.Pad(build.Transpose(x, perm=TO_PIXELS), pads)
    pixels = regrouped(build, padded, build.Mul(rows.padded, columns.padded), channels)
    count = build.Mul(rows.tiles, columns.tiles)
    tiles = build.Gather(pixels, _tile_indices(build, rows, columns), axis=1)
    evaluated = regrouped(build, build.MatMul(transform.of_input, tiles), 1, count, points * channels)
    shift = bias and transform.of_bias(bias.array)
    products = build.Conv(build.Transpose(evaluated, perm=TO_PLANES), kernel, shift, group=points)
    products = regrouped(build, build.Transpose(products, perm=TO_PIXELS), count, points, maps)
    outputs = regrouped(build, build.MatMul(transform.interpolate, products), build.Mul(count, transform.outputs), maps)
    return build.Transpose(build.Gather(outputs, _output_indices(build, rows, columns), axis=1), perm=TO_PLANES)


def _best_plan(node: Node, most_bytes: int) -> Plan | None:
    window, (maps, channels, *_) = Window.of(node), node[1].static_shape
    if len(window.kernel) != 2 or window.pads is None or max(window.strides) > 1:
        return None
    if not fills_blocks(channels) or not fills_blocks(maps):
        return None
    plans = (plan for plan in _plans(window) if _kernel_bytes(node, plan) <= most_bytes)
    best = min(plans, key=lambda plan: _share_of_work(node, window, plan), default=None)
    return best if best and _share_of_work(node, window, best) < _WORTHWHILE else None


def _kernel_bytes(node: Node, plan: Plan) -> int:
    return 4 * plan[0].products * plan[1].products * node[1].size(0) * node[1].size(1)


def _plans(window: Window) -> Iterator[Plan]:
    height, width = window.kernel
    if height > 1 and width > 1:
        if max(window.kernel) < 6:  # rounding errors multiply across axes, so tiles are shorter
            yield winograd(6, height), winograd(6, width)
        return
    taps, unchanged = height * width, Transform(*[np.ones((1, 1))] * 3)
    for family, tile in ((winograd, 8), (fourier, 16), (fourier, 24), (fourier, 32)):
        if 1 < taps < tile:
            yield (family(tile, taps), unchanged) if width == 1 else (unchanged, family(tile, taps))


def _share_of_work(node: Node, window: Window, plan: Plan) -> float:
    """Against that of the plain convolution."""
    maps, channels = node[1].static_shape[:2]
    products, tile, outputs = (math.prod(sizes) for sizes in zip(*((t.products, t.tile, t.outputs) for t in plan)))
    work = products * (channels * maps + channels * (tile + _COPY_COST) + maps * (outputs + _COPY_COST))
    tiles, pixels = 1, outputs
    if len(sizes := [size for size in node.output.shape[2:] if isinstance(size, int)]) == 2:
        spans = zip(sizes, plan, window.dilations)
        tiles, pixels = math.prod(-(-size // (t.outputs * gap)) * gap for size, t, gap in spans), math.prod(sizes)
        if tiles < _FEWEST_TILES:
            return math.inf
    return tiles * work / (pixels * math.prod(window.kernel) * channels * maps)


class _Axis:
    """Sizes along one axis, as nodes. Where they are static, they fold.

    The tiles of a dilated kernel have its gaps, so several interleave to cover one span of outputs.
    """

    def __init__(self, build: Builder, x: Value, window: Window, axis: int, transform: Transform) -> None:
        assert window.pads is not None
        self.build, self.step, self.gap = build, transform.outputs, window.dilations[axis]
        (before, after), overlap, span = window.pads[axis::2], window.reach(axis) - 1, self.step * self.gap
        self.within_tile = np.arange(transform.tile) * self.gap
        self.outputs = build.Add(size_of(build, x, 2 + axis), before + after - overlap)
        spans = build.Div(build.Add(self.outputs, span - 1), span)
        self.tiles, covered = build.Mul(spans, self.gap), build.Mul(spans, span)
        self.padding = build.Unsqueeze(build.Add(build.Sub(covered, self.outputs), after), axes=[0])
        self.padded = build.Add(covered, overlap)

    def tile_starts(self) -> Value:
        build = self.build
        span, turn = self._divmod(build.Range(0, self.tiles, 1), self.gap)
        return build.Add(build.Mul(span, self.step * self.gap), turn)

    def output_places(self) -> tuple[Value, Value]:
        """For each output, its tile and its place there."""
        build = self.build
        undilated, turn = self._divmod(build.Range(0, self.outputs, 1), self.gap)
        span, place = self._divmod(undilated, self.step)
        return build.Add(build.Mul(span, self.gap), turn), place

    def _divmod(self, numbers: Value, divisor: int) -> tuple[Value, Value]:
        if divisor == 1:
            return numbers, self.build.constant(0, numbers.dtype)
        return self.build.Div(numbers, divisor), self.build.Mod(numbers, divisor)


def _tile_indices(build: Builder, rows: _Axis, columns: _Axis) -> Value:
    """For each tile, where its pixels are in the padded image."""
    down = build.Unsqueeze(build.Mul(rows.tile_starts(), columns.padded), axes=[1])
    corners = build.Reshape(build.Add(down, columns.tile_starts()), [-1, 1])
    row, column = (grid.ravel() for grid in np.meshgrid(rows.within_tile, columns.within_tile, indexing="ij"))
    return build.Add(corners, build.Add(build.Mul(row, columns.padded), column))


def _output_indices(build: Builder, rows: _Axis, columns: _Axis) -> Value:
    """For each pixel of the result, where it is among the outputs of all tiles."""
    per_tile = rows.step * columns.step
    (tile_row, row), (tile_column, column) = rows.output_places(), columns.output_places()
    down = build.Add(build.Mul(tile_row, build.Mul(columns.tiles, per_tile)), build.Mul(row, columns.step))
    return build.Add(build.Unsqueeze(down, axes=[1]), build.Add(build.Mul(tile_column, per_tile), column))
