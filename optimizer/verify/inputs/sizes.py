"""The dynamic dimensions of a model's inputs, and the sizes to try them at."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import zip_longest

from zoosmith.optimizer.ir import Dim, Model, Node, Shape, dims
from zoosmith.optimizer.shapes.constraints import Constraint
from zoosmith.optimizer.shapes.inputs import place_of
from zoosmith.optimizer.verify.inputs.solver import Sizes, Solver
from zoosmith.optimizer.verify.interface import Input

LENGTHS = (7, 16, 32, 48, 64, 96, 128, 224, 256, 384, 512, 1024, 4096, 16000, 4, 3, 2, 1)
"""For where shapes cannot be inferred, and only running the model tells. Small ones first, as they are quick."""
_IMAGE_FROM = LENGTHS.index(32)  # a smaller image is pooled down to one pixel, where faults in layout do not show
_TYPICAL_SIDES, _TYPICAL_LENGTHS = (256, 224), (128, 16000)
_LENGTH_NAME = re.compile(r"seq|len|time|frame|height|width|token|sample", re.IGNORECASE)
_FEWEST_LAYERS = 3
_TALLER = 32  # still so once both sides are rounded up to the usual stride
_TYING = "==", "broadcasts with"

Wanted = Mapping[str, tuple[int, ...]]


def variables_of(inputs: Sequence[Input], ties: Mapping[str, str], wanted: Wanted) -> dict[str, str]:
    """By the place of each dynamic axis. One variable serves axes that are tied, and the same axis of each layer."""
    families = defaultdict(list)
    for each in inputs:
        for axis, name in each.dynamic_axes:
            place = place_of(each.name, axis)
            is_own = place in wanted or place in ties
            families[ties.get(place, place) if is_own else (re.sub(r"\d+", "", f"{each.name} {name}"), axis)].append(
                place
            )
    is_shared = {key: isinstance(key, str) or len(places) >= _FEWEST_LAYERS for key, places in families.items()}
    return {place: places[0] if is_shared[key] else place for key, places in families.items() for place in places}


class Dimensions:
    def __init__(self, inputs: Sequence[Input], variables: Mapping[str, str], model: Model, wanted: Wanted) -> None:
        self.variables = variables
        self.names: dict[str, str] = {}
        """Of each variable."""
        self.wanted: dict[str, tuple[int, ...]] = {}
        self.lengths: Sequence[int] = LENGTHS
        self._ordinals: dict[str, int] = {}
        """By name: 0 for a batch size, and else which of its input's lengths it is."""
        only_vectors = all(len(each.dims or ()) < 2 for each in inputs)
        for each in inputs:
            self._classify(each, only_vectors, wanted)
        self.unknown_names = sorted(wanted.keys() - variables.keys() - {n for i in inputs for _, n in i.dynamic_axes})
        shapes = ((value.name, value.dims or ()) for value in model.graph.inputs)
        self._dims: dict[Dim, str] = {
            dim: variables[place]
            for name, shape in shapes
            for axis, dim in enumerate(shape)
            if (place := place_of(name, axis)) in variables and not isinstance(dim, int)
        }
        self.solver = Solver({dims.atoms(dim)[0]: variable for dim, variable in self._dims.items()})
        self.masks = [variables.get(place_of(e.name, len(e.dims or ()) - 1)) for e in inputs if e.is_mask]
        joined = (node.output.dims or () for node in model.order if node.op == "Concat")
        self._sums = list(dict.fromkeys(dim for shape in joined for dim in shape if self._is_sum_of_lengths(dim)))
        self.joined = {
            self._dims[dim] for node in model.order if node.op == "Concat" for dim in _front(node) if dim in self._dims
        }
        """The lengths of inputs that a Concat adds more to."""
        images = (each for each in inputs if len(each.dims or ()) > 3)
        self._sides = {variables[place_of(each.name, axis)] for each in images for axis, _ in each.dynamic_axes}

    def _classify(self, each: Input, only_vectors: bool, wanted: Wanted) -> None:
        lengths = 0
        for axis, name in each.dynamic_axes:
            is_last = (axis > 0 or only_vectors) and axis == len(each.dims or ()) - 1
            may_be_batch = axis == each.dynamic_axes[0][0] and axis < 2 and not is_last
            is_batch = "batch" in name.lower() or (may_be_batch and not _LENGTH_NAME.search(name))
            lengths += not is_batch
            place = place_of(each.name, axis)
            self.names.setdefault(self.variables[place], name)
            self._ordinals.setdefault(name, 0 if is_batch else lengths)
            if is_last and axis >= 3:
                self.lengths = LENGTHS[_IMAGE_FROM:] + LENGTHS[:_IMAGE_FROM]
            if sizes := wanted.get(place) or wanted.get(name):
                self.wanted[self.variables[place]] = sizes

    @property
    def has_image(self) -> bool:
        return self.lengths is not LENGTHS

    @property
    def namesakes(self) -> list[list[str]]:
        return [[each for each, its in self.names.items() if its == name] for name in self._ordinals]

    def is_batch(self, variable: str) -> bool:
        return not self._ordinals[self.names[variable]]

    def batches_of(self, size: int) -> Sizes:
        return {each: size for each in self.names if self.is_batch(each) and each not in self.wanted}

    def is_side_of_image(self, variable: str) -> bool:
        return self.has_image and variable in self._sides

    def shape_of(self, each: Input, sizes: Sizes, turn: int = 0) -> tuple[int, ...]:
        if each.dims is None:
            return (2 + turn % 4, 5)
        places = (place_of(each.name, axis) for axis in range(len(each.dims)))
        return tuple(dim if isinstance(dim, int) else sizes[self.variables[at]] for at, dim in zip(places, each.dims))

    def with_conventions(self, constraints: Sequence[Constraint]) -> list[Constraint]:
        """Where the graph does not say how long a mask is, it covers the cache and the new tokens."""
        sides = (side for each in constraints if each.relation in _TYING for side in (each.left, each.right))
        bound = self.solver.variables_in(*sides)
        masks = [dim for dim, variable in self._dims.items() if variable in self.masks and variable not in bound]
        return [*constraints, *(Constraint(mask, "==", total) for mask in masks for total in self._sums[:1])]

    def _is_sum_of_lengths(self, dim: Dim) -> bool:
        terms = self.solver.variables_in(dim)
        is_sum = (
            len(terms) > 0 and dim not in self._dims and all(atom in self.solver.variables for atom in dims.atoms(dim))
        )
        return is_sum and not any(self.is_batch(term) or term in self.masks for term in terms)

    def solve(self, wish: Sizes, constraints: Sequence[Constraint], locked: Collection[str] = ()) -> Sizes | None:
        """Dimensions of one name stay equal if they can, as the model may need that in ways that we cannot see."""
        for groups, may_broadcast in ((self.namesakes, False), ((), False), ((), True)):
            sizes = self.solver.solve(wish, constraints, locked, groups, may_broadcast=may_broadcast)
            if sizes is not None:
                return sizes
        return None

    def guesses(self, batch: int, length: int, turn: int, constraints: Sequence[Constraint]) -> Iterator[Sizes]:
        """Unequal sizes first, as equal ones hide swapped axes. Then ever more of them tied together."""
        step = length // 2 + 1 if length < 32 else length // 2
        batches = [name for name, ordinal in self._ordinals.items() if not ordinal]
        lengths = [name for name, ordinal in self._ordinals.items() if ordinal]
        unequal = {name: batch + index % 3 for index, name in enumerate(batches)}
        unequal |= {name: length + index % 4 * step for index, name in enumerate(lengths)}
        by_place = {
            name: length + (ordinal - 1) * step if ordinal else batch for name, ordinal in self._ordinals.items()
        }
        square = {name: length if ordinal else batch for name, ordinal in self._ordinals.items()}
        for by_name in (unequal, by_place, square, dict.fromkeys(self._ordinals, length)):
            yield from self._solved(by_name, turn, constraints)

    def odd_portrait(self, base: Sizes, constraints: Sequence[Constraint], batches: Sizes | None = None) -> list[Sizes]:
        """An image with odd sides that is taller than wide, or the nearest that the graph allows."""
        sides = [each for each in self.names if self.is_side_of_image(each) and not self.is_batch(each)]
        if not sides or self.wanted:
            return []
        shortest, last = min(base[each] for each in sides), self.names[sides[-1]]
        wish = base | (self.batches_of(1) if batches is None else batches)
        wish |= {each: (shortest + (2 if self.names[each] == last else _TALLER)) | 1 for each in sides}
        return list(filter(None, [self.solve(wish, constraints)]))

    def typical_guesses(self, constraints: Sequence[Constraint]) -> Iterator[Sizes]:
        for length in _TYPICAL_SIDES if self.has_image else _TYPICAL_LENGTHS:
            yield from self._solved({name: length if n else 1 for name, n in self._ordinals.items()}, 0, constraints)

    def _solved(self, by_name: dict[str, int], turn: int, constraints: Sequence[Constraint]) -> Iterator[Sizes]:
        wanted = {variable: sizes[turn % len(sizes)] for variable, sizes in self.wanted.items()}
        summed = by_name | self._named_sums({**by_name, **{self.names[each]: size for each, size in wanted.items()}})
        for sizes in (summed, by_name):
            wish = {variable: sizes[name] for variable, name in self.names.items()} | wanted
            solved = self.solve(wish, constraints, wanted)
            yield wish if solved is None else solved

    def _named_sums(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """A name such as `past + new` or `total_length` says what an operator that we do not know may need."""
        sums = {}
        for name in sizes:
            terms = [term.strip() for term in name.split("+")]
            if len(terms) > 1 and all(term in sizes or term.isdecimal() for term in terms):
                sums[name] = sum(sizes[term] if term in sizes else int(term) for term in terms)
            elif name.lower().startswith("total"):
                sums[name] = sum(size for other, size in sizes.items() if other != name and self._ordinals[other]) or 1
        return sums

    def apart(self, base: Sizes, constraints: Sequence[Constraint]) -> Iterator[list[Sizes]]:
        """Sizes at which dimensions of one name differ: for several names at once, and then for each of those."""
        by_name = [list(self._apart_within(group, base, constraints)) for group in self.namesakes if len(group) > 1]
        for turn in zip_longest(*by_name):
            singles = [sizes for sizes in turn if sizes]
            moved = {each: size for sizes in singles for each, size in sizes.items() if size != base[each]}
            joined = self.solver.solve(base | moved, constraints, moved, may_broadcast=True)
            yield [joined, *singles] if joined and len(singles) > 1 else singles

    def _apart_within(self, group: list[str], base: Sizes, constraints: Sequence[Constraint]) -> Iterator[Sizes]:
        """Each is made longer than the others, or else 1 beside them, unless an earlier set did as much."""
        ordered: set[tuple[str, str]] = set()
        for variable in (each for each in group if each not in self.wanted):
            for size in (base[variable] + (32 if self.has_image and not self.is_batch(variable) else 3), 1):
                wish, locked = base | {variable: size}, {variable, *self.wanted}
                sizes = self.solver.solve(wish, constraints, locked, may_broadcast=True) or base
                pairs = {(a, b) for a in group for b in group if sizes[a] < sizes[b]} - ordered
                if pairs and all(sizes[each] <= max(2 * base[each], wish[variable]) for each in sizes):
                    ordered |= pairs
                    yield sizes


def _front(concat: Node) -> Shape:
    """The length of its first part along its axis, if that is known."""
    shape, axis = concat[0].dims or (), concat.attrs.get("axis", 0)
    return shape[axis:][:1] if len(concat.inputs) > 1 else ()
