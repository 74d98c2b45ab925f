"""How far each entry of a float output may be from the original's."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from zoosmith.optimizer.ir import Array

TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-9}
_ULPS = 4  # of 1: the runtime's Sigmoid is no more exact than that
_FEWEST_ENTRIES = 8
_SLACK = 4
"""How many times smaller than the whole a row or a channel may be, before it is held to a scale of its own."""


class Tolerance:
    def __init__(self, relative: float | None, precision: np.dtype | None, seen: Sequence[Array] = ()) -> None:
        """`precision` is the narrowest type that the output is computed through, and `seen` its value in each case."""
        self._relative = relative
        self._precision = precision
        self._seen = seen
        self._weights: dict[tuple[int, int, int], Array | None] = {}

    def bounds(self, expected: Array, dtype: np.dtype) -> tuple[Array, Array]:
        """For finite entries of an output of this type: what each may differ by, and what it might if it were 0."""
        if self._precision is not None and self._precision.itemsize < dtype.itemsize:
            dtype = self._precision
        size, relative = np.abs(expected), TOLERANCES[dtype.name] if self._relative is None else self._relative
        weights = np.ones((), expected.dtype)
        for axis in range(expected.ndim):
            if (along := self._weights_along(expected, axis)) is not None:
                weights = np.minimum(
                    weights, along.reshape(-1, *[1] * (expected.ndim - 1 - axis)), dtype=expected.dtype
                )
        floor = min(_ULPS * float(np.spacing(dtype.type(1))), self._largest / 100 or 1)
        at_zero = weights * (relative * typical(size)) + floor
        return relative * size + at_zero, np.broadcast_to(at_zero, expected.shape)

    @cached_property
    def _largest(self) -> float:
        """An output that is always tiny must not vanish below the floor."""
        return max((float(np.abs(np.nan_to_num(each.flat[:65536])).max(initial=0)) for each in self._seen), default=0)

    def _weights_along(self, expected: Array, axis: int) -> Array | None:
        """For each index, how large its entries are beside the whole. None if they are all about alike."""
        key = expected.ndim, axis, expected.shape[axis]
        if key not in self._weights:
            energy, count = np.zeros(key[2]), np.zeros(key[2])
            others = tuple(other for other in range(expected.ndim) if other != axis)
            for data in (each for each in self._seen if each.ndim == key[0] and each.shape[axis] == key[2] > 1):
                size = np.nan_to_num(np.abs(data, dtype=np.float32), posinf=0)
                size /= typical(size) or 1
                count += np.count_nonzero(size, others)  # a rectifier's zeros say nothing of the scale
                energy += np.square(size, out=size).sum(others)
            weights = np.where(count < _FEWEST_ENTRIES, 1, _SLACK * np.sqrt(energy / np.maximum(count, 1)))
            self._weights[key] = weights if (weights < 1).any() else None
        return self._weights[key]


def typical(size: Array) -> float:
    """The root mean square, but for the huge numbers that stand for minus infinity and would excuse anything."""
    if size.max(initial=0) >= 1e9 and (ordinary := size[size < 1e9]).size and ordinary.max() < 1e6:
        return rms(ordinary)
    return rms(size)


def rms(sizes: Array) -> float:
    largest = float(sizes.max(initial=0))
    scaled = sizes.ravel() / (largest or 1)  # squares would overflow
    return largest * float(np.sqrt(np.dot(scaled, scaled) / (sizes.size or 1)))
