"""Convolutions that leave most of a vector register empty."""

import numpy as np

from zoosmith.optimizer.algebra.images import BLOCK, TO_PIXELS, TO_PLANES, is_pointwise, regrouped, size_of
from zoosmith.optimizer.algebra.reshaping import reshape
from zoosmith.optimizer.algebra.weights import own_weight
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.ir.dtypes import FLOAT
from zoosmith.optimizer.ir.operators import RESHAPING
from zoosmith.optimizer.ir.settings import Window
from zoosmith.optimizer.rewrite import Builder, op, rule, variables

(x,) = variables("x")


@rule(op.Conv(x, group=1), since_opset=11, dtypes={FLOAT}, default=False)
def convolve_in_strips(build: Builder, node: Node, x: Value) -> Value | None:
    """A Conv with few output channels computes a strip of neighbouring pixels at once, as the channels of one block."""
    window, weight = Window.of(node), own_weight(node)
    if len(window.kernel) != 2 or window.pads is None or window.kernel[1] < 3:
        return None
    (maps, channels), taps, bias = weight.static_shape[:2], window.kernel[1], node.input("B")
    if not 0 < maps <= BLOCK // 2 or channels < BLOCK or (window.strides[1], window.dilations[1]) != (1, 1):
        return None
    strip = BLOCK // maps
    shifted = [np.pad(weight.array, [(0, 0)] * 3 + [(pixel, strip - 1 - pixel)]) for pixel in range(strip)]
    strips = build.like(
        node,
        x,
        np.concatenate(shifted),
        bias and np.tile(bias.array, strip),
        auto_pad=None,
        kernel_shape=None,
        strides=[window.strides[0], strip],
        pads=[*window.pads[:3], window.pads[3] + strip - 1],
    )
    sizes = size_of(build, strips, 2), build.Mul(size_of(build, strips, 3), strip), maps
    pixels = regrouped(build, build.Transpose(strips, perm=TO_PIXELS), *sizes)
    width = build.Add(size_of(build, x, 3), sum(window.pads[1::2]) + 1 - taps)
    pixels = build.Slice(pixels, starts=[0], ends=build.Unsqueeze(width, axes=[0]), axes=[2])
    return build.Transpose(pixels, perm=TO_PLANES)


@rule(op.Conv(x), since_opset=11, dtypes={FLOAT}, default=False)
def multiply_lone_pixels(build: Builder, node: Node, x: Value) -> Value | None:
    """A 1x1 Conv of vectors that were reshaped into images of one pixel is a Gemm, with no change of layout."""
    view = x.made_by(*RESHAPING)
    if view is None or set(x.shape[2:]) != {1} or not is_pointwise(node):
        return None
    weight = build.Reshape(own_weight(node), node[1].static_shape[:2])
    y = build.Gemm(reshape(build, view[0], x.shape[:2], view), weight, node.input("B"), transB=1)
    return build.Unsqueeze(y, axes=list(range(2, x.rank)))
