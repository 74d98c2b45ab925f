"""A generated run is bounded in time and memory."""

import os
import signal

import numpy as np
import psutil
import pytest

from zoosmith.optimizer.verify.isolation import Isolated
from zoosmith.optimizer.verify.refusals import Refusal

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


def test_one_kernel_that_does_not_end(judge, impatient):
    text = """(float[1, 1, 4, 4] x) => (float[1, 1, ?, ?] y) {
        m = ReduceMax<keepdims = 0>(x)  z = Sub(m, m)  c = Cast<to = 7>(z)  r = Add(c, times)  t = Tile(x, r)  y = MaxPool<kernel_shape = [500, 500]>(t) }"""
    assert "it did not end within" in judge(text, weights={"times": np.int64([1, 1, 400, 400])}).reason


def test_strings_that_keep_growing(judge, monkeypatch):
    monkeypatch.setattr("zoosmith.optimizer.verify.inputs.search._LEAST_MEMORY", 32 << 20)
    text = """(string[1] x) => (string[1] y) {
        y = Loop("", yes, x) <body = turn (int64 i, bool go, string[1] u) => (bool on, string[1] v) { on = Identity(go)  v = StringConcat(u, u) }> }"""
    assert "it takes more memory than" in judge(text, opset=20, weights=C).reason


def test_a_kernel_that_crashes_on_an_empty_selection(judge):
    text = """(float[n, 3, 4] x) => (float[?, 3, 3] y) {
        r = ReduceMax<axes = [1, 2], keepdims = 0>(x)  g = Greater(r, two)  k = Compress<axis = 0>(x, g)  y = Einsum<equation = "bsd,btd->bst">(k, k) }"""
    children = psutil.Process().children()
    assert judge(text, weights=C).status == "verified"
    assert [child for child in psutil.Process().children() if child not in children] == []  # earlier ones may end


def test_a_session_starts_again_after_a_crash():
    session = Isolated(lambda: lambda number: number or os.kill(os.getpid(), signal.SIGFPE), None)
    with pytest.raises(Refusal, match="it crashes ONNX Runtime"):
        session.ask(0, 10)
    assert session.ask(7, 10) == 7


def test_an_ordinary_model_takes_no_process(judge, monkeypatch):
    monkeypatch.setattr(os, "fork", None)
    assert (
        judge(
            "(float[n, 4] x) => (float[?] y) { s = Size(x)  u = Unsqueeze(s, first)  y = Reshape(x, u) }",
            weights={"first": [0]},
        ).status
        == "verified"
    )
