"""Winograd's minimal filtering: m outputs of a kernel of r taps take m + r - 1 products, and not m * r.

A tile of the input and the kernel are each evaluated as polynomials at a few points, multiplied there, and the
outputs are interpolated. Over many channels, the products at each point are one matrix product.
"""

import math
from typing import NamedTuple

import numpy as np

from optimizer.algebra.weights import own_weight
from optimizer.ir import Array, Node, Value
from optimizer.ir.dtypes import FLOAT
from optimizer.ir.settings import Window
from optimizer.rewrite import Builder, op, rule, variables

(x,) = variables("x")

_POINTS = (0, 1, -1, 0.5, -2, 2, -0.5)  # and infinity. These keep the rounding error near that of a plain sum
_COPY_COST = 60  # what moving an entry through the steps costs, in multiplications
_WORTHWHILE = 0.7
_FEWEST_TILES = 12  # the kernel grows, and fewer tiles than this do not pay for reading it
_LARGEST_KERNEL_BYTES = 16 << 20


class Transform(NamedTuple):
    """outputs = interpolate @ ((of_kernel @ kernel) * (of_input @ tile))"""

    of_input: Array
    of_kernel: Array
    interpolate: Array

    @staticmethod
    def of(outputs: int, taps: int) -> "Transform":
        size = outputs + taps - 1

        def evaluation(coefficients: int) -> Array:
            finite = np.vander(np.array(_POINTS[: size - 1], np.float64), coefficients, increasing=True)
            return np.vstack([finite, np.eye(coefficients)[-1]])

        return Transform(np.linalg.inv(evaluation(size)).T, evaluation(taps), evaluation(outputs).T)

    def by(self, other: "Transform") -> "Transform":
        return Transform(*map(np.kron, self, other))


@rule(op.Conv(x, group=1), since_opset=11, dtypes={FLOAT}, default=False)
def convolve_by_winograd(build: Builder, node: Node, x: Value) -> Value | None:
    """A 3x3 kernel, or a wide one along one axis, takes under half the multiplications in Winograd's form."""
    window, weight = Window.of(node), own_weight(node)
    if len(window.kernel) != 2 or window.pads is None or {*window.strides, *window.dilations} != {1}:
        return None
    longest = 8 if 1 in window.kernel else 6  # rounding errors multiply across axes
    steps = [1 if taps == 1 else longest + 1 - taps for taps in window.kernel]
    if min(steps) < 1 or not _pays(node, window, steps):
        return None
    transform = Transform.of(steps[0], window.kernel[0]).by(Transform.of(steps[1], window.kernel[1]))
    (maps, channels), points = weight.static_shape[:2], len(transform.of_input)
    kernel = build.derive(
        lambda array: transform.of_kernel @ array.reshape(maps * channels, -1).T,
        weight,
        shape=(points * maps, channels, 1, 1),
    )
    rows, columns = (_Axis(build, x, window, axis, steps[axis]) for axis in (0, 1))

    pads = build.Concat([0, *window.pads[:2], 0, 0], rows.padding, columns.padding, [0], axis=0)
    padded = build.Pad(build.Transpose(x, perm=[0, 2, 3, 1]), pads)
    pixels = _regrouped(build, padded, build.Mul(rows.padded, columns.padded), channels)
    count = build.Mul(rows.tiles, columns.tiles)
    tiles = build.Gather(pixels, _tile_indices(build, rows, columns, points), axis=1)
    evaluated = _regrouped(build, build.MatMul(transform.of_input, tiles), 1, count, points * channels)
    products = build.Conv(build.Transpose(evaluated, perm=[0, 3, 1, 2]), kernel, _bias(node, transform), group=points)
    products = _regrouped(build, build.Transpose(products, perm=[0, 2, 3, 1]), count, points, maps)
    outputs = _regrouped(build, build.MatMul(transform.interpolate, products), build.Mul(count, math.prod(steps)), maps)
    return build.Transpose(build.Gather(outputs, _output_indices(build, rows, columns), axis=1), perm=[0, 3, 1, 2])


def _regrouped(build: Builder, batch: Value, *sizes: Value | int) -> Value:
    """Each size is spelt out, as a -1 cannot be worked out for an empty batch."""
    entries = (build.Unsqueeze(size, axes=[0]) if isinstance(size, Value) else [size] for size in sizes)
    return build.Reshape(batch, build.Concat([0], *entries, axis=0))


def _pays(node: Node, window: Window, steps: list[int]) -> bool:
    maps, channels = node[1].static_shape[:2]
    outputs, points = math.prod(steps), math.prod(step + taps - 1 for step, taps in zip(steps, window.kernel))
    direct = outputs * math.prod(window.kernel) * channels * maps
    cost = points * (channels * maps + channels * (points + _COPY_COST) + maps * (outputs + _COPY_COST))
    sizes = [size for size in node.output.shape[2:] if isinstance(size, int)]
    if len(sizes) == 2:
        tiles = math.prod(-(-size // step) for size, step in zip(sizes, steps))
        if tiles < _FEWEST_TILES:
            return False
        direct = direct * math.prod(sizes) // (tiles * outputs)
    fits = points * channels * maps * 4 <= _LARGEST_KERNEL_BYTES and channels % 16 == maps % 16 == 0
    return fits and cost < _WORTHWHILE * direct


def _bias(node: Node, transform: Transform) -> Array | None:
    """The product at the point 1 goes into every output unscaled, so the bias can be added to it alone."""
    bias = node.input("B")
    return None if bias is None else np.kron((transform.interpolate == 1).all(axis=0), bias.array)


class _Axis:
    """Sizes along one axis, as nodes. Where they are static, they fold."""

    def __init__(self, build: Builder, x: Value, window: Window, axis: int, step: int) -> None:
        assert window.pads is not None
        before, after = window.pads[axis::2]
        self.step, self.tile_size = step, step + window.kernel[axis] - 1
        self.outputs = build.Add(build.Gather(build.Shape(x), 2 + axis), before + after + 1 - window.kernel[axis])
        self.tiles = build.Div(build.Add(self.outputs, step - 1), step)
        self.covered = build.Mul(self.tiles, step)
        self.padding = build.Unsqueeze(build.Add(build.Sub(self.covered, self.outputs), after), axes=[0])
        self.padded = build.Add(self.covered, window.kernel[axis] - 1)


def _tile_indices(build: Builder, rows: _Axis, columns: _Axis, points: int) -> Value:
    """For each tile, where its pixels are in the padded image."""
    down, across = (build.Range(0, axis.covered, axis.step) for axis in (rows, columns))
    corners = build.Reshape(build.Add(build.Unsqueeze(build.Mul(down, columns.padded), axes=[1]), across), [-1, 1])
    row, column = np.divmod(np.arange(points), columns.tile_size)
    return build.Add(corners, build.Add(build.Mul(row, columns.padded), column))


def _output_indices(build: Builder, rows: _Axis, columns: _Axis) -> Value:
    """For each pixel of the result, where it is among the outputs of all tiles."""
    per_tile = rows.step * columns.step
    offsets = []
    for axis, tile_stride, stride in ((rows, build.Mul(columns.tiles, per_tile), columns.step), (columns, per_tile, 1)):
        positions = build.Range(0, axis.outputs, 1)
        tile, within = build.Div(positions, axis.step), build.Mod(positions, axis.step)
        offsets.append(build.Add(build.Mul(tile, tile_stride), build.Mul(within, stride)))
    return build.Add(build.Unsqueeze(offsets[0], axes=[1]), offsets[1])
