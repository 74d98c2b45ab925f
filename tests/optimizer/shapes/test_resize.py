import random

import numpy as np
import onnx
import pytest

from tests.models import PASSES, parse
from tests.shapes import size_in_run
from zoosmith.optimizer.driver.pipeline import run_pass
from zoosmith.optimizer.files.reading import load
from zoosmith.optimizer.ir import dims
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.runtime.sessions import open_session

H = dims.named("x:0")
SIDES = [dims.bounded(dims.named(f"x:{axis}").atom, most=2**20) for axis in (2, 3)]


@pytest.fixture
def inferred(tmp_path):
    def infer(model):
        onnx.save(model, tmp_path / "model.onnx")
        live = load(tmp_path / "model.onnx")
        for name in ("prepare", "fold_constants"):
            run_pass(live, PASSES[name], Options())
        return live.graph.outputs[0].dims

    return infer


def resize(shape, node, opset=19, inputs="", **constants):
    return parse(f"(float[{shape}] x{inputs}) => (float[] y) {{ y = {node} }}", opset, **constants)


@pytest.mark.parametrize(
    ("shape", "scales", "expected"),
    [
        ("5,7", [1.5, 0.6], (7, 4)),
        ("27,10", [14 / 27, 0.7], (14, 7)),  # in exact arithmetic both products fall just short
        ("1,1,H,W", [1, 1, 1, 2], (1, 1, SIDES[0], 2 * SIDES[1])),
        ("1,1,H,W", [1, 1, 0.5, 1.5], (1, 1, dims.floor_divide(SIDES[0], 2), dims.floor_divide(3 * SIDES[1], 2))),
        ("0,3", [2, 0.1], (0, 0)),
    ],
)
def test_scales(inferred, shape, scales, expected):
    assert inferred(resize(shape, "Resize(x, , s)", s=np.float32(scales))) == expected


@pytest.mark.parametrize("scale", [0.7, 3])  # three times a long signal is past what single precision counts
def test_a_scale_that_rounds_leaves_a_dynamic_size_unknown(inferred, scale):
    height, width = inferred(resize("H,W", "Resize(x, , s)", s=np.float32([1, scale])))
    assert height == H and width.atom.kind == "anonymous"


@pytest.mark.parametrize(
    ("policy", "expected"), [("stretch", (H, 3, 9)), ("not_larger", (H, 3, 5)), ("not_smaller", (H, 6, 9))]
)
def test_keeping_the_aspect_ratio_rounds_half_up(inferred, policy, expected):
    assert (
        inferred(resize("H,2,3", f'Resize<axes=[2,1], keep_aspect_ratio_policy="{policy}">(x, , , s)', s=[9, 3]))
        == expected
    )


@pytest.mark.parametrize(
    ("node", "target"), [("(x, , s)", "float[1]"), ("(x, , , s)", "int64[1]"), ("(x, , , s)", "int64[?]")]
)
def test_axes_that_are_not_listed_stay_whatever_the_target_is(inferred, node, target):
    height, width = inferred(resize("H,4", f"Resize<axes=[-1]>{node}", inputs=f", {target} s"))
    assert height == H and not isinstance(width, int)


def test_sizes_computed_from_dimensions_are_followed(inferred):
    assert inferred(parse("(float[2,2] x, float[H,W] z) => (float[] y) { s = Shape(z)  y = Resize(x, , , s) }")) == (
        dims.named("z:0"),
        dims.named("z:1"),
    )


def test_sizes_give_the_shape_of_an_input_of_unknown_rank(inferred):
    assert inferred(resize("", "Resize(x, , , s)", s=[3, 4])) == (3, 4)


@pytest.mark.parametrize("scale", [0, -1, np.inf, np.nan, 1e38])
def test_nothing_is_claimed_of_a_scale_that_cannot_run(inferred, scale):
    assert not isinstance(inferred(resize("9", "Resize(x, , s)", s=np.float32([scale])))[0], int)


def random_node(rng, opset, shape):
    """The node's text, and its constants."""
    axes, attributes = list(range(len(shape))), []
    if opset >= 18 and rng.random() < 0.6:
        axes = rng.sample(axes, rng.randint(1, len(shape)))
        attributes.append(f"axes={[axis - rng.choice([0, len(shape)]) for axis in axes]}")
    choices = ([1, 2, 3, 0.5, 0.25, 1.5, rng.uniform(0.2, 3), rng.randint(1, 60) / shape[axis]] for axis in axes)
    scales = [float(max(rng.choice(choice), 1 if opset < 10 else 0)) for choice in choices]
    if opset < 9:
        return f"Upsample<scales={scales}>(x)", {}
    if opset < 11:
        return f"{'Upsample' if opset < 10 else 'Resize'}(x, s)", {"s": np.float32(scales)}
    constants = {"r": np.float32([]), "s": np.float32(scales)}
    if rng.random() < 0.3:
        attributes.append('coordinate_transformation_mode="tf_crop_and_resize"')
        constants["r"] = np.float32([0.25] * len(axes) + [0.75] * len(axes))
    if rng.random() < 0.5:
        constants |= {"s": np.float32([]), "t": [rng.randint(1, 40) for _ in axes]}
        if opset >= 18:
            attributes.append(f'keep_aspect_ratio_policy="{rng.choice(["stretch", "not_larger", "not_smaller"])}"')
    attributes.append('mode="nearest"')
    return f"Resize<{', '.join(attributes)}>(x, {', '.join(constants)})", constants


@pytest.mark.parametrize("opset", [7, 9, 10, 11, 13, 18, 19])
def test_inferred_shapes_are_those_of_real_runs(inferred, opset):
    rng = random.Random(opset)
    for _ in range(300):
        shape = [rng.randint(1, 30) for _ in range(rng.randint(1, 3))]
        declared = [rng.choice([size, size, f"d{axis}"]) for axis, size in enumerate(shape)]
        node, constants = random_node(rng, opset, shape)
        model = resize(",".join(map(str, declared)), node, opset, **constants)
        (output,) = open_session(model.SerializeToString(), optimize=False).run(
            None, {"x": np.zeros(shape, np.float32)}
        )
        sizes = {dims.named(f"x:{axis}").atom: size for axis, size in enumerate(shape)}
        found = [size_in_run(dim, sizes) for dim in inferred(model)]
        case = declared, shape, node, constants
        assert all(size in (None, real) for size, real in zip(found, output.shape, strict=True)), (
            found,
            output.shape,
            case,
        )
        is_disputed = "-" in node and '"not_' in node  # a kept aspect ratio along a negative axis
        assert declared != shape or is_disputed or None not in found, case
