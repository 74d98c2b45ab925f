"""Samples, generated inputs, and what is said when neither will do."""

import numpy as np
import onnx
import pytest

from tests.models import parse
from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.options import Checks
from zoosmith.optimizer.verify import accepted_feeds, verify

SUB = "(float[n, 3] a, float[n, 3] b) => (float[n, 3] y) { y = Sub(a, b) }"
ONLY_37 = "(float[n, m] x) => (float[n, ?] y) { y = MatMul(x, w) }"
HIDING_37 = '(float[n, m] x) => (float[n, ?] y) { y = Einsum<equation = "nm,mk->nk">(x, w) }'


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


@pytest.fixture
def feeds_of(tmp_path):
    def feeds_of(text, **weights):
        onnx.save(parse(text, **weights), tmp_path / "model.onnx")
        return accepted_feeds(tmp_path / "model.onnx")

    return feeds_of


@pytest.mark.parametrize("named", [True, False])
def test_samples_go_by_name_or_else_by_number(feeds_of, add_samples, named):
    first, second = floats(4, 3), floats(4, 3) + 1
    add_samples({"b": first, "a": second}, named=named)
    feed = feeds_of(SUB)[0]
    np.testing.assert_array_equal(feed["b" if named else "a"], first)


def test_samples_at_two_sizes_are_enough(judge, add_samples):
    add_samples(*({"a": floats(n, 3), "b": -floats(n, 3)} for n in (4, 5)))
    inputs = judge(SUB, equal_dims=["n"]).inputs
    assert inputs == ["test_data_set_0: a [4, 3], b [4, 3]", "test_data_set_1: a [5, 3], b [5, 3]"]


def test_one_sample_is_varied(judge, add_samples):
    add_samples({"x": floats(1, 37)})
    verdict = judge(ONLY_37, weights={"w": (37, 2)})
    assert verdict.inputs == ["test_data_set_0: x [1, 37]", "test_data_set_0, varied: x [2, 37]"]
    assert (verdict.status, verdict.notes) == ("verified", ["the dimension m was tried at one size only"])


@pytest.mark.parametrize(
    "content", [b"", b"\x08\x04\x08\x03\x10\x01J\x30\0\0", b"version https://git-lfs.github.com/spec/v1\n"]
)
def test_a_damaged_sample_is_named(judge, add_samples, tmp_path, content):
    add_samples({"a": floats(4, 3), "b": floats(4, 3)})
    (tmp_path / "test_data_set_0/input_1.pb").write_bytes(content)
    verdict = judge(SUB)
    assert verdict.status == "unverified"
    assert "test_data_set_0/input_1.pb is damaged" in verdict.reason


def test_the_samples_of_another_model_are_passed_over(judge, add_samples):
    add_samples({"tokens": np.arange(4)})
    verdict = judge(SUB)
    assert verdict.status == "verified"
    assert verdict.notes == ["test_data_set_0 does not fit the model: it has int64 [4] for the input a float [n, 3]"]


def test_pinned_shapes(judge, add_samples):
    add_samples({"a": floats(4, 3), "b": -floats(4, 3)})
    verdict = judge(SUB, SUB.replace("n, 3", "6, 3"), input_shapes={"a": (6, 3)}, equal_dims={"n"})
    assert (verdict.status, verdict.inputs[0]) == ("verified", "test_data_set_0: a [6, 3], b [6, 3]")
    assert judge(SUB, SUB.replace("n, 3", "5, 3"), input_shapes={"a": (6, 3)}).status == "mismatch"


@pytest.mark.parametrize("dimension", ["m", "x:1"])
def test_sizes_that_the_graph_does_not_tell(judge, dimension):
    model = parse(HIDING_37, w=(37, 2))
    verdict = judge(model, checks=Checks(sizes={dimension: (5,)}))
    assert verdict.status == "unverified"
    assert verdict.reason.endswith("samples/*.npz beside the model, with the arrays x float [n, m]")
    assert judge(model, checks=Checks(sizes={dimension: (37,)})).status == "verified"


def test_no_feeds_is_an_error_with_the_remedy(feeds_of):
    with pytest.raises(ModelError, match="supply real inputs"):
        feeds_of(
            "(float[n] x) => (float[?] y) { i = Cast<to = 7>(x)  far = Add(i, k)  y = Gather(x, far) }",
            k=np.int64(10**9),
        )


def test_integers_span_the_tables_that_they_index(feeds_of):
    model = """(int64[b, s] ids, int64[b, s] kinds) => (float[b, s, 4] y) {
        e = Gather(words, ids)  k = Gather(types, kinds)  y = Add(e, k) }"""
    for feed in feeds_of(model, words=(1000, 4), types=(2, 4)):
        assert len(np.unique(feed["ids"])) > 5
        assert set(feed["kinds"].flat) == {0, 1}


def test_a_decoder_s_mask_covers_its_cache(feeds_of):
    model = """(float[batch, past_length] past, float[batch, length] new, float[batch, total_length] mask) => (float[?, ?] y) {
        all = Concat<axis = 1>(past, new)  y = Mul(all, mask) }"""
    assert all(feed["mask"].shape[1] > 2 and not feed["mask"].all() for feed in feeds_of(model))


def test_floats_are_positive_if_others_give_nan(judge):
    model = "(float[n, 16] x) => (float y) { l = Log(x)  y = ReduceSum<keepdims = 0>(l) }"
    assert judge(model).status == "verified"


@pytest.mark.parametrize("body", [
    "big = Greater(root, far)  y = Compress(x, big)",
    "below = Sub(root, far)  y = Sqrt(below)",
    "scaled = Mul(root, w)  below = Sub(scaled, far)  y = Relu(below)",
])  # fmt: skip
def test_outputs_that_show_nothing(judge, add_samples, body):
    model = parse(
        f"(float[256] x) => (float[?] y) <float far = {{100}}> {{ size = Abs(x)  root = Sqrt(size)  {body} }}", w=(256,)
    )
    verdict = judge(model)
    assert verdict.status == "unverified"
    assert "shows nothing; supply real inputs" in verdict.reason
    add_samples({"x": floats(256) * 1e5})
    assert judge(model).status == "verified"


def test_zero_is_an_answer_where_no_weight_hides_behind_it(judge):
    verdict = judge("(float[n] x) => (float[n] y) { y = Sub(x, x) }")
    assert (verdict.status, verdict.notes) == ("verified", ["every output is zero on every input"])


def test_an_element_type_that_python_cannot_pass(judge):
    verdict = judge("(bfloat16[n] x) => (float[n] y) { y = Cast<to = 1>(x) }")
    assert verdict.status == "unverified"
    assert verdict.reason.endswith("only --no-verify will write a result")


def test_a_detector_that_detects_nothing(judge):
    model = """(float[n] x) => (float[?] boxes, float[n] scores) <float far = {100}> {
        scores = Tanh(x)  big = Greater(scores, far)  boxes = Compress(x, big) }"""
    assert judge(model).reason.startswith("the output boxes is empty")


BRANCHING = """(float[n] x, {switch}) => (float[n] y) <int64 usual = {{16000}}, float far = {{100}}> {{
    c = {condition}
    [choice] y = If(c) <then_branch = yes () => (float[n] a) {{ a = Neg(x) }}, else_branch = no () => (float[n] b) {{ b = Abs(x) }}>
}}"""


@pytest.mark.parametrize(
    ("switch", "condition"), [("bool s", "Identity(s)"), ("int64 s", "Equal(s, usual)"), ("float s", "Greater(s, far)")]
)
def test_switches_are_set_both_ways(judge, switch, condition):
    model = BRANCHING.format(switch=switch, condition=condition)
    assert judge(model).notes == []
    assert {judge(model, model.replace(op, "Relu")).status for op in ("Neg", "Abs")} == {"mismatch"}


def test_an_unknown_operator_asks_for_its_library(judge, tmp_path):
    model = (
        '<ir_version: 8, opset_import: ["" : 17, "ours" : 1]> test (float[2] x) => (float[2] y) { y = ours.Magic(x) }'
    )
    verdict = judge(model)
    assert verdict.status == "unverified"
    assert "Magic" in verdict.reason
    assert verdict.reason.endswith("name its custom-operator library")
    assert "libmagic.so" in judge(model, checks=Checks(custom_op_libraries=(str(tmp_path / "libmagic.so"),))).reason


def test_files_that_lie_apart(tmp_path, add_samples):
    """As in a flow's cache, where each file has its digest for a name."""
    model = parse(ONLY_37, w=(37, 64))
    onnx.save(model, tmp_path / "result.onnx")
    onnx.save(model, tmp_path / "original.onnx", save_as_external_data=True, location="weights")
    add_samples({"x": floats(1, 37)})
    (tmp_path / "blobs").mkdir()
    names = ("original.onnx", "weights", "test_data_set_0/input_0.pb")
    original, weights, sample = ((tmp_path / name).rename(tmp_path / f"blobs/{n}") for n, name in enumerate(names))
    verdict = verify(original, tmp_path / "result.onnx", samples={names[2]: sample}, data_files={"weights": weights})
    assert verdict.status == "verified"
    with pytest.raises(ModelError, match="'weights' is missing"):
        verify(original, tmp_path / "result.onnx")


@pytest.mark.parametrize(
    ("shape", "checks", "expected"),
    [
        ("batch, 3, height, width", Checks(), (1, 3, 256, 256)),
        ("batch, tokens, 4", Checks(), (1, 128, 4)),
        ("batch, tokens, 4", Checks(sizes={"tokens": (9, 5)}), (1, 9, 4)),
    ],
)
def test_a_quick_model_without_samples_is_timed_at_a_typical_size(tmp_path, monkeypatch, shape, checks, expected):
    monkeypatch.setattr("zoosmith.optimizer.verify.judge._QUICK_SECONDS", np.inf)
    onnx.save(parse(f"(float[{shape}] x) => (float[{shape}] y) {{ y = Neg(x) }}"), tmp_path / "model.onnx")
    assert accepted_feeds(tmp_path / "model.onnx", checks, may_enlarge=True)[0]["x"].shape == expected


def test_a_model_that_refuses_the_typical_sizes_is_timed_at_one_that_it_accepts(tmp_path):
    onnx.save(parse(ONLY_37, w=(16, 2)), tmp_path / "model.onnx")
    assert accepted_feeds(tmp_path / "model.onnx", may_enlarge=True)[0]["x"].shape[1] == 16
