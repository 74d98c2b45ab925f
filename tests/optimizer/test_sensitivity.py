"""Rewrites that round otherwise stay away from values whose last digit the model needs, and only from those."""

import numpy as np
import pytest

from tests.models import optimize

f32 = np.float32
C = {"thirteen": f32(13), "eleven": f32(11), "zero": f32(0), "one": f32(1), "flat": [-1], "pads": [1, 1], "axis": [0]}
TRAINED = np.random.default_rng(0).standard_normal((8, 8), f32)
COUNTS = [{"x": np.arange(16000, dtype=f32)}]


def scaled(between, step="Floor(s)"):
    return f"(float[n] x) => (float[?] y) {{ a = Mul(x, thirteen)  d = Div(a, eleven)  {between}  y = {step} }}"


@pytest.mark.parametrize("between", [
    "s = Pad(d, pads)",
    "s = Tile(d, two)",
    "s = LeakyRelu(d)",
    "s = Sum(d, x)",
    "q = SequenceConstruct(d, x)  s = ConcatFromSequence<axis=0>(q)",
    "s = If(yes) <then_branch = t () => (float[?] u) { u = Abs(d) }, else_branch = e () => (float[?] v) { v = Neg(d) }>",
    "s = Loop(two, yes, d) <body = b (int64 i, bool c, float[?] u) => (bool k, float[?] v) { k = Identity(c)  v = Abs(u) }>",
    "  ".join(["s0 = Identity(d)", *(f"s{i + 1} = Max(s{i}, x)" for i in range(40)), "s = Identity(s40)"]),
])  # fmt: skip
def test_a_step_is_seen_through_any_operator(between):
    text = scaled(f"m = ReduceMax<keepdims=0>(x)  yes = Greater(m, one)  {between}")
    assert "Div" in optimize(text, inputs=COUNTS, two=[2], **C).ops


@pytest.mark.parametrize("step", ["Sign(s)", "Hardmax(s)", "ThresholdedRelu<alpha=13.0>(s)", "Shrink<lambd=13.0>(s)"])
def test_an_operator_that_is_not_known_to_be_smooth_is_a_step(step):
    assert "Div" in optimize(scaled("s = Identity(d)", step), inputs=COUNTS, **C).ops
    assert "Div" not in optimize(scaled("s = Identity(d)", "Tanh(s)"), inputs=COUNTS, **C).ops


def test_trained_weights_leave_no_last_digit_to_keep():
    text = """(float[n,8] x) => (int64[n,1] y) {
        a = Div(x, eleven)  p = MatMul(a, w)  s = Mul(p, thirteen)  y = ArgMax<axis=1>(s) }"""
    assert optimize(text, w=TRAINED, **C).ops == ["MatMul", "ArgMax"]
    assert optimize(text, w=np.tri(8, dtype=f32), **C).ops == ["Div", "MatMul", "Mul", "ArgMax"]


def test_the_edge_of_a_domain_is_kept():
    text = scaled("s = Sub(thirteen, d)", "Sqrt(s)")
    optimize(text, inputs=[{"x": f32([11, 0])}], **C)


def test_the_sign_of_a_zero_is_kept_for_a_division():
    text = "(float[n] x) => (float[n] y) { s = Add(x, zero)  q = Div(one, s)  y = Atan(q) }"
    optimize(text, inputs=[{"x": f32([-0.0, 0.0, 1])}], **C)


def test_a_constant_before_a_step_is_computed_as_the_runtime_computes_it():
    text = """(float[64] x) => (float[64] y) {
        l = Log(powers)  b = Log(three)  q = Div(l, b)  f = Floor(q)  y = Add(x, f) }"""
    assert optimize(text, powers=f32(3.0 ** np.arange(64)), three=f32(3)).ops == ["Add"]


def test_a_tiny_vector_is_not_normalized_to_one():
    text = "(float[1,4] x) => (float[1,4] y) { n = ReduceL2<axes=[1]>(x)  c = Max(n, floor)  y = Div(x, c) }"
    optimize(text, inputs=[{"x": np.full((1, 4), 1e-14, f32)}], floor=f32(1e-12))


def test_a_weight_is_not_scaled_out_of_range():
    text = "(float[1,2] x) => (float[1,2] y) { p = MatMul(x, w)  y = Mul(p, k) }"
    optimize(text, inputs=[{"x": np.full((1, 2), 1e-10, f32)}], w=np.full((2, 2), 1e36, f32), k=f32(1e6))


@pytest.mark.parametrize("matrix", [
    np.exp(-np.linspace(-2, 2.5, 64) ** 2),
    np.arange(-30, 34) / 100,
    np.sin(np.linspace(-3, 3, 64)),
], ids=["positive", "round", "symmetric"])  # fmt: skip
def test_a_filter_that_somebody_designed_is_not_taken_for_trained(matrix):
    text = "(float[n,8] x) => (float[n,8] y) { p = MatMul(x, w)  s = Div(p, eleven)  y = Floor(s) }"
    assert "Div" in optimize(text, w=f32(matrix).reshape(8, 8), **C).ops


def test_a_row_of_zeros_gives_exactly_a_round_bias():
    text = """(float[n,8] x) => (int64[n,8] y) {
        p = MatMul(x, w)  r = Add(p, b)  m = Mul(r, thirteen)  d = Div(m, eleven)  y = Cast<to=7>(d) }"""
    optimize(text, inputs=[{"x": np.zeros((2, 8), f32)}], w=TRAINED, b=np.arange(1, 9, dtype=f32) * 33, **C)


@pytest.mark.parametrize("steep", ["Mul(s, huge)", "Div(s, tiny)"])
def test_a_steep_slope_is_a_step(steep):
    text = f"""(float[n] x, float[n] z) => (float[n] y) {{
        a = Mul(x, thirteen)  d = Div(a, eleven)  s = Sub(d, z)  m = {steep}  y = Sigmoid(m) }}"""
    counts = COUNTS[0]["x"]
    optimize(text, inputs=[{"x": counts * 11, "z": counts * 13}], huge=f32(1e9), tiny=f32(1e-9), **C)
