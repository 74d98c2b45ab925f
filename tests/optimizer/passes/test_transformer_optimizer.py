"""ONNX Runtime's transformer optimizer finds as much in a result as in its original."""

import numpy as np
import onnx
import pytest
from onnxruntime.transformers.optimizer import optimize_by_fusion

from tests.models import assert_same_outputs, feeds, optimize, parse


def linear(y, x):
    return f"{y}0 = MatMul({x}, w{y})  {y} = Add(b{y}, {y}0)"


def heads(y, perm):
    return f"{linear(y, 'x')}  {y}1 = Reshape({y}, heads)  {y}2 = Transpose<perm={perm}>({y}1)"


BERT = f"""(int64[N,S] input_ids, int64[N,S] types, int64[N,S] mask) => (float[N,S,8] y) {{
    m1 = Unsqueeze(mask, one)  m2 = Unsqueeze(m1, two)  m3 = Cast<to=1>(m2)  m4 = Sub(unit, m3)  m = Mul(m4, low)
    size = Shape(input_ids)  length = Gather(size, second)  end = Unsqueeze(length, zero)
    positions = Slice(counting, zero, end, one, one)
    e1 = Gather(words, input_ids)  e2 = Gather(kinds, types)  e3 = Gather(places, positions)
    e4 = Add(e1, e2)  e = Add(e4, e3)  x = LayerNormalization<axis=-1, epsilon=1e-5>(e, gamma, beta)
    {heads("q", [0, 2, 1, 3])}  {heads("k", [0, 2, 3, 1])}  {heads("v", [0, 2, 1, 3])}
    s1 = MatMul(q2, k2)  s2 = Div(s1, root)  s = Add(s2, m)  p = Softmax<axis=3>(s)
    a1 = MatMul(p, v2)  a2 = Transpose<perm=[0,2,1,3]>(a1)  a = Reshape(a2, width)  {linear("o", "a")}
    r = Add(o, x)  y = LayerNormalization<axis=-1, epsilon=1e-5>(r, gamma, beta) }}"""
WEIGHTS = {f"w{name}": (8, 8) for name in "qkvo"} | dict.fromkeys(["bq", "bk", "bv", "bo", "gamma", "beta"], (8,))
WEIGHTS |= {"words": (20, 8), "kinds": (2, 8), "places": (16, 8), "counting": np.arange(16)[None]}
WEIGHTS |= {"zero": [0], "one": [1], "two": [2], "second": 1, "heads": [0, 0, 2, 4], "width": [0, 0, 8]}
WEIGHTS |= {"unit": np.float32(1), "low": np.float32(-1e4), "root": np.float32(2)}


def fused(model):
    return optimize_by_fusion(onnx.ModelProto.FromString(model.SerializeToString()), "bert")


def test_attention_and_embeddings_are_still_fused():
    original = parse(BERT, **WEIGHTS)
    result = fused(optimize(original).model)
    found = result.get_fused_operator_statistics()
    assert found["Attention"] == 1
    assert found == fused(original).get_fused_operator_statistics()
    unmasked = [feed | {"mask": np.ones_like(feed["mask"])} for feed in feeds(original)]
    assert_same_outputs(original, result.model, unmasked)


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (("Softmax<axis=3>", "Sigmoid"), "fold_into_producer"),
        (("Softmax<axis=3>", "Sigmoid"), "merge_views"),
        (
            ("e3 = Gather(places, positions)", "n = Neg(positions)  e3 = Gather(places, n)"),
            "read_dimensions_at_their_source",
        ),
    ],
)
def test_the_same_nodes_are_simplified_elsewhere(change, rule):
    assert not optimize(BERT, **WEIGHTS).fired[rule]
    assert optimize(BERT.replace(*change), **WEIGHTS).fired[rule]


def test_a_position_count_in_a_branch_is_not_read_outside_it():
    text = """(float[N,S] x, bool c) => (float[?] before, float[?,?,8] y, float[?] after) {
        size = Shape(x)  length = Gather(size, second)  first = Unsqueeze(length, zero)  before = Expand(unit, first)
        y = If(c) <then_branch = t () => (float[?,?,8] p) {
            end = Unsqueeze(length, last)  positions = Slice(counting, zero, end, one, one)  p = Gather(places, positions)
        }, else_branch = e () => (float[?,?,8] q) { q = Gather(places, counting) }>
        again = Reshape(length, one)  after = Expand(root, again) }"""
    assert "If" in optimize(text, last=[-1], **WEIGHTS).ops
