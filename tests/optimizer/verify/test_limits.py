"""A generated run is bounded in time and memory."""

import numpy as np
import pytest

f32 = np.float32
ENDLESS = """(float[n] x) => (float[n] y) {
    y = Loop("", yes, x) <body = turn (int64 i, bool go, float[n] u) => (bool on, float[n] v) {
        v = Sin(u)  m = ReduceMax<keepdims = 0>(v)  on = Less(m, two) }> }"""
C = {"yes": np.array(True), "two": f32(2)}


@pytest.fixture
def impatient(monkeypatch):
    for module in ("inputs.search", "cases"):
        monkeypatch.setattr(f"zoosmith.optimizer.verify.{module}._LEAST_SECONDS", 0.2)


def test_a_loop_that_does_not_end(judge, impatient):
    verdict = judge(ENDLESS, weights=C)
    assert verdict.status == "unverified"
    assert "it did not end within" in verdict.reason


def test_a_result_that_does_not_end(judge, impatient):
    verdict = judge(ENDLESS.replace("Less", "Greater"), ENDLESS, weights=C)
    assert verdict.status == "mismatch"
    assert "it did not end within" in verdict.reason


def test_a_size_that_comes_from_the_data(judge):
    text = """(float[1] x) => (float[1] y) {
        c = Cos(x)  a = Add(c, two)  k = Mul(a, many)  n = Cast<to = 7>(k)  z = ConstantOfShape(n)  y = ReduceSum(z) }"""
    assert "it takes more memory than" in judge(text, weights=C | {"many": f32(1e9)}).reason


def test_a_declared_size_that_no_machine_holds(judge):
    verdict = judge(f"(float[{2**62}, 4] x) => (float[{2**62}, 4] y) {{ y = Relu(x) }}")
    assert verdict.status == "unverified"
    assert "more memory than this machine has" in verdict.reason
