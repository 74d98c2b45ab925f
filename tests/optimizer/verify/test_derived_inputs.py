"""Sizes and values follow from the graph, so that faults show without samples."""

import numpy as np
import pytest

from tests.models import parse
from zoosmith.optimizer.options import Checks

f32 = np.float32
ML = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3, "com.microsoft" : 1]> test '


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, f32)


def zeroed(table, rows):
    table = table.copy()
    table[rows] = 0
    return table


DECODER = """(float[b, new, 4] x, float[b, past, 4] cache, float[b, all] mask) => (float[b, new, ?] y) {
    k = Concat<axis = 1>(cache, x)  t = Transpose<perm = [0, 2, 1]>(k)  s = MatMul(x, t)  m = Unsqueeze(mask, one)  y = Add(s, m) }"""


@pytest.mark.parametrize("names", ["new, past, all", "seq, seq, seq", "?, ?, ?"])
def test_a_mask_is_solved_for_and_the_shapes_of_serving_are_tried(judge, names):
    text = DECODER
    for old, new in zip(("new", "past", "all"), names.split(", ")):
        text = text.replace(f" {old}", f" {new}")
    verdict = judge(text, weights={"one": [1]})
    assert verdict.status == "verified"
    assert any(": x [1, 1, 4], cache [1, " in each and "cache [1, 0" not in each for each in verdict.inputs), (
        verdict.inputs
    )
    assert any("cache [1, 0, 4]" in each for each in verdict.inputs), verdict.inputs


def test_sizes_are_solved_for(judge):
    text = """(float[n, m] x) => (float[?, 2] y) { r = Reshape(x, rows)  y = MatMul(r, w) }"""
    assert judge(text, weights={"rows": [-1, 37], "w": (37, 2)}).status == "verified"


TWO_MEANS = """(float[b, n] enc, float[b, n] dec) => (float[b, 1] p, float[b, 1] q) {
    a = Shape<start = 1>(enc)  c = Shape<start = 1>(dec)  fa = Cast<to = 1>(a)  fc = Cast<to = 1>(c)
    s = ReduceSum(enc, one)  t = ReduceSum(dec, one)  p = Div(s, fa)  q = Div(t, fc) }"""


def test_dimensions_of_one_name_are_tried_apart_unless_the_user_ties_them(judge, add_samples):
    add_samples(*({"enc": normal(b, n), "dec": normal(b, n)} for b, n in [(1, 5), (2, 3)]))
    models = TWO_MEANS, TWO_MEANS.replace("Div(t, fc)", "Div(t, fa)")
    assert "dimensions of one name apart" in judge(*models, weights={"one": [1]}).reason
    assert judge(*models, weights={"one": [1]}, equal_dims=["n"]).status == "verified"


def test_a_query_is_tried_against_many_documents(judge):
    text = "(float[n, 4] q, float[n, 4] docs) => (float[n, 8] y) { s = Shape(docs)  e = Expand(q, s)  y = Concat<axis = 1>(e, docs) }"
    assert judge(text, text.replace("(e, docs)", "(q, docs)")).status == "mismatch"


def test_sizes_are_given_for_each_axis(judge):
    verdict = judge(TWO_MEANS, weights={"one": [1]}, checks=Checks(sizes={"enc:1": (5,), "dec:1": (2,)}))
    assert verdict.inputs[0] == "generated: enc [2, 5], dec [2, 2]"


def test_a_size_that_is_refused_is_told_of(judge):
    text = "(float[n, m] x) => (float[n, 2] y) { y = MatMul(x, w) }"
    verdict = judge(text, weights={"w": (37, 2)}, checks=Checks(sizes={"m": (37, 5)}))
    assert "the model refused the size 5 for m" in verdict.notes


EMBEDDING = """(int64[b, s] ids) => (float[b, s, 16] y) {
    n = Shape<start = 1>(ids)  p = Slice(positions, zero, n)  t = Gather(tokens, ids)  e = Add(t, p)  y = LayerNormalization(e, g) }"""
TABLES = {"positions": normal(512, 16), "tokens": normal(30000, 16), "zero": [0], "g": (16,)}


@pytest.mark.parametrize(("table", "rows"), [("positions", 511), ("positions", slice(64, None)), ("tokens", 20001)])
def test_each_row_of_a_table_that_differs_is_looked_up(judge, table, rows):
    wrong = TABLES | {table: zeroed(TABLES[table], rows)}
    assert judge(parse(EMBEDDING, **TABLES), parse(EMBEDDING, **wrong)).status == "mismatch"


def test_the_range_of_an_input_is_read_from_its_scale(judge):
    text = "(float[1, 1, t] x) => (float[1, 8, ?] y) { a = Div(x, peak)  c = Conv(a, w, b)  y = Relu(c) }"
    weights = {"peak": f32(32768), "w": normal(8, 1, 9) / 5, "b": np.full(8, 3, f32)}
    assert judge(parse(text, **weights), parse(text, **weights | {"w": weights["w"][..., ::-1]})).status == "mismatch"


def test_the_centre_of_an_input_is_read_from_its_shift(judge):
    assert (
        judge("(float[n] x) => (float[n] y) { c = Sub(x, k)  y = Log(c) }", weights={"k": f32(2731)}).status
        == "verified"
    )


@pytest.mark.parametrize("node", ["Greater(x, k)", "Min(x, k)"])
def test_inputs_lie_around_thresholds(judge, node):
    text = f"(float[n] x) => (float[n] y) {{ t = {node}  y = Cast<to = 1>(t) }}"
    assert judge(*(parse(text, k=f32(k)) for k in (5000, 5100))).status == "mismatch"


def test_every_tap_of_a_padded_kernel_meets_data(judge):
    text = "(float[1, 1, t] x) => (float[1, 1, ?] y) { s = Conv<strides = [64]>(x, w)  y = Conv<pads = [1, 1]>(s, v) }"
    assert judge(*(parse(text, w=(1, 1, 4), v=f32([[taps]])) for taps in ([1, 2, 3], [3, 2, 1]))).status == "mismatch"


def test_each_column_gets_its_own_categories(judge):
    text = (
        ML
        + """(string[n, 2] x) => (float[n, 1, 5] y) <int64[1] first = {0}, int64[1] second = {1}> {
        a = Gather<axis = 1>(x, first)  p = ai.onnx.ml.OneHotEncoder<cats_strings = ["oak", "elm", "ash"], zeros = 0>(a)
        b = Gather<axis = 1>(x, second)  q = ai.onnx.ml.OneHotEncoder<cats_strings = ["wet", "dry"], zeros = 0>(b)
        y = Concat<axis = 2>(p, q) }"""
    )
    assert judge(text).status == "verified"
    assert judge(text, text.replace('"elm", "ash"', '"ash", "elm"')).status == "mismatch"


def test_texts_hold_the_whole_vocabulary(judge):
    def model(pairs):
        words = [f"w{number}" for number in range(300)]
        pool = str([*words, *(word for pair in pairs for word in pair)]).replace("'", '"')
        return (
            ML
            + f"""(string[n] x) => (float[n, 302] y) {{
            t = com.microsoft.Tokenizer<mark = 0, mincharnum = 1, pad_value = "#", separators = [" "]>(x)
            y = TfIdfVectorizer<min_gram_length = 1, max_gram_length = 2, max_skip_count = 0, mode = "TF", ngram_counts = [0, 300],
                                ngram_indexes = {list(range(302))}, pool_strings = {pool}>(t) }}"""
        )

    pairs = [("w7", "w200"), ("w9", "w3")]
    assert judge(model(pairs), model(pairs[::-1])).status == "mismatch"


def deep_tree(threshold=2500.0, vote=1.0, depth=24):
    """One leaf lies behind all splits, each on another feature."""
    ids, leaves = list(range(2 * depth + 1)), [0] * (depth + 1)
    modes = str(["BRANCH_LEQ"] * depth + ["LEAF"] * (depth + 1)).replace("'", '"')
    return (
        ML
        + f"""(float[n, {depth}] x) => (float[n, 1] y) {{
        s = ai.onnx.ml.Scaler<offset = [100.0], scale = [0.5]>(x)
        y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = {[0] * len(ids)}, nodes_nodeids = {ids}, nodes_modes = {modes},
            nodes_featureids = {ids[:depth] + leaves}, nodes_values = {[2500.0] * (depth - 1) + [threshold] + [0.0] * (depth + 1)},
            nodes_truenodeids = {ids[1 : depth + 1] + leaves}, nodes_falsenodeids = {ids[depth + 1 :] + leaves},
            target_treeids = [0], target_nodeids = [{depth}], target_ids = [0], target_weights = [{vote}]>(s) }}"""
    )


@pytest.mark.parametrize("fault", [{"vote": 1.1}, {"threshold": 2503.0}])
def test_each_leaf_that_differs_is_reached(judge, fault):
    assert judge(deep_tree(), deep_tree(**fault)).status == "mismatch"


def test_a_model_that_blows_up_on_noise_gets_quieter_inputs(judge):
    text = "(float[n, 8] x) => (float[n, 8] y) { a = Mul(x, x)  b = Mul(a, a)  c = Mul(b, k)  y = Exp(c) }"
    verdict = judge(*(parse(text, k=f32(k)) for k in (1, 1 + 1e-7)))
    assert verdict.status == "verified"
    assert verdict.max_error < 1
