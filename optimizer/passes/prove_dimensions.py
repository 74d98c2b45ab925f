"""What holds of the inputs' sizes in every run that succeeds, because some node fails otherwise."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import permutations

import numpy as np

from zoosmith.optimizer.ir import Dim, Model, Value, dims
from zoosmith.optimizer.ir.dims import Atom, Expr
from zoosmith.optimizer.rewrite import Rewriter, sweep
from zoosmith.optimizer.shapes.constraints import Constraint, constraints_of

EXACT = True

Findings = Iterator[tuple[Atom, Dim]]
"""Dimensions of the inputs, each with what it is known to be."""

_OF_INPUTS = ("named", "bounded")


@sweep(needs=["Concat", "Gemm", "MatMul", "Reshape"])
def prove_input_dimensions(rewriter: Rewriter) -> None:
    """Input dimensions are equal, or keep within bounds, where the model fails otherwise."""
    model = rewriter.model
    while _has_several_dynamic_sizes(model) and (proved := _proved(model)):
        replace = cache(lambda dim: dim and dims.substitute(dim, proved))
        for graph in model.graph.graphs():
            for value in (*graph.inputs, *(value for node in graph.nodes for value in node.outputs)):
                shape = value.dims and tuple(map(replace, value.dims))
                content = _entries(value) and list(map(replace, _entries(value)))
                if (shape, content) != (value.dims, _entries(value)):
                    value.dims = shape
                    if content:
                        value.content = np.array(content, object).reshape(value.static_shape)
                    rewriter.infer_again(value)
        rewriter.record()
        rewriter.settle()


def _entries(value: Value) -> list[Dim | None]:
    return [] if value.content is None else value.partial_entries


def _has_several_dynamic_sizes(model: Model) -> bool:
    return len({dim for value in model.graph.inputs for dim in value.dims or () if not isinstance(dim, int)}) > 1


def _proved(model: Model) -> dict[Atom, Dim]:
    """Only the main graph is sure to run. No finding mentions an atom that another replaces."""
    nodes = (node for node in model.graph.nodes if any(value.uses for value in node.outputs))
    constraints = dict.fromkeys(each for node in nodes for each in constraints_of(node) if each.is_strict)
    for find in (_bounds, _equal_sizes):
        proved, mentioned = dict[Atom, Dim](), set[Atom]()
        for atom, dim in (finding for each in constraints for finding in find(each)):
            leaves = set(dims.leaves(dim))
            is_independent = atom not in proved and atom not in mentioned | leaves and leaves.isdisjoint(proved)
            if is_independent and all(leaf.kind not in ("anonymous", "opaque") for leaf in leaves):
                proved[atom] = dim
                mentioned |= leaves
        if proved:
            return proved
    return {}


def _bounds(constraint: Constraint) -> Findings:
    left, relation, right, _ = constraint
    if relation == "<=" and dims.is_positive(left):
        yield from _nonzero_factors(right)
    for a, b in ((left, right), (right, left)) if relation in ("==", "broadcasts with") else ():
        if dims.at_most(1 if relation == "==" else 2, a):
            yield from _nonzero_factors(b)
        yield from _within_table(dims.broadcast_members(a), dims.broadcast_members(b))


def _nonzero_factors(dim: Dim) -> Findings:
    for atom in (factor.atom for factor in dims.factors(dim) if isinstance(factor, Expr) and factor.atom):
        if atom.kind in _OF_INPUTS and not atom.least:
            yield atom, dims.bounded(atom, least=1)
        elif atom.kind in ("broadcast", "min", "quotient"):
            yield from (found for arg in atom.args for found in _nonzero_factors(arg))


def _within_table(cuts: set[Dim], lengths: set[Dim]) -> Findings:
    """If a table is sliced to a length and must then match it, the length is at most the table's size."""
    for cut in sorted(cuts, key=repr):
        for rows, length in permutations(dims.operands(cut, "min"), 2):
            if isinstance(rows, int) and rows > 1 and length in lengths and (atom := _input_atom(length)):
                yield atom, dims.bounded(atom, most=rows)


def _equal_sizes(constraint: Constraint) -> Findings:
    left, relation, right, _ = constraint
    if relation != "==":
        return
    left, right = _cancelled(left, right)
    for side, other in ((left, right), (right, left)):
        if fraction := dims.operands(side, "quotient"):
            yield from _equal_sizes(Constraint(fraction[0], "==", fraction[1] * other))
    if (a := _input_atom(left)) and (b := _input_atom(right)):
        yield (a, right) if (a.least, -a.most, b) < (b.least, -b.most, a) else (b, left)
    yield from _broadcast_into(left, right)
    yield from _broadcast_into(right, left)


def _cancelled(left: Dim, right: Dim) -> tuple[Dim, Dim]:
    """Without the terms that both sides have, and the factors that are never 0."""
    if not isinstance(left, Expr) or not isinstance(right, Expr):
        return left, right
    shared = tuple(term for term in left.terms if term in right.terms)
    if shared and len(shared) < min(len(left.terms), len(right.terms)):
        total = Expr(shared) if shared[-1][0] else shared[0][1]
        return _cancelled(left - total, right - total)
    if len(left.terms) > 1 or len(right.terms) > 1:
        return left, right
    (_, a), (_, b) = *left.terms, *right.terms
    ours, theirs, common = Counter(dims.factors(left)), Counter(dims.factors(right)), math.gcd(a, b)
    both = Counter(filter(dims.is_positive, (ours & theirs).elements()))
    return a // common * dims.product((ours - both).elements()), b // common * dims.product((theirs - both).elements())


def _broadcast_into(grown: Dim, sizes: Dim) -> Findings:
    """Where broadcasting enlarged none of some sizes, what each was broadcast with is 1 or that size."""
    large, small = dims.factors(grown), dims.factors(sizes)
    if (dims.product(large), dims.product(small)) != (grown, sizes) or len(large) != len(small):
        return
    if len(small) > 1 and not dims.is_positive(sizes):
        return  # a product of 0 says nothing of its other factors
    pairs = [(a, b) for a in large for b in small if dims.broadcast_members(b) <= dims.broadcast_members(a)]
    if len(pairs) == len(small) == len({a for a, _ in pairs}) == len({b for _, b in pairs}):
        for a, b in pairs:
            others = sorted(dims.broadcast_members(a) - dims.broadcast_members(b), key=repr)
            yield from ((atom, dims.one_or(atom, b)) for atom in map(_input_atom, others) if atom)


def _input_atom(dim: Dim) -> Atom | None:
    atom = dim.atom if isinstance(dim, Expr) else None
    return atom if atom is not None and atom.kind in _OF_INPUTS else None
