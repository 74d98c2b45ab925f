"""Further input sets, for where a fault would get past the ordinary ones."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, islice

import numpy as np

from zoosmith.optimizer.shapes.constraints import Constraint
from zoosmith.optimizer.verify.branches import FLIPS, BranchKey, choice_of
from zoosmith.optimizer.verify.cases import GENERATED, Case
from zoosmith.optimizer.verify.inputs.generate import Style, other_defaults
from zoosmith.optimizer.verify.inputs.routes import Route
from zoosmith.optimizer.verify.inputs.search import Search
from zoosmith.optimizer.verify.inputs.solver import Sizes
from zoosmith.optimizer.verify.probe import Probe
from zoosmith.optimizer.verify.running import Feed

APART = "dimensions of one name apart"

_SPARE_SECONDS = 0.02
"""For sets that no change asks for. Like all these times, it is what the graph leads us to expect."""
_OWED_SECONDS = 3.0
"""For those that reach a change."""
_SECONDS_A_SET = 1e-3  # our own work
_MOST_ROWS, _LONG = 1024, 160


class Corners:
    def __init__(self, search: Search) -> None:
        self._search = search
        self._guide = search.guide
        self._dimensions = search.guide.dimensions
        self._turn = 1

    def try_other_defaults(self, probe: Probe) -> None:
        first = self._search.cases[0].feed
        self._search.accept_first(
            "other defaults", (first | each for each in other_defaults(probe, self._guide.inputs))
        )

    def try_branches(self, changed: Collection[BranchKey], switches: Mapping[BranchKey, int]) -> None:
        """A changed branch that no input reaches is entered against its condition."""
        for route in (route for route in self._guide.routes[1:] if not route.is_dead):
            around = [case for case in self._search.cases if len(route.key) == 1 or route.key[:-1] in case.entered]
            if not around or any(route.key in case.entered for case in around):
                continue
            base = min(around, key=lambda case: (case.is_forced, case.size))
            outer = next(each for each in self._guide.routes if each.key == route.key[:-1])
            is_steered = (route.conditions, route.fills) != (outer.conditions, outer.fills)
            flips = {FLIPS: base.feed[FLIPS]} if base.is_forced else {}
            if is_steered and self._enter(route, base, flips, "to enter a branch"):
                continue
            if route.key in changed and (switch := switches.get(choice_of(route.key))) is not None:
                flips = {FLIPS: flips.get(FLIPS, np.zeros(len(switches), bool)) | (np.arange(len(switches)) == switch)}
                forced = route._replace(conditions=outer.conditions, fills=outer.fills)
                self._enter(forced, base, flips, "forced into a branch")

    def try_branches_of_result(self, keys: Collection[BranchKey]) -> None:
        for route in self._guide.routes_of_result:
            if route.key in keys and (route.conditions or route.fills):
                self._enter(route._replace(key=()), self._search.cases[0], {}, "to enter a branch")

    def _enter(self, route: Route, base: Case, flips: Feed, purpose: str) -> bool:
        wishes = self._search.sizes_in(base.feed), self._search.small_sizes
        solved = (self._dimensions.solve(wish, route.needs) for wish in wishes)
        guesses = [sizes for sizes in solved if sizes is not None and self._is_safe(sizes, wishes[0])]
        resized = (self._search.steered(self._search.resized(base.feed, sizes), route) for sizes in guesses)
        feeds = chain(resized if self._search.has_samples else (), self._search.generated(guesses, route, turn=0))
        return self._search.accept_first(purpose, (feed | flips for feed in feeds), entering=route.key)

    def try_shapes_of_serving(self) -> None:
        """A single token beside a cache, and an empty cache."""
        dimensions = self._dimensions
        lengths = [each for each in dimensions.names if not dimensions.is_batch(each) and each not in dimensions.wanted]
        for mode, base in self._bases() if lengths else ():
            constraints, sizes = mode.needs, self._search.sizes_in(base.feed)
            sizes |= dimensions.batches_of(1)
            groups = ([each for each in group if each in lengths] for group in dimensions.namesakes)
            caches = [each for group in groups for each in self._caches_among(group, sizes)]
            tokens = [each for each in lengths if each not in caches and not dimensions.is_side_of_image(each)]
            tokens.sort(key=dimensions.masks.__contains__)  # the first is held at 1, and a mask has to follow
            for origin, moved, size in (("a single token", tokens, 1), ("an empty cache", caches, 0)):
                wish, locked = sizes | dict.fromkeys(moved, size), {*dimensions.wanted, *caches, *moved[:1]}
                solved = dimensions.solve(wish, constraints, locked) if moved else None
                if solved is not None and self._is_safe(solved):
                    self._try(origin, solved, mode, base)

    def _caches_among(self, group: list[str], sizes: Sizes) -> list[str]:
        """The lengths that may be 0, as they only go into a Concat."""
        for chosen in (group, [each for each in group if each in self._dimensions.joined]):
            is_joined = bool(chosen) and self._dimensions.joined.issuperset(chosen)
            if is_joined and not self._guide.cost.may_crash(sizes | dict.fromkeys(chosen, 0)):
                return chosen
        return []

    def try_names_apart(self) -> None:
        for mode, base in self._bases():
            constraints, sizes = mode.needs, self._search.sizes_in(base.feed)
            small = {each: min(size, self._search.small_sizes[each]) for each, size in sizes.items()}
            if not self._dimensions.has_image:
                sizes = self._dimensions.solve(small, constraints) or sizes
            for first, *singles in self._dimensions.apart(sizes, constraints):
                if not self._try(APART, first, mode, base):
                    for single in singles:
                        self._try(APART, single, mode, base)

    def try_whole_windows(self) -> None:
        """The longest input that the model accepts among those that let more taps of its kernels count."""
        dimensions, search = self._dimensions, self._search
        for mode, base in () if search.has_samples else self._bases():
            seen = [search.sizes_in(case.feed) for case in search.cases if not mode.key or mode.key in case.entered]
            whole = self._guide.windows(mode)
            found = [search.sizes_in(base.feed) | dimensions.batches_of(1)]
            for window in (*(each._replace(left=2) for each in whole), *whole):
                if not any(dimensions.solver.holds(window, sizes) for sizes in (*seen, found[-1])):
                    solved = dimensions.solve(found[-1], [window, *mode.needs], dimensions.wanted)
                    if solved is not None and self._guide.cost.seconds(solved) <= _OWED_SECONDS / 10:
                        found.append(solved)
            any(self._try("whole windows", sizes, mode, base) for sizes in found[:0:-1])

    def try_last_positions(self, has_changed_table: bool) -> None:
        seconds = _OWED_SECONDS if has_changed_table else _SPARE_SECONDS
        for mode, base in self._bases():
            constraints, sizes = mode.needs, self._search.sizes_in(base.feed)
            sizes |= self._dimensions.batches_of(1)
            lengths = {each: _LONG for each in sizes if not self._dimensions.is_batch(each) and has_changed_table}
            wishes: list[tuple[Sizes, list[Constraint]]] = [(sizes, [limit]) for limit in self._guide.limits(mode)[:4]]
            for wish, limit in wishes or [(sizes | lengths, [])] * bool(lengths):
                solved = self._dimensions.solve(wish, limit + constraints, self._dimensions.wanted)
                if solved is not None and self._guide.cost.seconds(solved) <= seconds and self._is_safe(solved, sizes):
                    self._try("the last position", solved, mode, base, is_whole=True)

    def try_more_data(self) -> None:
        """Until the rows and leaves that differ have all been reached, and on while it costs next to nothing."""
        search, spent, bases = self._search, 0.0, list(self._bases())
        while bases:
            mode, base = bases[self._turn // 2 % len(bases)]
            is_owed = bool(owed := search.generator.entries_owed)
            left = (_OWED_SECONDS if is_owed else _SPARE_SECONDS * (not search.has_samples)) - spent
            sizes = search.sizes_in(base.feed)
            widened = self._widened(sizes, mode, left / 4, owed) if is_owed or self._turn in (1, 4) else []
            guesses = [*widened, *self._other_sizes(sizes, mode), sizes]
            cost = self._guide.cost.seconds(guesses[0]) + _SECONDS_A_SET
            if cost > left:
                return
            self._turn, spent = self._turn + 1, spent + cost
            guesses = [each for each in guesses if self._is_safe(each, sizes)]
            search.accept_first(GENERATED, search.generated(guesses, mode, self._turn))

    def _widened(self, sizes: Sizes, mode: Route, seconds: float, owed: int) -> Iterable[Sizes]:
        """With as many rows as the time allows, or as hold the entries that are owed."""
        names = [each for each in sizes if each not in self._dimensions.wanted]
        along = [each for each in names if self._dimensions.is_batch(each)] or (names if len(names) == 1 else [])
        a_row = max((size for each, size in sizes.items() if each not in along), default=1)
        most = min(-(-owed // max(a_row, 1)) or _MOST_ROWS, _MOST_ROWS)
        for rows in (most >> shift for shift in range(0, most.bit_length(), 2) if along):
            solved = self._dimensions.solve(sizes | dict.fromkeys(along, rows), mode.needs, along)
            if solved is not None and self._guide.cost.seconds(solved) <= seconds and self._search.fits(solved):
                return [solved]
        return []

    def _other_sizes(self, base: Sizes, mode: Route) -> list[Sizes]:
        """Another batch, and lengths that are odd or several times as long."""
        dimensions, times = self._dimensions, (1, 3, 1, 2, 1, 4)[self._turn % 6]
        free = (each for each in base if each not in dimensions.wanted)
        wish = base | {each: base[each] * times + (times == 1) * (self._turn // 2 % 4) for each in free}
        wish |= dimensions.batches_of((5, 1, 3, 1)[self._turn % 4])
        return list(filter(None, [dimensions.solve(wish, mode.needs, dimensions.wanted)]))

    def _bases(self) -> Iterator[tuple[Route, Case]]:
        """Each mode, with the smallest case that runs in it."""
        for mode in self._guide.modes:
            cases = (case for case in self._search.cases if not mode.key or mode.key in case.entered)
            if ordinary := [case for case in cases if not case.is_forced and case.origin not in _CORNERS]:
                yield mode, min(ordinary, key=lambda case: case.size)

    def _is_safe(self, sizes: Sizes, known: Sizes | None = None) -> bool:
        """`known` are sizes at which the model has run."""
        is_no_smaller = known is not None and all(
            sizes[each] >= known[each] for each in sizes if not self._dimensions.is_batch(each)
        )
        return self._search.fits(sizes) and (is_no_smaller or not self._guide.cost.may_crash(sizes))

    def _try(self, origin: str, sizes: Sizes, mode: Route, base: Case, *, is_whole: bool = False) -> bool:
        """With `is_whole`, no mask hides the end."""
        search = self._search
        if not self._is_safe(sizes, search.sizes_in(base.feed)):
            return False
        resized = [search.resized(base.feed, sizes)] if search.has_samples else []
        feeds = resized or islice(search.generated([sizes], mode, turn=0), len(Style) if origin != APART else 1)
        masks = [each.name for each in self._guide.inputs if each.is_mask and each.is_tensor and is_whole]
        return search.accept_first(origin, (f | {n: np.ones_like(f[n]) for n in masks if n in f} for f in feeds))


_CORNERS = (APART, "a single token", "an empty cache", "the last position")
