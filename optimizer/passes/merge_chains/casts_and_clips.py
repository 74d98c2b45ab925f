"""Chains of Cast, and of Relu, Clip, Min and Max."""

import math

import numpy as np

from zoosmith.optimizer.algebra.broadcasting import fits_into
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Value, dtypes
from zoosmith.optimizer.rewrite import Builder, op, rule, variables

EXACT = True

(x,) = variables("x")
_CLAMPS = ("Clip", "Max", "Min", "Relu")


@rule(op.Cast(op.Cast(x).named("inner")))
def merge_casts(build: Builder, node: Node, inner: Node, x: Value) -> Value | None:
    """A Cast that loses nothing need not precede another."""
    source, middle, target = x.dtype, inner.output.dtype, node.output.dtype
    if not {source, middle, target} <= dtypes.NATIVE or not _holds_all_of(middle, source):
        return None
    if source in dtypes.INTEGERS and middle in dtypes.FLOATS and not _holds_all_of(target, source):
        return None  # out of range, an integer wraps around and a float does not
    return build.Cast(x, to=target)


def _holds_all_of(wide: int, narrow: int) -> bool:
    if narrow in dtypes.INTEGERS and wide in dtypes.FLOATS:  # numpy calls int64 to double safe
        return dtypes.bits(narrow) < dtypes.bits(wide)
    return bool(np.can_cast(dtypes.to_numpy(narrow), dtypes.to_numpy(wide)))


@rule(*_CLAMPS, dtypes=dtypes.SINGLE_OR_HALF)
def merge_clamps(build: Builder, node: Node) -> Value | None:
    """Two of Relu, Clip, and Min or Max with a scalar are one Clip."""
    middle, low, high = _clamp(node)
    inner = middle.made_by(*_CLAMPS)
    if inner is None:
        return None
    x, *bounds = _clamp(inner)
    new_low, new_high = (min(max(bound, low), high) for bound in bounds)
    if [new_low, new_high] == bounds:
        return middle
    if (new_low, new_high) == (0, math.inf):
        return build.Relu(x)
    return build.Clip(x, min=new_low, max=new_high)


def _clamp(node: Node) -> tuple[Value, float, float]:
    x, low, high = node[0], 0.0, math.inf
    if node.op == "Clip":
        # Left out, a bound is the largest finite number.
        largest = float(np.finfo(dtypes.to_numpy(node.output.dtype)).max)
        low, high = (np.asarray(node.get(*bound)).item() for bound in (("min", -largest), ("max", largest)))
    elif node.op != "Relu":
        x, bound = node[0], node[1]
        if x.tensor is not None:
            x, bound = bound, x
        if len(node.inputs) != 2 or not fits_into(bound, x):
            raise NotKnown("the bound is not one constant")
        low, high = (bound.scalar, math.inf) if node.op == "Max" else (-math.inf, bound.scalar)
    if not low <= high:
        raise NotKnown("the bounds are not in order")
    return x, low, high
