"""Changes that no input reaches are checked in another way, or leave the result unverified."""

import numpy as np
import pytest

f32 = np.float32
C = {
    "two": f32(2),
    "four": f32(4),
    "six": f32(6),
    "nought": f32(0),
    "zero": np.int64(0),
    "one": np.int64(1),
    "first": [0],
}
NEVER = "t = Tanh(x)  m = ReduceMax<axes = [1], keepdims = 0>(t)  g = Greater(m, two)"
TWICE = "d = Mul(a, two)  v = Mul(d, two)"
GUARDED = f"""(float[n, 4] x) => (float[?, ?] y) {{ {NEVER}  k = Compress<axis = 0>(x, g)  z = Size(k)  c = Greater(z, zero)
    y = If(c) <then_branch = some () => (float[?, ?] v) {{ a = Gather(k, first)  {TWICE} }}, else_branch = none () => (float[?, ?] e) {{ e = Tanh(x) }}> }}"""
UNREACHED = {
    "a guard against an empty tensor": GUARDED,
    "a guard against a crash": GUARDED.replace("Gather(k, first)", 'Einsum<equation = "bs,bs->bs">(k, k)'),
    "a loop that never turns": f"""(float[1, 4] x) => (float[?, ?] y) {{ {NEVER.replace("axes = [1], ", "")}
        y = Loop(one, g, x) <body = turn (int64 i, bool go, float[?, ?] a) => (bool on, float[?, ?] v) {{ on = Identity(go)  {TWICE} }}> }}""",
    "a Where in a loop": f"""(float[1, 4] x) => (float[?, ?] y) {{
        y = Loop(one, "", x) <body = turn (int64 i, bool go, float[?, ?] a) => (bool on, float[?, ?] w) {{
            on = Identity(go)  late = Greater(i, one)  {TWICE}  w = Where(late, v, a) }}> }}""",
}


@pytest.mark.parametrize("text", UNREACHED.values(), ids=UNREACHED)
def test_a_change_is_checked_behind(judge, text):
    assert judge(text, text.replace(TWICE, "v = Mul(a, four)"), weights=C).status == "verified"
    assert judge(text, text.replace(TWICE, "v = Mul(a, six)"), weights=C).status != "verified"


def test_a_side_of_a_where_that_is_never_selected(judge):
    text = f"(float[1, 4] x) => (float[1, 4] y) {{ {NEVER}  r = Relu(x)  y = Where(g, r, x) }}"
    assert (
        judge(
            text, text.replace("r = Relu(x)  y = Where(g, r,", "q = Max(x, nought)  y = Where(g, q,"), weights=C
        ).status
        == "verified"
    )
    verdict = judge(text, text.replace("Where(g, r,", "Where(g, t,"), weights=C)
    assert (verdict.status, verdict.reason[:44]) == ("unverified", "no input selected the operand X of Where 'y'")


@pytest.mark.parametrize(
    ("nodes", "bound", "rest"),
    [
        ("t = Tanh(x)  a = ReduceSum(t)  y = Clip(a, nought, large)", "Clip(a, nought, large)", "Relu(a)"),
        ("a = ReduceL2(x)  m = Max(a, tiny)  y = Div(x, m)", "m = Max(a, tiny)  y = Div(x, m)", "y = Div(x, a)"),
    ],
)
def test_a_dropped_bound_that_no_input_exceeds(judge, nodes, bound, rest):
    text = f"(float[n, 4] x) => (float[?, ?] y) {{ {nodes} }}"
    verdict = judge(text, text.replace(bound, rest), weights=C | {"large": f32(1e5), "tiny": f32(1e-12)})
    assert (verdict.status, verdict.reason[:26]) == ("unverified", "the result lacks the bound")


def test_a_bound_that_cannot_be_exceeded_may_go(judge):
    text = "(float[n, 4] x) => (float[n, 4] y) { s = Sigmoid(x)  a = Mul(s, four)  y = Clip(a, nought, six) }"
    assert judge(text, text.replace("Clip(a, nought, six)", "Identity(a)"), weights=C).status == "verified"
