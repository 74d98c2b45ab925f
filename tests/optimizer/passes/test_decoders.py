"""What language models add to attention: a cache, half precision and interleaved rotations."""

import numpy as np
import pytest

from tests.models import optimize
from tests.optimizer.examples import check_examples, example
from zoosmith.optimizer.options import Options

f16, f32 = np.float16, np.float32


def tuned(*rules):
    return Options("ort-cpu", enable=frozenset(rules))


CACHED = """(float[N,4,S,4] q, float[N,2,S,4] k, float[N,2,S,4] v, float[N,2,P,4] pk, float[N,2,P,4] pv, bool c)
    => (float[N,4,S,4] y, float[N,2,?,4] keys, float[N,2,?,4] values) {
    keys = Concat<axis=2>(pk, k)  values = Concat<axis=-2>(pv, v)  y = Attention(q, keys, values) }"""
EITHER_CACHE = """<then_branch = t () => (float[N,2,?,4] a) { a = Identity(keys) },
    else_branch = e () => (float[N,2,?,4] b) { b = Identity(values) }>"""
MASKED = CACHED.replace("bool c", "float[1,1,S,16] wide").replace(
    "y = Attention(q, keys, values)",
    "n = Shape<start=2, end=3>(keys)  m = Slice(wide, zero, n, last)  y = Attention(q, keys, values, m)",
)
HALF = """(float16[N,2,S,4] q, float16[N,2,4,S] k, float16[N,2,S,4] v, bool[N,1,S,S] seen) => (float16[?,?,?,?] y) {
    s = MatMul(q, k)  b = Where(seen, zero, lowest)  m = Add(s, b)  w = Softmax(m)  y = MatMul(w, v) }"""
HALF_SETTINGS = {"opset": 23, "equal": "N S", "zero": f16(0), "lowest": np.finfo(f16).min}
PAIRED = """(float[2,2,3,6] x, float[2,1,3,3,1] angles) => (float[?,?,?,?] y) {
    twice = Tile(angles, copies)  both = Reshape(twice, table)  cos = Cos(both)  sin = Sin(both)
    even = Slice(x, zero, end, last, two)  odd = Slice(x, one, end, last, two)  n = Neg(odd)
    a = Unsqueeze(n, last)  b = Unsqueeze(even, last)  pairs = Concat<axis=-1>(a, b)  r = Reshape(pairs, whole)
    p = Mul(x, cos)  q = Mul(r, sin)  y = Add(p, q) }"""
PAIRING = {"zero": [0], "one": [1], "two": [2], "end": [6], "last": [-1], "table": [2, 1, 3, 6], "whole": [2, 2, 3, 6]}

EXAMPLES = [
    example(
        "extend_cache_in_attention",
        CACHED,
        "Attention",
        ("Attention(", "Attention<is_causal=1>("),
        ("y = Attention(q,", "top = ReduceMax(keys)  r = Mul(q, top)  y = Attention(r,"),
        ("y = Attention(q,", f"o = If(c) {EITHER_CACHE}  top = ReduceMax(o)  r = Mul(q, top)  y = Attention(r,"),
        ("float[N,4,S,4]", "float[N,4,Q,4]"),  # with queries but no new keys, only the fused kernel would fail
        opset=23, equal="N S P", options=tuned("extend_cache_in_attention"),
    ),
    example(
        "merge_sibling_products",
        "(float[N,3,4] x, float[N,3,4] u) => (float[N,3,2] y, float[N,3,5] z) { y = MatMul(x, v)  z = MatMul(x, w) }",
        "MatMul Split",
        ("(x, w)", "(u, w)"),
        v=(4, 2), w=(4, 5), options=tuned("merge_sibling_products"),
    ),
    example(
        "multiply_by_wide_convolution",
        "(float[N,96] x) => (float[N,?] y) { y = MatMul(x, w) }",
        "Shape Max Concat Reshape Transpose Conv Transpose Reshape",
        {"w": (96, 96)},
        w=(96, 8200), sizes=(1, 3), options=tuned("multiply_by_wide_convolution"),
    ),
    example(
        "slice_existing_choice",
        """(bool[N,T] seen, int64[1] n) => (float[N,T] y, float[N,?] z) {
            y = Where(seen, a, b)  part = Slice(seen, zero, n, one)  z = Where(part, a, b) }""",
        "Where Slice",
        ("(part, a, b)", "(part, b, a)"),
        a=f32(0), b=f32(-9), zero=[0], one=[1],
    ),
    example("fuse_half_attention", HALF, "Where Cast Shape Gather Expand Transpose Cast Cast Cast Attention Cast", {"lowest": f16(-np.inf)}, **HALF_SETTINGS),
    example(
        "fuse_half_attention",
        HALF.replace("w = Softmax(m)", "f = Cast<to=1>(m)  p = Softmax(f)  w = Cast<to=10>(p)"),
        "Where Cast Shape Gather Expand Transpose Cast Cast Cast Attention Cast",
        ("Softmax(", "Softmax<axis=2>("),
        **HALF_SETTINGS,
    ),
    example(
        "fuse_interleaved_rotary_embedding",
        PAIRED,
        "Tile Reshape Cos Sin Reshape Reshape Slice Slice RotaryEmbedding",
        {"copies": [1, 1, 1, 2, 1]},
        ("Neg(odd)", "Neg(even)"),
        ("Concat<axis=-1>", "Concat<axis=3>"),
        opset=23, copies=[1, 1, 1, 1, 2], **PAIRING,
    ),
]  # fmt: skip

test_rule = check_examples(EXAMPLES)


@pytest.mark.parametrize("rules", [(), ("attend_by_group",)])
def test_a_mask_is_cut_to_the_cache_which_may_be_empty_and_of_another_batch(rules):
    def feed(past_batch, past):
        rng = np.random.default_rng(0)
        shapes = {"q": (2, 4, 3, 4), "wide": (1, 1, 3, 16)} | dict.fromkeys("kv", (2, 2, 3, 4))
        shapes |= dict.fromkeys(("pk", "pv"), (past_batch, 2, past, 4))
        return {name: rng.standard_normal(shape, f32) for name, shape in shapes.items()}

    text = MASKED.replace("float[N,2,P,4]", "float[B,2,P,4]")
    options, inputs = tuned("extend_cache_in_attention", *rules), [feed(2, 5), feed(2, 0), feed(1, 0)]
    result = optimize(text, 23, options=options, inputs=inputs, equal="S", zero=[0], last=[3])
    assert len(result.node("Attention").output) == 3
    assert all(result.fired[rule] for rule in rules)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("mask", "fuses"), [("b = Identity(triangle)", True), ("h = Where(seen, zero, lowest)  b = Add(h, h)", False)]
)
def test_float16_masks_are_examined_without_overflow(mask, fuses):
    text = HALF.replace(",S", ",3").replace("b = Where(seen, zero, lowest)", mask)
    triangle = np.triu(np.full((3, 3), np.finfo(f16).min), 1)
    settings = HALF_SETTINGS | {"equal": "N", "options": Options(enable=frozenset({"fuse_half_attention"}))}
    assert ("Attention" in optimize(text, triangle=triangle, **settings).ops) == fuses


@pytest.mark.parametrize(("order", "fuses"), [([0, 0, 1, 1, 2, 2], True), ([0, 1, 2, 0, 1, 2], False)])
def test_angles_may_be_repeated_by_a_gather(order, fuses):
    text = PAIRED.replace("[2,1,3,3,1]", "[2,1,3,3]")
    text = text.replace(
        "twice = Tile(angles, copies)  both = Reshape(twice, table)", "both = Gather<axis=3>(angles, order)"
    )
    assert ("RotaryEmbedding" in optimize(text, 23, order=order, **PAIRING).ops) == fuses
