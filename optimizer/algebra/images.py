"""Batches of images, whose sizes may be known only at run time."""

from collections.abc import Sequence

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Value, dims
from zoosmith.optimizer.ir.operators import ELEMENTWISE, NORMALIZING
from zoosmith.optimizer.ir.settings import UNBOUNDED, Window
from zoosmith.optimizer.rewrite import Builder
from zoosmith.optimizer.shapes.resize import resize_request

BLOCK = 16
"""Channels in a block of ONNX Runtime's layout under AVX-512, and a multiple of that on other CPUs."""
TO_PLANES, TO_PIXELS = (0, 3, 1, 2), (0, 2, 3, 1)
"""ONNX Runtime fuses either Transpose with its own layout conversion."""

# The settings under which a nearest Resize by a whole factor repeats each pixel.
_REPEATING = {
    ("asymmetric", "floor"),
    ("half_pixel", "round_prefer_floor"),
    ("half_pixel", "round_prefer_ceil"),
}


def fills_blocks(channels: int) -> bool:
    return channels > 0 and channels % BLOCK == 0


def size_of(build: Builder, x: Value, axis: int) -> Value:
    return build.Gather(build.Shape(x), axis)


def regrouped(build: Builder, batch: Value, *sizes: Value | int) -> Value:
    """Reshapes all axes but the first. Each size is explicit, as a -1 cannot be inferred for an empty batch.

    So is the batch size: next to a constant 0, the runtime would replace a single computed size with -1.
    """
    entries = (build.Unsqueeze(size, axes=[0]) if isinstance(size, Value) else [size] for size in sizes)
    return build.Reshape(batch, build.Concat(build.Gather(build.Shape(batch), [0]), *entries, axis=0))


def cropped(build: Builder, image: Value, crops: Sequence[int], axes: Sequence[int] = (2, 3)) -> Value:
    """`crops` are ordered like a convolution's pads."""
    ends = [-crop or UNBOUNDED for crop in crops[2:]]
    return build.Slice(image, starts=crops[:2], ends=ends, axes=axes) if any(crops) else image


def has_pixels(image: Value, depth: int = 6) -> bool:
    """Whether no spatial axis is ever empty. The runtime's convolutions reject an empty output."""
    if all(map(dims.is_positive, image.shape[2:])):
        return True
    if node := image.made_by("BatchNormalization", "Concat", "PRelu", *ELEMENTWISE, *NORMALIZING):
        alike = (value for value in node if value.dims and value.dims[2:] == image.shape[2:])
        return depth > 0 and any(value.rank == image.rank and has_pixels(value, depth - 1) for value in alike)
    return image.made_by("Conv") is not None


def is_pointwise(conv: Node) -> bool:
    """Whether a convolution is one matrix product at each pixel."""
    window = Window.of(conv)
    return {*window.kernel, *window.strides} == {1} and not window.is_padded and conv.get("group") == 1


def repetition(value: Value) -> int:
    """How often a Resize that nothing else reads repeats each pixel along both axes. Else 1."""
    node = value.made_by("Resize")
    if node is None or not value.sole_reader or node.get("mode") != "nearest":
        return 1
    try:
        scales = resize_request(node).scales
    except NotKnown:
        return 1
    factors = [scales.get(axis, 1) for axis in range(4)]
    repeats = (node.get("coordinate_transformation_mode"), node.get("nearest_mode")) in _REPEATING
    return int(factors[3]) if repeats and factors == [1, 1, int(factors[3]), int(factors[3])] else 1
