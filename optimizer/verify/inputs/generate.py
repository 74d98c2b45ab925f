"""Seeded input data that a model is likely to accept, and that leaves its faults nowhere to hide."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np
from onnx import TypeProto

from zoosmith.optimizer.ir import Array, dtypes
from zoosmith.optimizer.verify.inputs.hints import WHOLE, Column, Hint, Hints
from zoosmith.optimizer.verify.inputs.trees import leaves_of
from zoosmith.optimizer.verify.interface import Input, held_type
from zoosmith.optimizer.verify.probe import SMALL_BYTES, Probe, byte_size
from zoosmith.optimizer.verify.running import Feed

Shapes = Mapping[str, tuple[int, ...]]

_LENGTH = re.compile(r"(^|_)len(s|gths?)?($|_)", re.IGNORECASE)
_FACTOR = re.compile(r"scale|speed|temperature", re.IGNORECASE)
_WORDS = ("a", "The", "zoo", "of", "naïve", "models", "42")
_WORDS_A_TEXT = 12
_FEW = 8  # so few integers may well be a shape or a trip count, where large ones would take for ever
_MOST_BITS = 17  # more than a short integer holds, and exact as a float
_AMPLITUDES = (1, 3, 0.1, 30, 0.01, 1, 0.3, 300)
"""Turn by turn: loud enough to meet a Clip, and quiet enough not to saturate a gate."""
_ROWS_A_LEAF, _FEWEST_ROWS = 8, 3000  # features that are not columns, such as categories, are left to chance


class Style(Enum):
    """Each is tried if the model refuses those before it, or answers them with NaN or with huge numbers."""

    VARIED = auto()
    QUIET = auto()
    """Floats a tenth as far from their centre, and no word that the model does not know."""
    FAINT = auto()
    """A hundredth as far."""
    MILD = auto()
    """Floats a little above their centre, and integers that are 0 or 1."""
    ONES = auto()
    """Integers and masks that are all 1."""


_LAST_RESORTS = Style.MILD, Style.ONES
_SUBDUED = {Style.QUIET: 0.1, Style.FAINT: 0.01}


class Generator:
    def __init__(
        self,
        inputs: Sequence[Input],
        hints: Hints,
        changed_rows: Mapping[str, Array | None],
        owes_choices: bool = False,
    ) -> None:
        """`changed_rows` are those in which the result's tables differ, by table. None stands for any."""
        self._owes_choices = owes_choices
        self._inputs = [each for each in inputs if not each.has_default]
        self._hints = hints
        self._changed_rows = changed_rows
        self._columns: defaultdict[str, dict[int, Hint]] = defaultdict(dict)
        for (name, column), hint in hints.by_column.items():
            self._columns[name][column] = hint
        self._decks: dict[Column, Array] = {}
        self._dealt = Counter[Column]()
        self._dealing = Counter[Column]()

    def feed(self, shapes: Shapes, style: Style, turn: int) -> Feed:
        """Each turn has other data, and takes the other way wherever an input looks like a switch."""
        rng, self._dealing = np.random.default_rng(turn), self._dealt.copy()
        longest = next((shape[1] for shape in shapes.values() if len(shape) > 1), 1)

        def make(each: Input, type: TypeProto) -> Any:
            held = held_type(type)
            if held is None:
                return self._tensor(each, shapes[each.name], longest, style, turn, rng)
            if type.HasField("sequence_type"):
                return [make(each, held) for _ in range(3 - turn % 2)]
            if type.HasField("map_type"):
                known = list(self._columns[each.name].get(WHOLE, Hint()).choices)
                keys = known or (_WORDS if type.map_type.key_type == dtypes.STRING else range(len(_WORDS)))
                return dict(zip(keys, _plain(each, (len(keys),), longest, Hint(), style, turn, rng).tolist()))
            return None if turn % 2 and style is Style.VARIED else make(each, held)

        feed = {each.name: make(each, each.type) for each in self._inputs}
        if self._leaves and style not in _LAST_RESORTS:
            self._aim_at_leaves(feed, rng)
        if style is Style.VARIED:
            for vectors in self._hints.support_vectors:
                _move_near(feed, vectors, rng)
        return feed

    def keep(self) -> None:
        """The last feed is used, so the next goes on where that left off in each table and vocabulary."""
        self._dealt = self._dealing.copy()

    @property
    def entries_owed(self) -> int:
        """How many more it takes to reach each word, row of a table and leaf of a tree that may differ."""
        owed = {("", WHOLE): max(_ROWS_A_LEAF * len(self._leaves), _FEWEST_ROWS) * bool(self._leaves)}
        for column, hint in self._hints.by_column.items():
            changed = (self._changed_rows[table] for table in hint.tables if table in self._changed_rows)
            owed[column] = max(
                (min(hint.tables.values()) if rows is None else len(rows) for rows in changed), default=0
            )
            owed[column] = max(owed[column], len(hint.choices) * self._owes_choices)
        return max(0, *(count - self._dealt[column] for column, count in owed.items()))

    def _tensor(
        self, each: Input, shape: tuple[int, ...], longest: int, style: Style, turn: int, rng: np.random.Generator
    ) -> Array:
        def made(column: int, hint: Hint, shape: tuple[int, ...]) -> Array:
            if style not in _LAST_RESORTS or each.dtype == dtypes.STRING:
                is_index = hint.tables and not (_LENGTH.search(each.name) and len(shape) < 2)
                if (hint.choices or is_index) and not each.is_mask:
                    return self._dealt_from(each, (each.name, column), hint, shape, style is Style.VARIED, turn, rng)
            return _plain(each, shape, longest, hint, style, turn, rng)

        hints = self._columns[each.name]
        data = made(WHOLE, hints.get(WHOLE, Hint()), shape)
        for column, hint in hints.items():
            if shape and 0 <= column < shape[-1] and hint != Hint():
                data[..., column] = made(column, hint, shape[:-1])
        return data

    def _dealt_from(
        self,
        each: Input,
        column: Column,
        hint: Hint,
        shape: tuple[int, ...],
        may_stray: bool,
        turn: int,
        rng: np.random.Generator,
    ) -> Array:
        """Each choice once, before any comes again."""
        dtype = dtypes.to_numpy(each.dtype)
        if column not in self._decks:
            self._decks[column] = self._deck(hint, dtype)
        deck, count = self._decks[column], math.prod(shape)
        dealt = count * (_WORDS_A_TEXT // (1 + turn % 4) if hint.is_text else 1)
        places = self._dealing[column] + np.arange(dealt)
        self._dealing[column] += dealt
        if hint.is_text and count:
            texts = (" ".join(phrases) for phrases in deck[rng.permutation(places) % len(deck)].reshape(count, -1))
            return np.array([t.title() if may_stray and rng.random() < 0.3 else t for t in texts], object).reshape(
                shape
            )
        # Once all have come, chance takes over, so that columns do not keep step with one another.
        data = deck[np.where(places < len(deck), places, rng.integers(0, len(deck), len(places)))]
        if may_stray and turn % 2 and hint.choices:
            data[(places >= len(deck)) & (rng.random(count) < 0.2)] = _WORDS[2] if dtype.kind == "O" else deck.max() + 1
        if may_stray and turn % 4 == 3 and dtype.kind == "O":
            for at in np.flatnonzero((places >= len(deck)) & (rng.random(count) < 0.5)):
                data[at] = data[at].swapcase()
        return data.astype(dtype).reshape(shape)

    def _deck(self, hint: Hint, dtype: np.dtype[Any]) -> Array:
        if hint.choices:
            return np.array(list(hint.choices), dtype)
        rows = max(min(*hint.tables.values(), np.iinfo(dtype).max if dtype.kind in "iu" else 1 << 11), 1)
        changed = [found[found < rows] for name in hint.tables if (found := self._changed_rows.get(name)) is not None]
        first = list(dict.fromkeys([*(row for found in changed for row in found.tolist()), rows - 1, 0]))
        rest = np.random.default_rng(0).permutation(rows)
        return np.concatenate([first, rest[~np.isin(rest, first)]])

    @cached_property
    def _leaves(self) -> list[dict[Column, tuple[float, float]]]:
        """The bounds, on the inputs, of each leaf that only one of the models has."""
        forests = self._hints.forests
        changed = [node for node in forests if sum(other.attrs == node.attrs for other in forests) == 1]
        if len({id(node.graph) for node in changed}) < 2:
            return []
        leaves = [(leaf, forests[node]) for node in changed for leaf in leaves_of(node)]
        counts = Counter(leaf for leaf, _ in leaves)
        return [
            {
                features[at].column: (features[at].as_input(low), features[at].as_input(high))
                for at, low, high in leaf.box
                if at in features
            }
            for leaf, features in leaves
            if counts[leaf] == 1
        ]

    def _aim_at_leaves(self, feed: Feed, rng: np.random.Generator) -> None:
        """Each row goes into a corner of a leaf, where a threshold that has moved shows too."""
        tables = {name: data for name, data in feed.items() if isinstance(data, np.ndarray) and data.ndim in (1, 2)}
        for row in range(min(map(len, tables.values()), default=0)):
            self._dealing["", WHOLE] += 1
            for (name, column), bounds in self._leaves[self._dealing["", WHOLE] % len(self._leaves)].items():
                low, high = sorted(bounds)
                corners = [(at, sign) for at, sign in ((low, 1), (high, -1)) if math.isfinite(at)]
                if name in tables and corners:
                    at, sign = corners[rng.integers(len(corners))]
                    number = at + sign * min(rng.choice([0, 1e-4, 1e-4, 1e-2]) * (abs(at) + 0.01), (high - low) / 2)
                    whole = math.ceil(number) if sign > 0 else math.floor(number)
                    data = tables[name]
                    data[(row, max(column, 0))[: data.ndim]] = number if data.dtype.kind == "f" else whole


def _move_near(feed: Feed, vectors: Mapping[Column, Array], rng: np.random.Generator) -> None:
    """Every other row is put near one of the vectors."""
    picks = rng.integers(1 << 30, size=_FEWEST_ROWS)
    for (name, column), entries in vectors.items():
        if isinstance(data := feed.get(name), np.ndarray) and data.ndim == 2 and column < data.shape[1]:
            rows = data[::2, max(column, 0)][: len(picks)]
            noise = rng.standard_normal(len(rows)) * rng.choice([1e-3, 0.1], len(rows)) * entries.std()
            rows[:] = entries[picks[: len(rows)] % len(entries)] + noise


def _plain(
    each: Input, shape: tuple[int, ...], longest: int, hint: Hint, style: Style, turn: int, rng: np.random.Generator
) -> Array:
    dtype, count = dtypes.to_numpy(each.dtype), math.prod(shape)
    data: Any
    if each.dtype == dtypes.STRING:
        data = rng.choice(np.array(_WORDS, object), shape)
    elif each.is_mask and shape:
        data = np.ones(shape) if style is Style.ONES else padding_mask(shape)
        data = data[..., ::-1] if turn % 4 == 3 else data  # as a batch is padded for generation
    elif each.dtype == dtypes.BOOL:
        data = np.full(shape, turn % 2 == (style is Style.ONES)) if count == 1 else rng.integers(0, 2, shape)
    elif each.dtype not in dtypes.INTEGERS:
        data = _floats(shape, hint, Style.MILD if _FACTOR.search(each.name) else style, turn, rng)
        if hint.has_ties and style is Style.VARIED and turn > 1 and turn % 3 == 2:
            data = np.rint(data / (_AMPLITUDES[turn % len(_AMPLITUDES)] / 2)) / 2
    elif style is Style.ONES:
        data = np.ones(shape)
    elif style is Style.MILD:
        data = rng.permutation(np.arange(1, count + 1) % 2).reshape(shape)
    elif _LENGTH.search(each.name) and len(shape) < 2:
        data = np.maximum(longest - 2 * np.arange(count), 1).reshape(shape)
    else:
        limits = np.iinfo(dtype)
        data = rng.integers(1, 4 if count <= _FEW else min(256, limits.max), shape)
        if style is Style.VARIED and turn > 1 and turn % 3 == 1:
            data = rng.integers(-_FEW, _FEW, shape)
        elif style is Style.VARIED and turn % 3 == 2 and count > _FEW:
            data = np.rint(2 ** rng.uniform(0, _MOST_BITS, shape)) - 1
        if hint.spread is not None and hint.spread > 256:
            data = hint.centre + hint.spread * rng.standard_normal(shape) / 3
        if hint.landmarks and style is Style.VARIED:
            near = np.rint(rng.choice(sorted(hint.landmarks), shape)) + rng.integers(-1, 2, shape) * (turn > 0)
            data = np.where(rng.random(shape) < (1 if count == 1 else 0.5), near, data)
        data = np.clip(data, max(limits.min, -(2**53)), min(limits.max, 2**53))
    if style is Style.VARIED and turn > 1 and turn % 2 == 0:
        for number in (each for each in hint.missing if dtype.kind == "f" or math.isfinite(each)):
            data = np.where(rng.random(shape) < 0.3, number, data)
    with np.errstate(over="ignore"):
        return np.array(data, dtype)


def _floats(shape: tuple[int, ...], hint: Hint, style: Style, turn: int, rng: np.random.Generator) -> Array:
    spread = 1 if hint.spread is None else max(hint.spread, turn % 2)  # an input that is scaled up may well reach 1
    if style in _LAST_RESORTS:
        return hint.centre + spread * rng.uniform(0.5 if math.prod(shape) <= _FEW else 0.05, 1, shape)
    noise: Array = rng.standard_normal(shape, np.float32)
    if len(shape) > 2 and turn % 2:
        noise = noise / 3 + _patches(shape, rng)
    elif len(shape) > 1:
        noise[1::2] /= 10  # noise is louder than most real data
    data = hint.centre + noise * (spread * _SUBDUED.get(style, _AMPLITUDES[turn % len(_AMPLITUDES)]))
    if not hint.landmarks or style in _SUBDUED:
        return np.asarray(data)
    landmarks = np.array(sorted(hint.landmarks))
    gaps = np.diff(landmarks, prepend=landmarks[0] - spread, append=landmarks[-1] + spread)
    at, side = rng.integers(0, len(landmarks), shape), rng.integers(-1, 2, shape)
    near = landmarks[at] + side * gaps[at + (side > 0)] * rng.random(shape) ** 2
    return np.where(rng.random(shape) < (0.9 if len(landmarks) > 2 else 0.4), near, data)


def _patches(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Flat areas with edges, which wake the filters that noise leaves idle."""
    sides = [size if size < _FEW else 4 for size in shape]
    levels = rng.standard_normal(sides, np.float32)
    patches: Array = levels[np.ix_(*(np.arange(size) * side // max(size, 1) for size, side in zip(shape, sides)))]
    return patches


def other_defaults(probe: Probe, inputs: Sequence[Input]) -> Iterator[Feed]:
    """Other values for the small defaults: for all, and then for the floats alone, which any model accepts."""
    defaults = {each.name: probe.constants[each.name] for each in inputs if each.has_default}
    arrays = {
        name: probe.read(tensor)
        for name, tensor in defaults.items()
        if tensor.data_type in dtypes.NATIVE and byte_size(tensor) <= SMALL_BYTES
    }
    rng = np.random.default_rng(0)
    floats = {name: nudged(array, rng) for name, array in arrays.items() if array.dtype.kind == "f"}
    others = {name: np.asarray(~a if a.dtype == bool else a + 1) for name, a in arrays.items() if name not in floats}
    yield from (feed for feed in (floats | others, floats) if feed)


def padding_mask(shape: tuple[int, ...]) -> Array:
    """Rows of ones that end in zeros, as a mask of all ones would hide every fault in masking. No row is all zero."""
    length = shape[-1]
    rows = np.arange(math.prod(shape[:-1])).reshape(*shape[:-1], 1)
    return np.asarray(np.arange(length) < np.maximum(length - (rows + 1) % 3 * max(length // 4, 1), 1))


def nudged(array: Array, rng: np.random.Generator) -> Array:
    """Floats that are near these and of the same sign, and none of them zero."""
    return np.asarray(np.where(array == 0, 0.3, array) * rng.uniform(0.7, 1, array.shape), array.dtype)
