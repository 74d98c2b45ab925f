"""How far each entry of a float output may be from the original's."""

import math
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
        """For finite entries of an output of this type: what each may differ by, and what it might if it were 0.

        The second has to be broadcast.
        """
        if self._precision is not None and self._precision.itemsize < dtype.itemsize:
            dtype = self._precision
        size, relative = np.abs(expected), TOLERANCES[dtype.name] if self._relative is None else self._relative
        weights = np.ones((), expected.dtype)
        for axis in range(expected.ndim if self._seen else 0):
            if (along := self._weights_along(expected, axis)) is not None:
                weights = np.minimum(
                    weights, along.reshape(-1, *[1] * (expected.ndim - 1 - axis)), dtype=expected.dtype
                )
        floor = min(_ULPS * float(np.spacing(dtype.type(1))), self._largest / 100 or 1)
        at_zero = weights * (relative * typical(size)) + floor
        size *= relative
        size += at_zero
        return size, at_zero

    @cached_property
    def _largest(self) -> float:
        """An output that is always tiny must not vanish below the floor."""
        return max((float(np.abs(np.nan_to_num(each.flat[:65536])).max(initial=0)) for each in self._seen), default=0)

    @cached_property
    def _profiles(self) -> list[list[tuple[Array, Array]]]:
        return list(map(_profile, self._seen))

    def _weights_along(self, expected: Array, axis: int) -> Array | None:
        """For each index, how large its entries are beside the whole. None if they are all about alike."""
        key = expected.ndim, axis, expected.shape[axis]
        if key not in self._weights:
            energy, count = np.zeros(key[2]), np.zeros(key[2])
            for data, profile in zip(self._seen, self._profiles):
                if data.ndim == key[0] and data.shape[axis] == key[2] > 1:
                    energy += profile[axis][0]
                    count += profile[axis][1]
            weights = np.where(count < _FEWEST_ENTRIES, 1, _SLACK * np.sqrt(energy / np.maximum(count, 1)))
            self._weights[key] = weights if (weights < 1).any() else None
        return self._weights[key]


def _profile(data: Array) -> list[tuple[Array, Array]]:
    """For each axis and index along it: the energy of the entries beside a typical one, and how many are not zero."""
    size = np.abs(np.atleast_1d(data), dtype=np.float32)
    if not np.isfinite(size.max(initial=0)):
        np.nan_to_num(size, copy=False, posinf=0)
    size /= typical(size) or 1
    counted = size != 0  # a rectifier's zeros say nothing of the scale
    np.square(size, out=size)
    others = [tuple(other for other in range(data.ndim) if other != axis) for axis in range(data.ndim)]
    if counted.size and counted.all():
        return [(size.sum(axes), np.array(size.size // length)) for axes, length in zip(others, data.shape)]
    return [(size.sum(axes), counted.sum(axes)) for axes in others]


def typical(size: Array) -> float:
    """The root mean square, but for the huge numbers that stand for minus infinity and would excuse anything."""
    if size.max(initial=0) >= 1e9 and (ordinary := size[size < 1e9]).size and ordinary.max() < 1e6:
        return rms(ordinary)
    return rms(size)


def rms(sizes: Array) -> float:
    largest = float(sizes.max(initial=0))
    unit = 1 if 1e-10 < largest < 1e10 else largest or 1  # or else squares would overflow, or vanish
    scaled = sizes.ravel() if unit == 1 else sizes.ravel() / unit
    return unit * math.sqrt(float(np.dot(scaled, scaled)) / (sizes.size or 1))
