import random

import numpy as np
import pytest

from tests.models import assert_same_outputs, optimize, optimize_unchecked, parse
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.runtime.sessions import open_session

HEIGHT, WIDTH = np.float32([1, 1, 2, 1]), np.float32([1, 1, 1, 3])
LINEAR = '<mode="linear">'


def resizes(body, opset=17, shape="N,2,3,4", dtype="float", outputs="", **constants):
    """The result, of a model with the scales `h` and `w` at hand."""
    constants = {
        name: value
        for name, value in {"h": HEIGHT, "w": WIDTH, **constants}.items()
        if f" {name})" in body or name in constants
    }
    return optimize(f"({dtype}[{shape}] x) => ({dtype}[?,?,?,?] y{outputs}) {{ {body} }}", opset, **constants)


def chain(first="", second=None, **arguments):
    second = first if second is None else second
    return resizes(f"a = Resize{first}(x, , h)  y = Resize{second}(a, , w)", **arguments).ops


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_height_and_width_fuse(mode):
    assert chain(f'<mode="{mode}">', shape="N,2,H,W") == ["Resize"]


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "a = Upsample<scales=[1.0,1.0,2.0,1.0]>(x)  y = Upsample<scales=[1.0,1.0,1.0,1.5]>(a)"),
        (9, "a = Upsample(x, h)  y = Upsample(a, w)"),
        (10, "a = Resize(x, h)  y = Resize(a, w)"),
        (11, "e = Constant<value=float[0] {}>()  a = Resize(x, e, h)  y = Resize(a, e, w)"),
    ],
)
def test_older_spellings_fuse(opset, body):
    assert len(resizes(body, opset).ops) == 1


def test_axes_accumulate_along_the_chain():
    assert resizes("a = Resize(x, , h)  b = Resize(a, , w)  y = Resize(b, , h)").ops == ["Resize"] * 2
    assert resizes("a = Resize(x, , h)  b = Resize(a, , w)  y = Resize(b, , c)", c=np.float32([1, 2, 1, 1])).ops == [
        "Resize"
    ]


def test_one_axis_twice_stays():
    assert chain(w=HEIGHT) == ["Resize"] * 2


def test_defaults_and_settings_without_effect_do_not_tell_nodes_apart():
    assert chain("", '<mode="nearest", cubic_coeff_a=-0.5>') == ["Resize"]


@pytest.mark.parametrize("second", [LINEAR, '<nearest_mode="ceil">', '<coordinate_transformation_mode="asymmetric">'])
def test_nodes_that_sample_differently_stay(second):
    assert chain("", second) == ["Resize"] * 2


@pytest.mark.parametrize(("mode", "count"), [("", 1), (LINEAR, 2)])
def test_interpolated_integers_are_rounded_after_each_node(mode, count):
    assert len(chain(mode, dtype="uint8")) == count


def test_axes_that_the_runtime_cannot_interpolate_together_stay():
    assert chain(LINEAR, h=np.float32([1, 2, 1, 1])) == ["Resize"] * 2


def test_a_crop_moves_axes_that_it_does_not_scale():
    node = 'Resize<coordinate_transformation_mode="tf_crop_and_resize">'
    roi = np.float32([0, 0, 0.2, 0.3, 1, 1, 0.8, 0.9])
    assert resizes(f"a = {node}(x, roi, h)  y = {node}(a, roi, w)", roi=roi).ops == ["Resize"] * 2


@pytest.mark.parametrize(("height", "count"), [("9", 1), ("3", 2), ("H", 2)])
def test_a_scale_too_small_to_change_the_shape_is_not_sampled(height, count):
    assert len(chain(LINEAR, shape=f"N,2,{height},4", h=np.float32([1, 1, 1.25, 1]))) == count


@pytest.mark.parametrize(("scale", "count"), [(2, 1), (1.5, 2)])
def test_scales_mix_with_sizes_only_where_they_need_no_rounding(scale, count):
    result = resizes(
        "a = Resize(x, , h)  y = Resize(a, , , t)",
        shape="1,2,3,3",
        h=np.float32([1, 1, scale, 1]),
        t=[1, 2, int(3 * scale), 7],
    )
    assert result.ops == ["Resize"] * count


def test_sizes_of_listed_axes_fuse_beside_a_dynamic_batch():
    assert resizes("a = Resize<axes=[2]>(x, , , s)  y = Resize<axes=[3]>(a, , , t)", 18, s=[5], t=[7]).ops == ["Resize"]


def test_a_kept_aspect_ratio_stays():
    body = 'a = Resize<axes=[2], keep_aspect_ratio_policy="not_larger">(x, , , s)  y = Resize(a, , w)'
    assert resizes(body, 18, s=[5]).ops == ["Resize"] * 2


@pytest.mark.parametrize("scale", [2, 0.5 + 1, 1.7])
@pytest.mark.parametrize("shape", ["Shape", "Shape<start=-2, end=3>"])
def test_a_shape_of_the_intermediate_is_recomputed(scale, shape):
    body = f"a = Resize(x, , h)  s = {shape}(a)  y = Resize(a, , w)"
    assert (
        resizes(body, shape="N,2,H,4", outputs=", int64[?] s", h=np.float32([1, 1, scale, 1])).ops.count("Resize") == 1
    )


def test_sizes_taken_from_the_intermediate_fuse():
    body = "a = Resize(x, , h)  s = Shape<end=3>(a)  t = Concat<axis=0>(s, width)  y = Resize(a, , , t)"
    assert resizes(body, shape="N,2,H,W", width=[9]).ops.count("Resize") == 1


def test_an_intermediate_that_is_read_stays():
    result = resizes("a = Resize(x, , h)  y = Resize(a, , w)", outputs=", float[?,?,?,?] a")
    assert not result.fired["fuse_resizes"]


def computed_sizes(arithmetic, **constants):
    body = f"s = Shape<start=2>(x)  {arithmetic}  lead = Shape<end=2>(x)  t = Concat<axis=0>(lead, new)  y = Resize{LINEAR}(x, , , t)"
    return resizes(body, shape="N,2,H,W", **constants)


@pytest.mark.parametrize(
    ("arithmetic", "factors"),
    [
        ("new = Mul(s, k)", [2, 3]),
        ("f = Cast<to=1>(s)  m = Mul(f, k)  r = Floor(m)  new = Cast<to=7>(r)", np.float32([2, 3])),
    ],
)
def test_multiples_of_the_inputs_size_become_scales(arithmetic, factors):
    result = computed_sizes(arithmetic, k=factors)
    assert result.ops == ["Resize"]
    assert result.operand("Resize", 2).tolist() == [1, 1, 2, 3]


@pytest.mark.parametrize("arithmetic", ["new = Add(s, k)", "m = Mul(s, three)  new = Div(m, k)"])
def test_sizes_that_are_no_exact_multiple_stay(arithmetic):
    assert not computed_sizes(arithmetic, k=[2, 2], three=[3]).fired["replace_sizes_with_scales"]


@pytest.mark.parametrize("node", ["Resize(r, , ones)", "Resize(r, , , s)"])
def test_a_resize_that_changes_nothing_goes(node):
    assert resizes(f"r = Relu(x)  s = Shape(x)  y = {node}", ones=np.ones(4, np.float32)).ops == ["Relu"]


def test_the_size_of_another_tensor_is_a_change():
    assert (
        "Resize"
        in optimize("(float[H,2] x, float[W,2] z) => (float[W,2] y) { s = Shape(z)  y = Resize(x, , , s) }").ops
    )


def random_chain(rng):
    """A model of two or three Resizes that mostly sample alike, and an input for it."""
    opset, rank = rng.choice([11, 13, 18, 19]), rng.choice([1, 2, 3, 4, 4, 4, 5])
    dtype = rng.choice(["float"] * 5 + ["float16", "uint8", "int32"])
    shape = [rng.randint(1, 6) for _ in range(rank)]
    declared = [rng.choice([size, size, size, f"d{axis}"]) for axis, size in enumerate(shape)]
    transformations = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
    transformations += {11: ["tf_half_pixel_for_nn"], 19: ["half_pixel_symmetric"]}.get(opset, [])
    choices = {
        "mode": ['"nearest"', '"linear"', '"linear"', '"cubic"'],
        "coordinate_transformation_mode": [f'"{name}"' for name in transformations],
        "nearest_mode": ['"floor"', '"ceil"', '"round_prefer_floor"', '"round_prefer_ceil"'],
        "cubic_coeff_a": [-0.5, -0.75],
        "exclude_outside": [0, 0, 0, 1],
        **({"antialias": [0, 0, 1]} if opset >= 18 else {}),
    }
    settings = {name: rng.choice(values) for name, values in choices.items()}
    body, constants, source = [], {"none": np.float32([])}, "x"
    for index, output in enumerate(["a", "b", "y"][rng.randint(0, 1) :]):
        if rng.random() < 0.1:
            name = rng.choice(list(choices))
            settings[name] = rng.choice(choices[name])
        axis = rng.choice([*range(rank), *range(rank)[-2:]])
        listed = [axis] if opset >= 18 and rng.random() < 0.5 else range(rank)
        attributes = [f"{name}={value}" for name, value in settings.items()]
        attributes += [f"axes=[{axis - rng.choice([0, rank])}]"] * isinstance(listed, list)
        if rng.random() < 0.6:
            scale = rng.choice([1, 2, 2, 3, 0.5, 1.5, 1.2, 0.7, 2.3])
            constants[f"k{index}"] = np.float32([scale if other == axis else 1 for other in listed])
            target = f"k{index}"
        else:
            factor, extra = rng.choice([(0, rng.randint(1, 9)), (2, 0), (1, 1)])
            constants[f"k{index}"] = [factor if other == axis else 1 for other in listed]
            constants[f"e{index}"] = [extra if other == axis else 0 for other in listed]
            constants[f"i{index}"] = list(listed)
            body.append(f"s{index} = Shape({source})  g{index} = Gather(s{index}, i{index})")
            body.append(f"m{index} = Mul(g{index}, k{index})  t{index} = Add(m{index}, e{index})")
            target = f"none, t{index}"
        body.append(f"{output} = Resize<{', '.join(attributes)}>({source}, none, {target})")
        source = output
    signature = f"({dtype}[{','.join(map(str, declared))}] x) => ({dtype}[{','.join('?' * rank)}] y)"
    data = np.random.default_rng(rng.getrandbits(32)).uniform(0, 1 if "float" in dtype else 200, shape)
    return parse(f"{signature} {{ {' '.join(body)} }}", opset, **constants), {
        "x": data.astype({"float": "float32"}.get(dtype, dtype))
    }


@pytest.mark.parametrize("seed", range(4))
def test_random_chains_compute_what_they_did_in_the_runtime(seed):
    rng, fused = random.Random(seed), 0
    for _ in range(200):
        model, feed = random_chain(rng)
        try:
            open_session(model.SerializeToString(), optimize=False).run(None, feed)
        except Exception:  # it interpolates along some axes only
            continue
        result = optimize_unchecked(model, Options())
        assert_same_outputs(model, result.model, [feed])
        fused += result.fired["fuse_resizes"]
    assert fused > 10
