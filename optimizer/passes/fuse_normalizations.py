"""Put one operator in the place of a normalization that is spelled out.

A scale and a shift that follow it are folded in later, by `fuse_linear`.
"""

import numpy as np

from zoosmith.optimizer.algebra.broadcasting import scalar_beside
from zoosmith.optimizer.algebra.idioms import CENTRED, MEAN, MEAN_SQUARE, VARIANCE, inverse_root, over_root, square
from zoosmith.optimizer.algebra.images import has_pixels
from zoosmith.optimizer.algebra.views import inverse
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.ir.dtypes import FLOAT, FLOATS, SINGLE_OR_HALF
from zoosmith.optimizer.ir.operators import RESHAPING
from zoosmith.optimizer.ir.settings import reduced_axes
from zoosmith.optimizer.rewrite import Builder, constants, op, rule, variables

(x,) = variables("x")
scale, shift, floor = constants("scale shift floor")

_NEGLIGIBLE_NORM = 1.001e-12  # PyTorch's default floor, allowing for float32 rounding
_SMALLEST_OFFSET = 1e-3
_MAX_NORMALIZED_ENTRIES = 1 << 14  # each adds a stored scale of 1

_FACTOR = (inverse_root(VARIANCE) * scale).named("factor") | inverse_root(VARIANCE).named("factor")
_DISTRIBUTED = x * _FACTOR + (shift - MEAN * _FACTOR)  # as Keras writes it


@rule(
    over_root(CENTRED, VARIANCE) | CENTRED * inverse_root(VARIANCE) * scale | _DISTRIBUTED,
    dtypes=SINGLE_OR_HALF,
    may_add_weights=True,
)
def fuse_layer_normalization(
    build: Builder,
    x: Value,
    mean: Node,
    spread: Node,
    epsilon: Value,
    scale: Value | None = None,
    shift: Value | None = None,
) -> Value | None:
    """(x - mean) / sqrt(variance + epsilon) is LayerNormalization, or InstanceNormalization over pixels or time."""
    axes = reduced_axes(mean)
    if axes != reduced_axes(spread):
        return None
    if axes and axes == list(range(2, x.rank)) and (x.rank > 3 or not isinstance(x.shape[2], int)):
        if not has_pixels(x):
            return None  # the runtime's InstanceNormalization crashes on an empty image
        channels = x.size(1)
        result = build.InstanceNormalization(x, np.ones(channels), np.zeros(channels), epsilon=_epsilon(epsilon, x))
    else:
        result = _normalize(build, "LayerNormalization", x, axes, epsilon)
    result = build.Mul(result, scale) if scale else result
    return build.Add(result, shift) if shift else result


@rule(
    over_root(x, MEAN_SQUARE) | x * inverse_root(MEAN_SQUARE) * scale,
    since_opset=23,
    dtypes=SINGLE_OR_HALF,
    may_add_weights=True,
)
def fuse_rms_normalization(build: Builder, x: Value, spread: Node, epsilon: Value, scale: Value | None = None) -> Value:
    """x / sqrt(mean(x²) + epsilon) is RMSNormalization."""
    result = _normalize(build, "RMSNormalization", x, reduced_axes(spread), epsilon)
    return build.Mul(result, scale) if scale else result


def _normalize(build: Builder, operator: str, x: Value, axes: list[int], epsilon: Value) -> Value:
    """These operators cover the last axes, so other axes are moved there and back."""
    sizes = [x.size(axis) for axis in axes]
    if not axes or not 0 < np.prod(sizes) <= _MAX_NORMALIZED_ENTRIES:
        raise NotKnown("the normalized axes are empty or too large")
    perm = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    is_in_place = perm == sorted(perm)
    moved = x if is_in_place else build.Transpose(x, perm=perm)
    result = build.value(operator, moved, np.ones(sizes), axis=-len(axes), epsilon=_epsilon(epsilon, x))
    return result if is_in_place else build.Transpose(result, perm=inverse(perm))


def _epsilon(epsilon: Value, x: Value) -> float:
    if not (number := scalar_beside(epsilon, x)) > 0:
        raise NotKnown("the epsilon is not positive")
    return number


@rule(
    op.Reshape(op.InstanceNormalization(op.Reshape(x).named("grouping"), scale, shift).exclusive("norm")),
    since_opset=21,
    dtypes=SINGLE_OR_HALF,
    default=False,
)
def fuse_group_normalization(
    build: Builder, node: Node, x: Value, grouping: Node, norm: Node, scale: Value, shift: Value
) -> Value | None:
    """InstanceNormalization of channels reshaped into groups is GroupNormalization, which ONNX Runtime runs slower."""
    groups, channels = grouping.output.size(1), x.size(1)
    if node.output.shape != x.shape or grouping.output.shape[0] != x.shape[0] or x.rank < 3 or channels % groups:
        return None
    if not has_pixels(x):
        return None  # the runtime's GroupNormalization refuses an empty image
    per_channel = (np.repeat(vector.array, channels // groups) for vector in (scale, shift))
    return build.GroupNormalization(x, *per_channel, num_groups=groups, epsilon=norm.get("epsilon"))


_SUM_OF_SQUARES = op.ReduceSum(square(x)).exclusive("norm") | op.ReduceSumSquare(x).exclusive("norm")
_NORM = op.ReduceL2(x).named("norm") | op.Sqrt(_SUM_OF_SQUARES)


@rule(x / (op.Max(_NORM, floor) | op.Clip(_NORM, max=None).named("clip")), dtypes={FLOAT})
def fuse_l2_normalization(
    build: Builder, x: Value, norm: Node, floor: Value | None = None, clip: Node | None = None
) -> Value | None:
    """x / max(|x|, 1e-12) along the last axis is LpNormalization, where x has a bias.

    Both give 0 for a zero vector. A plain x / |x| gives NaN there and a higher floor shortens real vectors, so
    those stay. Along other axes the operator is slower.
    """
    least = np.asarray(clip.get("min", 0)).item() if clip else _epsilon(floor, x) if floor else 0
    is_last_axis = norm.get("keepdims") and reduced_axes(norm) == [x.rank - 1]
    is_floor_negligible = 0 < least <= _NEGLIGIBLE_NORM and _has_offset(x)
    return build.LpNormalization(x, axis=-1) if is_last_axis and is_floor_negligible else None


def _has_offset(x: Value) -> bool:
    """Whether a bias was added last. Floats are then too coarse for a vector to be tiny without being zero."""
    while node := x.made_by("Gather", *RESHAPING):
        x = node[0]
    node = x.made_by("Add", "Gemm", "LayerNormalization")
    biases = [] if node is None else list(node)[0 if node.op == "Add" else 2 :]
    return any(bias.tensor is not None and np.abs(bias.array).max() > _SMALLEST_OFFSET for bias in biases)


@rule(op.Sqrt(_SUM_OF_SQUARES), dtypes=FLOATS, default=False)
def fuse_l2_norm(build: Builder, x: Value, norm: Node) -> Value | None:
    """sqrt(sum(x²)) is ReduceL2(x), which ONNX Runtime computes more slowly."""
    axes = reduced_axes(norm)
    return build.ReduceL2(x, axes=axes, keepdims=norm.get("keepdims")) if axes else None
