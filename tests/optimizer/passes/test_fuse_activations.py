import itertools

import numpy as np
import pytest

from tests.models import optimize
from tests.optimizer.examples import check_examples, example

NUMBERS = {
    "zero": 0,
    "half": 0.5,
    "one": 1,
    "three": 3,
    "six": 6,
    "root": 2**0.5,
    "k": 0.044715,
    "s": 0.7978846,
    "a": 0.25,
}
C = {name: np.float32(number) for name, number in NUMBERS.items()}
OTHER = ("Mul(x, g)", "Mul(u, g)")


def of_x(nodes):
    return f"(float[N,3,4] x, float[N,3,4] u) => (float[N,3,4] y) {{ {nodes} }}"


GELU = of_x("d = Div(x, root)  e = Erf(d)  g = Add(e, one)  m = Mul(x, g)  y = Mul(m, half)")
SOFTMAX = of_x("e = Exp(x)  t = ReduceSum(e, i)  y = Div(e, t)")

EXAMPLES = [
    example("fuse_gelu", GELU, "Gelu", OTHER, {"opset": 19}, {"root": np.float32(1.41)}, opset=20, **C),
    example(
        "fuse_tanh_gelu",
        of_x("""
            p = Pow(x, three)  q = Mul(p, k)
            r = Add(q, x)  v = Mul(s, r)
            t = Tanh(v)  g = Add(t, one)
            m = Mul(x, g)  y = Mul(half, m)"""),
        "Gelu",
        OTHER,
        {"k": np.float32(0.04)},
        opset=20, **C,
    ),
    example(
        "fuse_gated_hard_sigmoid",
        of_x("""
            p = Add(x, three)  g = Clip(p, zero, six)
            m = Mul(x, g)  y = Div(m, six)"""),
        "HardSigmoid Mul",
        OTHER,
        ("zero, six", "zero, three"),
        opset=12, **C,
    ),
    example("fuse_hard_sigmoid", of_x("m = Mul(x, a)  p = Add(m, half)  y = Clip(p, zero, one)"), "HardSigmoid", ("zero, one", "zero"), {"a": (4,)}, **C),
    example("fuse_hard_swish", of_x("g = HardSigmoid<alpha=0.16666667>(x)  y = Mul(x, g)"), "HardSwish", OTHER, ("<alpha=0.16666667>", ""), {"opset": 13}),
    example("fuse_softplus", of_x("e = Exp(x)  p = Add(e, one)  y = Log(p)"), "Softplus", ("e, one", "e, three"), **C),
    example("fuse_mish", of_x("p = Softplus(x)  g = Tanh(p)  y = Mul(x, g)"), "Mish", OTHER, {"opset": 17}, opset=18),
    example(
        "fuse_celu",
        of_x("""
            d = Div(x, a)
            e = Elu(d)
            y = Mul(e, a)"""),
        "Celu",
        ("Mul(e, a)", "Mul(e, half)"),
        {"a": np.float32(-2)},
        ("Elu(", "Elu<alpha=2.0>("),
        **C,
    ),
    example("fuse_leaky_relu", of_x("m = Mul(x, a)  y = Max(m, x)"), "LeakyRelu", ("x, a)", "x, three)"), **C),
    example("fuse_softmax", SOFTMAX, "Softmax", {"i": [1, 2]}, ("Div(e, t)", "Div(u, t)"), i=[1]),
    example("fuse_softmax", SOFTMAX.replace("(e, i)", "<axes=[1,2]>(e)"), "Softmax", ("[1,2]", "[1]"), opset=11),
    example("fuse_log_softmax", of_x("e = Exp(x)  t = ReduceSum(e, i)  l = Log(t)  y = Sub(x, l)"), "LogSoftmax", ("Sub(x, l)", "Sub(l, x)"), i=[-1]),
    example("remove_softmax_shift", of_x("m = ReduceMax<axes=[2]>(x)  d = Sub(x, m)  y = Softmax(d)"), "Softmax", ("axes=[2]", "axes=[1]")),
]  # fmt: skip

test_rule = check_examples(EXAMPLES)


@pytest.mark.parametrize("factors", list(itertools.permutations(["x", "g", "half"])))
@pytest.mark.parametrize("grouping", ["m = Mul({}, {})  y = Mul(m, {})", "m = Mul({1}, {2})  y = Mul({0}, m)"])
def test_factors_match_in_any_order_and_grouping(factors, grouping):
    text = of_x("d = Div(x, root)  e = Erf(d)  g = Add(one, e)  " + grouping.format(*factors))
    assert optimize(text, 20, **C).ops == ["Gelu"]


def test_a_matched_node_that_is_read_elsewhere_survives():
    assert optimize(GELU.replace("4] y", "4] y, float[N,3,4] e"), 20, **C).ops == ["Div", "Erf", "Gelu"]


def test_a_number_that_adds_axes_is_no_scalar():
    text = GELU.replace("[N,3,4] y", "[1,N,3,4] y")
    assert "Gelu" not in optimize(text, 20, **C | {"one": np.ones((1, 1, 1, 1), np.float32)}).ops


@pytest.mark.parametrize(
    "control_flow",
    [
        "y = If(go) <then_branch = yes () => (float[3,4] r) {{ {} }}, else_branch = no () => (float[3,4] n) {{ n = Neg(x) }}>",
        "y = Loop(trips, go, u) <body = step (int64 i, bool c, float[3,4] x) => (bool o, float[3,4] r) {{ o = Identity(c)  {} }}>",
        "y = Scan(u) <num_scan_inputs=1, body = step (float[4] x) => (float[4] r) {{ {} }}>",
    ],
)
def test_patterns_match_inside_bodies(control_flow):
    body = control_flow.format("d = Div(x, root)  e = Erf(d)  g = Add(e, one)  m = Mul(x, g)  r = Mul(m, half)")
    source = "x" if "If" in body else "u"
    result = optimize(f"(float[3,4] {source}, bool go) => (float[3,4] y) {{ {body} }}", 20, trips=np.int64(2), **C)
    assert "Gelu" in result.ops
    assert "Erf" not in result.ops
