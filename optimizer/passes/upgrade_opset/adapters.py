"""What to do to a node at each opset where its operator changed in form or in meaning."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from onnx import GraphProto, ValueInfoProto

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Array, Graph, Value, dims, dtypes
from zoosmith.optimizer.ir.operators import REDUCTIONS, SOFTMAXES
from zoosmith.optimizer.ir.tensor import ArrayTensor
from zoosmith.optimizer.passes.upgrade_opset.draft import Draft, Unconvertible, is_reference

Adapter = Callable[[Draft], None]

ADAPTERS: dict[tuple[str, int], Adapter] = {}
"""By operator and the opset that brought the change."""


def adapts(opset: int, *ops: str) -> Callable[[Adapter], Adapter]:
    def register(adapter: Adapter) -> Adapter:
        ADAPTERS.update({(op, opset): adapter for op in ops})
        return adapter

    return register


# Attributes that became inputs


@adapts(13, "ReduceSum", "Squeeze", "Unsqueeze")
@adapts(18, *REDUCTIONS - {"ReduceSum"})
def _axes_as_input(draft: Draft) -> None:
    draft.inputs.append(draft.take("axes", dtypes.INT64))


@adapts(10, "Slice")
def _bounds_as_inputs(draft: Draft) -> None:
    draft.inputs += [draft.take(name, dtypes.INT64) for name in ("starts", "ends", "axes")]


@adapts(10, "TopK")
def _k_as_input(draft: Draft) -> None:
    draft.inputs.append(draft.build.Reshape(draft.take("k", dtypes.INT64), [1]))


@adapts(11, "Clip")
def _limits_as_inputs(draft: Draft) -> None:
    """The old defaults are the limits of single precision, and the new ones those of the input's type."""
    if draft.node[0].dtype != dtypes.FLOAT:
        limits = np.finfo(np.float32)
        draft.attrs = {"min": float(limits.min), "max": float(limits.max)} | draft.attrs
    for name in ("min", "max"):
        limit = draft.take(name, dtypes.FLOAT)
        draft.inputs.append(limit and draft.of_input_type(limit))


@adapts(11, "Pad")
def _pads_as_inputs(draft: Draft) -> None:
    if draft.attrs.get("value") == 0:
        del draft.attrs["value"]
    pads, fill = draft.take("pads", dtypes.INT64), draft.take("value", dtypes.FLOAT)
    draft.inputs += [pads, fill and draft.of_input_type(fill)]


@adapts(13, "Split")
def _lengths_as_input(draft: Draft) -> None:
    draft.inputs.append(draft.take("split", dtypes.INT64))


@adapts(18, "Split")
def _count_equal_parts(draft: Draft) -> None:
    if all(lengths is None or lengths.dims == (0,) for lengths in draft.inputs[1:]):
        del draft.inputs[1:]
        draft.attrs["num_outputs"] = len(draft.outputs)


@adapts(20, "DFT")
def _axis_as_input(draft: Draft) -> None:
    draft.attrs.setdefault("axis", 1)  # the new default is -2
    draft.inputs = [draft.node[0], draft.node.input("dft_length"), draft.take("axis", dtypes.INT64)]


# Names and defaults that changed


@adapts(11, "Scatter")
def _rename_scatter(draft: Draft) -> None:
    draft.op = "ScatterElements"


@adapts(13, "MeanVarianceNormalization")
def _spell_out_axes(draft: Draft) -> None:
    """The default is the same, but onnx's checker fails on the operator's new function body without them."""
    draft.attrs.setdefault("axes", (0, 2, 3))


@adapts(16, "RoiAlign")
def _keep_unshifted_boxes(draft: Draft) -> None:
    draft.attrs["coordinate_transformation_mode"] = "output_half_pixel"


@adapts(20, "GridSample")
def _rename_modes(draft: Draft) -> None:
    draft.attrs["mode"] = draft.setting("mode", "bilinear").removeprefix("bi")


@adapts(29, "HammingWindow")
def _keep_coefficients(draft: Draft) -> None:
    draft.attrs |= {"alpha": float(np.float32(25 / 46)), "beta": float(np.float32(21 / 46))}


# Dropout


@adapts(10, "Dropout")
def _keep_numeric_mask(draft: Draft) -> None:
    _replace_mask(draft, draft.node[0].dtype)


@adapts(12, "Dropout")
def _ratio_as_input(draft: Draft) -> None:
    _replace_mask(draft, dtypes.BOOL)
    if is_reference(draft.attrs.get("ratio")):
        del draft.attrs["ratio"]  # without `training_mode` it has no effect
    draft.inputs.append(draft.take("ratio", dtypes.FLOAT))


def _replace_mask(draft: Draft, dtype: int) -> None:
    """Before opset 12 ONNX leaves the mask open and the runtime fills it with zeros. From then on it is all true."""
    for mask in draft.outputs[1:]:
        if mask.uses:
            if not dtype:
                raise Unconvertible("its mask is read, and its element type is not known")
            zero = ArrayTensor(np.zeros(1, dtypes.to_numpy(dtype)))
            draft.replacements[mask] = draft.build.ConstantOfShape(draft.build.Shape(draft.node[0]), value=zero)
    del draft.outputs[1:]


# Normalizations


@adapts(13, *SOFTMAXES)
def _keep_flattening(draft: Draft) -> None:
    """The old operators work over all axes from `axis` on, and the new ones over that axis alone."""
    x, build, axis = draft.node[0], draft.build, draft.attrs.get("axis", 1)
    draft.attrs["axis"] = -1
    if axis == -1:
        return
    if x.dims and isinstance(axis, int):
        axis = x.axis(axis)
        trailing = x.dims[axis:]
        wide = [index for index, dim in enumerate(trailing, axis) if dim != 1]
        if len(wide) <= 1:
            draft.attrs["axis"] = wide[0] if wide else -1
            return
        if all(isinstance(dim, int) and dim for dim in trailing):
            draft.inputs[0] = build.Reshape(x, [0] * axis + [dims.product(trailing)])
            draft.afterwards = lambda y: build.Reshape(y, [0] * axis + list(trailing))
            return
    draft.inputs[0] = build.Flatten(x, axis=axis)  # whose default is the same, should a reference vanish
    _restore_shape(draft)


def _restore_shape(draft: Draft) -> None:
    build = draft.build
    allowzero = 1 if build.opset >= 14 else None
    draft.afterwards = lambda y: build.Reshape(y, build.Shape(draft.node[0]), allowzero=allowzero)


@adapts(9, "BatchNormalization")
def _make_every_position_a_channel(draft: Draft) -> None:
    """With `spatial` off, each position has statistics of its own."""
    if not draft.setting("spatial", 1):
        if any(value.name for value in draft.outputs[1:]):
            raise Unconvertible("it is in training mode with `spatial` off")
        x, *statistics = draft.node
        draft.inputs = [draft.build.Flatten(x), *(draft.build.Reshape(value, [-1]) for value in statistics)]
        _restore_shape(draft)
    draft.attrs.pop("spatial", None)


@adapts(14, "BatchNormalization")
def _declare_training_mode(draft: Draft) -> None:
    """It used to follow from the number of outputs."""
    if any(value.uses for value in draft.outputs[3:]):
        raise Unconvertible("its saved mean or variance is read, and opset 14 has no such outputs")
    is_training = any(value.name for value in draft.outputs[1:])
    del draft.outputs[3 if is_training else 1 :]
    if is_training:
        draft.attrs["training_mode"] = 1


@adapts(21, "GroupNormalization")
def _scale_each_channel(draft: Draft) -> None:
    """Scale and bias had an entry for each group."""
    x, scale, bias = draft.node
    draft.inputs = [x, _per_channel(draft, scale), _per_channel(draft, bias)]
    if x.dtype == dtypes.DOUBLE:
        draft.attrs["stash_type"] = dtypes.DOUBLE


def _per_channel(draft: Draft, per_group: Value) -> Value:
    x, build = draft.node[0], draft.build
    with suppress(NotKnown):
        channels = x.size(1)
        return build.derive(lambda array: array.repeat(channels // array.size), per_group, shape=[channels])
    repeats = build.Div(build.Shape(x, start=1, end=2), build.Shape(per_group))
    return build.Reshape(build.Expand(build.Unsqueeze(per_group, axes=[1]), repeats), [-1])


# Upsample and Resize


@adapts(9, "Upsample")
def _scales_as_input(draft: Draft) -> None:
    draft.inputs.append(draft.take("scales", dtypes.FLOAT))


@adapts(10, "Upsample")
def _rename_upsample(draft: Draft) -> None:
    draft.op = "Resize"


@adapts(11, "Resize")
def _keep_old_sampling(draft: Draft) -> None:
    """Coordinates were not centred, and the runtime rounds them down on axes that grow and up on those that shrink."""
    (x, scales), build = draft.inputs, draft.build
    assert scales is not None
    roi = build.constant([], dtypes.FLOAT) if build.opset < 13 else None
    draft.attrs["coordinate_transformation_mode"] = "asymmetric"
    factors = None if scales.tensor is None else scales.array
    if draft.node.op == "Upsample" or (factors is not None and factors.min() >= 1):
        draft.attrs["nearest_mode"] = "floor"
    elif draft.setting("mode", "nearest") == "nearest":
        draft.attrs["nearest_mode"] = "ceil"
        if factors is None or factors.max() > 1:
            x = build.value("Resize", x, roi, build.Min(scales, 1.0), **draft.attrs)
            growth, draft.attrs["nearest_mode"] = build.Max(scales, 1.0), "floor"
            if not _surely_grows(draft.node[0], factors):
                # The runtime copies where a Resize leaves the shape as it is. So whenever the first node has changed
                # the shape, the second does too: it doubles a spare axis.
                spare = build.Sub(2.0, build.Floor(build.ReduceMin(build.Min(scales, 1.0))))
                x, growth = build.Unsqueeze(x, axes=[0]), build.Concat(spare, growth, axis=0)
                draft.afterwards = lambda y: build.Gather(y, 0)
            scales = growth
    draft.inputs = [x, roi, scales]


def _surely_grows(x: Value, factors: Array | None) -> bool:
    """Whether some axis gains an entry. A dimension that is not known may be 1."""
    if factors is None:
        return False
    sizes = [dim if isinstance(dim, int) else 1 for dim in x.dims or [1] * len(factors)]
    return any(int(np.float32(size) * factor) > size for size, factor in zip(sizes, factors))


@adapts(13, "Resize")
def _drop_tf_half_pixel(draft: Draft) -> None:
    """That coordinate is half a pixel further on than `half_pixel`, which other rounding makes up for."""
    draft.inputs[1:] = [None if value is None or value.dims == (0,) else value for value in draft.inputs[1:]]
    if draft.setting("coordinate_transformation_mode") != "tf_half_pixel_for_nn":
        return
    equivalents = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}
    rounding = equivalents.get(draft.setting("nearest_mode", "round_prefer_floor"))
    if rounding is None or draft.setting("mode", "nearest") != "nearest":
        raise Unconvertible("opset 13 has no `tf_half_pixel_for_nn`, and nothing else samples as this node does")
    draft.attrs |= {"coordinate_transformation_mode": "half_pixel", "nearest_mode": rounding}


# Control flow


@adapts(9, "Scan")
def _scan_each_batch_entry(draft: Draft) -> None:
    """Every input and output had a batch axis in front, so the new Scan runs inside another over that axis."""
    lengths, *inputs = draft.inputs
    if lengths is not None:
        raise Unconvertible("it has `sequence_lens`, which opset 9 dropped")
    build = draft.build
    body = Graph(GraphProto(name=build.model.fresh_name("batch")), None)
    body.inputs = [Value(build.model.fresh_name("entry")) for _ in inputs]
    body.shell.input.extend(ValueInfoProto() for _ in inputs)
    body.shell.output.extend(ValueInfoProto() for _ in draft.outputs)
    attrs = {"scan_input_directions" if name == "directions" else name: value for name, value in draft.attrs.items()}
    inner = build.raw_node("Scan", build.opset, body.inputs, attrs, len(draft.outputs), body)
    body.returns.set_inputs(inner.outputs)
    draft.inputs, draft.attrs = inputs, {"body": body, "num_scan_inputs": len(inputs)}
