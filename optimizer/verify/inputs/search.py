"""Find inputs that the original accepts: its samples and variations of those, or else generated ones."""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, product, takewhile
from typing import Any

import numpy as np
import xxhash

from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.ir import Array, dtypes
from zoosmith.optimizer.shapes.inputs import place_of
from zoosmith.optimizer.verify.branches import BranchKey
from zoosmith.optimizer.verify.cases import GENERATED, Case, size_of
from zoosmith.optimizer.verify.compare import is_blank, is_finite, peak
from zoosmith.optimizer.verify.inputs.generate import Generator, Style, nudged, padding_mask
from zoosmith.optimizer.verify.inputs.guide import Guide
from zoosmith.optimizer.verify.inputs.routes import Route
from zoosmith.optimizer.verify.inputs.solver import Sizes
from zoosmith.optimizer.verify.interface import is_declared_empty
from zoosmith.optimizer.verify.probe import PREFIX
from zoosmith.optimizer.verify.running import Feed, Overrun, Refusal
from zoosmith.optimizer.verify.samples import Samples, read_samples

Runner = Callable[[str, Feed, float], Case]
"""Runs the original on a feed from some origin, for at most so many seconds."""

_BATCHES = (2, 1), (1, 3)
_MOST_POOR_RUNS = 6  # a refusal is usually quick, but an empty answer takes a whole run
_MOST_OVERRUNS, _MOST_FEEDS_TO_ENTER = 2, 16
_ORDINARY_GAIN, _BLOW_UP = 3, 30
"""An output that is so many times larger than on an input a tenth as loud has blown up."""
_MOST_GUESSED_ENTRIES = 1 << 21
_GUESSING_SECONDS = 30
_LEAST_SECONDS, _PATIENCE = 4, 200
"""A generated run may take these seconds, and so many times what the graph leads us to expect."""
_LEAST_MEMORY, _LIVE_TENSORS = 512 << 20, 8


class Search:
    def __init__(self, guide: Guide, generator: Generator) -> None:
        self.guide = guide
        self.generator = generator
        self.cases: list[Case] = []
        self.notes: list[str] = []
        self.runs = 0
        self.has_samples = False
        self._inputs = guide.inputs
        self._dimensions = guide.dimensions
        self._may_be_blank = {output.name for output in guide.model.graph.shell.output if is_declared_empty(output)}
        self._tried: set[int] = set()
        self._first_refusal = ""
        self._refusals = self._overruns = 0
        self._refused_seconds = 0.0
        first = next(self._dimensions.guesses(_BATCHES[0][0], self._dimensions.lengths[0], 0, guide.modes[0].needs))
        wanted = first | {variable: max(sizes) for variable, sizes in self._dimensions.wanted.items()}
        self.memory = _LEAST_MEMORY + _LIVE_TENSORS * guide.cost.largest_bytes(wanted)
        """What a generated run may take, beside the weights."""
        self.small_sizes = first

    def find(self, run: Runner, samples: Samples, *, is_random: bool = False) -> list[Case]:
        """Raises a ModelError that says what to supply if the model accepts nothing."""
        self._run = run
        self._use_samples(samples)
        if self.has_samples:
            self._vary_sample(is_random)
        if not self.has_samples or self._dimensions.wanted:
            for mode in self.guide.modes:
                self._generate(mode)
        if not self.cases:
            refusal = f"it refused every generated input ({self._first_refusal})"
            raise ModelError("; ".join([*self.notes, refusal, self.remedy]))
        return self.cases

    def find_typical(self, run: Runner) -> list[Case]:
        """A generated input as large as real ones tend to be, if the model accepts one."""
        self._run, mode = run, self.guide.modes[0]
        self.accept_first(GENERATED, self.generated(self._dimensions.typical_guesses(mode.needs), mode, turn=0))
        return self.cases

    def end(self) -> None:
        """Let go of the session."""
        del self._run

    @property
    def remedy(self) -> str:
        if "numpy" in self._first_refusal.lower():
            return "Python cannot pass this element type to ONNX Runtime, so only --no-verify will write a result"
        required = ", ".join(str(each) for each in self._inputs if not each.has_default)
        return f"supply real inputs as samples/*.npz beside the model, with the arrays {required}"

    @property
    def size_notes(self) -> list[str]:
        names, seen = self._dimensions.names, [self.sizes_in(case.feed) for case in self.cases]
        notes = [f"the dimension {names[each]} was tried at one size only" for each in self._unvaried()]
        for variable, sizes in self._dimensions.wanted.items():
            missed = [size for size in sizes if all(each[variable] != size for each in seen)]
            notes += [f"the model refused the size {size} for {names[variable]}" for size in missed]
        notes += [f"sizes are given for {name}, which is no dimension" for name in self._dimensions.unknown_names]
        return list(dict.fromkeys(notes))

    def blank_outputs(self, cases: Sequence[Case]) -> list[str]:
        names = [name for name in cases[0].expected if name not in self._may_be_blank and not name.startswith(PREFIX)]
        return [name for name in names if all(is_blank(case.expected[name]) for case in cases)]

    def _use_samples(self, samples: Samples) -> None:
        feeds, notes = read_samples(samples, self._inputs)
        self.notes += notes
        cases = {}
        for name in sorted(feeds, key=lambda name: -size_of(feeds[name])):  # the others fit into the largest's memory
            try:
                cases[name] = self._try(name, self.resized(feeds[name], {}), math.inf)  # to the shapes that are pinned
            except Refusal as error:
                self.notes.append(f"{name} does not fit the model: {error}")
        self.cases += filter(None, map(cases.get, feeds))
        self.has_samples = bool(self.cases)

    def _vary_sample(self, is_random: bool) -> None:
        """One more set, if the samples leave a dimension at one size, mask nothing, or may have turned noise off."""
        masks = [each.name for each in self._inputs if each.is_mask and each.is_tensor and each.is_required]
        idle_masks = [name for name in masks if all(np.all(case.feed[name] == 1) for case in self.cases)]
        smallest = min(self.cases, key=lambda case: case.size)
        unvaried, sizes, mode = self._unvaried(), self.sizes_in(smallest.feed), self.mode_of(smallest)
        batches = {dim: 2 if size == 1 else 1 for dim, size in unvaried.items() if self._dimensions.is_batch(dim)}
        lengths = {dim: size for dim, size in unvaried.items() if dim not in batches}
        halved = {dim: size // 2 or 2 for dim, size in lengths.items()}
        doubled = {dim: size * 2 for dim, size in lengths.items()}
        choices = [each for each in (batches | halved, batches | doubled, batches, halved, doubled) if each]
        solved = (self._dimensions.solve(sizes | each, mode.needs) for each in choices)
        is_owed = len(self.cases) < 2 or bool(idle_masks) or is_random

        def varied(sizes: Sizes) -> Feed:
            rng, feed = np.random.default_rng(0), self.resized(smallest.feed, sizes)
            for name, data in feed.items():
                if name in idle_masks and data.ndim:
                    feed[name] = padding_mask(data.shape).astype(data.dtype)
                elif isinstance(data, np.ndarray) and data.dtype.kind == "f" and name not in masks:
                    feed[name] = nudged(data, rng)
            return feed

        odd = self._dimensions.odd_portrait(sizes | halved, mode.needs, batches) if halved else []
        others = (each for each in chain(odd, solved) if each and each != sizes)
        self.accept_first(f"{smallest.origin}, varied", map(varied, chain(others, [sizes] * is_owed)))
        if len(self.cases) < 2:
            self.accept_first(GENERATED, self.generated([sizes], mode, turn=0))

    def _generate(self, mode: Route) -> None:
        """The first set has a batch of 2 if it can. Each later one prefers another batch size and other lengths."""
        dimensions, used = self._dimensions, list[Sizes]()

        lengths = [each for each in dimensions.names if not dimensions.is_batch(each)]

        def guesses(turn: int, differ: Callable[[Iterable[bool]], bool]) -> Iterator[Sizes]:
            for length, batch in product(dimensions.lengths, _BATCHES[turn % 2]):
                for sizes in dimensions.guesses(batch, length, turn, mode.needs):
                    if not lengths or all(differ(sizes[each] != other[each] for each in lengths) for other in used):
                        yield sizes

        for turn in range(max([2, *map(len, dimensions.wanted.values())])):
            lone = (dimensions.solve(sizes | dimensions.batches_of(1), mode.needs) or sizes for sizes in used[:1])
            feeds = self.generated(chain(islice(guesses(turn, all), 4), guesses(turn, any), lone, used[:1]), mode, turn)
            odd = [sizes for base in used if turn == 1 for sizes in dimensions.odd_portrait(base, mode.needs)]
            if self._accept_sizes(odd, mode, turn) or self.accept_first(GENERATED, feeds):
                used.append(self.sizes_in(self.cases[-1].feed))
            elif turn and not dimensions.wanted:  # the first turn may only have set a switch the wrong way
                return

    def _accept_sizes(self, guesses: Sequence[Sizes], mode: Route, turn: int) -> bool:
        """One refusal is enough, as it is most likely for the sizes."""
        feeds, before = self.generated(guesses, mode, turn), self._refusals
        return self.accept_first(GENERATED, takewhile(lambda _: self._refusals == before, feeds))

    def mode_of(self, case: Case) -> Route:
        return next((mode for mode in self.guide.modes if mode.key in case.entered), self.guide.routes[0])

    def generated(self, guesses: Iterable[Sizes], route: Route, turn: int) -> Iterator[Feed]:
        inputs, seen = [each for each in self._inputs if not each.has_default], list[Sizes]()
        for sizes in (sizes for sizes in guesses if sizes not in seen):
            shapes = {each.name: self._dimensions.shape_of(each, sizes, turn) for each in inputs}
            # A length of some thousands suits sound, and would be gigabytes of image.
            entries = max((math.prod(shapes[each.name]) for each in inputs if each.dynamic_axes), default=0)
            if self._refused_seconds > _GUESSING_SECONDS or self._overruns >= _MOST_OVERRUNS:
                return
            if not seen or (entries <= _MOST_GUESSED_ENTRIES and self.fits(sizes)):
                seen.append(sizes)
                yield from (self.steered(self.generator.feed(shapes, style, turn), route) for style in Style)

    def fits(self, sizes: Sizes) -> bool:
        return _LIVE_TENSORS / 2 * self.guide.cost.largest_bytes(sizes) <= self.memory

    def steered(self, feed: Feed, route: Route) -> Feed:
        types = {each.name: each.dtype for each in self._inputs if each.is_tensor and each.name in feed}
        fills = ((name, number) for name, number in route.fills.items() if name in types)
        with np.errstate(all="ignore"):
            return feed | {n: np.full(feed[n].shape, number).astype(dtypes.to_numpy(types[n])) for n, number in fills}

    def accept_first(self, origin: str, feeds: Iterable[Feed], entering: BranchKey = ()) -> bool:
        """Take the first on which every output has some content of an ordinary size, or else the best of a few."""
        best, runs = None, 0
        for feed in islice(feeds, _MOST_FEEDS_TO_ENTER if entering else None):
            if best is not None and not self._new_blanks(best):  # it is only too loud, which is up to the floats
                if self.sizes_in(feed) != self.sizes_in(best.feed):
                    break
                feed = best.feed | _floats_in(feed)
            case = self._run_bounded(origin, feed)
            if case is not None and (not entering or entering in case.entered) and not self._overflows(case):
                is_better = best is None or self._is_better(case, best)
                best, runs = case if is_better or best is None else best, runs + 1
                if not self._new_blanks(best) and not (is_better and self._may_have_blown_up(best)):
                    break
            if self._overruns >= _MOST_OVERRUNS or runs == _MOST_POOR_RUNS:
                break
        if best is not None:
            self.cases.append(best)
            self.generator.keep()
        return best is not None

    def _run_bounded(self, origin: str, feed: Feed) -> Case | None:
        expected = self.guide.cost.seconds(self.sizes_in(feed))
        slowest = max((case.seconds for case in self.cases), default=0)
        try:
            return self._try(origin, feed, _LEAST_SECONDS + _PATIENCE * expected + 10 * slowest)
        except Refusal as refusal:
            self._first_refusal = self._first_refusal or str(refusal)
            self._refusals += 1
            self._overruns += isinstance(refusal, Overrun)
            self._refused_seconds += expected
            return None

    def _new_blanks(self, case: Case) -> int:
        """Those that two earlier cases have too are the model's way."""
        return len(set(self.blank_outputs([case])) - set(self.blank_outputs(self.cases) if self.cases[1:] else ()))

    def _may_have_blown_up(self, case: Case) -> bool:
        return bool(_floats_in(case.feed)) and _gain(case) > _BLOW_UP * max(
            [_ORDINARY_GAIN, *map(_gain, self.cases[:1])]
        )

    def _is_better(self, case: Case, other: Case) -> bool:
        fewer_blanks = self._new_blanks(other) - self._new_blanks(case)
        return fewer_blanks > 0 or (fewer_blanks == 0 and _BLOW_UP * _peak(case) < _peak(other))

    def _overflows(self, case: Case) -> bool:
        """Where an input is so loud that the original breaks down, a fused operator may well hold up."""
        finite = (name for name in case.expected if self.cases and all(is_finite(c.expected[name]) for c in self.cases))
        return not all(is_finite(case.expected[name]) for name in finite)

    def _try(self, origin: str, feed: Feed, seconds: float) -> Case | None:
        """None for a feed that was tried before."""
        digest = xxhash.xxh3_64_intdigest(pickle.dumps(feed))
        if digest in self._tried:
            return None
        self._tried.add(digest)
        self.runs += 1
        return self._run(origin, feed, seconds)

    def sizes_in(self, feed: Feed) -> Sizes:
        sizes, variables = dict.fromkeys(self._dimensions.names, 1), self._dimensions.variables
        for each in (each for each in self._inputs if not each.has_default):
            shape = _shape(feed.get(each.name))
            sizes |= {
                variables[place_of(each.name, axis)]: shape[axis] for axis, _ in each.dynamic_axes if axis < len(shape)
            }
        return sizes

    def _unvaried(self) -> Sizes:
        """The variables whose name has had one size only."""
        seen = [self.sizes_in(case.feed) for case in self.cases]
        groups = (group for group in self._dimensions.namesakes if len({s[each] for s in seen for each in group}) == 1)
        return {variable: seen[0][variable] for group in groups for variable in group}

    def resized(self, feed: Feed, sizes: Mapping[str, int]) -> Feed:
        """Cut short or repeated along each axis, which keeps the values valid."""
        resized = dict(feed)
        for each in self._inputs:
            for axis, dim in enumerate(each.dims or () if each.is_tensor and each.name in feed else ()):
                data: Array = resized[each.name]
                variable = self._dimensions.variables.get(place_of(each.name, axis), "")
                size = dim if isinstance(dim, int) else sizes.get(variable, data.shape[axis])
                if size != data.shape[axis] and data.size:
                    resized[each.name] = data.take(np.arange(size), axis, mode="wrap")
        return resized


def _peak(case: Case) -> float:
    return peak(data for name, tensors in case.expected.items() if PREFIX not in name for data in tensors.values())


def _gain(case: Case) -> float:
    return _peak(case) / max(
        1, peak(np.abs(data) for data in _floats_in(case.feed).values() if isinstance(data, np.ndarray))
    )


def _floats_in(feed: Feed) -> Feed:
    """With the sequences and maps, which mostly hold floats."""
    return {name: data for name, data in feed.items() if not isinstance(data, np.ndarray) or data.dtype.kind == "f"}


def _shape(data: Any) -> tuple[int, ...]:
    return _shape(data[0]) if isinstance(data, list) and data else getattr(data, "shape", ())
