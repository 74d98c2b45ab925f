"""Follow dimensions through the small tensors that exporters compute shapes with.

Other types than int64 are followed for as long as they hold each entry exactly, whatever the sizes of the inputs.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.evaluate.kernels import MOVING, data_inputs
from zoosmith.optimizer.ir import Array, Dim, Node, Value, dims, dtypes
from zoosmith.optimizer.ir.graph import MAX_CONTENT

_LARGEST_EXACT = {
    dtypes.BOOL: 1,
    dtypes.INT32: 2**31 - 1,
    dtypes.INT64: 2**63 - 1,
    dtypes.FLOAT: 2**24,
    dtypes.DOUBLE: 2**53,
}
# What a size without a bound may be multiplied by. Single precision cannot even count 18 minutes of speech.
_LARGEST_FACTOR = {dtypes.INT32: 16, dtypes.INT64: 2**32, dtypes.DOUBLE: 2**16}


def _equal(a: Dim, b: Dim) -> bool | None:
    return True if a == b else False if _less(a, b) or _less(b, a) else None


def _less(a: Dim, b: Dim) -> bool | None:
    return True if dims.at_most(a + 1, b) else False if dims.at_most(b, a) else None


def _negation(a: bool | None) -> bool | None:
    return None if a is None else not a


def _quotient(a: Dim, b: Dim) -> Dim | None:
    if dims.is_positive(b) and dims.at_most(0, a):
        return dims.floor_divide(a, b)
    return dims.divide_exactly(a, b)


def _remainder(a: Dim, b: Dim) -> Dim | None:
    quotient = _quotient(a, b)
    return None if quotient is None else a - quotient * b


_ENTRYWISE: dict[str, Callable[..., Dim | None]] = {
    "Abs": lambda a: dims.maximum(a, -a),
    "Add": operator.add,
    "And": operator.and_,
    "Cast": lambda a: a + 0,
    "Ceil": lambda a: a,
    "Div": _quotient,
    "Equal": _equal,
    "Floor": lambda a: a,
    "Greater": lambda a, b: _less(b, a),
    "GreaterOrEqual": lambda a, b: _negation(_less(a, b)),
    "Less": _less,
    "LessOrEqual": lambda a, b: _negation(_less(b, a)),
    "Max": lambda *entries: reduce(lambda a, b: None if a is None else dims.maximum(a, b), entries),
    "Min": lambda *entries: reduce(lambda a, b: None if a is None else dims.minimum(a, b), entries),
    "Mod": _remainder,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": _negation,
    "Or": operator.or_,
    "Sub": operator.sub,
}
_FOLLOWED = {*MOVING, *_ENTRYWISE, "ReduceProd", "Shape", "Size", "Where"}


def infer_content(node: Node) -> bool:
    """Returns whether anything new was learnt."""
    if node.op not in _FOLLOWED:
        return False
    output = node.output
    is_source = node.op in ("Shape", "Size") or (node.op == "Concat" and output.dtype == dtypes.INT64)
    if not is_source and all(value is None or value.content is None for value in node.inputs):
        return False
    try:
        shape = output.static_shape
        if output.dtype not in _LARGEST_EXACT or math.prod(shape) > MAX_CONTENT:
            return False
        found = np.asarray(_content(node), object).ravel().tolist()
    except (NotKnown, IndexError, ValueError):
        return False
    old = output.partial_entries
    entries = [now if now is not None and _holds(output.dtype, now) else was for now, was in zip(found, old)]
    if len(found) != len(old) or (entries == old and (old or output.content is not None)):
        return False
    output.content = np.array(entries, object).reshape(shape)
    return True


def _holds(dtype: int, entry: Dim) -> bool:
    if isinstance(entry, int):
        return abs(entry) <= _LARGEST_EXACT[dtype]
    if dtype not in _LARGEST_FACTOR:
        return dims.at_most(entry, _LARGEST_EXACT[dtype]) and dims.at_most(-entry, _LARGEST_EXACT[dtype])
    return all(abs(factor) <= _LARGEST_FACTOR[dtype] for monomial, factor in entry.terms if monomial)


def _content(node: Node) -> Any:
    op = node.op
    if op == "Shape":
        return node[0].shape[node.get("start") : node.get("end")]
    if op == "Size":
        return dims.product(node[0].shape)
    if op == "ReduceProd":
        if node.output.static_shape not in ((), (1,)):
            raise NotKnown
        return dims.product(node[0].entries)
    operands = [_entries(value) for value in data_inputs(node)]
    if op in MOVING:
        return MOVING[op](node, *operands)
    if op == "Where":
        return np.frompyfunc(_select, 3, 1)(*operands)
    function = _ENTRYWISE[op]
    if op == "Div" and node.output.dtype in dtypes.FLOATS:
        function = dims.divide_exactly
    elif op == "Cast" and node.output.dtype == dtypes.BOOL:
        function = lambda a: _negation(_equal(a, 0))  # noqa: E731
    return np.frompyfunc(lambda *entries: None if None in entries else function(*entries), len(operands), 1)(*operands)


def _select(condition: bool | None, a: Dim | None, b: Dim | None) -> Dim | None:
    return a if condition or a == b else None if condition is None else b


def _entries(value: Value) -> Array:
    if value.content is not None:
        return value.content
    shape = value.static_shape
    if math.prod(shape) > MAX_CONTENT or value.dtype not in _LARGEST_EXACT:
        raise NotKnown
    entries = [(int(n) if n.is_integer() else None) if isinstance(n, float) else n for n in value.partial_entries]
    return np.array(entries, object).reshape(shape)
