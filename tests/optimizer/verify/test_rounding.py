"""Models that amplify rounding: a sound rewrite is not blamed, and a wrong one still is."""

import numpy as np
import pytest
from onnx import numpy_helper

from tests.models import parse
from zoosmith.optimizer.passes.upgrade_opset.support import newest_opset

W = np.random.default_rng(0).standard_normal((64, 64)).astype(np.float32) / 8
SCALED = "a = Mul(x, c)  h = MatMul(a, w)"
FOLDED = "h = MatMul(x, w)"


def pair(rest, output, w=W, error=1.0, rows=512):
    """A scale before a MatMul, and the same folded into the weights."""
    header, c = f"(float[{rows}, 64] x) => ({output} y)", np.float32(0.7)
    original = parse(f"{header} {{ {SCALED}  {rest} }}", c=c, w=w, v=W)
    return original, parse(f"{header} {{ {FOLDED}  {rest} }}", w=np.float32(w * c * error), v=W)


def quantized(error=1.0):
    """Rows are mixed, as attention mixes them, so a step that tips reaches every entry of the output."""
    layers = [
        f"q{i}, s{i}, z{i} = DynamicQuantizeLinear(h{i})  d{i} = DequantizeLinear(q{i}, s{i}, z{i})  "
        f"t{i} = Transpose(d{i})  r{i} = Reshape(t{i}, rows)  h{i + 1} = MatMul(r{i}, v)"
        for i in range(8)
    ]
    rest = f"rows = Constant<value_ints = [-1, 64]>()  h0 = Identity(h)  {'  '.join(layers)}  y = Identity(h8)"
    last_places = 1 + np.resize([5e-7, -5e-7], 64)  # enough for some step to tip on any processor
    return pair(rest, "float[?, 64]", error=error * last_places, rows=2048)


def test_quantized_activations(judge):
    verdict = judge(*quantized())
    assert verdict.status == "verified"
    (difference,) = verdict.differences
    assert 1e-3 < difference.max_error <= difference.allowance
    assert judge(*quantized(error=1.01)).status == "mismatch"


@pytest.mark.parametrize("layer", [0, 3, 7])
def test_a_fault_within_the_allowance_shows_between_quantizers(judge, layer):
    original, result = quantized()
    next(node for node in result.graph.node if node.output == [f"h{layer + 1}"]).input[1] = "off"
    result.graph.initializer.append(numpy_helper.from_array(W * np.float32(1.001), "off"))
    verdict = judge(original, result)
    assert verdict.status == "mismatch"
    assert verdict.reason.startswith("with each piece fed as in the original")


@pytest.mark.skipif(newest_opset() < 23, reason="this ONNX Runtime has no Attention")
def test_a_piece_that_ends_before_attention(judge):
    """ONNX infers the width of its result from that of the piece."""
    steps = "k, s, z = DynamicQuantizeLinear(h)  d = DequantizeLinear(k, s, z)"
    rest = f"{steps}  t = Attention<q_num_heads = 2, kv_num_heads = 2>(h, h, h)  u = MatMul(t, v)  y = Add(u, d)"
    header, c = "(float[64, 128, 64] x) => (float[64, 128, 64] y)", np.float32(0.7)
    original = parse(f"{header} {{ {SCALED}  {rest} }}", 23, c=c, w=W, v=W)
    verdict = judge(original, parse(f"{header} {{ {FOLDED}  {rest} }}", 23, w=W * c, v=W), keeps_names=True)
    assert verdict.status == "verified"
    assert verdict.differences[0].allowance


def nearly_tied(columns, seed=1):
    w = W.copy()
    w[:, 1:columns] = w[:, :1] * (1 + np.random.default_rng(seed).uniform(-2e-7, 2e-7, (64, columns - 1)))
    return w


@pytest.mark.parametrize("seed", range(6))
def test_a_few_ties_in_argmax(judge, seed):
    rest, w = "y = ArgMax<axis = 1>(h)", nearly_tied(2, seed)
    verdict = judge(*pair(rest, "int64[?, 1]", w, rows=2048))
    assert (verdict.status, verdict.max_error) == ("verified", 1)
    error = np.ones(64)
    error[10] = 1.1
    assert judge(*pair(rest, "int64[?, 1]", w, error)).status == "mismatch"


def test_nothing_but_ties_shows_nothing(judge):
    verdict = judge(*pair("y = ArgMax<axis = 1>(h)", "int64[?, 1]", np.repeat(nearly_tied(2)[:, :2], 32, axis=1)))
    assert verdict.status == "unverified"
    assert "rounding alone moves the original as far" in verdict.reason
