"""Wrong results are caught, and right ones that look different are not."""

import numpy as np
import pytest

from tests.models import parse
from zoosmith.optimizer.options import Checks

RNG = np.random.default_rng(0)
W = RNG.standard_normal((32, 32)).astype(np.float32)
DENSE = "(float[batch, 32] x) => (float[batch, 32] y) { p = MatMul(x, w)  s = Add(p, b)  y = Tanh(s) }"
WEIGHTS = {"w": W / 8, "b": W[0] / 8}


def test_a_model_is_itself_at_several_sizes(judge):
    verdict = judge(DENSE, weights=WEIGHTS)
    assert (verdict.status, verdict.notes) == ("verified", [])
    assert verdict.max_error < 1e-6
    assert {"generated: x [1, 32]", "generated: x [2, 32]"} <= set(verdict.inputs)


def test_another_spelling_passes(judge):
    gemm = "(float[batch, 32] x) => (float[batch, 32] y) { s = Gemm(x, w, b)  y = Tanh(s) }"
    assert judge(DENSE, gemm, weights=WEIGHTS).status == "verified"


def test_dropped_bias(judge):
    verdict = judge(DENSE, DENSE.replace("Add(p, b)", "Identity(p)"), weights=WEIGHTS)
    assert verdict.status == "mismatch"
    assert verdict.reason.startswith("y differs by")


def test_one_weight_off_by_a_hundredth(judge):
    off = WEIGHTS["w"].copy()
    off[3, 5] *= 1.01
    models = parse(DENSE, **WEIGHTS), parse(DENSE, **WEIGHTS | {"w": off})
    assert judge(*models).status == "mismatch"
    assert judge(*models, checks=Checks(tolerance=0.05)).status == "verified"


@pytest.mark.parametrize("dims", ["h, w", "?, ?", '"?", "?"', "-1, -1", "4, 4"])
def test_swapped_axes(judge, dims):
    model = f"(float[1, 2, {dims}] x) => (float[?, ?, ?, ?] y) {{ y = Transpose<perm = [1, 0, 2, 3]>(x) }}"
    assert judge(model).status == "verified"
    assert judge(model, model.replace("2, 3]>", "3, 2]>")).status == "mismatch"


@pytest.mark.parametrize("frozen", ["1, -1", "2, -1", "1, 6", "2, 6"])
def test_frozen_batch(judge, frozen):
    model = "(float[n, 2, 3] x) => (float[?, ?] y) <int64[2] s = {-1, 6}> { y = Reshape(x, s) }"
    assert judge(model, model.replace("-1, 6", frozen)).status == "mismatch"


def test_ignored_mask(judge, add_samples):
    model = """(float[b, s] x, int64[b, s] attention_mask) => (float[b, s] y) {
        m = Cast<to = 1>(attention_mask)  y = Mul(x, m) }"""
    unmasked = model.replace("Mul(x, m)", "Identity(x)")
    assert judge(model, unmasked).status == "mismatch"
    add_samples(*({"x": W[:b, :s], "attention_mask": np.ones((b, s), np.int64)} for b, s in [(1, 9), (2, 6)]))
    assert judge(model, unmasked).status == "mismatch"


@pytest.mark.parametrize("last", ["Sigmoid", "Softmax"])
def test_a_saturated_output_hides_nothing(judge, last):
    model = f"(float[n, 2] x) => (float[n, 2] y) {{ t = Tanh(x)  s = Add(t, b)  p = {last}(s)  y = Identity(p) }}"
    verdict = judge(*(parse(model, b=np.float32([far, 40])) for far in (-40, -41)))
    assert (verdict.status, verdict.reason.split(" differs")[0]) == ("mismatch", "the logits of y")


def test_logits_may_be_renamed_moved_and_shifted(judge):
    model = "(float[n, 3] x) => (float[3, n] y) { p = Softmax<axis = 1>(x)  y = Transpose(p) }"
    moved = """(float[n, 3] x) => (float[3, n] y) <float one = {1}> {
        t = Transpose(x)  u = Add(t, one)  y = Softmax<axis = 0>(u) }"""
    verdict = judge(model, moved)
    assert (verdict.status, [each.name for each in verdict.differences]) == ("verified", ["y", "the logits of y"])


def test_a_softmax_that_is_spelled_out(judge):
    spelled = """(float[n, 2] x) => (float[n, 2] y) <int64[1] last = {1}> {
        s = Add(x, b)  e = Exp(s)  total = ReduceSum(e, last)  y = Div(e, total) }"""
    fused = "(float[n, 2] x) => (float[n, 2] y) { s = Add(x, b)  y = Softmax(s) }"
    original = parse(spelled, b=np.float32([-20, 10]))
    assert judge(original, parse(fused, b=np.float32([-20, 10]))).status == "verified"
    assert judge(original, parse(fused, b=np.float32([-21, 10]))).status == "mismatch"
    assert judge(original, parse(spelled, b=np.float32([-21, 10]))).status == "mismatch"


def test_a_huge_mask_value_excuses_nothing(judge):
    model = "(float[n, 2] x) => (float[n, 2] y) { y = Add(x, b) }"
    assert judge(*(parse(model, b=np.float32([-3e38, near])) for near in (1, 1.01))).status == "mismatch"


def test_nan_has_to_be_in_the_same_places(judge):
    model = "(float[n, 8] x) => (float[n, 8] y) { a = Identity(x)  y = Sqrt(a) }"
    assert judge(model).status == "verified"
    assert "NaN" in judge(model, model.replace("Identity", "Abs")).reason


@pytest.mark.parametrize(("type", "error", "status"), [
    ("float16", 1e-3, "verified"), ("float16", 0.1, "mismatch"), ("double", 1e-12, "verified"), ("double", 1e-7, "mismatch"),
])  # fmt: skip
def test_the_tolerance_follows_the_type(judge, type, error, status):
    model = f"({type}[n, 8] x) => ({type}[n, 8] y) {{ y = Mul(x, c) }}"
    assert judge(*(parse(model, c=np.array(c, type)) for c in (1, 1 + error))).status == status


def test_a_default_that_was_folded_in(judge):
    model = "(float[n] x, float k) => (float[n] y) <float k = {2}, float two = {2}> { y = Mul(x, k) }"
    assert judge(model).status == "verified"
    assert "on other defaults" in judge(model, model.replace("Mul(x, k)", "Mul(x, two)")).reason


@pytest.mark.parametrize(("old", "new", "reason"), [
    ("float[n] a, float[n] b", "float[n] b, float[n] a", "the inputs were (a, b, k) and are (b, a, k)"),
    ("y", "z", "the outputs were (y) and are (z)"),
    ("float[n] a", "float[2] a", "the input a float [n] has become a float [2]"),
    ("float[n] b", "double[n] b", "the input b float [n] has become b double [n]"),
    ("float[n] y", "double[n] y", "the output y was float and is double"),
    ("<float k = {1}>", "", "the input k has lost its default value"),
])  # fmt: skip
def test_a_changed_interface(judge, old, new, reason):
    model = "(float[n] a, float[n] b, float k) => (float[n] y) <float k = {1}> { y = Sum(a, b, k) }"
    verdict = judge(model, model.replace(old, new))
    assert (verdict.status, verdict.reason) == ("mismatch", reason)


def test_a_result_that_does_not_load(judge):
    verdict = judge(DENSE, DENSE.replace("Tanh", "Nonsense"), weights=WEIGHTS)
    assert verdict.status == "mismatch"
    assert "Nonsense" in verdict.reason


def test_sequences_maps_strings_and_optionals(judge):
    model = """<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 2]>
    test (seq(float[n]) xs, float[b, 2] p, string[b] words, optional(float[2]) maybe)
      => (seq(float[n]) ys, seq(map(int64, float)) scores, string[?] twice, bool has, optional(float[2]) same)
      <int64 first = {0}> {
        ys = SequenceErase(xs, first)
        scores = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 4]>(p)
        twice = Concat<axis = 0>(words, words)
        has = OptionalHasElement(maybe)
        same = Identity(maybe)
    }"""
    assert judge(model).status == "verified"
    for old, new, output in [
        ("first = {0}", "first = {1}", "ys"),
        ("SequenceErase(xs, first)", "Identity(xs)", "ys"),
        ("[3, 4]", "[4, 3]", "scores"),
        ("(words, words)", "(words)", "twice"),
    ]:
        assert judge(model, model.replace(old, new)).reason.startswith(output)


RANDOM = """(float[n, 4] x) => (float[n, 4] y) {
    same = Identity(x)  a = RandomNormalLike(same)  b = RandomNormalLike(x)  d = Sub(a, b)  y = Add(x, d) }"""


@pytest.mark.parametrize(("body", "status"), [
    ("b = RandomNormalLike(x)  a = RandomNormalLike(x)  d = Sub(a, b)", "verified"),
    ("p = RandomNormalLike(x)  q = RandomNormalLike(x)  d = Sub(p, q)", "verified"),
    ("a = RandomNormalLike(x)  d = Sub(a, a)", "mismatch"),
    ("a = RandomNormalLike<scale = 1.01>(x)  b = RandomNormalLike(x)  d = Sub(a, b)", "mismatch"),
])  # fmt: skip
def test_random_draws(judge, body, status):
    assert judge(RANDOM, f"(float[n, 4] x) => (float[n, 4] y) {{ {body}  y = Add(x, d) }}").status == status


def test_random_draws_in_a_function_that_was_inlined(judge):
    calls = """<ir_version: 8, opset_import: ["" : 17, "local" : 1]>
    test (float[n, 4] x) => (float[n, 4] y) { p = local.noise(x)  q = local.noise(x)  d = Sub(p, q)  y = Add(x, d) }
    <domain: "local", opset_import: ["" : 17]> noise (like) => (drawn) { drawn = RandomNormalLike(like) }"""
    assert judge(calls, RANDOM).status == "verified"


def test_dropout_in_training_mode(judge):
    model = "(float[n, 64] x) => (float[n, 64] y) <float r = {0.5}, bool on = {1}> { y = Dropout(x, r, on) }"
    assert judge(model, model.replace("y = Dropout(x", "i = Identity(x)  y = Dropout(i")).status == "verified"
    assert judge(model, model.replace("Dropout(x, r, on)", "Identity(x)")).status == "mismatch"
