"""Remove what changes nothing."""

import numpy as np

from zoosmith.optimizer.algebra.broadcasting import fits_into, is_uniformly, uniform_entry
from zoosmith.optimizer.algebra.idioms import is_fused_by_runtimes
from zoosmith.optimizer.ir import Node, Value, dims, dtypes
from zoosmith.optimizer.ir.operators import COMMUTATIVE, RESHAPING
from zoosmith.optimizer.ir.sensitivity import is_rounded
from zoosmith.optimizer.ir.settings import Window, pad_amounts, permutation, reduced_axes, slice_cuts
from zoosmith.optimizer.rewrite import Builder, op, rule, variables

EXACT = True

x, y, condition = variables("x y condition")

_NEUTRAL = {
    "Add": 0,
    "And": 1,
    "Div": 1,
    "Max": -np.inf,
    "Min": np.inf,
    "Mul": 1,
    "Or": 0,
    "Pow": 1,
    "Sub": 0,
    "Xor": 0,
}
_OPPOSITES = {"Greater": "LessOrEqual", "GreaterOrEqual": "Less", "Less": "GreaterOrEqual", "LessOrEqual": "Greater"}
_ROUNDINGS = ("Ceil", "Floor", "Round")


@rule("Identity")
def remove_identity(node: Node) -> Value:
    """Identity is its input."""
    return node[0]


@rule("Dropout")
def remove_dropout(node: Node) -> Value | None:
    """Outside training, Dropout is its input. It stays if its mask is read."""
    return None if node.get("training_mode") or any(mask.uses for mask in node.outputs[1:]) else node[0]


@rule("Cast", "CastLike")
def remove_cast(build: Builder, node: Node) -> Value | None:
    """A Cast to the type that a value has is nothing, and a CastLike to a known type is a Cast."""
    dtype = node.output.dtype
    if dtype and dtype == node[0].dtype:
        return node[0]
    return build.Cast(node[0], to=dtype, **node.attrs) if dtype and node.op == "CastLike" else None


@rule(*RESHAPING, "Expand", "Slice", "Tile")
def remove_same_shape(node: Node) -> Value | None:
    """A reshape, Expand, Tile or forward Slice that keeps the shape keeps the entries."""
    before, after = node[0].shape, node.output.shape
    kept = [old for old, new in zip(before, after) if old == new]
    # A reshape keeps the size, so if all other dimensions are equal, the remaining one is too.
    is_renamed = node.op in RESHAPING and len(kept) == len(before) - 1 and all(dims.at_most(1, dim) for dim in kept)
    if len(before) != len(after) or not (before == after or is_renamed):
        return None
    return None if node.op == "Slice" and any(cut.step < 0 for cut in slice_cuts(node).values()) else node[0]


@rule("Transpose")
def remove_identity_transpose(node: Node) -> Value | None:
    """A permutation that moves no axis."""
    perm = permutation(node)
    return node[0] if perm == tuple(range(len(perm))) else None


@rule("Pad")
def remove_zero_pad(node: Node) -> Value | None:
    """Padding by nothing."""
    before, after = pad_amounts(node)
    return node[0] if {*before, *after} <= {0} else None


@rule("Gather")
def remove_gather_of_all(node: Node) -> Value | None:
    """Gathering every index in order."""
    size = node[0].size(node.get("axis"))
    return node[0] if node[1].dims == (size,) and np.array_equal(node[1].array, np.arange(size)) else None


@rule("AveragePool", "MaxPool")
def remove_pool_of_one(node: Node) -> Value | None:
    """A window of one entry that visits them all."""
    window = Window.of(node)
    does_nothing = {*window.kernel, *window.strides} == {1} and not window.is_padded
    return node[0] if does_nothing and len(node.outputs) == 1 else None


@rule("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
def remove_reduction_of_one(build: Builder, node: Node) -> Value | None:
    """Reducing axes of size 1 at most drops them."""
    axes = reduced_axes(node)
    if any(node[0].shape[axis] != 1 for axis in axes):
        return None
    return node[0] if node.get("keepdims") or not axes else build.Squeeze(node[0], axes=axes)


@rule("Concat", "Max", "Mean", "Min", "Split", "Sum")
def remove_single_part(node: Node) -> Value | None:
    """Joining or combining one tensor, or splitting it into one."""
    return node[0] if len(node.outputs if node.op == "Split" else node.inputs) == 1 else None


@rule("Concat")
def remove_empty_parts(build: Builder, node: Node) -> Value | None:
    """A part with no entries adds nothing to a Concat."""
    axis = node.get("axis")
    parts = [part for part in node if not part.dims or part.dims[part.axis(axis)] != 0]
    return build.Concat(*parts, axis=axis) if 0 < len(parts) < len(node.inputs) else None


@rule(*_NEUTRAL)
def remove_neutral_operand(build: Builder, node: Node) -> Value | None:
    """x + 0, x * 1, x and true, and their like, unless the constant enlarges x."""
    if len(node.inputs) != 2:
        return None
    for x, other in (node, reversed(list(node))) if node.op in COMMUTATIVE else (node,):
        if is_uniformly(other, _NEUTRAL[node.op]) and fits_into(other, x):
            # Adding 0 turns -0 into +0, and a division tells them apart.
            signs_zero = node.op in ("Add", "Sub") and x.dtype in dtypes.FLOATS and not is_rounded(x)
            is_needed = signs_zero and build.sensitivity.reaches_pole(node.output)
            return None if is_needed or is_fused_by_runtimes(node.output) else x
    return None


@rule("Where")
def remove_decided_where(node: Node) -> Value | None:
    """A Where that always takes the same side."""
    condition, a, b = node
    taken = a if a is b or uniform_entry(condition) else b
    return taken if all(fits_into(value, taken) for value in node) else None


@rule(op.Where(op.Not(condition), x, y))
def remove_negated_condition(build: Builder, condition: Value, x: Value, y: Value) -> Value:
    """Where swaps its sides for free."""
    return build.Where(condition, y, x)


@rule(op.Not(op.Not(x)) | op.Neg(op.Neg(x)))
def remove_double_negation(x: Value) -> Value:
    """Negating twice."""
    return x


@rule("Not", since_opset=12)
def remove_negated_comparison(build: Builder, node: Node) -> Value | None:
    """Among integers, which have no NaN, not less is greater or equal."""
    test = node[0].made_by(*_OPPOSITES)
    if test is None or not test.output.sole_reader or test[0].dtype not in (dtypes.INT32, dtypes.INT64):
        return None
    return build.value(_OPPOSITES[test.op], *test)


@rule("Abs", "Sign", *_ROUNDINGS)
def remove_repetition(node: Node) -> Value | None:
    """Rounding what is rounded, and Abs or Sign twice."""
    return node[0] if node[0].made_by(*(_ROUNDINGS if node.op in _ROUNDINGS else (node.op,))) else None
