"""Squeeze and excitation after a 1x1 convolution that widens an image. Most of it can be done on the narrow one."""

import numpy as np

from zoosmith.optimizer.algebra.images import cropped, is_pointwise, regrouped, repetition, size_of
from zoosmith.optimizer.algebra.weights import own_weight
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.ir.dtypes import FLOAT
from zoosmith.optimizer.ir.settings import Window
from zoosmith.optimizer.rewrite import Builder, constant, op, rule, variables

x, gate, matrix = variables("x gate matrix")
_CONVOLVED = op.Conv(x, constant("weight"))
_MIXED = op.Reshape(op.MatMul(matrix, op.Reshape(x).named("flat")).exclusive()).exclusive("mixed")
_PYRAMID_LEVEL = (_MIXED + op.Resize().exclusive("resize")).exclusive()
_PLAIN = Window((3, 3), (1, 1), (1, 1), (1, 1, 1, 1))


@rule(op.GlobalAveragePool(_CONVOLVED.named("conv")), dtypes={FLOAT}, default=False)
def pool_before_convolution(build: Builder, conv: Node, x: Value) -> Value | None:
    """The mean of a 1x1 Conv is the Conv of the mean."""
    return build.like(conv, build.GlobalAveragePool(x)) if _widens(conv) else None


@rule(_CONVOLVED.exclusive("conv") * gate, dtypes={FLOAT}, default=False)
def gate_the_weights(build: Builder, conv: Node, x: Value, weight: Value, gate: Value) -> Value | None:
    """A factor for each channel of each image scales the rows of the weight, and not every pixel."""
    maps, channels = weight.static_shape[:2]
    if not _widens(conv) or gate.tensor is not None or gate.shape != (x.shape[0], maps, 1, 1):
        return None
    height, width, bias = size_of(build, x, 2), size_of(build, x, 3), conv.input("B")
    factors = build.Squeeze(gate, axes=[3])
    matrix = build.Mul(build.Reshape(weight, [maps, channels]), factors)
    y = build.MatMul(matrix, regrouped(build, x, channels, build.Mul(height, width)))
    if bias is not None:
        y = build.Add(y, build.Mul(build.Reshape(bias, [maps, 1]), factors))
    return regrouped(build, y, maps, height, width)


@rule(op.Conv(_PYRAMID_LEVEL, group=1), since_opset=11, dtypes={FLOAT}, default=False)
def convolve_addends_apart(
    build: Builder, node: Node, flat: Node, mixed: Node, resize: Node, matrix: Value
) -> Value | None:
    """Where a Conv reads the sum of such a widened image and an upsampled one, it convolves each in its small form.

    The first needs a different kernel for each image, so it is a MatMul with the image's patches.
    """
    x, coarse, times = flat[0], resize.output, repetition(resize.output)
    (maps, wide, *_), batch, channels = node[1].static_shape, x.shape[0], x.size(1)
    shapes = flat.output.shape[:-1], matrix.shape, mixed.output.shape, coarse.shape[:2]
    if shapes != ((batch, channels), (batch, wide, channels), (batch, wide, *x.shape[2:]), (batch, wide)):
        return None
    if x.rank != 4 or Window.of(node) != _PLAIN or times % 2 or 4 * channels > wide:
        return None
    weight, depth = own_weight(node).array, 9 * channels
    kernel = regrouped(build, build.MatMul(np.moveaxis(weight, 1, -1).reshape(-1, wide), matrix), maps, depth)
    height, width = (build.Mul(size_of(build, resize[0], axis), times) for axis in (2, 3))
    as_added = build.Expand(x, build.Concat(*(build.Unsqueeze(size, axes=[0]) for size in (height, width)), axis=0))
    padded = build.Pad(as_added, pads=[0, 0, 1, 1] * 2)
    taps = (cropped(build, padded, [row, column, 2 - row, 2 - column]) for row, column in np.ndindex(3, 3))
    patches = regrouped(build, build.Concat(*taps, axis=1), depth, build.Mul(height, width))
    fine = regrouped(build, build.MatMul(kernel, patches), maps, height, width)
    return build.Add(fine, build.like(node, coarse))


def _widens(conv: Node) -> bool:
    return conv[0].rank == 4 and is_pointwise(conv) and conv[1].size(0) >= 2 * conv[1].size(1)
