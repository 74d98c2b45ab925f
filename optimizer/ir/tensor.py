"""Constant data. A large tensor is a place in a file or a recipe, and is in memory only while it is used."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.ir import dtypes

Array = NDArray[Any]
Chunk = bytes | memoryview

LARGE_BYTES = 1024
"""From this size a tensor stays out of protobuf messages. ONNX draws the same line for external data."""
_POOLED_BYTES = 16 * 1024
_CHUNK_BYTES = 1 << 20
_MAX_RECIPE_DEPTH = 16


class Tensor(ABC):
    __slots__ = ("dtype", "header", "nbytes", "shape")

    def __init__(self, dtype: int, shape: tuple[int, ...], header: TensorProto | None = None) -> None:
        self.dtype = dtype
        self.shape = shape
        self.nbytes = dtypes.byte_size(dtype, math.prod(shape))
        self.header = header
        """The message that this was read from, for its doc string and metadata."""

    @property
    def is_large(self) -> bool:
        return self.nbytes >= LARGE_BYTES and self.dtype != dtypes.STRING

    @property
    def is_pooled(self) -> bool:
        """Whether it is small enough to be read at once and compared with all others."""
        return self.nbytes < _POOLED_BYTES

    @abstractmethod
    def array(self) -> Array: ...

    def chunks(self) -> Iterator[Chunk]:
        """The data as ONNX's `raw_data` has it."""
        array = self.array()
        if self.dtype not in dtypes.NATIVE:
            yield numpy_helper.from_array(array).raw_data
        elif array.flags.c_contiguous:
            data = _bytes_of(array)
            yield from (data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES))
        else:
            # Copied first as it lies, a strip of a transposed matrix is then reordered within the cache.
            rows = max(1, _CHUNK_BYTES * len(array) // array.nbytes)
            for start in range(0, len(array), rows):
                yield _bytes_of(np.ascontiguousarray(array[start : start + rows].copy(order="K")))

    def sample(self, count: int) -> Array:
        """Some entries from the middle, which are the same however the data is held. Not for packed types."""
        start = max(math.prod(self.shape) - count, 0) // 2
        return self._entries(start, min(count, math.prod(self.shape)))

    def _entries(self, start: int, count: int) -> Array:
        entries: Array = self.array().flat[start : start + count]
        return entries

    def identity(self) -> tuple[int, tuple[int, ...], object]:
        """Equal for tensors that can stand in for one another. Holds all the data."""
        data = tuple(self.array().flat) if self.dtype == dtypes.STRING else b"".join(self.chunks())
        return self.dtype, self.shape, data

    def _unpack(self, raw: Chunk) -> Array:
        if self.dtype in dtypes.NATIVE:
            return np.frombuffer(raw, dtypes.to_numpy(self.dtype)).reshape(self.shape)
        return numpy_helper.to_array(TensorProto(data_type=self.dtype, dims=self.shape, raw_data=bytes(raw)))


class ArrayTensor(Tensor):
    __slots__ = ("_array",)

    def __init__(self, array: Array) -> None:
        super().__init__(dtypes.from_numpy(array.dtype), array.shape)
        self._array = array

    def array(self) -> Array:
        return self._array


class InlineTensor(Tensor):
    """Data inside its protobuf message, which is written back as it came."""

    __slots__ = ("_array",)
    header: TensorProto

    def __init__(self, proto: TensorProto) -> None:
        super().__init__(proto.data_type, tuple(proto.dims[:]), proto)
        self._array: Array | None = None

    def array(self) -> Array:
        if self._array is None:
            raw = self.header.raw_data
            try:
                self._array = self._unpack(raw) if raw else numpy_helper.to_array(self.header)
            except ValueError as error:
                raise ModelError(f"the data of tensor {self.header.name!r} does not fit its shape") from error
        return self._array


class StoredTensor(Tensor):
    """Data at an offset in a file."""

    __slots__ = ("file", "offset")

    def __init__(self, dtype: int, shape: tuple[int, ...], header: TensorProto | None, file: Path, offset: int) -> None:
        super().__init__(dtype, shape, header)
        self.file = file
        self.offset = offset

    def array(self) -> Array:
        return self._unpack(self.read(0, self.nbytes))

    def chunks(self) -> Iterator[Chunk]:
        for start in range(0, self.nbytes, _CHUNK_BYTES):
            yield self.read(start, min(_CHUNK_BYTES, self.nbytes - start))

    def _entries(self, start: int, count: int) -> Array:
        dtype = dtypes.to_numpy(self.dtype)
        return np.frombuffer(self.read(start * dtype.itemsize, count * dtype.itemsize), dtype)

    def read(self, start: int, length: int) -> memoryview:
        # Not mapped: a file that is cut short would kill the process. numpy's buffers come in huge pages.
        buffer = np.empty(length, np.uint8).data
        with open(self.file, "rb") as stream:
            stream.seek(self.offset + start)
            if stream.readinto(buffer) != length:
                raise ModelError(f"{self.file} was cut short while it was being read")
        return buffer


class DerivedTensor(Tensor):
    """Data computed from other tensors whenever it is needed, which is usually once, as the model is saved."""

    __slots__ = ("_compute", "_sources", "depth")

    def __init__(
        self, dtype: int, shape: tuple[int, ...], compute: Callable[..., Array], sources: Sequence[Tensor]
    ) -> None:
        super().__init__(dtype, shape)
        self._compute = compute
        self._sources = sources
        self.depth: int = 1 + sum(source.depth for source in sources if isinstance(source, DerivedTensor))

    def array(self) -> Array:
        with np.errstate(all="ignore"):
            result = self._compute(*(source.array() for source in self._sources))
            return np.asarray(result).astype(dtypes.to_numpy(self.dtype), copy=False).reshape(self.shape)


def _bytes_of(contiguous: Array) -> memoryview:
    return contiguous.reshape(-1).view(np.uint8).data


def derive(dtype: int, shape: tuple[int, ...], compute: Callable[..., Array], sources: Sequence[Tensor]) -> Tensor:
    """`compute` of the sources' arrays: at once if the result is small, and otherwise on demand."""
    recipe = DerivedTensor(dtype, shape, compute, sources)
    if not recipe.is_pooled and recipe.depth <= _MAX_RECIPE_DEPTH:
        return recipe
    return ArrayTensor(recipe.array().copy())  # a view would keep its whole source in memory
