"""Shapes of Resize and Upsample in every opset, rounded as ONNX Runtime rounds them.

The runtime multiplies in single precision, and takes no account of `roi`.
"""

import math
from typing import NamedTuple

import numpy as np

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Dim, Node, Value, dims
from zoosmith.optimizer.ir.operators import RESIZING
from zoosmith.optimizer.shapes.facts import PartialShape, shape_of

_EXACT_SCALE_LIMIT = 256
_LARGEST_EXACT = 2**24


class ResizeRequest(NamedTuple):
    """What a node asks for, by axis. One of the two is empty."""

    scales: dict[int, float]
    sizes: dict[int, Dim | None]


def resize_request(node: Node) -> ResizeRequest:
    listed = node.get("axes")
    axes = [node[0].axis(axis) for axis in listed] if listed else None
    sizes = node.input("sizes")
    if sizes is not None and not _is_empty(sizes):
        entries = sizes.partial_entries
        return ResizeRequest({}, dict(zip(axes or range(len(entries)), entries, strict=True)))
    scales = node.get("scales")
    if not scales:
        raise NotKnown
    return ResizeRequest(dict(zip(axes or range(len(scales)), scales, strict=True)), {})


def exact_ratio(scale: float, size: Dim) -> tuple[int, int] | None:
    """The scale as a fraction, if multiplying the size by it involves no rounding."""
    if not 0 < scale < math.inf:
        return None
    numerator, denominator = scale.as_integer_ratio()
    odd_part = numerator // (numerator & -numerator)
    is_exact = scale == 1 or dims.at_most(size * odd_part, _LARGEST_EXACT)
    return (numerator, denominator) if is_exact and max(numerator, denominator) <= _EXACT_SCALE_LIMIT else None


def exact_scale(old: Dim, new: Dim | None) -> float | None:
    """The scale that gives just this size with no rounding, in every run."""
    if new is None:
        return None
    if new == old:
        return 1.0
    multiple = dims.divide_exactly(new * _EXACT_SCALE_LIMIT, old)
    if not isinstance(multiple, int):
        return None
    scale = multiple / _EXACT_SCALE_LIMIT
    return scale if exact_ratio(scale, old) else None


def scaled_size(size: Dim, scale: float) -> Dim | None:
    if isinstance(size, int) and 0 < scale * max(size, 1) < 2**63:
        return int(np.float32(size) * np.float32(scale))
    ratio = exact_ratio(scale, size)
    return None if ratio is None else dims.floor_divide(size * ratio[0], ratio[1])


@shape_of(*RESIZING)
def _resize(node: Node) -> PartialShape:
    source = node[0].dims
    try:
        scales, sizes = resize_request(node)
    except NotKnown:
        axes = [node[0].axis(axis) for axis in node.get("axes", ())]
        return [dim if axes and axis not in axes else None for axis, dim in enumerate(node[0].shape)]
    policy = node.get("keep_aspect_ratio_policy", "stretch")
    if source is None:
        return list(sizes.values()) if sizes and policy == "stretch" else [None] * len(scales or sizes)
    if scales:
        sizes = {axis: scaled_size(source[axis], scale) for axis, scale in scales.items()}
    elif policy != "stretch":
        is_disputed = any(axis < 0 for axis in node.get("axes", ()))  # unlike ONNX, the runtime then skips that axis
        sizes = dict.fromkeys(sizes) if is_disputed else _keeping_aspect_ratio(source, sizes, policy)
    return [sizes.get(axis, dim) for axis, dim in enumerate(source)]


def _keeping_aspect_ratio(source: tuple[Dim, ...], sizes: dict[int, Dim | None], policy: str) -> dict[int, Dim | None]:
    pairs = {axis: (new, old) for axis, new in sizes.items() if isinstance(old := source[axis], int) and old}
    ratios = [np.float32(new) / np.float32(old) for new, old in pairs.values() if isinstance(new, int)]
    if len(ratios) != len(sizes):
        return dict.fromkeys(sizes)
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return {axis: math.floor(float(scale * np.float32(old)) + 0.5) for axis, (_, old) in pairs.items()}


def _is_empty(value: Value) -> bool:
    return value.dims == (0,)
