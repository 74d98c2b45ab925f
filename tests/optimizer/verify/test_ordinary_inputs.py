"""Faults that show only on inputs which are ordinary for a user, and easy to leave out."""

import numpy as np
import pytest
from onnx import helper

from tests.models import parse

f32, i64 = np.float32, np.int64
TABLE = np.random.default_rng(0).standard_normal((5000, 4)).astype(f32)
C = {
    "zero": i64(0),
    "one": i64(1),
    "seven": i64(7),
    "many": i64(1024),
    "half": f32(0.5),
    "cap": i64([2000]),
    "table": TABLE,
}
POOL = "MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>"
IMPUTER = "ai.onnx.ml.Imputer<imputed_value_floats = [1.0], replaced_value_float = -999.0>"
ENCODER = 'ai.onnx.ml.LabelEncoder<keys_strings = ["oak", "elm"], values_int64s = [1, 2]>'
FAULTS = {
    "left padding": (
        "(int64[b, s] mask) => (int64[b, s] y) { c = CumSum(mask, one)  y = Mul(c, mask) }",
        "c = CumSum(mask,",
        "o = Max(mask, one)  c = CumSum(o,",
    ),
    "id 0": ("(int64[b, s] x) => (bool[b, s] y) { a = Abs(x)  y = Cast<to = 9>(a) }", "Cast<to = 9>(a)", "Equal(a, a)"),
    "negative": ("(int64[n] x) => (int64[n] y) { y = Mod(x, seven) }", "Mod", "Mod<fmod = 1>"),
    "above 255": (
        "(int64[b, s] x) => (float[b, s] y) { a = Cast<to = 6>(x)  y = Cast<to = 1>(a) }",
        "to = 6",
        "to = 5",
    ),
    "halves": ("(float[n] x) => (float[n] y) { y = Round(x) }", "y = Round(x)", "a = Add(x, half)  y = Floor(a)"),
    "ties": (
        "(float[n, 4] x) => (int64[n, 1] y) { y = ArgMax<axis = 1>(x) }",
        "axis = 1",
        "axis = 1, select_last_index = 1",
    ),
    "NaN": (
        "(float[n, 4] x) => (float[n, 4] y) { c = IsNaN(x)  y = Where(c, half, x) }",
        "Where(c, half, x)",
        "Identity(x)",
    ),
    "missing": (f"(float[n, 2] x) => (float[n, 2] y) {{ y = {IMPUTER}(x) }}", IMPUTER, "Identity"),
    "upper case": (
        f'(string[n] x) => (int64[n] y) {{ l = StringNormalizer<case_change_action = "LOWER", locale = "C">(x)  y = {ENCODER}(l) }}',
        "LOWER",
        "NONE",
    ),
    "past a cap": (
        "(float[n] x) => (float[?] y) { s = Shape(x)  k = Min(s, cap)  y, i = TopK(x, k) }",
        "Min(s, cap)",
        "Identity(s)",
    ),
    "shifted ids": (
        "(int64[b, s] x) => (float[b, s, 4] y) { a = Add(x, one)  c = Sub(a, one)  y = Gather(table, c) }",
        "Sub(a, one)",
        "Mod(x, many)",
    ),
}


def model(text, **weights):
    opsets = '"" : 17, "ai.onnx.ml" : 3, "local" : 1'
    return parse(
        f"<ir_version: 10, opset_import: [{opsets}]> g {text}", **{k: v for k, v in (C | weights).items() if k in text}
    )


@pytest.mark.parametrize(("text", "right", "wrong"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_found(judge, text, right, wrong):
    assert judge(model(text)).status == "verified"
    assert judge(model(text), model(text.replace(right, wrong))).status == "mismatch"


@pytest.mark.parametrize(
    ("nodes", "right", "wrong"),
    [
        (f"y = {POOL}(x)", "ceil_mode = 1", "ceil_mode = 0"),
        (
            "s = Shape<start = 2>(x)  m = ReduceMax(s)  c = Cast<to = 1>(m)  y = Div(x, c)",
            "ReduceMax(s)",
            "Gather(s, one)",
        ),
    ],
    ids=["odd", "portrait"],
)
def test_the_sides_of_an_image_of_a_costly_model(judge, monkeypatch, nodes, right, wrong):
    monkeypatch.setattr("zoosmith.optimizer.verify.inputs.corners._SPARE_SECONDS", 0)
    text = f"(float[1, 3, h, w] x) => (float[1, 3, ?, ?] y) {{ {nodes} }}"
    assert judge(model(text), model(text.replace(right, wrong))).status == "mismatch"


def test_large_outputs_do_not_reduce_ids_to_0_and_1(judge):
    text = "(int64[n] x) => (float[n] y) { g = Gather(prices, x)  y = Add(g, g) }"
    prices = f32([0, 2, *range(30, 9990, 10)])
    assert judge(model(text, prices=prices), model(text.replace("Add", "Mul"), prices=prices)).status == "mismatch"


@pytest.mark.parametrize(
    "rest",
    [
        "{ i = Abs(x)  y = Gather(table, i) }",
        "{ c = Less(x, zero)  i = Where(c, zero, x)  y = Gather(table, i) }",
        "{ g = GatherND(table, x)  y = Unsqueeze(g, second) }",
        "{ d = Cast<to = 11>(table)  g = Gather(d, x)  y = Cast<to = 1>(g) }",
        '{ y = local.Embed(table, x) } <domain: "local", opset_import: ["" : 17]> Embed (t, i) => (o) { o = Gather(t, i) }',
    ],
)
def test_the_one_row_that_differs_is_looked_up(judge, rest):
    text, other = f"(int64[s, 1] x) => (float[s, 1, 4] y) {rest}", TABLE.copy()
    other[2001] = 0
    assert judge(*(model(text, table=table, second=[1]) for table in (TABLE, other))).status == "mismatch"


def test_rows_that_differ_by_rounding_do_not_stand_for_one_that_differs_by_more(judge):
    text, other = "(int64[s] x) => (float[s, 4] y) { i = Mod(x, seven)  y = Gather(table, i) }", TABLE * f32(1 + 2e-7)
    assert judge(model(text), model(text, table=other)).status == "verified"
    other[2001] = 0
    assert judge(model(text), model(text, table=other)).status == "unverified"


def test_rows_come_near_the_support_vectors(judge):
    def machine(coefficients):
        svm = model(
            '(float[n, 2] x) => (float[n, 1] y) { y = ai.onnx.ml.SVMRegressor<kernel_type = "RBF", n_supports = 2, rho = [1.0]>(x) }'
        )
        settings = {
            "coefficients": coefficients,
            "kernel_params": [0.1, 0.0, 3.0],
            "support_vectors": [900.0, 7000.0, 950.0, 7100.0],
        }
        svm.graph.node[0].attribute.extend(helper.make_attribute(*each) for each in settings.items())
        return svm

    assert judge(machine([1.0, 2.0]), machine([2.0, 1.0])).status == "mismatch"
