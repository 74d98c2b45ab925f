"""Merge consecutive linear operators."""

import math

import numpy as np

from zoosmith.optimizer.algebra.images import is_pointwise
from zoosmith.optimizer.algebra.precision import require_small_shifts
from zoosmith.optimizer.algebra.weights import bias_of, own_weight, stored
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.ir.dtypes import DOUBLE, FLOAT
from zoosmith.optimizer.ir.settings import Window
from zoosmith.optimizer.rewrite import Builder, op, rule, variables

(x,) = variables("x")
_MAX_ENTRIES = 1 << 20  # the weights are multiplied in memory


@rule(op.Conv(op.Conv(x).exclusive("first"), group=1), dtypes={FLOAT, DOUBLE})
def merge_convolutions(build: Builder, node: Node, first: Node, x: Value) -> Value | None:
    """A 1x1 Conv joins the Conv after it, unless it is a bottleneck that saves work."""
    inner, outer = own_weight(first), own_weight(node)
    (middle, channels, *_), (maps, _, *kernel) = inner.static_shape, outer.static_shape
    entries = maps * channels * math.prod(kernel)
    before = middle * channels + math.prod(outer.static_shape)
    if not is_pointwise(first) or not entries < before <= _MAX_ENTRIES:
        return None
    shift = np.broadcast_to(bias_of(first), middle)
    if shift.any() and Window.of(node).is_padded:
        return None  # the shift would not apply to the padding
    require_small_shifts(x.dtype, shift)
    taps = np.moveaxis(outer.array.astype(np.float64), 1, -1)
    # Not by BLAS, whose order of additions differs between CPUs.
    weight = np.moveaxis(np.einsum("...k,kc->...c", taps, inner.array.reshape(middle, channels).astype(float)), -1, 1)
    bias = bias_of(node) + (taps * shift).reshape(maps, -1).sum(axis=1)
    return build.like(node, x, stored(build, weight, x.dtype), stored(build, bias, x.dtype) if bias.any() else None)
