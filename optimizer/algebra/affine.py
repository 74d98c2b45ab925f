"""x * scale + shift, with constants: what Mul, Div, Add, Sub, Neg and BatchNormalization have in common."""

import math
from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np

from zoosmith.optimizer.algebra.broadcasting import along_axis, fits_into
from zoosmith.optimizer.algebra.counting import same_axis
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Array, Node, Shape, Tensor, Value, dtypes

AFFINE_OPS = ("Add", "BatchNormalization", "Div", "Mul", "Neg", "Sub")
_MAX_ENTRIES = 1 << 16
_ONE, _ZERO = np.array(1.0), np.array(0.0)


class Affine:
    """In double precision. Both arrays broadcast against x without enlarging it."""

    def __init__(self, scale: Array = _ONE, shift: Array = _ZERO) -> None:
        self.scale, self.shift = scale, shift

    def __iter__(self) -> Iterator[Array]:
        return iter((self.scale, self.shift))

    @cached_property
    def scales(self) -> bool:
        return self.scale is not _ONE and bool((self.scale != 1).any())

    @cached_property
    def shifts(self) -> bool:
        return self.shift is not _ZERO and bool(self.shift.any())

    def after(self, first: "Affine") -> "Affine":
        return Affine(first.scale * self.scale, first.shift * self.scale + self.shift)

    def along(self, axis: int, rank: int, size: int) -> "Affine":
        """As two vectors, if it varies along no other axis."""
        return Affine(*(np.full(size, a.item()) if a.size == 1 else along_axis(a, axis, rank) for a in self))

    def before_transpose(self, perm: tuple[int, ...]) -> "Affine":
        return Affine(*(_with_rank(array, len(perm)).transpose(np.argsort(perm)) for array in self))

    def before_reshape(self, before: Value, after: Value) -> "Affine":
        return Affine(*(a.reshape(()) if a.size == 1 else _unreshaped(a, before.shape, after.shape) for a in self))


def as_affine(node: Node) -> tuple[Value, Affine]:
    """The node's one variable input, and what the node does to it."""
    if node.output.dtype not in dtypes.FLOATS:
        raise NotKnown("the result is not a float")
    if node.op == "Neg":
        return node[0], Affine(-_ONE)
    if node.op == "BatchNormalization":
        return _batch_normalization(node)
    x, other = node
    is_reversed = other.tensor is None
    if is_reversed:
        x, other = other, x
    if x.tensor is not None or math.prod(other.data.shape) > _MAX_ENTRIES or not fits_into(other, x):
        raise NotKnown("no operand is a small constant that fits the other")
    return x, _arithmetic(node.op, other.data, is_reversed)


@lru_cache(maxsize=256)  # several rules ask about each node, round after round
def _arithmetic(op: str, constant: Tensor, is_reversed: bool) -> Affine:
    array = _finite(_compact(constant.array().astype(np.float64)))
    match op, is_reversed:
        case "Add", _:
            return Affine(shift=array)
        case "Mul", _:
            return Affine(array)
        case "Sub", False:
            return Affine(shift=-array)
        case "Sub", True:
            return Affine(-_ONE, array)
        case "Div", False:
            with np.errstate(all="ignore"):
                return Affine(_finite(1 / array))
    raise NotKnown("the operator is no scale or shift")


def _finite(array: Array) -> Array:
    if not np.isfinite(array).all():
        raise NotKnown("a constant is not finite")
    return array


def _batch_normalization(node: Node) -> tuple[Value, Affine]:
    x, *parameters = node
    if node.get("training_mode") or node.get("spatial") == 0 or len(node.outputs) > 1 or x.rank < 2:
        raise NotKnown("the BatchNormalization is not in its plain form for inference")
    shape = (-1,) + (1,) * (x.rank - 2)
    gamma, beta, mean, variance = (value.array.astype(np.float64).reshape(shape) for value in parameters)
    with np.errstate(all="ignore"):
        scale = _finite(gamma / np.sqrt(variance + node.get("epsilon")))
        return x, Affine(scale, _finite(beta - mean * scale))


def _with_rank(array: Array, rank: int) -> Array:
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def _compact(array: Array) -> Array:
    """Without the repetitions along axes on which it does not vary."""
    if not array.size:
        raise NotKnown("a constant is empty")
    for axis, size in enumerate(array.shape):
        if size > 1 and (array == (first := array.take([0], axis))).all():
            array = first
    return array


def _unreshaped(array: Array, before: Shape, after: Shape) -> Array:
    """An array that broadcasts against `after`, for the same entries in the shape `before`."""
    array = _with_rank(array, len(after))
    varying = [axis for axis, size in enumerate(array.shape) if size > 1]
    if [dim for dim in before if dim != 1] == [dim for dim in after if dim != 1]:
        sizes = {same_axis(after, axis, before): array.shape[axis] for axis in varying}
        return array.reshape([sizes.get(axis, 1) for axis in range(len(before))])
    for start in range(varying[0], -1, -1):  # the shortest static tail that both shapes have
        tail = [dim for dim in after[start:] if isinstance(dim, int)]
        if len(tail) < len(after) - start or math.prod(tail) > _MAX_ENTRIES:
            break
        for other_start in range(len(before)):
            other = [dim for dim in before[other_start:] if isinstance(dim, int)]
            if len(other) == len(before) - other_start and math.prod(other) == math.prod(tail):
                return _compact(np.broadcast_to(array.reshape(array.shape[start:]), tail).reshape(other))
    raise NotKnown("the scale or shift does not survive the reshape")
