"""What a model's own constants say of its inputs' values: scales, thresholds, splits, vocabularies and tables."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from zoosmith.optimizer.algebra.affine import AFFINE_OPS, as_affine
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Array, Model, Node, Value, dtypes
from zoosmith.optimizer.ir.operators import COMPARISONS, RESHAPING
from zoosmith.optimizer.ir.settings import slice_cuts
from zoosmith.optimizer.shapes.facts import MALFORMED
from zoosmith.optimizer.verify.inputs.trees import TREES, splits_of

WHOLE, _FOREIGN = -1, -2
"""In place of a column: any entry of the input, and none."""
Column = tuple[str, int]
"""An input, and an index along its last axis."""

_ML = "ai.onnx.ml::"
_KEEPING_LAYOUT = {"Abs", "Cast", "Clip", "Identity", "Max", "Min", "StringNormalizer", f"{_ML}Imputer"}
_MOVING = RESHAPING | {"Expand", "Pad", "Tile", "Transpose", "com.microsoft::Tokenizer"}
_PICKING = {"Gather", "Slice", "Split", f"{_ML}ArrayFeatureExtractor"}
_CONVERTING = "Cast", "DequantizeLinear", "Identity"
_BREAKING_TIES = {"ArgMax", "ArgMin", "Ceil", "Floor", "Hardmax", "Round", "Sign", "TopK"}
_VOCABULARIES = ("cats_", "keys_", "pool_", "stopwords", "_vocabulary")
_MOST_COLUMNS, _FARTHEST = 4096, 256
_LARGEST_LANDMARK = 1e7  # a bound beyond this stands for none
_LEAST_TELLING_GAIN = 8


@dataclass
class Hint:
    centre: float = 0.0
    spread: float | None = None
    """With the centre, the range that the model itself brings to about 0 ± 1."""
    landmarks: set[float] = field(default_factory=set)
    """Where the model's behaviour changes."""
    choices: dict[Any, None] = field(default_factory=dict)
    """The categories or words that it knows, in its own order."""
    is_text: bool = False
    missing: dict[float, None] = field(default_factory=dict)
    """What it takes to stand for a missing value."""
    has_ties: bool = False
    """Whether equal entries, or halves and whole numbers, are a case of their own."""
    tables: dict[str, int] = field(default_factory=dict)
    """The number of rows of each that is looked up in, by its name."""


class Feature(NamedTuple):
    """A value in the graph that is `scale * column + shift`."""

    column: Column
    scale: float
    shift: float

    def as_input(self, number: float) -> float:
        return (number - self.shift) / self.scale


class _Trace(NamedTuple):
    """How a value is made of one input: a row for each index of its last axis, or one row for all."""

    rows: Array
    """Of column, scale and shift."""
    is_aligned: bool
    """Whether one row for all stands for the input's columns in order."""

    def widened(self, width: int) -> "_Trace":
        if len(self.rows) == width:
            return self
        if len(self.rows) > 1 or width > _MOST_COLUMNS:
            raise NotKnown
        rows = self.rows.repeat(width, axis=0)
        rows[:, 0] = np.arange(width) if self.is_aligned else rows[:, 0]
        return _Trace(rows, is_aligned=False)

    def mixed(self) -> "_Trace":
        rows = self.rows[self.rows[:, 0] != _FOREIGN]
        column = rows[0, 0] if (rows[:, 0] == rows[0, 0]).all() else WHOLE
        return _Trace(np.array([[column, *np.median(rows[:, 1:], axis=0)]]), is_aligned=False)


class Hints:
    def __init__(self, models: Iterable[Model]) -> None:
        self.by_column: defaultdict[Column, Hint] = defaultdict(Hint)
        self.forests: dict[Node, dict[int, Feature]] = {}
        """Each tree ensemble, with those of its features that come straight from an input."""
        self.support_vectors: list[dict[Column, Array]] = []
        """Of each support vector machine. Far from them, its kernel is zero."""
        for model in models:
            for value in (value for value in model.graph.inputs if value.tensor is None):
                self._follow(value)

    def _follow(self, source: Value) -> None:
        waiting, seen = [(source, _Trace(np.array([[WHOLE, 1.0, 0.0]]), is_aligned=True))], set[Value]()
        for value, trace in waiting:
            for node, index in sorted(value.uses, key=lambda use: (use[0].id, use[1])):
                with suppress(NotKnown, KeyError, *MALFORMED):
                    self._note(source.name, node, index, trace)
                with suppress(NotKnown, KeyError, *MALFORMED):
                    for result, onward in _onward(node, index, trace):
                        if (result not in seen or node.op == "Concat") and len(waiting) < _FARTHEST:
                            seen.add(result)
                            waiting.append((result, onward))

    def _note(self, name: str, node: Node, index: int, trace: _Trace) -> None:
        if node.op in TREES:
            splits = splits_of(node)
            width = max(splits) + 1 if len(trace.rows) == 1 else len(trace.rows)
            features = _features(name, trace.widened(width))
            self.forests.setdefault(node, {}).update(features)
            for position, feature in features.items():
                self._add_landmarks(feature, splits.get(position, ()))
            return
        if node.op.startswith(f"{_ML}SVM") and node.attrs.get("support_vectors"):
            count = node.attrs.get("n_supports") or sum(node.attrs["vectors_per_class"])
            vectors = np.reshape(node.attrs["support_vectors"], (count, -1))
            features = _features(name, trace.widened(vectors.shape[1]))
            self.support_vectors.append({f.column: (vectors[:, at] - f.shift) / f.scale for at, f in features.items()})
        for feature in _features(name, trace).values():
            hint = self.by_column[feature.column]
            hint.has_ties |= node.op in _BREAKING_TIES
            hint.missing |= dict.fromkeys(map(feature.as_input, _missing(node)))
            if node.op in COMPARISONS or node.op in ("Clip", "Max", "Min", f"{_ML}Binarizer"):
                bounds = _bounds(node)
                hint.choices |= dict.fromkeys(bound for bound in bounds if isinstance(bound, str))
                self._add_landmarks(feature, (bound for bound in bounds if not isinstance(bound, str)))
            elif node.op.startswith(_ML) or node.op in ("StringNormalizer", "TfIdfVectorizer"):
                hint.choices |= dict.fromkeys(_vocabulary(node, node[index].dtype))
            hint.is_text |= node.op == "com.microsoft::Tokenizer"
            if (rows := _rows(node, index)) and feature.scale == 1:
                hint.tables[_stored(node[0]).name] = rows - int(feature.shift)
            is_last = node.op not in (*AFFINE_OPS, *_MOVING, *_PICKING, *_KEEPING_LAYOUT, "Concat", f"{_ML}Scaler")
            if is_last and hint.spread is None and node.op not in ("Shape", "Size"):
                spread = _quietness(node) / abs(feature.scale)
                if (spread, feature.shift) != (1, 0):
                    hint.centre, hint.spread = feature.as_input(0), spread

    def _add_landmarks(self, feature: Feature, numbers: Iterable[float]) -> None:
        landmarks = (feature.as_input(number) for number in numbers if abs(number) < _LARGEST_LANDMARK)
        self.by_column[feature.column].landmarks.update(landmarks)


def _features(name: str, trace: _Trace) -> dict[int, Feature]:
    rows = enumerate(trace.rows.tolist())
    return {at: Feature((name, int(c)), scale, shift) for at, (c, scale, shift) in rows if c != _FOREIGN and scale}


def _bounds(node: Node) -> list[Any]:
    constants = (value.array.ravel().tolist() for value in node if value.tensor and not value.tensor.is_large)
    return [*(bound for bound in node.attrs.values() if isinstance(bound, float)), *sum(constants, [])]  # noqa: RUF017


def _missing(node: Node) -> list[float]:
    if node.op == f"{_ML}Imputer":
        return [node.attrs.get("replaced_value_float", node.attrs.get("replaced_value_int64", 0))]
    return [np.nan] * (node.op == "IsNaN")


def _stored(table: Value) -> Value:
    """The constant that it is converted from."""
    while node := table.made_by(*_CONVERTING):
        table = node[0]
    return table


def _vocabulary(node: Node, dtype: int) -> Iterator[Any]:
    if words := node.attrs.get("pool_strings"):  # each n-gram as a phrase
        starts = node.attrs["ngram_counts"]
        for n, (start, end) in enumerate(pairwise([*starts, len(words)]), start=1):
            yield from (" ".join(words[at : at + n]) for at in range(start, end, n))
        return
    for name, listed in node.attrs.items():
        if any(part in name for part in _VOCABULARIES):
            entries = listed if isinstance(listed, tuple) else listed.array().ravel().tolist()
            yield from (each for each in entries if not dtype or isinstance(each, str) == (dtype == dtypes.STRING))


def _rows(node: Node, index: int) -> int | None:
    if (node.op, index) == ("OneHot", 0):
        return int(node[1].scalar)
    if (node.op, index) == ("GatherND", 1):
        first = node.attrs.get("batch_dims", 0)
        return min(node[0].size(first + axis) for axis in range(node[1].size(-1)))
    if index == 1 and node.op in ("Gather", "GatherElements", "com.microsoft::GatherBlockQuantized"):
        return node[0].size(node.attrs.get("axis", node.attrs.get("gather_axis", 0)))
    return None


def _quietness(node: Node) -> float:
    """How much a first layer scales down, where that is so much that its input must be far larger than 1."""
    if node.op not in ("Conv", "Gemm", "MatMul") or node[1].tensor is None or node[1].dtype not in dtypes.FLOATS:
        return 1
    shape = node[1].static_shape
    inner = np.prod(shape[1:]) if node.op == "Conv" or node.attrs.get("transB") else shape[0]
    gain = float(np.sqrt(np.mean(np.square(node[1].data.sample(4096), dtype=float)) * inner))
    return 1 / gain if 0 < gain < 1 / _LEAST_TELLING_GAIN else 1


def _onward(node: Node, index: int, trace: _Trace) -> Iterator[tuple[Value, _Trace]]:
    value = node[index]
    if node.op in AFFINE_OPS or node.op == f"{_ML}Scaler":
        yield node.output, _scaled(trace, value, *_scale_and_shift(node, index))
    elif node.op == "Concat":
        yield node.output, _joined(node, index, trace)
    elif node.op == "Where" and index:
        yield node.output, trace if value.dims == node.output.dims else trace.mixed()
    elif index:
        return
    elif node.op in _KEEPING_LAYOUT:
        yield node.output, trace
    elif node.op in _MOVING:
        keeps_last = node.op != "Transpose" and value.dims and (node.output.dims or ())[-1:] == value.dims[-1:]
        yield node.output, trace if keeps_last else trace.mixed()
    elif node.op in _PICKING:
        yield from _picked(node, trace)


def _scale_and_shift(node: Node, index: int) -> tuple[Array, Array]:
    if node.op == f"{_ML}Scaler":
        scale = np.array(node.attrs.get("scale", 1.0))
        return scale, -np.array(node.attrs.get("offset", 0.0)) * scale
    if node.output.dtype in dtypes.INTEGERS and node.op == "Add":
        return np.array(1.0), np.array(float(node[1 - index].scalar))
    if node.output.dtype in dtypes.INTEGERS and (node.op, index) == ("Sub", 0):
        return np.array(1.0), np.array(-float(node[1].scalar))
    affine = as_affine(node)[1]
    return affine.scale, affine.shift


def _scaled(trace: _Trace, value: Value, scale: Array, shift: Array) -> _Trace:
    scale, shift = np.broadcast_arrays(scale, shift)
    if scale.size > 1 and scale.size == scale.shape[-1] and len(value.dims or ()) <= 2:
        trace, scale, shift = trace.widened(scale.size), scale.ravel(), shift.ravel()
    else:
        scale, shift = np.median(scale), np.median(shift)
    columns, factors, offsets = trace.rows.T
    return trace._replace(rows=np.stack([columns, factors * scale, offsets * scale + shift], axis=1))


def _joined(concat: Node, index: int, trace: _Trace) -> _Trace:
    axis = concat.get("axis")
    if axis != -1 and axis != concat[index].rank - 1:
        return trace
    widths = [part.dims[-1] if part.dims else None for part in concat]
    known = [width for width in widths if isinstance(width, int)]
    if concat[index].rank > 2 or len(known) <= index or known[: index + 1] != widths[: index + 1]:
        return trace.mixed()
    rows = np.full((max(sum(known), 2), 3), float(_FOREIGN))
    rows[sum(known[:index]) :][: known[index]] = trace.widened(known[index]).rows
    return _Trace(rows, is_aligned=False)


def _picked(node: Node, trace: _Trace) -> Iterator[tuple[Value, _Trace]]:
    x = node[0]
    if x.dims is None or x.rank > 2 or not isinstance(x.dims[-1], int):
        yield from ((output, trace.mixed()) for output in node.outputs)
        return
    last, rows = x.rank - 1, trace.widened(x.size(-1)).rows
    parts = [rows] * len(node.outputs)
    if node.op == "Slice" and (cut := slice_cuts(node).get(last)):
        parts = [rows[list(cut.indices(len(rows)))]]
    elif node.op == "Split" and x.axis(node.get("axis")) == last:
        parts = np.split(rows, np.cumsum([output.size(-1) for output in node.outputs]))
    elif node.op.startswith(_ML) or (node.op == "Gather" and x.axis(node.get("axis")) == last):
        parts = [rows[node[1].array.ravel()]]
    yield from ((output, _Trace(part, is_aligned=False)) for output, part in zip(node.outputs, parts))
