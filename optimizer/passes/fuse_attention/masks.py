"""Static analysis of attention masks."""

import math

import numpy as np

from zoosmith.optimizer.algebra.broadcasting import is_uniformly, uniform_entry
from zoosmith.optimizer.algebra.counting import counting_axis
from zoosmith.optimizer.algebra.views import VIEWS
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Array, Value, dims
from zoosmith.optimizer.ir.dtypes import BOOL, FLOAT, FLOAT16
from zoosmith.optimizer.ir.settings import slice_cuts

_DEPTH = 8
_MASKED_OUT = np.float64(-1e30)  # masks out any score, whereas a large score can outweigh -1e4
_CONSTANT_LIMIT_BYTES = 32 << 20


def lowest_entry(mask: Value, depth: int = _DEPTH) -> float | None:
    """A lower bound, if the mask is made of constants that are not NaN or +inf. None if it is not."""
    if mask.tensor is not None:
        array = _array(mask)
        return float(array.min(initial=0)) if array.max(initial=0) < math.inf else None
    if (cast := mask.made_by("Cast")) and (cast[0].dtype, mask.dtype) == (FLOAT16, FLOAT):
        return lowest_entry(cast[0], depth)
    node = mask.made_by("Add", "ConstantOfShape", "Expand", "Gather", "Slice", "Trilu", "Where", *VIEWS)
    if node is None or not depth:
        return None
    if node.op == "ConstantOfShape":
        return min(float(uniform_entry(mask)), 0)
    sources = {"Add": node.inputs, "Where": node.inputs[1:]}.get(node.op, node.inputs[:1])
    bounds = [lowest_entry(source, depth - 1) for source in sources if source]
    known = [bound for bound in bounds if bound is not None]
    if len(known) < len(bounds):
        return -math.inf if -math.inf in known else None
    lowest = sum(known) if node.op == "Add" else min(known)
    with np.errstate(over="ignore"):  # a sum may round to -inf
        return float(np.float16(lowest) if mask.dtype == FLOAT16 else np.float32(lowest))


def masks_out(fill: Value) -> bool:
    return bool(uniform_entry(fill) <= _MASKED_OUT)


def covers(mask: Value, logits: Value) -> bool:
    """Whether a mask has an entry for each query and key, in all runs that succeed."""
    pairs = list(zip(mask.shape[-2:], logits.shape[-2:]))
    return len(pairs) == 2 and all(
        a == b or (not isinstance(a, int) and dims.broadcast(a, b) == b and dims.at_most(a, b)) for a, b in pairs
    )


def is_causal(mask: Value) -> bool:
    """Whether an additive mask is 0 up to the diagonal of its last two axes, and masks out all above it."""
    try:
        if mask.rank < 2 or mask.shape[-1] != mask.shape[-2]:
            return False
        if mask.tensor is not None:
            below = np.tri(mask.size(-1), dtype=bool)
            return bool(np.where(below, _array(mask) == 0, _array(mask) <= _MASKED_OUT).all())
        if (node := mask.made_by("Expand", "Reshape", "Unsqueeze")) and node[0].shape[-2:] == mask.shape[-2:]:
            return is_causal(node[0])
        if node := mask.made_by("Trilu"):
            return bool(node.get("upper") and node.get("k", 0) == 1 and masks_out(node[0]))
        if (node := mask.made_by("Where")) and node[0].shape[-2:] == mask.shape[-2:]:
            seen, hidden = (node[1], node[2]) if _is_true_up_to_diagonal(node[0]) else (node[2], node[1])
            return is_uniformly(seen, 0) and masks_out(hidden)
    except NotKnown:
        pass
    return False


def _is_true_up_to_diagonal(test: Value) -> bool:
    """False if it is true just above the diagonal instead. Raises NotKnown if it is neither."""
    if test.tensor is not None:
        agrees = (_array(test) != 0) == np.tri(test.size(-2), test.size(-1), dtype=bool)
        if min(test.size(-2), test.size(-1)) > 1 and (agrees.all() or not agrees.any()):
            return bool(agrees.all())
    elif ((node := test.made_by("Cast")) and test.dtype == BOOL) or (
        (node := test.made_by("Expand", "Reshape", "Unsqueeze")) and node[0].shape[-2:] == test.shape[-2:]
    ):
        return _is_true_up_to_diagonal(node[0])
    elif (node := test.made_by("Equal")) and is_uniformly(node[1], 0) and node[1].rank <= node[0].rank:
        return not _is_true_up_to_diagonal(node[0])
    elif (node := test.made_by("Slice")) and all(cut.start == 0 and cut.step == 1 for cut in slice_cuts(node).values()):
        return _is_true_up_to_diagonal(node[0])  # the top left corner is triangular too
    elif node := test.made_by("Trilu"):
        if (node.get("upper"), node.get("k", 0)) in ((0, 0), (1, 1)) and is_uniformly(node[0], 1):
            return not node.get("upper")
    elif node := test.made_by("Greater", "GreaterOrEqual", "Less", "LessOrEqual"):
        axes = [counting_axis(value) - value.rank for value in node]
        if all(value.shape[axis] == test.shape[axis] for value, axis in zip(node, axes)):
            smaller, larger = axes if node.op.startswith("Less") else axes[::-1]
            if (smaller, larger) == ((-1, -2) if node.op.endswith("Equal") else (-2, -1)):
                return node.op.endswith("Equal")
    raise NotKnown("the mask is not known to be causal")


def _array(constant: Value) -> Array:
    if constant.data.nbytes > _CONSTANT_LIMIT_BYTES:
        raise NotKnown("the mask is too large to examine")
    return constant.array
