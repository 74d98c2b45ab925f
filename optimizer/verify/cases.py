"""Find inputs that the original accepts: its samples, variations of those, or else generated ones."""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import xxhash

from optimizer.errors import ModelError
from optimizer.ir import Array
from optimizer.verify.compare import is_blank
from optimizer.verify.generate import Generator, Style, is_mask, nudged, padding_mask, shape_of
from optimizer.verify.interface import Input, is_declared_empty
from optimizer.verify.probe import Probe
from optimizer.verify.running import Feed, Outputs, Refusal
from optimizer.verify.samples import Samples, read_samples
from optimizer.verify.sizes import Dimensions, Sizes

GENERATED = "generated"
_MAX_BLANK_RUNS = 6  # a refusal is usually quick, but an empty answer takes a whole run
_MAX_ELEMENTS = 1 << 21
_TINY_MODEL_BYTES = 128 * 1024  # costs nothing to run, and has few outputs for a fault to show in


@dataclass
class Case:
    origin: str
    feed: Feed
    expected: Outputs

    @property
    def size(self) -> int:
        return sum(getattr(data, "size", 0) for data in self.feed.values())

    def __str__(self) -> str:
        shapes = [f"{name} {list(data.shape)}" for name, data in self.feed.items() if isinstance(data, np.ndarray)]
        return f"{self.origin}: {', '.join(shapes[:6])}{', ...' * (len(shapes) > 6)}" if shapes else self.origin


class Search:
    def __init__(
        self,
        probe: Probe,
        inputs: Sequence[Input],
        sizes: Mapping[str, tuple[int, ...]],
        run: Callable[[Feed], Outputs],
    ) -> None:
        self.cases: list[Case] = []
        self.notes: list[str] = []
        self.runs = 0
        self._probe = probe
        self._inputs = inputs
        self._run = run
        self._dimensions = Dimensions([each for each in inputs if not each.has_default], sizes)
        self._generator = Generator(probe, inputs)
        self._may_be_blank = {output.name for output in probe.proto.graph.output if is_declared_empty(output)}
        self._tried: set[int] = set()
        self._first_refusal = ""

    def find(self, samples: Samples, *, is_random: bool = False) -> list[Case]:
        """Raises a ModelError that says what to supply if the model accepts nothing."""
        self._use_samples(samples)
        if self.cases:
            self._vary_sample(is_random)
        if not self.cases or self._dimensions.wanted:
            self._generate()
        if not self.cases:
            raise ModelError(
                "; ".join([*self.notes, f"it refused every generated input ({self._first_refusal})", self.remedy])
            )
        self._accept_first("other defaults", (self.cases[0].feed | other for other in self._generator.overrides()))
        self.notes += [f"the dimension {dim} was tried at one size only" for dim in self._unvaried()]
        self.notes += [f"sizes are given for {name}, which is no dimension" for name in self._dimensions.unknown_names]
        return self.cases

    def find_typical(self) -> list[Case]:
        """A generated input as large as real ones tend to be, if the model accepts one."""
        self._accept_first(GENERATED, self._styled(self._dimensions.typical_guesses(), turn=0))
        return self.cases

    @property
    def remedy(self) -> str:
        if "numpy" in self._first_refusal.lower():
            return "Python cannot pass this element type to ONNX Runtime, so only --no-verify will write a result"
        required = [each for each in self._inputs if not each.has_default]
        files = ", ".join(f"input_{number}.pb ({each})" for number, each in enumerate(required))
        return f"supply real inputs in a folder test_data_set_0 beside the model: {files}"

    def blank_outputs(self, cases: Sequence[Case]) -> list[str]:
        names = [name for name in cases[0].expected if name not in self._may_be_blank]
        return [name for name in names if all(is_blank(case.expected[name]) for case in cases)]

    def _use_samples(self, samples: Samples) -> None:
        feeds, notes = read_samples(samples, self._inputs)
        self.notes += notes
        for folder, sample in feeds.items():
            try:
                feed = self._resized(sample, {})  # to the shapes that are pinned
                if case := self._try(folder, feed):
                    self.cases.append(case)
            except Refusal as error:
                self.notes.append(f"{folder} does not fit the model: {error}")

    def _vary_sample(self, is_random: bool) -> None:
        """One more set, if the samples leave a dimension at one size, mask nothing, or may have turned noise off."""
        masks = [each.name for each in self._inputs if is_mask(each) and each.is_tensor and each.is_required]
        idle_masks = [name for name in masks if all(np.all(case.feed[name] == 1) for case in self.cases)]
        smallest = min(self.cases, key=lambda case: case.size)
        unvaried = self._unvaried()
        batches = {dim: 2 if size == 1 else 1 for dim, size in unvaried.items() if self._dimensions.is_batch(dim)}
        lengths = {dim: size for dim, size in unvaried.items() if dim not in batches}
        halved = {dim: size // 2 or 2 for dim, size in lengths.items()}
        doubled = {dim: size * 2 for dim, size in lengths.items()}
        choices = [sizes for sizes in (batches | halved, batches | doubled, batches, halved, doubled) if sizes]
        if len(self.cases) < 2 or idle_masks or is_random:
            choices.append({})

        def varied(sizes: Sizes) -> Feed:
            rng, feed = np.random.default_rng(0), self._resized(smallest.feed, sizes)
            for name, data in feed.items():
                if name in idle_masks and data.ndim:
                    feed[name] = padding_mask(data.shape).astype(data.dtype)
                elif isinstance(data, np.ndarray) and data.dtype.kind == "f" and name not in masks:
                    feed[name] = nudged(data, rng)
            return feed

        self._accept_first(f"{smallest.origin}, varied", map(varied, choices))
        if len(self.cases) < 2:
            self._accept_first(GENERATED, self._styled([self._sizes_in(smallest.feed)], turn=0))

    def _generate(self) -> None:
        """The first set has a batch of 2 if it can. Each later one prefers another batch size and other lengths."""
        dimensions, used = self._dimensions, set()
        turns = max([4 if self._probe.file_bytes < _TINY_MODEL_BYTES else 2, *map(len, dimensions.wanted.values())])
        first: Sizes | None = None
        for turn in range(turns):
            batches = ((2, 1), (1, 3), (5, 1), (8, 1))[turn % 4]
            lengths = sorted(dimensions.lengths, key=lambda length: length in used)
            guesses = (sizes for n in lengths for batch in batches for sizes in dimensions.guesses(batch, n, turn))
            if not self._accept_first(GENERATED, self._styled(chain(guesses, [first] if first else []), turn)):
                if turn:  # the first turn may only have set a switch the wrong way
                    return
                continue
            sizes = self._sizes_in(self.cases[-1].feed)
            used.add(min((size for dim, size in sizes.items() if not dimensions.is_batch(dim)), default=0))
            first = first or sizes

    def _styled(self, guesses: Iterable[Sizes], turn: int) -> Iterator[Feed]:
        inputs = [each for each in self._inputs if not each.has_default]
        seen: list[Sizes] = []
        for sizes in guesses:
            # A length of some thousands suits sound, and would be gigabytes of image.
            dynamic = (each for each in inputs if sum(isinstance(dim, str) for dim in each.dims or ()))
            largest = max((math.prod(shape_of(each, sizes, turn)) for each in dynamic), default=0)
            if sizes not in seen and (not seen or largest <= _MAX_ELEMENTS):
                seen.append(sizes)
                yield from (self._generator.feed(sizes, style, turn) for style in Style)

    def _accept_first(self, origin: str, feeds: Iterable[Feed]) -> bool:
        """Take the first that gives every output some content, or else the best of the few that ran."""
        ran: list[Case] = []
        for feed in feeds:
            try:
                case = self._try(origin, feed)
            except Refusal as refusal:
                self._first_refusal = self._first_refusal or str(refusal)
                continue
            if case is not None:
                ran.append(case)
                if not self.blank_outputs([case]) or len(ran) == _MAX_BLANK_RUNS:
                    break
        if ran:
            self.cases.append(min(ran, key=lambda case: len(self.blank_outputs([case]))))
        return bool(ran)

    def _try(self, origin: str, feed: Feed) -> Case | None:
        """None for a feed that was tried before."""
        digest = xxhash.xxh3_64_intdigest(pickle.dumps(feed))
        if digest in self._tried:
            return None
        self._tried.add(digest)
        self.runs += 1
        return Case(origin, feed, self._run(feed))

    def _sizes_in(self, feed: Feed) -> Sizes:
        shapes = ((each, _shape(feed.get(each.name))) for each in self._inputs if not each.has_default)
        found = {dim: size for each, shape in shapes for dim, size in zip(each.dims or (), shape)}
        return {dim: found.get(dim, 1) for dim in self._dimensions.places}

    def _unvaried(self) -> Sizes:
        first, *others = (self._sizes_in(case.feed) for case in self.cases)
        return {dim: size for dim, size in first.items() if all(sizes[dim] == size for sizes in others)}

    def _resized(self, feed: Feed, sizes: Sizes) -> Feed:
        """Cut short or repeated along each axis, which keeps the values valid."""
        resized = dict(feed)
        for each in self._inputs:
            for axis, dim in enumerate(each.dims or () if each.is_tensor and each.name in feed else ()):
                data: Array = resized[each.name]
                present: int = data.shape[axis]
                size = dim if isinstance(dim, int) else sizes.get(dim, present)
                if size != present and data.size:
                    resized[each.name] = data.take(np.arange(size), axis, mode="wrap")
        return resized


def _shape(data: Any) -> tuple[int, ...]:
    return _shape(data[0]) if isinstance(data, list) and data else getattr(data, "shape", ())
