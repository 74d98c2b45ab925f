"""Shapes of Resize and Upsample in every opset, rounded as ONNX Runtime rounds them.

The runtime multiplies in single precision, and takes no account of `roi`.
"""

import math
from typing import NamedTuple

import numpy as np

from optimizer.errors import NotKnown
from optimizer.ir import Dim, Node, Value, dims
from optimizer.ir.operators import RESIZING
from optimizer.shapes.facts import PartialShape, shape_of

_EXACT_SCALE_LIMIT = 256  # a ratio of numbers this small, times any real size, is exact in single precision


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


def scaled_size(size: Dim, scale: float) -> Dim | None:
    if not 0 < scale < math.inf:
        return None
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    numerator, denominator = scale.as_integer_ratio()
    return (
        dims.floor_divide(size * numerator, denominator) if max(numerator, denominator) <= _EXACT_SCALE_LIMIT else None
    )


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
        sizes = _keeping_aspect_ratio(source, sizes, policy)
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
