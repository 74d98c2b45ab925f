"""Convolve at the low resolution, and spread the result over the high one afterwards.

Each position within a block of output pixels is a phase, and takes its own set of output channels.
"""

import numpy as np

from zoosmith.optimizer.algebra.images import (
    TO_PIXELS,
    TO_PLANES,
    cropped,
    is_pointwise,
    regrouped,
    repetition,
    size_of,
)
from zoosmith.optimizer.algebra.weights import own_weight
from zoosmith.optimizer.ir import Array, Node, Value
from zoosmith.optimizer.ir.dtypes import FLOAT
from zoosmith.optimizer.ir.operators import UNARY
from zoosmith.optimizer.ir.settings import Window
from zoosmith.optimizer.rewrite import Builder, op, rule, variables

(x,) = variables("x")


@rule(op.ConvTranspose(x, group=1, output_shape=None), since_opset=11, dtypes={FLOAT}, default=False)
def convolve_by_phase(build: Builder, node: Node, x: Value) -> Value | None:
    """A ConvTranspose is a Conv with channels for each phase, which are then interleaved."""
    window, weight = Window.of(node), own_weight(node)
    if len(window.kernel) != 2 or window.pads is None or max(window.dilations) > 1:
        return None
    (stride_h, stride_w), (channels, maps) = window.strides, weight.static_shape[:2]
    taps = [-(-size // stride) for size, stride in zip(window.kernel, window.strides)]
    spare = [count * stride - size for count, stride, size in zip(taps, window.strides, window.kernel)]
    extra = node.get("output_padding") or (0, 0)
    crops = [*window.pads[:2], *(pad + more - less for pad, more, less in zip(window.pads[2:], spare, extra))]
    if min(crops) < 0 or (stride_h != stride_w and (stride_h != 1 or x.shape[2] != 1 or window.kernel[0] != 1)):
        return None

    def by_phase(array: Array) -> Array:
        padded = np.pad(array, [(0, 0), (0, 0), (0, spare[0]), (0, spare[1])])
        split = padded.reshape(channels, maps, taps[0], stride_h, taps[1], stride_w)
        return split[:, :, ::-1, :, ::-1].transpose(3, 5, 1, 0, 2, 4)

    phases = stride_h * stride_w
    kernel = build.derive(by_phase, weight, shape=(phases * maps, channels, *taps))
    y = build.Conv(x, kernel, _tiled(node.input("B"), phases), pads=[count - 1 for count in taps] * 2)
    if stride_h == stride_w:
        return cropped(build, build.DepthToSpace(y, blocksize=stride_w) if phases > 1 else y, crops)
    pixels = regrouped(build, build.Transpose(y, perm=TO_PIXELS), 1, build.Mul(size_of(build, y, 3), phases), maps)
    return build.Transpose(cropped(build, pixels, crops, axes=(1, 2)), perm=TO_PLANES)


@rule(*UNARY, "Conv", dtypes={FLOAT}, default=False)
def postpone_depth_to_space(build: Builder, node: Node) -> Value | None:
    """Work that looks at one pixel at a time is done before the phases are interleaved, in the blocked layout."""
    spread = node[0].made_by("DepthToSpace")
    if spread is None or not node[0].sole_reader or spread.get("mode", "DCR") != "DCR":
        return None
    if node.op != "Conv":
        return build.like(spread, build.like(node, spread[0]))
    weight, phases = own_weight(node), spread.get("blocksize") ** 2
    # All phases go through one dense kernel that is mostly zeros, which is faster only with few output channels.
    if not is_pointwise(node) or weight.size(0) > 4:
        return None
    kernel = np.kron(np.eye(phases), weight.array[:, :, 0, 0])[:, :, None, None]
    return build.like(spread, build.Conv(spread[0], kernel, _tiled(node.input("B"), phases)))


@rule(op.DepthToSpace(op.DepthToSpace(x, mode="DCR").exclusive("first"), mode="DCR"), default=False)
def merge_depth_to_space(build: Builder, node: Node, first: Node, x: Value) -> Value:
    """Two DepthToSpaces are one, of the same channels in another order."""
    coarse, fine = first.get("blocksize"), node.get("blocksize")
    order = np.arange(x.size(1)).reshape(coarse, coarse, fine, fine, -1).transpose(0, 2, 1, 3, 4)
    return build.DepthToSpace(build.Gather(x, order.ravel(), axis=1), blocksize=coarse * fine)


@rule(op.Conv(x, group=1), since_opset=11, dtypes={FLOAT}, default=False)
def convolve_before_upsampling(build: Builder, node: Node, x: Value) -> Value | None:
    """Over pixels that were repeated, a 3x3 window sees just 2x2 different ones, and a 1x1 window one.

    Of a Concat, the parts that were upsampled are convolved so, and the others as before.
    """
    window = Window.of(node)
    is_plain = (window.kernel, window.pads) in (((3, 3), (1, 1, 1, 1)), ((1, 1), (0, 0, 0, 0)))
    if not is_plain or {*window.strides, *window.dilations} != {1} or not x.sole_reader:
        return None
    concat = x.made_by("Concat")
    parts = list(concat) if concat and x.axis(concat.get("axis")) == 1 else [x]
    is_upsampled = [repetition(part) % 2 == 0 for part in parts]
    if not any(is_upsampled):
        return None
    weight, channels = own_weight(node).array, np.repeat(is_upsampled, [part.size(1) for part in parts])
    halves = build.Concat(*(_at_half_size(build, part) for part, up in zip(parts, is_upsampled) if up), axis=1)
    if window.kernel == (1, 1):
        y = _repeated(build, build.Conv(halves, weight[:, channels], node.input("B")), 2)
    else:
        # Windows between low-resolution pixels give the last phase of one block and the first of the next.
        merge = np.array([[[1, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 1]]])
        kernel = np.einsum("pai,qbj,mcij->pqmcab", merge, merge, weight[:, channels])
        y = build.Conv(halves, kernel.reshape(-1, channels.sum(), 2, 2), _tiled(node.input("B"), 4), pads=[1] * 4)
        y = cropped(build, build.DepthToSpace(y, blocksize=2), [1] * 4)
    if others := [part for part, up in zip(parts, is_upsampled) if not up]:
        y = build.Add(build.like(node, build.Concat(*others, axis=1), weight[:, ~channels], None), y)
    return y


def _at_half_size(build: Builder, upsampled: Value) -> Value:
    assert upsampled.producer is not None
    return _repeated(build, upsampled.producer[0], repetition(upsampled) // 2)


def _repeated(build: Builder, x: Value, times: int) -> Value:
    sampling = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    roi = np.empty(0) if build.opset < 13 else None
    return build.Resize(x, roi, [1.0, 1.0, times, times], **sampling) if times > 1 else x


def _tiled(bias: Value | None, phases: int) -> Array | None:
    return None if bias is None else np.tile(bias.array, phases)
