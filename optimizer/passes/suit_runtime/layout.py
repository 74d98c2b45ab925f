"""Keep images in the runtime's blocked layout from one convolution to the next."""

import numpy as np

from optimizer.algebra.affine import AFFINE_OPS, Affine, as_affine
from optimizer.ir import Node, Value
from optimizer.ir.dtypes import FLOAT
from optimizer.rewrite import Builder, rule

_BLOCK = 16


@rule("Clip", "LeakyRelu", dtypes={FLOAT}, default=False)
def activate_in_blocks(build: Builder, node: Node) -> Value | None:
    """These activations only work on blocks as part of a convolution, so they get a depthwise one that does nothing."""
    x, affine = node[0], Affine()
    if (x.made_by("Conv") and x.sole_reader) or not any(reader.op == "Conv" for reader, _ in node.output.uses):
        return None
    if (scaling := x.made_by(*AFFINE_OPS)) and x.sole_reader and any(value.tensor for value in scaling):
        x, affine = as_affine(scaling)
    return build.like(node, _depthwise(build, x, affine)) if _has_whole_blocks(x) else None


@rule("Slice", dtypes={FLOAT}, default=False)
def enter_blocks_once(build: Builder, node: Node) -> Value | None:
    """An Add works on blocks only if both its inputs come from there, so a residual stream starts with a Conv."""
    is_residual = any(reader.op == "Add" and any(v.made_by("Conv") for v in reader) for reader, _ in node.output.uses)
    if not is_residual or len(node.output.uses) < 2 or not _has_whole_blocks(node.output):
        return None
    return _depthwise(build, build.like(node), Affine())


def _has_whole_blocks(x: Value) -> bool:
    return x.rank == 4 and x.size(1) % _BLOCK == 0


def _depthwise(build: Builder, x: Value, affine: Affine) -> Value:
    scale, shift = affine.along(1, 4, x.size(1))
    return build.Conv(x, scale[:, np.newaxis, np.newaxis, np.newaxis], shift, group=len(scale))
