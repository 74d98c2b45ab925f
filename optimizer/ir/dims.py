"""Symbolic dimensions: integer polynomials over atoms, in a canonical form.

`a == b` proves two dimensions equal in every run. `a != b` proves nothing.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from typing import TypeAlias
from urllib.parse import quote

import xxhash

# Past these an expression is only a name, so that arithmetic stays cheap on graphs of any depth.
_MAX_TERMS = 16
_MAX_DEPTH = 6
_MAX_TEXT = 80
_LARGEST = 2**63 - 1
_PLACEHOLDER = re.compile(r"\W*|-1|none|null|dyn|dynamic|unk|unknown", re.IGNORECASE)


class Atom(str):
    """An integer that is never negative and is not known before the model runs. Its text is its identity."""

    kind: str
    args: tuple["Dim", ...]
    depth: int
    least: int
    most: float

    @staticmethod
    def make(text: str, kind: str, args: tuple["Dim", ...] = ()) -> "Atom":
        atom = Atom(text)
        atom.kind, atom.args = kind, args
        atom.depth = 1 + max((inner.depth for arg in args for inner in atoms(arg)), default=0)
        atom.least, atom.most = _bounds_of(kind, args)
        return atom


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]


class Expr:
    """A polynomial that is not a constant."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._hash = hash(terms)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is Expr and self.terms == other.terms)

    def __add__(self, other: "Dim") -> "Dim":
        return _collect((*self.terms, *_terms(other)))

    def __mul__(self, other: "Dim") -> "Dim":
        if other == 1:
            return self
        return _collect((tuple(sorted(m + n)), c * d) for m, c in self.terms for n, d in _terms(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Dim":
        return self * -1

    def __sub__(self, other: "Dim") -> "Dim":
        return self + -other

    def __rsub__(self, other: "Dim") -> "Dim":
        return -self + other

    def __repr__(self) -> str:
        return "+".join("*".join(m if c == 1 and m else (str(c), *m)) for m, c in self.terms)

    @property
    def atom(self) -> Atom | None:
        """The atom, if the expression is nothing more."""
        (monomial, coefficient), *rest = self.terms
        return monomial[0] if not rest and coefficient == 1 and len(monomial) == 1 else None


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]


def named(name: str) -> Expr:
    """A dimension of the model's inputs."""
    return _of(Atom.make(quote(name, safe=":"), "named"))


def bounded(atom: Atom, least: int = 0, most: int | None = None) -> Expr:
    """A dimension of the inputs, once the model is known to fail outside these bounds."""
    bounds = max(least, atom.least), int(min(atom.most, _LARGEST if most is None else most))
    return _of(Atom.make(f"{_stem(atom)}[{bounds[0]}:{bounds[1] if bounds[1] < _LARGEST else ''}]", "bounded", bounds))


def one_or(atom: Atom, other: Dim) -> Expr:
    """A dimension of the inputs, once the model is known to fail unless it is 1 or `other`."""
    return _of(Atom.make(f"{_stem(atom)}[1|{other}]", "one_or", (other,)))


def _stem(atom: Atom) -> str:
    return atom.partition("[")[0]


def is_placeholder(name: str) -> bool:
    """Whether exporters write this for any dynamic dimension, so that it makes no two of them equal."""
    return _PLACEHOLDER.fullmatch(name) is not None


def anonymous(serial: int) -> Expr:
    """A dimension equal to nothing but itself."""
    return _of(Atom.make(f"?{serial}", "anonymous"))


def atoms(dim: Dim) -> list[Atom]:
    return [atom for monomial, _ in _terms(dim) for atom in monomial]


def product(dims: Iterable[Dim]) -> Dim:
    constant = 1
    symbolic: Dim = 1
    for dim in dims:
        if isinstance(dim, int):
            constant *= dim
        else:
            symbolic = dim * symbolic
    return symbolic * constant


def at_most(a: Dim, b: Dim) -> bool:
    """Whether a <= b in every run."""
    if isinstance(a, int) and isinstance(b, int):
        return a <= b
    if _least(b - a) >= 0:
        return True
    return (
        any(at_most(arg, b) for arg in operands(a, "min"))
        or any(at_most(a, arg) for arg in operands(b, "max"))
        or (bool(args := operands(b, "min")) and all(at_most(a, arg) for arg in args))
    )


def is_positive(dim: Dim) -> bool:
    return at_most(1, dim)


def minimum(a: Dim, b: Dim) -> Dim | None:
    if at_most(a, b):
        return a
    if at_most(b, a):
        return b
    return _apply("min", sorted((a, b), key=repr)) if at_most(0, a) and at_most(0, b) else None


def maximum(a: Dim, b: Dim) -> Dim | None:
    if at_most(a, b):
        return b
    if at_most(b, a):
        return a
    return _apply("max", sorted((a, b), key=repr)) if at_most(0, a) or at_most(0, b) else None


def floor_divide(a: Dim, divisor: Dim) -> Dim:
    """floor(a / divisor), for a positive divisor. If that is not a number, `a` must not be negative."""
    if not isinstance(divisor, int):
        exact = divide_exactly(a, divisor)
        return _apply("floor", (a, divisor)) if exact is None else exact
    if isinstance(a, int):
        return a // divisor
    whole = _collect((m, c // divisor) for m, c in a.terms)
    rest = _collect((m, c % divisor) for m, c in a.terms)
    if isinstance(rest, int):
        return whole
    offset = dict(rest.terms).get((), 0)
    if inner := operands(rest - offset, "floor"):
        numerator, denominator = inner
        return whole + floor_divide(numerator + offset * denominator, denominator * divisor)
    common = math.gcd(divisor, *(c for m, c in rest.terms if m))
    return whole + _apply("floor", (_collect((m, c // common) for m, c in rest.terms), divisor // common))


def ceil_divide(a: Dim, divisor: int) -> Dim:
    return floor_divide(a + (divisor - 1), divisor)


def divide_exactly(a: Dim, b: Dim) -> Dim | None:
    """The polynomial q with q * b == a, if there is one."""
    if b == 0:
        return None
    if a == b:
        return 1
    if isinstance(a, int):
        return 0 if a == 0 else a // b if isinstance(b, int) and a % b == 0 else None
    lead, lead_coefficient = max(_terms(b), key=_graded)
    found: Dim = 0
    for _ in range(_MAX_TERMS + 1):
        if a == 0:
            return found
        monomial, coefficient = max(_terms(a), key=_graded)
        rest = list(monomial)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if coefficient % lead_coefficient:
            return None
        term = _collect([(tuple(rest), coefficient // lead_coefficient)])
        found, a = found + term, a - term * b
    return None


def quotient(a: Dim, b: Dim) -> Dim | None:
    """a / b, in the runs where that leaves no remainder."""
    if (exact := divide_exactly(a, b)) is not None or b == 0 or (isinstance(a, int) and isinstance(b, int)):
        return exact
    return floor_divide(a, b) if isinstance(b, int) else _apply("quotient", (a, b))


def unless_zero(a: Dim, otherwise: Dim) -> Dim:
    if a == 0:
        return otherwise
    return a if is_positive(a) or is_zero_with(otherwise, a) else _apply("unless_zero", (a, otherwise))


def one_of(choices: Iterable[Dim]) -> Dim:
    """The size that a Concat gives an axis on which its parts agree, unless some are empty."""
    members = {member for choice in choices for member in operands(choice, "one_of") or (choice,)}
    return members.pop() if len(members) == 1 else _apply("one_of", sorted(members, key=repr))


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that two dimensions broadcast to, in the runs where they do."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    members = broadcast_members(a) | broadcast_members(b)
    members -= {member for member in members if _is_implied(member, members)}
    return members.pop() if len(members) == 1 else _apply("broadcast", sorted(members, key=repr))


def broadcast_members(dim: Dim) -> set[Dim]:
    return set(operands(dim, "broadcast") or (dim,))


def _is_implied(dim: Dim, members: set[Dim]) -> bool:
    """Whether it is 1 or what other members broadcast to, in each run that succeeds."""
    # min(512, n) beside n, as when position embeddings are cut to length: it is n, or 1, or the run fails.
    cut = operands(dim, "min")
    bounds = [arg for arg, limit in zip(cut, cut[::-1]) if is_positive(limit)]
    return any(broadcast_members(other) <= members for other in (*bounds, *operands(dim, "one_or")))


def operands(dim: Dim, kind: str) -> tuple[Dim, ...]:
    """Empty unless the dimension is an atom of this kind."""
    atom = dim.atom if isinstance(dim, Expr) else None
    return atom.args if atom is not None and atom.kind == kind else ()


def factors(dim: Dim) -> list[Dim]:
    """Those that are not numbers. A sum is one factor."""
    if isinstance(dim, int):
        return []
    return [dim] if len(dim.terms) > 1 else list(map(_of, atoms(dim)))


def is_zero_with(dim: Dim, other: Dim) -> bool:
    """Whether `dim` is 0 in every run in which `other` is."""
    ours = _zeroing(dim)
    if all(is_positive(factor) or _zeroes(factor, ours) for factor in factors(other)):
        return True
    return divide_exactly(dim, other) is not None  # the factors of a multiple of a sum do not show it


def _zeroing(dim: Dim) -> set[Dim]:
    """Dimensions that cannot be 0 without this one."""
    inner = (arg for factor in factors(dim) for kind in ("broadcast", "min") for arg in operands(factor, kind))
    return {*factors(dim)}.union(*map(_zeroing, inner))


def _zeroes(dim: Dim, zeroing: set[Dim]) -> bool:
    members = operands(dim, "broadcast")
    return dim in zeroing or (bool(members) and all(is_positive(each) or each in zeroing for each in members))


def leaves(dim: Dim) -> Iterator[Atom]:
    """The atoms that are not computed from others, among them the dimensions of the inputs."""
    for atom in atoms(dim):
        if atom.kind not in _CONSTRUCTORS:
            yield atom
        yield from (leaf for arg in atom.args for leaf in leaves(arg))


def substitute(dim: Dim, replacements: Mapping[Atom, Dim]) -> Dim:
    """With a number for each leaf, this evaluates the dimension."""
    if isinstance(dim, int):
        return dim
    total: Dim = 0
    for monomial, coefficient in dim.terms:
        total += coefficient * product(_substitute_atom(atom, replacements) for atom in monomial)
    return total


def _substitute_atom(atom: Atom, replacements: Mapping[Atom, Dim]) -> Dim:
    if atom in replacements:
        return replacements[atom]
    args = tuple(substitute(arg, replacements) for arg in atom.args)
    if args == atom.args:
        return _of(atom)
    if atom.kind == "one_or":
        return one_or(atom, args[0])
    rebuilt = _CONSTRUCTORS[atom.kind](*args)
    return _of(atom) if rebuilt is None else rebuilt


_CONSTRUCTORS: dict[str, Callable[..., Dim | None]] = {
    "broadcast": lambda *members: reduce(broadcast, members),
    "floor": floor_divide,
    "max": maximum,
    "min": minimum,
    "one_of": lambda *choices: one_of(choices),
    "quotient": quotient,
    "unless_zero": unless_zero,
}


def _least(dim: Dim) -> float:
    if isinstance(dim, int):
        return dim
    total: float = 0
    for monomial, coefficient in dim.terms:
        term: float = coefficient
        for atom in monomial:
            term *= atom.least if coefficient > 0 else atom.most
        total += 0 if math.isnan(term) else term  # 0 times no bound
    return total


def _bounds_of(kind: str, args: tuple[Dim, ...]) -> tuple[int, float]:
    least, most = [int(max(_least(arg), 0)) for arg in args], [-_least(-arg) for arg in args]
    match kind:
        case "bounded":
            return least[0], most[1] if most[1] < _LARGEST else math.inf
        case "max":
            return max(least), max(most)
        case "min":
            return min(least), min(most)
        case "broadcast" | "one_of":
            return min(least), max(most)
        case "floor" if isinstance(args[1], int):
            return least[0] // args[1], most[0] / args[1]
        case "one_or" | "quotient":
            return min(least[0], 1), max(most[0], 1)
        case "unless_zero":
            return min(least[1], 1), max(most)
    return 0, math.inf


def _graded(term: tuple[Monomial, int]) -> tuple[int, Monomial]:
    return len(term[0]), term[0]


def _terms(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Expr) else (((), dim),)


def _of(atom: Atom) -> Expr:
    return Expr((((atom,), 1),))


def _apply(kind: str, args: Iterable[Dim]) -> Expr:
    args = tuple(args)
    text = f"{kind}({','.join(map(repr, args))})"
    if len(text) > _MAX_TEXT:
        text = "#" + xxhash.xxh3_128_hexdigest(text.encode())
    atom = Atom.make(text, kind, args)
    is_simple = kind != "opaque" and atom.depth <= _MAX_DEPTH and len(args) <= _MAX_TERMS
    return _of(atom if is_simple else Atom.make(text, "opaque"))


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = sorted(term for term in sums.items() if term[1])
    if not kept or not kept[-1][0]:
        return sums.get((), 0)
    expr = Expr(tuple(kept))
    is_unwieldy = len(kept) > _MAX_TERMS or any(len(monomial) > _MAX_TERMS for monomial, _ in kept)
    return _apply("opaque", (expr,)) if is_unwieldy and all(c > 0 for _, c in kept) else expr
