"""Guesses at sizes for dynamic dimensions. Only running the model tells which of them it accepts."""

import re
from collections.abc import Iterator, Mapping, Sequence

from optimizer.verify.interface import Input

Sizes = dict[str, int]

LENGTHS = (7, 16, 32, 48, 64, 96, 128, 224, 256, 384, 512, 1024, 4096, 16000, 4, 3, 2, 1)
"""Small ones first, as they are quick. Strided networks want multiples of 32, and some models just one length."""
_IMAGE_FROM = LENGTHS.index(32)  # a smaller image is pooled down to one pixel, where faults in layout do not show
_TYPICAL_SIDES, _TYPICAL_LENGTHS = (256, 224), (128, 16000)
_LENGTH_NAME = re.compile(r"seq|len|time|frame|height|width|token|sample", re.IGNORECASE)


class Dimensions:
    """The dynamic dimensions of a model's inputs, each taken for a batch size or for a length."""

    def __init__(self, inputs: Sequence[Input], wanted: Mapping[str, tuple[int, ...]]) -> None:
        self.places: dict[str, int] = {}
        """0 for a batch size, and else which of its input's lengths it is."""
        self.wanted: dict[str, tuple[int, ...]] = {}
        self.lengths: Sequence[int] = LENGTHS
        known = set()
        only_vectors = all(len(each.dims or ()) < 2 for each in inputs)
        for each in inputs:
            dynamic = [(axis, dim) for axis, dim in enumerate(each.dims or ()) if isinstance(dim, str)]
            lengths = 0
            for axis, dim in dynamic:
                is_last = (axis > 0 or only_vectors) and axis == len(each.dims or ()) - 1
                may_be_batch = axis == dynamic[0][0] and axis < 2 and not is_last and not _LENGTH_NAME.search(dim)
                is_batch = "batch" in dim.lower() or may_be_batch
                lengths += not is_batch
                self.places.setdefault(dim, 0 if is_batch else lengths)
                if is_last and axis >= 3:
                    self.lengths = LENGTHS[_IMAGE_FROM:] + LENGTHS[:_IMAGE_FROM]
                for key in (dim, f"{each.name}:{axis}"):
                    known.add(key)
                    if wanted.get(key):
                        self.wanted[dim] = wanted[key]
        self.unknown_names = sorted(wanted.keys() - known)

    def is_batch(self, dim: str) -> bool:
        return not self.places[dim]

    def guesses(self, batch: int, length: int, turn: int) -> Iterator[Sizes]:
        """Unequal sizes first, as equal ones hide swapped axes. Then ever more of them tied together."""
        step = length // 2 + 1 if length < 32 else length // 2
        batches = [dim for dim in self.places if self.is_batch(dim)]
        lengths = [dim for dim in self.places if not self.is_batch(dim)]
        apart = {dim: batch + index % 3 for index, dim in enumerate(batches)}
        apart |= {dim: length + index % 4 * step for index, dim in enumerate(lengths)}
        by_place = {dim: length + (place - 1) * step if place else batch for dim, place in self.places.items()}
        square = {dim: length if place else batch for dim, place in self.places.items()}
        wanted = {dim: sizes[turn % len(sizes)] for dim, sizes in self.wanted.items()}
        for sizes in (apart, by_place, square, dict.fromkeys(self.places, length)):
            yield self._with_sums(sizes | wanted) | wanted
            yield sizes | wanted

    def typical_guesses(self) -> Iterator[Sizes]:
        wanted = {dim: sizes[0] for dim, sizes in self.wanted.items()}
        for length in _TYPICAL_SIDES if self.lengths[0] == LENGTHS[_IMAGE_FROM] else _TYPICAL_LENGTHS:
            yield self._with_sums({dim: length if place else 1 for dim, place in self.places.items()} | wanted) | wanted

    def _with_sums(self, sizes: Sizes) -> Sizes:
        """A decoder's mask covers the cached tokens and the new ones, and its dimension's name says so."""
        sums = {}
        for dim in sizes:
            terms = [term.strip() for term in dim.split("+")]
            if len(terms) > 1 and all(term in sizes or term.isdecimal() for term in terms):
                sums[dim] = sum(sizes[term] if term in sizes else int(term) for term in terms)
            elif dim.lower().startswith("total"):
                sums[dim] = sum(size for other, size in sizes.items() if other != dim and self.places[other]) or 1
        return sizes | sums
