"""Seeded input data that a model is likely to accept, and that leaves its faults nowhere to hide."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np
from onnx import NodeProto, TypeProto

from optimizer.ir import Array, dtypes
from optimizer.ir.operators import RESHAPING
from optimizer.verify.interface import Input, held_type
from optimizer.verify.probe import SMALL_BYTES, Probe, byte_size
from optimizer.verify.running import Feed
from optimizer.verify.sizes import Sizes

_MASK = re.compile(r"mask", re.IGNORECASE)
_LENGTH = re.compile(r"(^|_)len(s|gths?)?($|_)", re.IGNORECASE)
_FACTOR = re.compile(r"scale|speed|temperature", re.IGNORECASE)
_KEEPING_VALUES = RESHAPING | {"Cast", "Expand", "Identity", "Slice", "Transpose"}
_WORDS = np.array(["a", "The", "zoo", "of", "naïve", "models", "42"], object)
_FEW = 8  # so few integers may well be a shape or a trip count, where large ones would take for ever


class Style(Enum):
    """Each is tried if the model refuses those before it, or answers them with NaN."""

    VARIED = auto()
    MILD = auto()
    """Floats between 0 and 1, and integers that are 0 or 1."""
    ONES = auto()
    """Integers and masks that are all 1."""


class Generator:
    def __init__(self, probe: Probe, inputs: Sequence[Input]) -> None:
        self.probe = probe
        self.inputs = inputs

    def feed(self, sizes: Sizes, style: Style, turn: int) -> Feed:
        """Each turn has other data, and takes the other way wherever an input looks like a switch."""
        rng = np.random.default_rng(turn)
        shapes = {each.name: shape_of(each, sizes, turn) for each in self.inputs if not each.has_default}
        longest = next((shape[1] for shape in shapes.values() if len(shape) > 1), 1)

        def make(each: Input, type: TypeProto) -> Any:
            held = held_type(type)
            if held is None:
                return self._tensor(each, shapes[each.name], longest, style, turn, rng)
            if type.HasField("sequence_type"):
                return [make(each, held) for _ in range(3 - turn % 2)]
            if type.HasField("map_type"):
                keys = _WORDS if type.map_type.key_type == dtypes.STRING else range(len(_WORDS))
                return dict(zip(keys, self._tensor(each, _WORDS.shape, longest, style, turn, rng).tolist()))
            return None if turn % 2 and style is Style.VARIED else make(each, held)

        return {each.name: make(each, each.type) for each in self.inputs if not each.has_default}

    def overrides(self) -> Iterator[Feed]:
        """Other values for the small defaults: for all, and then for the floats alone, which any model accepts."""
        defaults = {each.name: self.probe.constants[each.name] for each in self.inputs if each.has_default}
        arrays = {
            name: self.probe.read(tensor)
            for name, tensor in defaults.items()
            if tensor.data_type in dtypes.NATIVE and byte_size(tensor) <= SMALL_BYTES
        }
        rng = np.random.default_rng(0)
        floats = {name: nudged(array, rng) for name, array in arrays.items() if array.dtype.kind == "f"}
        others = {
            name: np.asarray(~a if a.dtype == bool else a + 1) for name, a in arrays.items() if name not in floats
        }
        yield from (feed for feed in (floats | others, floats) if feed)

    def _tensor(
        self, each: Input, shape: tuple[int, ...], longest: int, style: Style, turn: int, rng: np.random.Generator
    ) -> Array:
        dtype, count = dtypes.to_numpy(each.dtype), math.prod(shape)
        data: Any
        if each.dtype == dtypes.STRING:
            data = rng.choice(_WORDS, shape)
        elif is_mask(each) and shape:
            data = np.ones(shape) if style is Style.ONES else padding_mask(shape)
        elif each.dtype == dtypes.BOOL:
            data = np.full(shape, turn % 2 == (style is Style.ONES)) if count == 1 else rng.integers(0, 2, shape)
        elif each.dtype not in dtypes.INTEGERS:
            if style is Style.VARIED and not _FACTOR.search(each.name):
                data = rng.standard_normal(shape, np.float32) * (1 if turn < 2 else 3)  # far enough to meet a Clip
                if len(shape) > 1:
                    data[1::2] /= 10  # noise is louder than most real data, and saturates a model's gates
            else:
                data = rng.uniform(0.5 if count <= _FEW else 0.05, 1, shape)
        elif count == 1 and (switches := self._compared_with(each.name)):
            data = np.full(shape, [*switches, switches[-1] // 2 or switches[-1] + 1][turn % (len(switches) + 1)])
        elif style is not Style.VARIED:
            data = (
                np.ones(shape) if style is Style.ONES else rng.permutation(np.arange(1, count + 1) % 2).reshape(shape)
            )
        elif _LENGTH.search(each.name) and len(shape) < 2:
            data = np.maximum(longest - 2 * np.arange(count), 1).reshape(shape)
        elif rows := self._rows_indexed_by(each.name):
            data = rng.integers(0, min(rows, np.iinfo(dtype).max), shape)
            data.flat[:1] = min(rows - 1, np.iinfo(dtype).max)
        else:
            data = rng.integers(1, 4 if count <= _FEW else min(256, np.iinfo(dtype).max), shape)
        return np.asarray(data, dtype)

    def _rows_indexed_by(self, name: str) -> int | None:
        """The size of the smallest table that an input is looked up in."""
        sizes = []
        for node, index in self._uses(name):
            if node.op_type == "Gather" and index == 1 and (table := self.probe.constants.get(node.input[0])):
                axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
                sizes.append(table.dims[axis])
        return min(sizes, default=None)

    def _compared_with(self, name: str) -> list[int]:
        """The numbers that an input is tested for, such as a sample rate."""
        others = (node.input[1 - index] for node, index in self._uses(name) if node.op_type == "Equal")
        tensors = (self.probe.constants[other] for other in others if other in self.probe.constants)
        integers = (tensor for tensor in tensors if tensor.data_type in dtypes.INTEGERS and math.prod(tensor.dims) == 1)
        return sorted({self.probe.read(tensor).item() for tensor in integers})

    def _uses(self, name: str) -> Iterator[tuple[NodeProto, int]]:
        names, seen = [name], {name}
        while names:
            for node, index in self._readers[names.pop()]:
                if index or node.op_type not in _KEEPING_VALUES:
                    yield node, index
                elif node.output[0] not in seen:
                    seen.add(node.output[0])
                    names.append(node.output[0])

    @cached_property
    def _readers(self) -> defaultdict[str, list[tuple[NodeProto, int]]]:
        readers = defaultdict(list)
        for node in self.probe.nodes:
            for index, name in enumerate(node.input):
                readers[name].append((node, index))
        return readers


def shape_of(each: Input, sizes: Sizes, turn: int) -> tuple[int, ...]:
    if each.dims is None:
        return (2 + turn, 5)
    return tuple(dim if isinstance(dim, int) else sizes[dim] for dim in each.dims)


def is_mask(each: Input) -> bool:
    return _MASK.search(each.name) is not None


def padding_mask(shape: tuple[int, ...]) -> Array:
    """Rows of ones that end in zeros, as a mask of all ones would hide every fault in masking. No row is all zero."""
    length = shape[-1]
    rows = np.arange(math.prod(shape[:-1])).reshape(*shape[:-1], 1)
    return np.asarray(np.arange(length) < np.maximum(length - (rows + 1) % 3 * max(length // 4, 1), 1))


def nudged(array: Array, rng: np.random.Generator) -> Array:
    """Floats that are near these and of the same sign, and none of them zero."""
    return np.asarray(np.where(array == 0, 0.3, array) * rng.uniform(0.7, 1, array.shape), array.dtype)
