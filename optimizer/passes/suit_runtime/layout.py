"""Keep images in the runtime's blocked layout from one convolution to the next."""

import numpy as np

from zoosmith.optimizer.algebra.affine import AFFINE_OPS, Affine, as_affine
from zoosmith.optimizer.algebra.images import TO_PIXELS, TO_PLANES, fills_blocks, has_pixels, regrouped, size_of
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.ir.dtypes import FLOAT
from zoosmith.optimizer.ir.operators import ELEMENTWISE, UNARY
from zoosmith.optimizer.ir.settings import Window
from zoosmith.optimizer.rewrite import Builder, rule

_FEWEST_CHANNELS_A_PIXEL = 8


@rule("Clip", "LeakyRelu", dtypes={FLOAT}, default=False)
def activate_in_blocks(build: Builder, node: Node) -> Value | None:
    """These activations only work on blocks as part of a convolution, so they get a depthwise one that does nothing."""
    x, affine = node[0], Affine()
    if (x.made_by("Conv") and x.sole_reader) or not any(reader.op == "Conv" for reader, _ in node.output.uses):
        return None
    if (scaling := x.made_by(*AFFINE_OPS)) and x.sole_reader and any(value.tensor for value in scaling):
        x, affine = as_affine(scaling)
    if not _has_whole_blocks(x) or not _is_never_empty(node):
        return None
    return build.like(node, _depthwise(build, x, affine))


@rule("Slice", "Transpose", dtypes={FLOAT}, default=False)
def enter_blocks_once(build: Builder, node: Node) -> Value | None:
    """An Add works on blocks only if both its inputs come from there, so a residual stream starts with a Conv."""
    x = node.output
    is_residual = any(reader.op == "Add" and any(v.made_by("Conv") for v in reader) for reader, _ in x.uses)
    if not is_residual or not _has_whole_blocks(x) or not _is_never_empty(node):
        return None
    return _depthwise(build, build.like(node), Affine())


@rule("DepthToSpace", dtypes={FLOAT}, default=False)
def spread_whole_pixels(build: Builder, node: Node) -> Value | None:
    """DepthToSpace moves one number at a time. With the channels last, it moves whole pixels."""
    x, block, channels = node[0], node.get("blocksize"), node.output.size(1)
    if node.get("mode", "DCR") != "DCR" or channels < _FEWEST_CHANNELS_A_PIXEL or not _is_convolved(x):
        return None
    rows = build.Reshape(build.Transpose(x, perm=TO_PIXELS), [0, 0, 0, block, block * channels])
    height, width = (build.Mul(size_of(build, x, axis), block) for axis in (2, 3))
    pixels = regrouped(build, build.Transpose(rows, perm=[0, 1, 3, 2, 4]), height, width, channels)
    return build.Transpose(pixels, perm=TO_PLANES)


def _is_convolved(x: Value, reach: int = 4) -> bool:
    """Whether a convolution made it, or something of its shape that it is made from entry by entry."""
    if node := x.made_by(*ELEMENTWISE):
        return reach > 0 and any(value.dims == x.dims and _is_convolved(value, reach - 1) for value in node)
    return x.made_by("Conv") is not None


def _is_never_empty(node: Node) -> bool:
    """The runtime refuses to make an image without pixels, so a Conv may be added only where one would refuse."""
    x = node.output
    activations = [reader.output for reader, _ in x.uses if reader.op in UNARY]
    uses = (use for value in (x, *activations) for use in value.uses)
    # One in a branch or a loop may never be run.
    return has_pixels(x) or any(reader.graph is node.graph and _needs_pixels(reader, at) for reader, at in uses)


def _needs_pixels(reader: Node, index: int) -> bool:
    if reader.op != "Conv" or index:
        return False
    window = Window.of(reader)
    return window.pads is None or all(sum(window.pads[axis::2]) < window.reach(axis) for axis in (0, 1))


def _has_whole_blocks(x: Value) -> bool:
    return x.rank == 4 and fills_blocks(x.size(1))


def _depthwise(build: Builder, x: Value, affine: Affine) -> Value:
    scale, shift = affine.along(1, 4, x.size(1))
    return build.Conv(x, scale[:, np.newaxis, np.newaxis, np.newaxis], shift, group=len(scale))
