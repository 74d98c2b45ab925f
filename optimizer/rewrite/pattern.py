"""Patterns that read like the maths, and how they match.

    x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5)

- A variable that occurs twice is the same value, and so is a sub-pattern that does.
- A number is a constant scalar. Dividing by one is multiplying by its reciprocal, and matches either.
- A chain of an associative operator matches in any order and any grouping.
- A keyword is a setting, be it an attribute or an input in the model's opset: a value, a test or a variable.
  Settings and trailing inputs that a pattern does not mention are free.
- `a | b` matches either.

Matching never looks further than the pattern reaches, so its cost does not depend on the size of the graph.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Value, dtypes
from zoosmith.optimizer.ir.operators import ASSOCIATIVE, COMMUTATIVE
from zoosmith.optimizer.ir.signature import check_operator

Bindings = dict[object, Any]
Matches = Iterator[None]
"""Each step leaves the bindings as one way of matching has them, and the last undoes them."""

# Exporters print irrational constants with as few as six digits.
_TOLERANCES = {dtypes.FLOAT16: 1e-3, dtypes.FLOAT: 1e-5, dtypes.DOUBLE: 1e-12}


class Divisor(NamedTuple):
    """Among the factors of a product, one over this constant."""

    value: Value


Operand = Value | Divisor


class Pattern:
    roots: frozenset[str] = frozenset()
    """The operators that can make a matching value, if it has to have a producer."""
    needs: frozenset[str] = frozenset()
    """The operators without which a graph has no match."""
    names: frozenset[str] = frozenset()
    """What a match may bind."""

    def match(self, operand: Operand, bindings: Bindings) -> Matches:
        raise NotImplementedError

    def find(self, value: Value) -> Bindings | None:
        """The bindings of the first match, for a rule that looks beyond its own pattern."""
        bindings: Bindings = {}
        return next((dict(bindings) for _ in self.match(value, bindings) if numbers_keep_rank(bindings)), None)

    def named(self, name: str) -> "Pattern":
        """Hands the rule the node that makes this value."""
        return Wrapper(self, name, exclusive=False)

    def exclusive(self, name: str | None = None) -> "Pattern":
        """Like `named`, and only if nothing else reads the value, so that its node goes when its reader does."""
        return Wrapper(self, name, exclusive=True)

    def __or__(self, other: "Pattern") -> "Pattern":
        return Alternatives((self, other))

    def __add__(self, other: "Pattern | float") -> "Pattern":
        return op.Add(self, other)

    def __mul__(self, other: "Pattern | float") -> "Pattern":
        return op.Mul(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: "Pattern | float") -> "Pattern":
        return op.Sub(self, other)

    def __rsub__(self, other: float) -> "Pattern":
        return op.Sub(other, self)

    def __truediv__(self, other: "Pattern | float") -> "Pattern":
        return op.Div(self, other) if isinstance(other, Pattern) else op.Mul(self, 1 / other)

    def __rtruediv__(self, other: float) -> "Pattern":
        return op.Div(other, self)

    def __neg__(self) -> "Pattern":
        return op.Neg(self)

    def __pow__(self, other: "Pattern | float") -> "Pattern":
        return op.Pow(self, other)


def _bind(bindings: Bindings, key: object, found: object) -> Matches:
    if key not in bindings:
        bindings[key] = found
        yield
        del bindings[key]
    elif bindings[key] == found:
        yield


class Variable(Pattern):
    def __init__(self, name: str | None, must_be_constant: bool = False) -> None:
        self.name = name
        self.names = frozenset({name} if name else ())
        self.must_be_constant = must_be_constant

    def match(self, operand: Operand, bindings: Bindings) -> Matches:
        if isinstance(operand, Divisor) or (self.must_be_constant and operand.tensor is None):
            return iter(())
        return _bind(bindings, self.name, operand) if self.name else iter((None,))


class Number(Pattern):
    def __init__(self, number: float) -> None:
        self.number = number

    def match(self, operand: Operand, bindings: Bindings) -> Matches:
        value = operand.value if isinstance(operand, Divisor) else operand
        if value.tensor is None or math.prod(value.shape) != 1 or not (self.number or value is operand):
            return iter(())
        if not is_close(value.scalar, self.number if value is operand else 1 / self.number, value.dtype):
            return iter(())
        return _bind(bindings, (Number, value), value.rank)


def is_close(found: object, wanted: float, dtype: int) -> bool:
    """Exactly for a short binary fraction such as 0.5 or 3, and else as nearly as the element type can say."""
    if not isinstance(found, float) or (wanted * 1024) % 1 == 0:
        return found == wanted
    return math.isclose(found, wanted, rel_tol=_TOLERANCES.get(dtype, 0))


def numbers_keep_rank(bindings: Bindings) -> bool:
    """Whether no matched number, stored as say [1, 1, 1], adds axes by broadcasting."""
    highest = max((rank for key, rank in bindings.items() if type(key) is tuple), default=0)
    values = (found for key, found in bindings.items() if type(key) is str and isinstance(found, Value))
    return not highest or any(value.tensor is None and len(value.dims or ()) >= highest for value in values)


class Computed(Pattern):
    """A pattern for a node's result. Where it occurs twice, it is one value."""

    def match(self, operand: Operand, bindings: Bindings) -> Matches:
        if isinstance(operand, Divisor):
            return
        node = operand.producer
        if node is None or node.op not in self.roots or node.outputs[0] is not operand:
            return
        if self not in bindings:
            bindings[self] = operand
            yield from self.match_node(node, bindings)
            del bindings[self]
        elif bindings[self] is operand:
            yield

    def match_node(self, node: Node, bindings: Bindings) -> Matches:
        raise NotImplementedError


class Operation(Computed):
    def __init__(self, op: str, inputs: Sequence[Pattern], settings: dict[str, Any]) -> None:
        self.inputs = inputs
        self.settings = list(settings.items())
        self.roots = frozenset({op})
        self.needs = self.roots.union(*(pattern.needs for pattern in inputs))
        self.names = _names_in(*inputs, *settings.values())

    def match_node(self, node: Node, bindings: Bindings) -> Matches:
        operands = [value for value in node.inputs[: len(self.inputs)] if value is not None]
        if len(operands) == len(self.inputs):
            match_inputs = _match_in_any_order if node.op in COMMUTATIVE else _match_in_order
            for _ in match_inputs(self.inputs, operands, bindings):
                yield from _match_settings(self.settings, node, bindings)


class Chain(Computed):
    def __init__(self, op: str, operands: Sequence[Pattern]) -> None:
        self.op = op
        self.operands = sorted(operands, key=lambda pattern: (not pattern.roots, isinstance(pattern, Variable)))
        """The choosiest first."""
        may_divide = op == "Mul" and any(isinstance(pattern, Number) for pattern in operands)
        self.roots = frozenset({op, "Div"} if may_divide else {op})
        self.needs = frozenset().union(*(pattern.needs for pattern in operands))
        self.names = _names_in(*operands)

    def match_node(self, node: Node, bindings: Bindings) -> Matches:
        for leaves in self._leaves(node.output, len(self.operands)):
            yield from _match_in_any_order(self.operands, leaves, bindings)

    def _leaves(self, value: Value, count: int) -> Iterator[tuple[Operand, ...]]:
        """The ways of reading a value as a chain of just so many operands."""
        node = value.producer
        if count == 1:
            yield (value,)
        elif node is None or node.op not in self.roots or len(node.inputs) > count:
            return
        elif node.op == self.op:
            yield from self._spread(list(node), count)
        elif node[1].tensor is not None and value.dtype in dtypes.FLOATS:
            yield from ((*leaves, Divisor(node[1])) for leaves in self._leaves(node[0], count - 1))

    def _spread(self, values: list[Value], count: int) -> Iterator[tuple[Operand, ...]]:
        first, *rest = values
        for taken in range(1, count - len(rest) + 1) if rest else (count,):
            for leaves in self._leaves(first, taken):
                yield from ((*leaves, *more) for more in self._spread(rest, count - taken)) if rest else (leaves,)


class Alternatives(Pattern):
    def __init__(self, options: Sequence[Pattern]) -> None:
        self.options: list[Pattern] = [
            inner for option in options for inner in (option.options if isinstance(option, Alternatives) else [option])
        ]
        if all(option.roots for option in options):
            self.roots = frozenset().union(*(option.roots for option in options))
        self.needs = frozenset.intersection(*(option.needs for option in options))
        self.names = _names_in(*options)

    def match(self, operand: Operand, bindings: Bindings) -> Matches:
        for option in self.options:
            yield from option.match(operand, bindings)


class Wrapper(Pattern):
    def __init__(self, inner: Pattern, name: str | None, exclusive: bool) -> None:
        self.inner, self.name, self.is_exclusive = inner, name, exclusive
        self.roots, self.needs, self.names = inner.roots, inner.needs, _names_in(inner, Variable(name))

    def match(self, operand: Operand, bindings: Bindings) -> Matches:
        if isinstance(operand, Value):
            for _ in self.inner.match(operand, bindings):
                if not self.is_exclusive or operand.sole_reader is not None:
                    yield from _bind(bindings, self.name or self, operand.producer)


def _names_in(*parts: object) -> frozenset[str]:
    return frozenset().union(*(part.names for part in parts if isinstance(part, Pattern)))


def _match_in_order(patterns: Sequence[Pattern], operands: Sequence[Operand], bindings: Bindings) -> Matches:
    if not patterns:
        yield
        return
    for _ in patterns[0].match(operands[0], bindings):
        yield from _match_in_order(patterns[1:], operands[1:], bindings)


def _match_in_any_order(patterns: Sequence[Pattern], operands: Sequence[Operand], bindings: Bindings) -> Matches:
    if not patterns:
        yield
        return
    for index, operand in enumerate(operands):
        for _ in patterns[0].match(operand, bindings):
            yield from _match_in_any_order(patterns[1:], (*operands[:index], *operands[index + 1 :]), bindings)


def _match_settings(settings: list[tuple[str, Any]], node: Node, bindings: Bindings) -> Matches:
    if not settings:
        yield
        return
    (name, wanted), *rest = settings
    try:
        found = node.get(name)
    except NotKnown:
        return
    if isinstance(wanted, Variable):
        for _ in _bind(bindings, wanted.name, found):
            yield from _match_settings(rest, node, bindings)
    elif _setting_holds(found, wanted):
        yield from _match_settings(rest, node, bindings)


def _setting_holds(found: Any, wanted: Any) -> bool:
    if callable(wanted):
        return bool(wanted(found))
    if isinstance(wanted, int | float):
        return is_close(found[0] if isinstance(found, tuple) and len(found) == 1 else found, wanted, dtypes.FLOAT)
    return bool(found == wanted)


def _chain(op: str, operands: Sequence[Pattern]) -> Pattern:
    """Nested chains become one, through alternatives too, so that grouping is as free there as anywhere."""

    def spellings(pattern: Pattern) -> list[Sequence[Pattern]]:
        if isinstance(pattern, Chain) and pattern.op == op:
            return [pattern.operands]
        if isinstance(pattern, Alternatives) and any(len(s) > 1 for p in pattern.options for s in spellings(p)):
            return [spelling for option in pattern.options for spelling in spellings(option)]
        return [[pattern]]

    chains = [Chain(op, list(itertools.chain(*parts))) for parts in itertools.product(*map(spellings, operands))]
    return chains[0] if len(chains) == 1 else Alternatives(chains)


class _Operators:
    def __getattr__(self, name: str) -> Callable[..., Pattern]:
        if name.startswith("_"):
            raise AttributeError(name)

        def pattern(*inputs: Pattern | float, **settings: Any) -> Pattern:
            check_operator(name, *settings)
            patterns = [found if isinstance(found, Pattern) else Number(found) for found in inputs]
            return _chain(name, patterns) if name in ASSOCIATIVE and patterns else Operation(name, patterns, settings)

        return pattern


op = _Operators()
ANY = Variable(None)


def variables(names: str) -> list[Pattern]:
    return [Variable(name) for name in names.split()]


def constants(names: str) -> list[Pattern]:
    return [constant(name) for name in names.split()]


def constant(name: str | None = None) -> Pattern:
    return Variable(name, must_be_constant=True)
