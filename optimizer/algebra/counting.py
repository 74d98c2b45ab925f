"""Tensors that hold their own coordinates, of which index grids and causal masks are made."""

import numpy as np

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Shape, Value
from zoosmith.optimizer.ir.operators import RESHAPING

_MAX_STEPS = 8


def counting_axis(value: Value, steps: int = _MAX_STEPS) -> int:
    """The axis along which a value counts 0, 1, 2 and so on. It is the same along all others."""
    if value.tensor is not None:
        return _counting_axis_of_constant(value)
    node = value.made_by("Expand", "Range", *RESHAPING)
    if node is None or not steps:
        raise NotKnown("the positions do not come from a Range")
    if node.op == "Range":
        if (node[0].scalar, node[2].scalar) != (0, 1):
            raise NotKnown("the Range does not count from 0 in steps of 1")
        return 0
    source, axis = node[0], counting_axis(node[0], steps - 1)
    if node.op != "Expand":
        return same_axis(source.shape, axis, value.shape)
    if source.shape[axis] != value.shape[axis - source.rank]:
        raise NotKnown("the positions are broadcast")
    return axis - source.rank + value.rank


def same_axis(before: Shape, axis: int, after: Shape) -> int:
    """Where an axis is after a reshape that only adds and drops axes of size 1."""
    old, new = ([position for position, dim in enumerate(shape) if dim != 1] for shape in (before, after))
    if axis not in old or [before[position] for position in old] != [after[position] for position in new]:
        raise NotKnown("a reshape splits or merges the positions")
    return new[old.index(axis)]


def _counting_axis_of_constant(value: Value) -> int:
    array = value.array
    for axis, size in enumerate(array.shape):
        if size > 1 and (np.moveaxis(array, axis, -1) == np.arange(size)).all():
            return axis
    raise NotKnown("the positions are not known to count along one axis")
