"""Sizes that meet a graph's constraints, as near as possible to those that were wished for."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain

from zoosmith.optimizer.ir import Dim, dims
from zoosmith.optimizer.ir.dims import Atom
from zoosmith.optimizer.shapes.constraints import Constraint

Sizes = dict[str, int]
"""By variable, which stands for one or more axes of the inputs."""

_MOST_MOVES = 40
_NEARBY, _LARGEST = 64, 1 << 20


class Solver:
    """It mends one broken constraint at a time, by the move that leaves the fewest broken."""

    def __init__(self, variables: Mapping[Atom, str]) -> None:
        self.variables = variables
        self._involved: dict[Dim, tuple[Atom, ...]] = {}
        self._sizes: dict[tuple[Dim, tuple[int, ...]], int | None] = {}

    def size_of(self, dim: Dim, sizes: Sizes) -> int | None:
        """None if it does not follow from the inputs' sizes."""
        if isinstance(dim, int):
            return dim
        atoms = self._atoms_in(dim)
        key = dim, tuple(sizes[self.variables[atom]] for atom in atoms)
        if key not in self._sizes:
            size = dims.substitute(dim, dict(zip(atoms, key[1])))
            self._sizes[key] = size if isinstance(size, int) else None
        return self._sizes[key]

    def variables_in(self, *each: Dim) -> list[str]:
        return list(dict.fromkeys(self.variables[atom] for dim in each for atom in self._atoms_in(dim)))

    def solve(
        self,
        wish: Sizes,
        constraints: Sequence[Constraint],
        locked: Collection[str] = (),
        groups: Iterable[Collection[str]] = (),
        *,
        may_broadcast: bool = False,
    ) -> Sizes | None:
        """The variables of a group move together. Without `may_broadcast`, no size of 1 is stretched."""
        together = {variable: group for group in groups for variable in group}
        sizes, seen = wish, [wish]

        def broken_by(sizes: Sizes) -> list[Constraint]:
            return [each for each in constraints if not self.holds(each, sizes, may_broadcast)]

        for _ in range(_MOST_MOVES):
            if not (broken := broken_by(sizes)):
                return sizes
            involved = (together.get(each, (each,)) for each in self._by_preference(broken[0]))
            free = [group for group in involved if not any(each in locked for each in group)]
            moves = [move for group in free for move in self._moves(broken[0], sizes, group, may_broadcast)]
            if not (moves := [move for move in moves if move not in seen]):
                break
            sizes = min(moves, key=lambda move: len(broken_by(move)))
            seen.append(sizes)
        return None

    def _atoms_in(self, dim: Dim) -> tuple[Atom, ...]:
        if dim not in self._involved:
            self._involved[dim] = tuple(dict.fromkeys(atom for atom in dims.leaves(dim) if atom in self.variables))
        return self._involved[dim]

    def _by_preference(self, constraint: Constraint) -> list[str]:
        """A size that stands alone follows the others, as a mask's follows the past and the new tokens."""
        sides = sorted((self.variables_in(constraint.right), self.variables_in(constraint.left)), key=len)
        return list(dict.fromkeys(chain(*sides)))

    def holds(self, constraint: Constraint, sizes: Sizes, may_broadcast: bool = False) -> bool:
        left, right = self.size_of(constraint.left, sizes), self.size_of(constraint.right, sizes)
        if left is None or right is None:
            return True
        match constraint.relation:
            case "<=":
                return left <= right
            case "divides":
                return left > 0 and right % left == 0
            case "broadcasts with" if may_broadcast and 1 in (left, right):
                return True
        return left == right

    def _moves(self, broken: Constraint, sizes: Sizes, group: Collection[str], may_broadcast: bool) -> Iterator[Sizes]:
        def moved(size: int) -> Sizes:
            return sizes | dict.fromkeys(group, size)

        def excess(size: int) -> int:
            left, right = (self.size_of(side, moved(size)) or 0 for side in (broken.left, broken.right))
            return left - right

        now, sign = max(sizes[each] for each in group), 1 if excess(_LARGEST) > excess(1) else -1
        crossing = bisect_left(range(_LARGEST), 0, lo=1, key=lambda size: sign * excess(size))
        last = bisect_left(range(_LARGEST), 1, lo=1, key=lambda size: sign * excess(size)) - 1
        nearby = range(now + 1, now + _NEARBY), range(now - 1, max(now - _NEARBY, 0), -1)
        is_monotone = broken.relation != "divides"
        for size in chain(nearby[0], (last, crossing) * is_monotone, nearby[1], (1,)):
            if 0 < size < _LARGEST - 1 and self.holds(broken, moved(size), may_broadcast):
                yield moved(size)
                return
