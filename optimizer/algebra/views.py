"""Any chain of Transposes and reshapes, as one permutation of the factors of a tensor's size.

Reshapes do not move entries, so they vanish from the description. That makes it a normal form: whatever the
exporter wrote, it can be written again with at most one Transpose.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Dim, Node, Shape, Value, dims
from zoosmith.optimizer.ir.operators import RESHAPING
from zoosmith.optimizer.ir.settings import permutation

VIEWS = RESHAPING | {"Transpose"}
_LONGEST_CHAIN = 8


class Factor(NamedTuple):
    place: tuple[int, ...]
    """Sorts the factors as they lie in the source, outermost first."""
    size: Dim


class ViewPlan(NamedTuple):
    """Reshape to `shape`, then transpose."""

    shape: Shape
    perm: tuple[int, ...]

    @property
    def result(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.perm)

    def simplified(self) -> "ViewPlan":
        axes = _axes(self.shape)
        return lowest_rank(coalesce([factor for axis in self.perm for factor in axes[axis]]))


def chain_ending_in(node: Node) -> list[Node]:
    chain = [node]
    while len(chain) < _LONGEST_CHAIN and (above := chain[0][0].made_by(*VIEWS)) and above.graph is node.graph:
        chain.insert(0, above)
    return chain


def exclusive_tail(chain: list[Node]) -> list[Node]:
    """The nodes that go when the last does."""
    start = len(chain) - 1
    while start and chain[start - 1].output.sole_reader is not None:
        start -= 1
    return chain[start:]


def factors_of(chain: Sequence[Node]) -> list[Factor]:
    """As they lie in the result, outermost first. Empty if no entry moves."""
    factors: list[Factor] = []
    for node in chain:
        if node.op == "Transpose":
            shape = node[0].shape
            if 0 in shape or node.output.dims is None:
                raise NotKnown("the shape is empty or not known")
            groups = regroup(coalesce(factors), shape) if factors else _axes(shape)
            factors = [factor for axis in permutation(node) for factor in groups[axis]]
            if factors == sorted(factors):
                factors = []
    return factors


def coalesce(factors: list[Factor], may_merge: Callable[[Dim, Dim], bool] = lambda a, b: True) -> list[Factor]:
    """Merge the factors that are neighbours both in the source and in the result."""
    ranks = {factor.place: rank for rank, factor in enumerate(sorted(factors))}
    merged: list[Factor] = []
    previous = -2
    for place, size in factors:
        if ranks[place] == previous + 1 and may_merge(merged[-1].size, size):
            merged[-1] = Factor(merged[-1].place, merged[-1].size * size)
        else:
            merged.append(Factor((ranks[place],), size))
        previous = ranks[place]
    return merged


def regroup(factors: list[Factor], shape: Shape) -> list[list[Factor]]:
    """The factors that make up each axis, split where an axis ends inside one."""
    waiting = factors[::-1]
    groups: list[list[Factor]] = []
    for missing in shape:
        groups.append([])
        while missing != 1:
            if not waiting:
                raise NotKnown("the axes cannot be regrouped")
            factor = waiting.pop()
            if (rest := dims.divide_exactly(missing, factor.size)) is not None:
                groups[-1].append(factor)
                missing = rest
            elif (rest := dims.divide_exactly(factor.size, missing)) is not None:
                groups[-1].append(Factor((*factor.place, 0), missing))
                waiting.append(Factor((*factor.place, 1), rest))
                missing = 1
            else:
                raise NotKnown("the sizes do not divide one another")
    if waiting:
        raise NotKnown("the sizes do not match")
    return groups


def lowest_rank(factors: list[Factor]) -> ViewPlan:
    source = sorted(factors)
    return ViewPlan(tuple(factor.size for factor in source), tuple(map(source.index, factors)))


def starting_from(factors: list[Factor], source: Value, result: Shape) -> ViewPlan:
    """A Transpose of the source as it is. Axes of size 1 go where the result has them, as far as they can."""
    axes = _one_factor_each(sorted(factors), source.shape)
    order = {factor.place: position for position, factor in enumerate(factors)}
    moving = sorted(axes, key=lambda axis: (order[axes[axis].place[:1]], axes[axis].place))
    ones = [axis for axis in range(source.rank) if axis not in axes]
    for position in [position for position, dim in enumerate(result) if dim == 1][: len(ones)]:
        moving.insert(position, ones.pop(0))
    return ViewPlan(source.shape, (*ones, *moving))


def ending_in(factors: list[Factor], result: Shape) -> ViewPlan:
    """A Transpose that gives the result as it is. Axes of size 1 stay in their places."""
    axes = _one_factor_each(factors, result)
    in_source_order = dict(zip(sorted(axes, key=axes.__getitem__), axes))
    perm = tuple(in_source_order.get(axis, axis) for axis in range(len(result)))
    return ViewPlan(tuple(result[axis] for axis in inverse(perm)), perm)


def inverse(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def _one_factor_each(factors: list[Factor], shape: Shape) -> dict[int, Factor]:
    groups = regroup(factors, shape)
    if any(len(group) > 1 for group in groups):
        raise NotKnown("a reshape merges axes")
    return {axis: group[0] for axis, group in enumerate(groups) if group}


def _axes(shape: Shape) -> list[list[Factor]]:
    return [[] if size == 1 else [Factor((axis,), size)] for axis, size in enumerate(shape)]
