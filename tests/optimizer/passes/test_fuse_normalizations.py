import numpy as np
import pytest

from tests.models import optimize
from tests.optimizer.examples import check_examples, example

f32 = np.float32
C = {"two": f32(2), "eps": f32(1e-3), "zero": f32(0), "g": (4,), "b": (4,)}
STATISTICS = "m = ReduceMean<axes=[-1]>(x)  d = Sub(x, m)  q = Pow(d, two)  v = ReduceMean<axes=[2]>(q)  e = Add(v, eps)  r = Sqrt(e)"


def of_x(nodes, shape="N,3,4"):
    return f"(float[{shape}] x) => (float[{shape}] y) {{ {nodes} }}"


LAYER_NORM = of_x(f"{STATISTICS}  n = Div(d, r)  s = Mul(n, g)  y = Add(s, b)")

EXAMPLES = [
    example(
        "fuse_layer_normalization",
        LAYER_NORM,
        "LayerNormalization",
        ("axes=[2]", "axes=[1]"),
        ("Div(d, r)", "Div(x, r)"),
        {"two": f32(4)},
        {"opset": 16},
        **C,
    ),
    example(
        "fuse_rms_normalization",
        of_x("""
            q = Mul(x, x)  v = ReduceMean(q, i)
            e = Add(v, eps)  r = Sqrt(e)
            n = Reciprocal(r)  s = Mul(x, n)
            y = Mul(g, s)"""),
        "RMSNormalization",
        {"opset": 22},
        {"eps": (4,)},
        opset=23, i=[-1], **C,
    ),
    example(
        "fuse_group_normalization",
        of_x("""
            a = Reshape(x, s)  n = InstanceNormalization(a, w, w)
            t = Shape(x)  r = Reshape(n, t)
            y = Mul(r, k)""", "N,4,3"),
        "GroupNormalization",
        {"opset": 20},
        {"s": [0, 3, -1], "w": (3,)},
        opset=21, s=[0, 2, -1], w=(2,), k=(4, 1),
    ),
    example(
        "fuse_l2_normalization",
        of_x("""
            h = Add(x, offset)  n = ReduceL2<axes=[2]>(h)
            c = Clip(n, floor)  s = Shape(h)
            e = Expand(c, s)  y = Div(h, e)"""),
        "Add LpNormalization",
        {"floor": f32(0.5)},
        {"offset": f32(1e-14)},
        ("axes=[2]", "axes=[1,2]"),
        floor=f32(1e-12), offset=f32(0.1),
    ),
    example("fuse_l2_norm", of_x("q = Pow(x, two)  t = ReduceSum(q, i)  r = Sqrt(t)  y = Div(x, r)"), "ReduceL2 Div", {"two": f32(4)}, i=[1], **C),
]  # fmt: skip

test_rule = check_examples(EXAMPLES)


@pytest.mark.parametrize(
    "nodes",
    [
        f"{STATISTICS}  i = Reciprocal(r)  f = Mul(i, g)  a = Mul(x, f)  c = Mul(m, f)  o = Sub(b, c)  y = Add(a, o)",
        """m = ReduceMean<axes=[2]>(x)  q = Mul(x, x)  p = ReduceMean<axes=[2]>(q)  mm = Mul(m, m)  v = Sub(p, mm)
           c = Max(zero, v)  e = Add(c, eps)  r = Sqrt(e)  i = Reciprocal(r)  f = Mul(i, g)  d = Sub(x, m)  s = Mul(d, f)  y = Add(s, b)""",
    ],
    ids=["keras", "flax"],
)
def test_other_spellings_of_layer_normalization(nodes):
    assert optimize(of_x(nodes), **C).ops == ["LayerNormalization"]


def test_layer_normalization_over_channels_moves_them_last():
    text = LAYER_NORM.replace("[-1]", "[1]").replace("[2]", "[1]")
    assert optimize(text, **C | {"g": (3, 1), "b": (3, 1)}).ops == ["Transpose", "LayerNormalization", "Transpose"]


def after_convolution(text):
    """Which never gives an empty image."""
    return text.replace(" x)", " image)", 1).replace("{", "{ x = Conv(image, kernel) ", 1)


def test_statistics_over_an_images_pixels_are_instance_normalization():
    text = LAYER_NORM.replace("[-1]", "[2,3]").replace("[2]", "[2,3]").replace("N,3,4", "N,3,H,4")
    weights = C | {"g": (3, 1, 1), "b": (3, 1, 1), "kernel": (3, 3, 1, 1)}
    assert optimize(after_convolution(text), 11, **weights).ops == ["Conv", "InstanceNormalization"]
    assert "InstanceNormalization" not in optimize(text, 11, **weights).ops


def test_statistics_over_a_dynamic_length_are_instance_normalization():
    result = optimize(
        after_convolution(LAYER_NORM.replace("N,3,4", "N,3,T")),
        sizes=(2, 5),
        kernel=(3, 3, 1),
        **C | {"g": (3, 1), "b": (3, 1)},
    )
    assert result.ops == ["Conv", "InstanceNormalization"]
