"""Discard entries before they are computed and not after, as when a classifier reads one token of its last layer."""

from zoosmith.optimizer.algebra.slicing import build_slice, effective_cuts
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Dim, Node, Value
from zoosmith.optimizer.ir.dtypes import DOUBLE, NATIVE
from zoosmith.optimizer.ir.operators import BROADCASTING, REDUCTIONS, UNARY
from zoosmith.optimizer.ir.settings import UNBOUNDED, Cut, reduced_axes
from zoosmith.optimizer.rewrite import Builder, constant, op, rule, variables

EXACT = True
TARGET = "ort-cpu"

(x,) = variables("x")


@rule(op.Gather(x, constant("index")), default=False)
def pick_by_slicing(build: Builder, node: Node, x: Value, index: Value) -> Value | None:
    """Picking one index of what is computed index by index is a Slice, which can then move up."""
    axis = x.axis(node.get("axis"))
    if index.rank or x.shape[axis] == 1 or not _sliced_inputs(x, axis):
        return None
    return build.Squeeze(
        build_slice(build, x, {axis: Cut(index.scalar, index.scalar + 1 or UNBOUNDED, 1)}), axes=[axis]
    )


@rule("Slice", default=False)
def hoist_slice(build: Builder, node: Node) -> Value | None:
    """A Slice of an operator that treats each index of that axis by itself is the operator on Slices."""
    cuts, producer = effective_cuts(node), node[0].producer
    if len(cuts) != 1 or producer is None:
        return None
    ((axis, cut),) = cuts.items()
    if producer.op == "Attention" and not _leaves_some(cut, node.output.shape[axis]):
        return None  # the runtime refuses to attend with no queries
    if producer.op == "Attention" and node.output.dtype == DOUBLE:
        return None  # older runtimes fail on a single query then
    sliced, from_end = _sliced_inputs(node[0], axis), axis - node[0].rank
    operands = [
        build_slice(build, value, {value.rank + from_end: cut}) if value and index in sliced else value
        for index, value in enumerate(producer.inputs)
    ]
    return build.like(producer, *operands) if sliced else None


def _leaves_some(cut: Cut, size: Dim) -> bool:
    """Of an axis that has some. `size` is what is left."""
    if isinstance(size, int):
        return size > 0
    start, end, step = cut
    if not isinstance(start, int) or not isinstance(end, int) or step < 0:
        return False
    return start == 0 < end or (start < 0 and end >= UNBOUNDED)


def _sliced_inputs(value: Value, axis: int) -> list[int]:
    """Which inputs of a value's producer run along one of its axes. Empty if it mixes that axis's entries."""
    node, from_end = value.producer, axis - value.rank
    if node is None or value.sole_reader is None or len(node.outputs) > 1 or value.is_fixed:
        return []
    if node.op in BROADCASTING:
        return [index for index, operand in enumerate(node) if _runs_along(operand, value, from_end)]
    if node.op in REDUCTIONS:
        is_separate = node.get("keepdims") and axis not in reduced_axes(node)
    elif node.op in ("LayerNormalization", "RMSNormalization"):
        is_separate = axis < value.axis(node.get("axis")) and all(v.rank < -from_end for v in list(node)[1:])
    elif node.op == "MatMul":
        is_separate = node[1].rank == 2 and from_end < -1
    elif node.op == "Attention" and from_end == -2 and not node.get("is_causal") and len(node.inputs) <= 4:
        return [0, *(index for index in range(3, len(node.inputs)) if _runs_along(node[index], value, from_end))]
    else:
        is_separate = node.op in UNARY and node[0].dtype in NATIVE  # Cast reads types that Slice does not
    return [0] if is_separate else []


def _runs_along(operand: Value, result: Value, from_end: int) -> bool:
    if operand.rank < -from_end or operand.shape[from_end] == 1:
        return False
    if operand.shape[from_end] != result.shape[from_end]:
        raise NotKnown("an operand may be broadcast along the sliced axis")
    return True
