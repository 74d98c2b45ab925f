"""Symbolic dimensions: integer polynomials over atoms, in a canonical form.

`a == b` proves two dimensions equal in every run. `a != b` proves nothing.
"""

import math
import re
from collections.abc import Iterable
from typing import TypeAlias

import xxhash

# Past these an expression is only a name, so that arithmetic stays cheap on graphs of any depth.
_MAX_TERMS = 16
_MAX_DEPTH = 6
_MAX_TEXT = 80
_PLACEHOLDER = re.compile(r"\W*|-1|none|null|dyn|dynamic|unk|unknown", re.IGNORECASE)


class Atom(str):
    """An integer that is never negative and is not known before the model runs. Its text is its identity."""

    kind: str
    args: tuple["Dim", ...]
    depth: int

    @staticmethod
    def make(text: str, kind: str, args: tuple["Dim", ...] = ()) -> "Atom":
        atom = Atom(text)
        atom.kind, atom.args = kind, args
        atom.depth = 1 + max((inner.depth for arg in args for inner in atoms(arg)), default=0)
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
    """The dimension that the model's inputs call `name`."""
    return _of(Atom.make(name if name.isidentifier() else repr(name), "named"))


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
    if all(coefficient >= 0 for _, coefficient in _terms(b - a)):
        return True
    return (
        any(at_most(arg, b) for arg in _args(a, "min"))
        or any(at_most(a, arg) for arg in _args(b, "max"))
        or (bool(args := _args(b, "min")) and all(at_most(a, arg) for arg in args))
    )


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


def floor_divide(a: Dim, divisor: int) -> Dim:
    """floor(a / divisor), for a positive divisor."""
    if isinstance(a, int):
        return a // divisor
    whole = _collect((m, c // divisor) for m, c in a.terms)
    rest = _collect((m, c % divisor) for m, c in a.terms)
    if isinstance(rest, int):
        return whole
    offset = dict(rest.terms).get((), 0)
    if inner := _args(rest - offset, "floor"):
        numerator, denominator = inner
        assert isinstance(denominator, int)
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
    quotient: Dim = 0
    for _ in range(_MAX_TERMS + 1):
        if a == 0:
            return quotient
        monomial, coefficient = max(_terms(a), key=_graded)
        rest = list(monomial)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if coefficient % lead_coefficient:
            return None
        term = _collect([(tuple(rest), coefficient // lead_coefficient)])
        quotient, a = quotient + term, a - term * b
    return None


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that two dimensions broadcast to, in the runs where they do."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    members = {*(_args(a, "broadcast") or (a,)), *(_args(b, "broadcast") or (b,))}
    members -= {member for member in members if _is_prefix_of_any(member, members)}
    return members.pop() if len(members) == 1 else _apply("broadcast", sorted(members, key=repr))


def _is_prefix_of_any(dim: Dim, others: set[Dim]) -> bool:
    # min(512, n) beside n, as when position embeddings are cut to length: it is n, or 1, or the run fails.
    args = _args(dim, "min")
    return any(arg in others for arg in args) and any(isinstance(arg, int) for arg in args)


def _graded(term: tuple[Monomial, int]) -> tuple[int, Monomial]:
    return len(term[0]), term[0]


def _terms(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Expr) else (((), dim),)


def _of(atom: Atom) -> Expr:
    return Expr((((atom,), 1),))


def _args(dim: Dim, kind: str) -> tuple[Dim, ...]:
    atom = dim.atom if isinstance(dim, Expr) else None
    return atom.args if atom is not None and atom.kind == kind else ()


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
