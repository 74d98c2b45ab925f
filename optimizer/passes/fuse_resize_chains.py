"""Fewer and simpler Resizes, wherever every output entry is still sampled from the same place."""

from contextlib import suppress

import numpy as np

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Value, dims, dtypes
from zoosmith.optimizer.ir.operators import RESIZING
from zoosmith.optimizer.rewrite import Builder, rule
from zoosmith.optimizer.shapes.resize import exact_ratio, exact_scale, resize_request

_SAMPLING = ("mode", "coordinate_transformation_mode", "antialias")
_SAMPLING_BY_MODE = {"nearest": ("nearest_mode",), "cubic": ("cubic_coeff_a", "exclude_outside")}
_MOVE_UNSCALED_AXES = ("tf_crop_and_resize", "tf_half_pixel_for_nn")
_INTERPOLATED_AXES = {
    ("linear", 2): [{0, 1}],
    ("linear", 3): [{0, 1, 2}],
    ("linear", 4): [{2, 3}, {1, 2}],
    ("linear", 5): [{2, 3, 4}],
    ("cubic", 2): [{0, 1}],
    ("cubic", 4): [{2, 3}],
}
"""By mode and rank, the axes that ONNX Runtime can resize at once."""


@rule(*RESIZING, exact=True)
def remove_idle_resize(node: Node) -> Value | None:
    """A Resize that scales every axis by 1 changes nothing."""
    return None if _changes(node) else node[0]


@rule("Resize", since_opset=11, exact=True)
def replace_sizes_with_scales(build: Builder, node: Node) -> Value | None:
    """Sizes that are computed as exact multiples of the input's dimensions are constant scales."""
    sizes = node.input("sizes")
    if sizes is None or sizes.is_fixed or not resize_request(node).sizes:
        return None
    scales = _as_scales(_changes(node), node[0].rank)
    return None if scales is None else _resize(build, node, node[0], scales=scales)


@rule(*RESIZING, may_add_nodes=True)  # a few on shapes, which cost nothing beside a Resize
def fuse_resizes(build: Builder, node: Node) -> dict[Value, Value] | None:
    """Two Resizes that sample alike and change different axes are one.

    Each axis is sampled independently of the others. A Shape of the intermediate is recomputed from the input.
    """
    middle = node[0]
    first = middle.made_by(node.op)
    if first is None or first.graph is not node.graph or _sampling(first) != _sampling(node):
        return None
    shape_readers = [reader for reader in middle.readers() if reader is not node]
    if any(reader.op != "Shape" for reader in shape_readers):
        return None
    earlier, later = _changes(first), _changes(node)
    changes = earlier | later
    if earlier.keys() & later.keys() or not _can_resize_at_once(node, set(changes)):
        return None
    if _may_be_skipped(first, earlier) or _may_be_skipped(node, later):
        return None

    x = first[0]
    if (scales := _as_scales(changes, x.rank)) is not None:
        fused = _resize(build, node, x, scales=scales)
    elif _sizes_sample_alike(first) and _sizes_sample_alike(node):
        fused = _resize_to_sizes(build, first, node, sorted(changes))
    else:
        return None
    replacements = {node.output: fused}
    if shape_readers:
        shape = _shape_after(build, first, build.Shape(x))
        replacements |= {reader.output: _part_read_by(build, reader, shape) for reader in shape_readers}
    return replacements


def _sampling(node: Node) -> list[object]:
    extra = ("exclude_outside",) if node.get("antialias") else ()
    return [node.get(name) for name in (*_SAMPLING, *_SAMPLING_BY_MODE.get(node.get("mode"), ()), *extra)]


def _changes(node: Node) -> dict[int, float | None]:
    """The axes that the node may change, each with its scale if a scale can say exactly the same."""
    if node.get("coordinate_transformation_mode") in _MOVE_UNSCALED_AXES:
        raise NotKnown("this mode moves the axes that it does not scale")
    scales, sizes = resize_request(node)
    if sizes and node.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise NotKnown("the Resize keeps the aspect ratio")
    by_axis = {**scales, **{axis: exact_scale(node[0].shape[axis], size) for axis, size in sizes.items()}}
    return {axis: scale for axis, scale in by_axis.items() if scale != 1}


def _as_scales(changes: dict[int, float | None], rank: int) -> list[float | None] | None:
    return None if None in changes.values() else [changes.get(axis, 1.0) for axis in range(rank)]


def _can_resize_at_once(node: Node, axes: set[int]) -> bool:
    mode = node.get("mode")
    if mode == "nearest":
        return True
    # Interpolated integers are rounded after each node.
    layouts = _INTERPOLATED_AXES.get((mode, node[0].rank), []) if node[0].dtype in dtypes.FLOATS else []
    return any(axes <= layout for layout in layouts)


def _may_be_skipped(node: Node, changes: dict[int, float | None]) -> bool:
    """Where scales such as 1.2 leave a small shape as it is, the runtime copies; fused with more, it would sample."""
    old, new = node[0].shape, node.output.shape
    scales = resize_request(node).scales
    # From 1.5, only a size of 1 stays, and sampling that is copying it.
    hesitant = [axis for axis in changes if 1 < scales.get(axis, 0) < 1.5]
    return any(not dims.at_most(old[axis] + 1, new[axis]) for axis in hesitant)


def _sizes_sample_alike(node: Node) -> bool:
    """A size of floor(5 * 1.5) samples with a scale of 7 / 5, which is not 1.5."""
    scales = resize_request(node).scales
    return all(exact_scale(node[0].shape[axis], node.output.shape[axis]) == scale for axis, scale in scales.items())


def _resize_to_sizes(build: Builder, first: Node, last: Node, axes: list[int]) -> Value:
    x, result = first[0], last.output
    with suppress(NotKnown):
        return _resize(build, last, x, sizes=result.static_shape)
    if build.opset >= 18:
        with suppress(NotKnown):
            return _resize(build, last, x, sizes=[result.size(axis) for axis in axes], axes=axes)
    return _resize(build, last, x, sizes=_shape_after(build, last, _shape_after(build, first, build.Shape(x))))


def _resize(build: Builder, model: Node, x: Value, **target: object) -> Value:
    """A node that samples as `model` does."""
    settings = {name: setting for name, setting in model.attrs.items() if name != "axes"}
    if 11 <= build.opset < 13:  # these inputs could not be left out yet
        settings |= dict.fromkeys(("roi", "scales"), np.empty(0, np.float32))
    return build.value(model.op, x, **settings | target)


def _shape_after(build: Builder, node: Node, before: Value) -> Value:
    """The shape of a node's result, computed from that of its input as the runtime computes it."""
    scales, sizes = resize_request(node)
    if sizes:
        given = node.input("sizes")
        assert given is not None
        return build.ScatterElements(before, list(sizes), given) if node.get("axes") else given
    factors = [scales.get(axis, 1.0) for axis in range(node[0].rank)]
    if all(ratios := list(map(exact_ratio, factors, node[0].shape))):
        numerators, denominators = zip(*filter(None, ratios))
        product = build.Mul(before, numerators)
        return product if max(denominators) == 1 else build.Div(product, denominators)
    return build.Cast(build.Mul(build.Cast(before, to=dtypes.FLOAT), factors), to=dtypes.INT64)


def _part_read_by(build: Builder, reader: Node, shape: Value) -> Value:
    axes = range(reader[0].rank)
    part = axes[reader.get("start") : reader.get("end")]
    return shape if part == axes else build.Slice(shape, starts=[part.start], ends=[part.stop])
