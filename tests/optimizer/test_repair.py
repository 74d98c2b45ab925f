"""The repair loop, with rules that are wrong on purpose."""

import json
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import onnx
import onnx.parser
import pytest

from tests.models import parse
from zoosmith.optimizer.driver import pipeline
from zoosmith.optimizer.driver.standalone import optimize_file
from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.ir.tensor import derive
from zoosmith.optimizer.options import Checks, Options
from zoosmith.optimizer.rewrite import rule, sweep
from zoosmith.optimizer.verify import verify

MODEL = """(float[n, 4] x) => (float[n, 4] y) {
    same = Identity(x)  p = MatMul(same, w)  c = Cos(p)  a = Abs(c)  t = Tan(a)  s = Sinh(t)  q = MatMul(s, w)  y = Atan(q)
}"""


@rule("Abs", exact=True, may_add_nodes=True)
def spell_abs_as_max(build, node):
    return build.Max(node[0], build.Neg(node[0]))


@rule("Cos", exact=True)
def take_cos_for_sin(build, node):
    return build.Sin(node[0])


@rule("Sinh")
def take_sinh_for_cosh(build, node):
    return build.Cosh(node[0])


@rule("Tan")
def trip_over_tan(node):
    return node.inputs[7]


@rule("Tan")
def give_cos_two_inputs(build, node):
    return build.raw_node("Cos", 17, [node[0], node[0]], {}, 1).output


@rule("Cos", when=lambda node: node.attrs["absent"])
def trip_before_starting(node):
    return None


@rule("Atan", may_add_nodes=True, may_add_weights=True)
def add_uncomputable_weight(build, node):
    weight = derive(onnx.TensorProto.FLOAT, (8192,), lambda: np.zeros(3), [])
    return build.Add(build.Sinh(node[0]), build.Gather(build.constant(weight), build.Size(node[0])))


@pytest.fixture
def optimize_with(tmp_path, tmp_path_factory, monkeypatch):
    """Optimize with a plugin of these steps."""
    monkeypatch.syspath_prepend(tmp_path_factory.mktemp("plugins"))
    monkeypatch.setitem(sys.modules, "steps", steps_module := ModuleType("steps"))

    def optimize_with(*steps, checks=Checks()):  # noqa: B008
        vars(steps_module).update({step.name: step for step in steps})
        Path(sys.path[0], "meddle.py").write_text(f"from steps import {', '.join(step.name for step in steps)}")
        onnx.save(parse(MODEL, w=(4, 4)), tmp_path / "in.onnx")
        return optimize_file(tmp_path / "in.onnx", tmp_path / "out.onnx", Options(plugins=("meddle",)), checks)[0]

    yield optimize_with
    sys.modules.pop("meddle", None)


def ops(model):
    return [node.op_type for node in model.graph.node]


def test_a_wrong_rule_is_found_and_left_out(optimize_with, tmp_path):
    outcome = optimize_with(spell_abs_as_max, take_cos_for_sin)
    (repair,) = outcome.repairs
    assert (repair.pass_name, repair.rule, outcome.verdict.status) == ("meddle", "take_cos_for_sin", "verified")
    assert repair.reason.startswith("y differs")
    assert ops(onnx.parser.parse_model(repair.reproducer)) == ["Cos"]
    assert verify(tmp_path / "in.onnx", tmp_path / "out.onnx").status == "verified"
    assert any(stats.rule_counts.get("spell_abs_as_max") for stats in outcome.passes)
    assert "Identity" not in ops(onnx.load(tmp_path / "out.onnx"))
    assert json.loads((tmp_path / "out.onnx.report.json").read_text())["repairs"][0]["rule"] == "take_cos_for_sin"


def test_two_wrong_rules_around_a_sound_one(optimize_with):
    outcome = optimize_with(take_sinh_for_cosh, spell_abs_as_max, take_cos_for_sin)
    assert [repair.rule for repair in outcome.repairs] == ["take_sinh_for_cosh", "take_cos_for_sin"]
    assert outcome.is_publishable


def test_a_result_that_does_not_load(optimize_with):
    (repair,) = optimize_with(give_cos_two_inputs, spell_abs_as_max).repairs
    assert repair.rule == "give_cos_two_inputs"
    assert repair.reason.startswith("the result does not run")


@pytest.mark.parametrize("checks", [Checks(), None])
def test_a_rule_that_raises(optimize_with, tmp_path, checks):
    (repair,) = optimize_with(spell_abs_as_max, trip_over_tan, checks=checks).repairs
    assert (repair.rule, repair.reason) == ("trip_over_tan", "IndexError: list index out of range")
    assert ops(onnx.parser.parse_model(repair.reproducer)) == ["Tan"]
    assert verify(tmp_path / "in.onnx", tmp_path / "out.onnx").status == "verified"


def test_a_rule_whose_test_raises(optimize_with):
    outcome = optimize_with(trip_before_starting)
    assert ([repair.rule for repair in outcome.repairs], outcome.is_publishable) == (["trip_before_starting"], True)


@pytest.mark.parametrize("checks", [Checks(), None])
def test_a_weight_that_fails_as_it_is_written(optimize_with, tmp_path, checks):
    (repair,) = optimize_with(spell_abs_as_max, add_uncomputable_weight, checks=checks).repairs
    assert verify(tmp_path / "in.onnx", tmp_path / "out.onnx").status == "verified"
    assert repair.rule == "add_uncomputable_weight"
    assert repair.reason.startswith("the result cannot be written: ValueError")


def test_a_fault_that_cannot_be_left_out_writes_nothing(optimize_with, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "_ESSENTIAL", pipeline._ESSENTIAL | {"take_cos_for_sin", "meddle"})
    outcome = optimize_with(take_cos_for_sin)
    assert (outcome.verdict.status, outcome.repairs) == ("mismatch", [])
    assert [file.name for file in tmp_path.iterdir()] == ["in.onnx"]


def test_an_error_that_cannot_be_left_out(optimize_with, monkeypatch):
    @sweep
    def stumble(rewriter):
        raise KeyError("x")

    monkeypatch.setattr(pipeline, "_ESSENTIAL", pipeline._ESSENTIAL | {"stumble", "meddle"})
    with pytest.raises(ModelError, match="rule stumble failed: KeyError"):
        optimize_with(stumble)
