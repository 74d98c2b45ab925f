import json

import onnx
import pytest
from click.testing import CliRunner

from tests.models import parse
from zoosmith.cli import main
from zoosmith.optimizer.profiling.attribution import Attributed, attribute
from zoosmith.optimizer.profiling.comparison import scaled
from zoosmith.optimizer.runtime.profiles import Kernel

MODEL = """(float[N,8,16,16] x) => (float[N,8,16,16] y) {
    c = Conv<pads=[1,1,1,1]>(x, w)  scaled = Mul(c, k)  a = Sin(scaled)  b = Cos(scaled)  y = Sub(a, b)
}"""


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(MODEL, w=(8, 8, 3, 3), k=(8, 1, 1)), "in.onnx")


def zoosmith(line, status=0):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def kernels(rows):
    return {row["name"]: row["kernels"] for row in rows}


def test_kernels_are_counted_after_the_runtimes_fusions():
    found = json.loads(zoosmith("profile in.onnx --json"))
    operators = kernels(found["operators"])
    assert (operators["Conv"], operators["Sin"], "Mul" in operators) == ([1], [1], False)
    assert kernels(found["nodes"])["c"] == [1]
    assert found["inputs"] == {"x": [1, 8, 16, 16]}


def test_a_fused_integer_product_does_not_count_for_the_mul_before_it():
    text = """(float[4,4] x, uint8[4,4] w) => (int32[4,4] y) {
        [square] m = Mul(x, x)  [quantize] q, s, z = DynamicQuantizeLinear(m)  [product] y = MatMulInteger(q, w)
    }"""
    (found,) = attribute([Kernel("product", "DynamicQuantizeMatMul", 1.0)], parse(text).graph.node, {})
    assert found.node == "product"


def test_a_results_kernels_count_for_the_originals_nodes():
    zoosmith("optimize in.onnx -o out.onnx")
    found = json.loads(zoosmith("profile in.onnx out.onnx --json"))
    nodes = kernels(found["nodes"])
    assert [before - after for name, (before, after) in nodes.items() if name.split()[0] in ("c", "scaled")] == [0]
    assert all(before for before, _ in nodes.values())
    assert list(map(sum, zip(*nodes.values()))) == list(map(sum, zip(*kernels(found["operators"]).values())))
    assert "others" in zoosmith("profile in.onnx out.onnx --top 1")


def test_a_model_that_takes_other_inputs_is_named():
    onnx.save(parse("(float[N] z) => (float[N] y) { y = Neg(z) }"), "other.onnx")
    assert "other.onnx does not run" in zoosmith("profile in.onnx other.onnx", 1)


def test_each_table_adds_up_to_the_time_of_a_run():
    found = json.loads(zoosmith("profile in.onnx in.onnx --json"))
    for rows in (found["operators"], found["nodes"]):
        assert list(map(sum, zip(*(row["seconds"] for row in rows)))) == pytest.approx(found["seconds"])


@pytest.mark.parametrize(
    ("profiled", "measured", "shown"),
    [([11, 2, 2], 12, [10, 1, 1]), ([1002, 3002], 2000, [500, 1500]), ([1, 3], 8, [2, 6]), ([0, 0], 4, [2, 2])],
)
def test_the_profilers_own_cost_is_taken_from_each_kernel(profiled, measured, shown):
    found = scaled([Attributed(Kernel("a", "Sin", each / 1e6), "a") for each in profiled], measured / 1e6)
    assert [each.kernel.seconds * 1e6 for each in found] == pytest.approx(shown)


@pytest.mark.parametrize("name", ["y", 'a "b"', "a\\x"], ids=["another node's output", "quotes", "backslash"])
def test_a_node_may_have_any_name(name):
    model = parse("(float[4] x) => (float[4] y) { a = Sin(x)  y = Cos(a) }")
    model.graph.node[0].name = name
    onnx.save(model, "named.onnx")
    assert kernels(json.loads(zoosmith("profile named.onnx --json"))["nodes"])[name] == [1]
