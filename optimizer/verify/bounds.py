"""The bounds that a result has dropped. Runs that stay within one cannot show that it is missing."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Array, Graph, Node, Value, dims, dtypes
from zoosmith.optimizer.ir.operators import RESHAPING, SOFTMAXES, family

Range = tuple[float, float]

_ANY = -math.inf, math.inf
_LARGEST = 2**31 - 2  # a bound beyond this stands for none
_DEEPEST = 8
_BOUNDING = family("Clip Max Min Relu")
_SATURATING = _BOUNDING | {"Cast", "QuantizeLinear"}
_KEEPING_RANGE = RESHAPING | family(
    "Cast Expand Gather GlobalMaxPool Identity MaxPool ReduceMax ReduceMean ReduceMin Slice Split Tile Transpose"
)
_RANGES: dict[str, Range] = (
    dict.fromkeys(family("Abs Exp NonZero ReduceL1 ReduceL2 ReduceSumSquare Shape Size Softplus Sqrt"), (0, math.inf))
    | dict.fromkeys(family("HardSigmoid Sigmoid") | SOFTMAXES - {"LogSoftmax"}, (0, 1))
    | dict.fromkeys(family("Cos Erf Sign Sin Softsign Tanh"), (-1, 1))
)


class Bound(NamedTuple):
    operand: str
    number: float
    is_upper: bool

    def is_exceeded_by(self, data: Array) -> bool:
        return bool((data > self.number if self.is_upper else data < self.number).any())


def dropped_bounds(original: Graph, result: Graph, in_result: Mapping[str, str]) -> Iterator[Bound]:
    """But for those that their operand cannot exceed, or that the result has moved or fused."""
    before, after = (Counter(end for node in graph.walk() for end in _ends(node)) for graph in (original, result))
    if not (missing := before - after):
        return
    values = {value.name: value for value in (*result.inputs, *(v for node in result.nodes for v in node.outputs))}
    paired = {name: values[theirs] for name, theirs in in_result.items() if theirs in values}
    for node in original.nodes:
        for number, is_upper in (end for end in _ends(node) if end in missing):
            operand = next(value for value in node if value.tensor is None)
            low, high = _range_of(operand, _DEEPEST)
            if (high > number if is_upper else low < number) and _is_bypassed(node, operand, paired):
                yield Bound(operand.name, number, is_upper)


def _is_bypassed(node: Node, operand: Value, paired: Mapping[str, Value]) -> bool:
    theirs = paired.get(operand.name)
    if (output := paired.get(node.output.name)) is not None:
        if theirs is None:
            return operand.producer is not None and output.made_by(operand.producer.op) is not None
        return theirs in (output.made_by("Identity", *_BOUNDING) or ())
    readers = (reader for reader in node.output.readers() if reader.outputs and reader.op not in _SATURATING)
    counterparts = (paired[each.output.name].made_by(each.op) for each in readers if each.output.name in paired)
    return any(theirs in (reader or ()) for reader in counterparts)


def _ends(node: Node) -> list[tuple[float, bool]]:
    return [(end, bool(is_upper)) for is_upper, end in enumerate(_limits(node)) if abs(end) <= _LARGEST]


def _limits(node: Node) -> Range:
    if node.op not in _BOUNDING or sum(value.tensor is None for value in node) != 1:
        return _ANY
    if node.op == "Relu":
        return 0, math.inf
    with suppress(NotKnown, ValueError):
        if node.op == "Clip" and node[0].tensor is None:
            given = [value and value.scalar for value in (*node.inputs[1:], None, None)]
            low, high = node.attrs.get("min", given[0]), node.attrs.get("max", given[1])
            return -math.inf if low is None else low, math.inf if high is None else high
        numbers = [value.scalar for value in node if value.tensor is not None]
        return {"Max": (max(numbers), math.inf), "Min": (-math.inf, min(numbers))}.get(node.op, _ANY)
    return _ANY


def _range_of(value: Value, depth: int) -> Range:
    if value.dtype == dtypes.BOOL:
        return 0, 1
    if value.content is not None or (value.tensor is not None and not value.tensor.is_large):
        with suppress(NotKnown, ValueError, TypeError):
            lows = [1 if dims.is_positive(e) else 0 if dims.is_positive(e + 1) else -math.inf for e in _sizes(value)]
            numbers = [entry for entry in value.entries if isinstance(entry, int | float)]
            return min(lows + numbers), math.inf if lows else max(numbers)
    if (node := value.producer) is None or not depth:
        return _ANY
    if node.op in _BOUNDING and (limits := _limits(node)) != _ANY:
        low, high = _range_of(next(each for each in node if each.tensor is None), depth - 1)
        return min(max(low, limits[0]), limits[1]), min(max(high, limits[0]), limits[1])
    if node.op in ("Add", "Mul"):
        (a, b), (c, d) = (_range_of(each, depth - 1) for each in node)
        if node.op == "Add":
            return a + c, b + d
        products = [x * y if x and y else 0 for x in (a, b) for y in (c, d)]
        return 0 if node[0] is node[1] else min(products), max(products)
    return _range_of(node[0], depth - 1) if node.op in _KEEPING_RANGE else _RANGES.get(node.op, _ANY)


def _sizes(value: Value) -> list[dims.Dim]:
    return [entry for entry in value.entries if not isinstance(entry, int | float)]
