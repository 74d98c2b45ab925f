"""New weights and biases from old, without overflow and without storing a weight twice."""

import numpy as np

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Array, Node, Value, dtypes
from zoosmith.optimizer.rewrite import Builder

# Within this, a factor takes no plausible weight out of range, so a large one need not be read yet.
_HARMLESS_FACTOR = 1e12


def own_weight(node: Node, index: int = 1) -> Value:
    weight = node[index]
    if weight.tensor is None or len(weight.uses) > 1:
        raise NotKnown("the weight is not constant, or other nodes share it")
    return weight


def scaled(build: Builder, weight: Value, factors: Array) -> Value:
    if (factors == 1).all():
        return weight
    if weight.dtype == dtypes.FLOAT16 or weight.data.is_pooled or np.abs(factors).max() > _HARMLESS_FACTOR:
        return stored(build, weight.array * factors, weight.dtype)
    narrowed = factors.astype(dtypes.to_numpy(weight.dtype))
    return build.derive(np.errstate(over="raise")(lambda array: array * narrowed), weight)


def stored(build: Builder, exact: Array, dtype: int) -> Value:
    """Declines if the element type cannot hold the numbers."""
    if not dtype:
        raise NotKnown("the element type is not known")
    limits, largest = np.finfo(dtypes.to_numpy(dtype)), np.abs(exact).max(initial=0)
    if not largest <= limits.max or 0 < largest < limits.smallest_normal:
        raise NotKnown("the new weight does not fit its element type")
    return build.constant(exact, dtype)


def bias_of(node: Node, index: int = 2) -> Array:
    bias = node.inputs[index] if index < len(node.inputs) else None
    return np.array(0.0) if bias is None else bias.array.astype(np.float64)


def per_group(vector: Array, weight: Value, groups: int) -> Array:
    """A number for each channel that a convolution's weight has on its second axis, within groups along its first."""
    first, second, *kernel = weight.static_shape
    return np.repeat(vector.reshape(groups, second), first // groups, axis=0).reshape(first, second, *[1] * len(kernel))


def per_row(vector: Array, weight: Value) -> Array:
    return vector.reshape(-1, *[1] * (weight.rank - 1))
