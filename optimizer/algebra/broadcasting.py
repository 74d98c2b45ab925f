"""What broadcasting does, and does not do, to a value."""

from functools import lru_cache
from typing import Any

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Array, Shape, Tensor, Value, dims, dtypes

_UNIFORM_LIMIT_BYTES = 1 << 20  # a larger constant is a weight, and not worth reading


def fits_into(small: Value, large: Value) -> bool:
    """Whether broadcasting the two gives just the shape of `large`."""
    return small.dims == () or shape_fits(small.shape, large.shape)


def shape_fits(small: Shape, large: Shape) -> bool:
    aligned = zip(reversed(small), reversed(large))
    return len(small) <= len(large) and all(dims.broadcast(a, b) == b and (b != 1 or a == 1) for a, b in aligned)


def uniform_entry(value: Value) -> Any:
    """The number that every entry of a value is."""
    if fill := value.made_by("ConstantOfShape"):
        return tensor.array().item() if (tensor := fill.get("value")) else 0.0
    if expand := value.made_by("Expand"):
        value = expand[0]
    if value.dtype not in dtypes.NATIVE or not 0 < value.data.nbytes <= _UNIFORM_LIMIT_BYTES:
        raise NotKnown("the constant is empty, too large or of a rare type")
    if (entry := _uniform_entry(value.data)) is None:
        raise NotKnown("the constant's entries differ")
    return entry


@lru_cache(maxsize=1024)  # every bias is asked about in every round
def _uniform_entry(tensor: Tensor) -> Any:
    entries = tensor.array().ravel()
    is_uniform = entries.size == 1 or (entries[0] == entries[-1] and (entries == entries[0]).all())
    return entries[0].item() if is_uniform else None


def is_uniformly(value: Value, number: float) -> bool:
    if value.tensor is None and not value.made_by("ConstantOfShape", "Expand"):
        return False
    try:
        return bool(uniform_entry(value) == number)
    except NotKnown:
        return False


def along_axis(array: Array, axis: int, rank: int) -> Array:
    """An array that is broadcast against `rank` axes and varies along only one, as a vector. It may have one entry."""
    shape = (1,) * (rank - array.ndim) + array.shape
    if len(shape) > rank or array.size != shape[axis]:
        raise NotKnown("the constant varies along another axis")
    return array.ravel()


def scalar_beside(constant: Value, x: Value) -> float:
    """The one entry of a constant that adds no axes to x."""
    if not fits_into(constant, x):
        raise NotKnown("the constant could enlarge the result by broadcasting")
    return float(constant.scalar)
