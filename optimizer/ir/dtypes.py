"""Element types, as ONNX numbers them."""

from functools import cache
from typing import Any

import numpy as np
from onnx import TensorProto, helper

UNDEFINED: int = TensorProto.UNDEFINED
BOOL: int = TensorProto.BOOL
STRING: int = TensorProto.STRING
INT32: int = TensorProto.INT32
INT64: int = TensorProto.INT64
FLOAT16: int = TensorProto.FLOAT16
FLOAT: int = TensorProto.FLOAT
DOUBLE: int = TensorProto.DOUBLE

FLOATS = frozenset({FLOAT16, FLOAT, DOUBLE})
SIGNED = frozenset({TensorProto.INT8, TensorProto.INT16, INT32, INT64})
INTEGERS = SIGNED | {TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64}
NATIVE = FLOATS | INTEGERS | {BOOL}
"""What numpy stores and computes as ONNX does."""
SINGLE_OR_HALF = frozenset({FLOAT, FLOAT16})
"""What ONNX Runtime has every neural-network kernel for; many lack double."""

_PACKED_BITS = {"INT2": 2, "UINT2": 2, "INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "FLOAT6E2M3": 6, "FLOAT6E3M2": 6}
"""By name, as older releases of onnx lack some."""


@cache
def to_numpy(dtype: int) -> np.dtype[Any]:
    return helper.tensor_dtype_to_np_dtype(dtype)


@cache
def from_numpy(dtype: np.dtype[Any]) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


@cache
def bits(dtype: int) -> int:
    return _PACKED_BITS.get(TensorProto.DataType.Name(dtype)) or 8 * to_numpy(dtype).itemsize


def byte_size(dtype: int, elements: int) -> int:
    return (elements * bits(dtype) + 7) // 8


def schema_name(dtype: int) -> str:
    """The type as operator schemas spell it."""
    return f"tensor({TensorProto.DataType.Name(dtype).lower()})"
