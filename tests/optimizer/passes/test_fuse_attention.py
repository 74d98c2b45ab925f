import numpy as np
import pytest

from tests.models import optimize
from tests.optimizer.examples import check_examples, example

f32 = np.float32
LOWEST = np.finfo(f32).min
C = {
    "opset": 23,
    "equal": "N S",
    "zero": f32(0),
    "root": f32(2),
    "lowest": LOWEST,
    "heads": [0, 0, 2, 4],
    "width": [0, 0, 8],
}
GUARD = "p = Softmax(m)  n = IsNaN(p)  w = Where(n, zero, p)"


def attention(mask="m = Identity(d)", softmax="w = Softmax(m)", inputs="", length="S"):
    return f"""(float[N,2,{length},4] q, float[N,2,{length},4] k, float[N,2,{length},4] v {inputs}) => (float[?,?,?,?] y) {{
        t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)  d = Div(s, root)  {mask}  {softmax}  y = MatMul(w, v) }}"""


PADDED = attention("b = Where(seen, zero, lowest)  m = Add(d, b)", GUARD, ", bool[N,1,1,S] seen")
HEADS = """(float[N,S,8] a, float[N,S,8] b, float[N,S,8] c) => (float[?,?,?] y) {
    ra = Reshape(a, heads)  q = Transpose<perm=[0,2,1,3]>(ra)  rb = Reshape(b, heads)  k = Transpose<perm=[0,2,1,3]>(rb)
    rc = Reshape(c, heads)  v = Transpose<perm=[0,2,1,3]>(rc)
    o = Attention(q, k, v)  t = Transpose<perm=[0,2,1,3]>(o)  y = Reshape(t, width) }"""
GROUPED = """(float[N,4,3,4] q, float[N,2,3,4] k, float[N,2,3,4] v) => (float[?,?,?,?] y) {
    uk = Unsqueeze(k, axis)  ek = Expand(uk, copies)  rk = Reshape(ek, all)
    uv = Unsqueeze(v, axis)  ev = Expand(uv, copies)  rv = Reshape(ev, all)  y = Attention(q, rk, rv) }"""
ROTARY = """(float[N,2,S,4] x, float[S,2] angles, float[S,2] others) => (float[?,?,?,?] y) {
    both = Concat<axis=-1>(angles, angles)  cos = Cos(both)  sin = Sin(both)
    a, b = Split<axis=-1, num_outputs=2>(x)  n = Neg(b)  r = Concat<axis=-1>(n, a)
    p = Mul(x, cos)  q = Mul(r, sin)  y = Add(p, q) }"""
HALVES = """(float[2,3,2,4] x, float[2,3,1,2] cos, float[2,3,1,2] sin) => (float[?,?,?,?] y) {
    a, b = Split<axis=-1, num_outputs=2>(x)  ac = Mul(a, cos)  bs = Mul(b, sin)  as = Mul(a, sin)  bc = Mul(b, cos)
    l = Sub(ac, bs)  h = Add(as, bc)  y = Concat<axis=3>(l, h) }"""

EXAMPLES = [
    example("fuse_attention_scores", attention(), "Attention", ("Softmax(", "Softmax<axis=2>("), {"root": f32(-2)}, {"opset": 22}, {"equal": ""}, **C),
    example("fuse_attention_scores", PADDED.replace(GUARD, "w = Softmax(m)"), "Where Shape Gather Expand Attention", {"lowest": f32(-np.inf)}, **C),
    example("remove_nan_guard", PADDED, "Transpose MatMul Div Where Add Softmax MatMul", {"lowest": f32(-np.inf)}, **C | {"opset": 18}),
    example(
        "spell_einsum_as_product",
        attention().replace(
            "t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)", 's = Einsum<equation="bhid,bhjd->bhij">(q, k)'
        ),
        "Attention",
        ("bhij", "bhji"),
        **C,
    ),
    example("join_heads", HEADS, "Attention", ("t = Transpose<perm=[0,2,1,3]>(o)", "t = Transpose<perm=[0,2,3,1]>(o)"), **C),
    example(
        "share_key_heads",
        GROUPED,
        "Attention",
        {"axis": [1], "copies": [1, 2, 1, 1, 1]},
        opset=23, equal="N", axis=[2], copies=[1, 1, 2, 1, 1], all=[0, 4, 3, 4],
    ),
    example(
        "fuse_rotary_embedding",
        ROTARY,
        "Concat Cos Sin Reshape Reshape Slice Slice Shape Shape Concat Expand Expand RotaryEmbedding",
        ("(angles, angles)", "(angles, others)"),
        ("(n, a)", "(n, b)"),
        {"equal": ""},
        opset=23, equal="S",
    ),
    example("fuse_rotation_of_halves", HALVES, "Reshape Reshape Reshape RotaryEmbedding Reshape", ("Sub(ac, bs)", "Sub(bs, ac)"), opset=23),
]  # fmt: skip

test_rule = check_examples(EXAMPLES)


def test_rows_that_the_lowest_float_silences_wholly_still_weigh_all_keys_alike():
    rng = np.random.default_rng(0)
    feed = {name: rng.standard_normal((2, 2, 3, 4), f32) for name in "qkv"} | {"seen": np.zeros((2, 1, 1, 3), bool)}
    assert "Attention" in optimize(PADDED, inputs=[feed], **C).ops


def test_a_guarded_mask_may_silence_whole_rows_with_infinity():
    assert "Attention" in optimize(PADDED, **C | {"lowest": f32(-np.inf)}).ops


def test_a_row_that_an_unknown_mask_silences_wholly_stays_nan():
    feed = {name: np.ones((1, 2, 2, 4), f32) for name in "qkv"} | {"bias": f32([[0, 1], [-np.inf, -np.inf]])}
    assert "Attention" in optimize(attention("m = Add(d, bias)", inputs=", float[S,S] bias"), inputs=[feed], **C).ops


COUNT = "z = Shape(q)  l = Gather(z, i2)  r = Range(i0, l, i1)  rows = Unsqueeze(r, last)"


@pytest.mark.parametrize(
    ("mask", "length", "is_causal"),
    [
        ("m = Add(d, upper)", 3, True),
        ("m = Add(d, too_low)", 3, False),
        ("m = Where(lower, d, lowest)", 3, True),
        (
            "z = Shape<start=2, end=3>(q)  n = Concat<axis=0>(z, z)  l = Slice(tril, origin, n)  c = Equal(l, zero)  m = Where(c, lowest, d)",
            "S",
            True,
        ),
        (
            """z = Shape<start=2, end=3>(q)  n = Concat<axis=0>(z, z)
            e = Expand(one, n)  l = Trilu<upper=0>(e)
            c = Equal(l, zero)  b = Where(c, lowest, zero)
            m = Add(d, b)""",
            "S",
            True,
        ),
        (f"{COUNT}  c = LessOrEqual(r, rows)  b = Where(c, zero, lowest)  m = Add(d, b)", "S", True),
        (f"{COUNT}  c = Greater(r, rows)  m = Where(c, lowest, d)", "S", True),
        (f"{COUNT}  c = GreaterOrEqual(r, rows)  m = Where(c, lowest, d)", "S", False),
    ],
)
def test_a_causal_mask_becomes_an_attribute(mask, length, is_causal):
    silence = np.full((3, 3), LOWEST)
    masks = {"upper": np.triu(silence, 1), "too_low": np.triu(silence, 2), "lower": np.tri(3, dtype=bool)}
    numbers = {f"i{number}": np.int64(number) for number in range(3)}
    result = optimize(
        attention(mask, length=length),
        last=[-1],
        origin=[0, 0],
        one=f32(1),
        tril=np.tri(8, dtype=f32),
        **C,
        **masks,
        **numbers,
    )
    assert len(result.node("Attention").input) == (3 if is_causal else 4)


def test_queries_keys_and_values_of_one_projection_become_a_split():
    text = """(float[N,S,24] x) => (float[?,?,?] y) {
        r = Reshape(x, parts)  s = Transpose<perm=[2,0,3,1,4]>(r)  q = Gather(s, i0)  k = Gather(s, i1)  v = Gather(s, i2)
        o = Attention(q, k, v)  t = Transpose<perm=[0,2,1,3]>(o)  y = Reshape(t, width) }"""
    numbers = {f"i{number}": np.int64(number) for number in range(3)}
    assert optimize(text, parts=[0, 0, 3, 2, 4], **C, **numbers).ops == ["Split", "Attention"]


SCORED = "t = Transpose<perm=[0,2,1]>(x)  s = MatMul(x, t)  p = Softmax(s)  o = MatMul(p, v)"


@pytest.mark.parametrize("outputs", ["", ", float[?,?,?] v"])
def test_onnx_is_told_the_width_of_values_that_it_cannot_infer(outputs):
    text = f"""(float[N,S,8] x, float[1] u) => (float[?,?,?] y {outputs}) {{
        size = Shape(x)  v = Expand(u, size)  {SCORED}  y = MatMul(o, w) }}"""
    assert "Attention" in optimize(text, 23, w=(8, 3)).ops


def test_values_of_a_dynamic_width_are_not_given_to_a_flat_attention():
    text = f"(float[N,S,8] x, float[N,S,W] v) => (float[?,?,?] y) {{ {SCORED}  y = Add(o, v) }}"
    assert "Attention" not in optimize(text, 23).ops


def test_heads_of_a_dynamic_size_stay_apart():
    text = HEADS.replace("float[N,S,8] c", "float[N,S,2,W] c").replace("Reshape(c, heads)", "Identity(c)")
    result = optimize(text.replace("N,S", "2,3"), **C | {"width": [0, 0, -1]})
    assert not result.fired["join_heads"]


@pytest.mark.parametrize(("dtype", "shares", "joins"), [("float", 1, 2), ("float16", 1, 1), ("double", 0, 0)])
def test_heads_are_rearranged_only_as_older_runtimes_compute_them_correctly(dtype, shares, joins):
    def fired(rule, text, **weights):
        return optimize(text.replace("float", dtype), **weights).fired[rule]

    grouped = HEADS.replace("float[N,S,8] a", "float[N,S,16] a").replace("(a, heads)", "(a, more)")
    repeats = {"axis": [2], "copies": [1, 1, 2, 1, 1], "all": [0, 4, 3, 4]}
    assert fired("share_key_heads", GROUPED, opset=23, equal="N", **repeats) == shares
    grouping = C | {"more": [0, 0, 4, 4], "width": [0, 0, 16]}
    assert fired("join_heads", HEADS, **C) + fired("join_heads", grouped, **grouping) == joins
