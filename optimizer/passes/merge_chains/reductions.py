"""Reductions, with one another and with the reshapes after them."""

import math

from zoosmith.optimizer.algebra.broadcasting import fits_into, is_uniformly
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Value, dtypes
from zoosmith.optimizer.ir.operators import ELEMENTWISE, REDUCTIONS, RESHAPING
from zoosmith.optimizer.ir.settings import permutation, reduced_axes, reduced_shape
from zoosmith.optimizer.rewrite import Builder, constant, op, rule, variables

(x,) = variables("x")
scale = constant("scale")

_DEEPEST_STATISTIC = 8


@rule("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
def merge_reductions(build: Builder, node: Node) -> Value | None:
    """The same reduction twice is one over the axes of both."""
    inner = node[0].made_by(node.op)
    if inner is None or not inner.output.sole_reader or inner.get("keepdims") != node.get("keepdims"):
        return None
    if node.op == "ReduceMean" and node.output.dtype not in dtypes.FLOATS:
        return None  # each integer mean rounds
    first = reduced_axes(inner)
    left = [axis for axis in range(inner[0].rank) if node.get("keepdims") or axis not in first]
    axes = sorted({*first, *(left[axis] for axis in reduced_axes(node))})
    return build.value(node.op, inner[0], axes=axes, keepdims=node.get("keepdims")) if axes else None


@rule(*RESHAPING, exact=True)
def merge_reshape_into_reduction(build: Builder, node: Node) -> Value | None:
    """Putting a reduction's axes back, or dropping them, is what `keepdims` is for."""
    reduction = node[0].made_by(*REDUCTIONS)
    if reduction is None or not reduction.output.sole_reader:
        return None
    keep = not reduction.get("keepdims")
    return build.like(reduction, keepdims=keep) if reduced_shape(reduction, keep) == node.output.shape else None


@rule(*RESHAPING, exact=True)
def restore_reduced_axes_early(build: Builder, node: Node) -> dict[Value, Value] | None:
    """Statistics that are computed without the reduced axes, only to get them back, keep them from the start.

    That is the form in which normalizations and Softmax are recognised.
    """
    copies: dict[Value, Value] = {}

    def with_axes(value: Value, depth: int) -> Value:
        producer = value.producer
        if value.tensor is not None and value.rank == 0:
            return value
        if value not in copies:
            if producer is None or not depth or value.dims != node[0].dims:
                raise NotKnown("the value does not have the reduction's shape")
            if producer.op in REDUCTIONS and reduced_shape(producer, keepdims=True) == node.output.shape:
                copies[value] = build.like(producer, keepdims=1)
            elif producer.op in ELEMENTWISE:
                copies[value] = build.like(producer, *(v and with_axes(v, depth - 1) for v in producer.inputs))
            else:
                raise NotKnown("an operator in between cannot be moved")
        return copies[value]

    if node[0].rank >= node.output.rank or not node[0].made_by(*ELEMENTWISE, *REDUCTIONS):
        return None
    with_axes(node[0], _DEEPEST_STATISTIC)
    originals = {value.producer for value in copies}
    outside = [reader for value in copies for reader in value.readers() if reader not in originals]
    if not all(reader.op in RESHAPING and reader.output.dims == node.output.dims for reader in outside):
        return None
    if any(made.graph is not node.graph for made in (*outside, *originals) if made):
        return None
    return {reader.output: copies[reader[0]] for reader in outside}


@rule(*REDUCTIONS, "ArgMax", "ArgMin")
def reduce_before_transpose(build: Builder, node: Node) -> Value | None:
    """A Transpose is needless if the axes that a reduction leaves keep their order."""
    transpose = node[0].made_by("Transpose")
    if transpose is None or node.get("keepdims") or not node[0].sole_reader:
        return None
    perm, is_index = permutation(transpose), node.op not in REDUCTIONS
    reduced = sorted(perm[axis] for axis in ([node[0].axis(node.get("axis"))] if is_index else reduced_axes(node)))
    if not reduced or (left := [axis for axis in perm if axis not in reduced]) != sorted(left):
        return None
    return build.like(node, transpose[0], **{"axis": reduced[0]} if is_index else {"axes": reduced})


_SUM = op.ReduceSum(x).exclusive("total")


@rule(_SUM * scale | _SUM / scale, dtypes=dtypes.FLOATS)
def merge_count_into_mean(build: Builder, node: Node, x: Value, total: Node, scale: Value) -> Value | None:
    """A sum over its own count is ReduceMean."""
    axes = reduced_axes(total)
    count = math.prod(x.size(axis) for axis in axes)
    if not axes or not count or not fits_into(scale, total.output):
        return None
    if not is_uniformly(scale, count if node.op == "Div" else float(scale.array.dtype.type(1 / count))):
        return None
    return build.ReduceMean(x, axes=axes, keepdims=total.get("keepdims"))
