"""Declared shapes that are wrong, and annotations that name values."""

import numpy as np
import onnx
import pytest

from tests.models import all_nodes, assert_same_outputs, feeds, optimize, optimize_unchecked, parse
from zoosmith.optimizer.options import Options

OPSETS = pytest.mark.parametrize("opset", [7, 9, 11, 13, 14, 18, 21, 23])


def obscured(source, result):
    """A Relu whose shape ONNX cannot infer until the graph is simplified."""
    return f"""{result}s = Shape({source})  {result}n = Shape({result}s)  {result}t = Reshape({result}s, {result}n)
        {result}r = Reshape({source}, {result}t)  {result} = Relu({result}r)"""


def finished(text, opset, inputs=None, **weights):
    before = parse(text, opset, **weights)
    onnx.checker.check_model(before, full_check=True)
    result = optimize(before, inputs=inputs)
    assert result.model.graph.output == before.graph.output
    assert optimize_unchecked(result.model).model.SerializeToString() == result.model.SerializeToString()
    return result


@OPSETS
@pytest.mark.parametrize("shape", ["[N]", "[N,3,1]", "[N,4]", ""])
def test_an_output_keeps_a_wrong_shape(opset, shape):
    inputs = [{"x": np.ones((rows, 3), np.float32)} for rows in (0, 2)]
    finished(f"(float[N,3] x) => (float{shape} y) {{ {obscured('x', 'y')} }}", opset, inputs)


@OPSETS
def test_a_right_shape_costs_no_node(opset):
    assert finished(f"(float[N,3] x) => (float[M,3] y) {{ {obscured('x', 'y')} }}", opset).ops == ["Relu"]


@pytest.mark.parametrize("opset", [9, 13, 21])
@pytest.mark.parametrize("text", [
    f"(float x) => (float[2] y) {{ {obscured('x', 'y')} }}",
    f"(float[2] x) => (float[5] y) {{ {obscured('w', 'y')} }}",
    f"(float[N,3] x) => (float[N,1] y, float[N,?] z) {{ {obscured('x', 'y')}  z = Add(y, w) }}",
    f"(float[N,3] x) => (float[N] y, float[N,3] z) {{ {obscured('x', 'y')}  {obscured('x', 'z')} }}",
    f"(float[N,3] x) => (float[N] y, float[N,4] z) {{ {obscured('x', 'y')}  {obscured('x', 'z')} }}",
], ids=["scalar", "constant", "read", "one of two", "both"])  # fmt: skip
def test_other_outputs_with_wrong_shapes(text, opset):
    finished(text, opset, w=(3,))


@OPSETS
@pytest.mark.parametrize("shape", ["[N]", "[N,4]"])
def test_the_branches_of_an_if(opset, shape):
    finished(
        f"""(float[N,3] x, bool c) => (float{shape} y) {{ y = If<
            then_branch = t () => (float{shape} a) {{ {obscured("x", "a")} }},
            else_branch = e () => (float{shape} b) {{ m = Neg(x)  {obscured("m", "b")} }}>(c) }}""",
        opset,
    )


@OPSETS
@pytest.mark.parametrize("shape", ["[2,3]", "[1,3]", "[3]"])
def test_the_body_of_a_loop(opset, shape):
    text = f"""(float[2,3] x, int64 n) => (float[?,?] y, float[?,{shape[1:]} z) {{ {obscured("x", "first")}
        y, z = Loop<body = b (int64 i, bool c, float{shape} v) => (bool d, float{shape} next, float{shape} row) {{
            d = Identity(c)  {obscured("x", "row")}  sum = Add(v, x)  {obscured("sum", "next")} }}>(n, yes, first) }}"""
    inputs = [{"x": np.ones((2, 3), np.float32), "n": np.array(trips)} for trips in (0, 2)]
    finished(text, opset, inputs, yes=True)


@pytest.mark.parametrize("opset", [9, 11, 13, 21])
@pytest.mark.parametrize("shape", ["[3]", "[1]", "[1,3]"])
def test_the_body_of_a_scan(opset, shape):
    text = f"""(float[2,3] x) => (float[?,?] y) {{ {obscured("x", "rows")}
        y = Scan<num_scan_inputs = 1, body = b (float{shape} v) => (float[?] out) {{ {obscured("v", "out")} }}>(rows) }}"""
    before = parse(text, opset)
    onnx.checker.check_model(before, full_check=True)
    result = optimize_unchecked(before).model
    onnx.checker.check_model(result, full_check=True)
    assert_same_outputs(parse(text.replace(f"{shape} v", "[3] v"), opset), result, feeds(before))
    assert optimize_unchecked(result).model == result


def test_a_wrong_rank_with_pinned_inputs():
    text = f"(float[N,3] x) => (float[N] y) {{ {obscured('x', 'y')} }}"
    optimize(text, options=Options(input_shapes={"x": (2, 3)}))


def annotate(graph, **scales):
    for name, scale in scales.items():
        graph.quantization_annotation.add(tensor_name=name).quant_parameter_tensor_names.add(key="SCALE", value=scale)


def scales(graph):
    return {each.tensor_name: each.quant_parameter_tensor_names[0].value for each in graph.quantization_annotation}


@pytest.mark.parametrize(("annotated", "expected"), [
    ({"a": "s", "copy": "t"}, {"a": "s"}),
    ({"b": "s"}, {"y": "s"}),
    ({"b": "s", "y": "t"}, {"y": "t"}),
    ({"x": "s", "a": "absent", "dead": "t"}, {"x": "s"}),
])  # fmt: skip
def test_quantization_annotations_follow_their_values(annotated, expected):
    text = (
        "(float[2] x) => (float[2] y) { a = Sin(x)  copy = Identity(a)  dead = Neg(a)  b = Cos(copy)  y = Identity(b) }"
    )
    model = parse(text, s=(1,), t=(1,))
    annotate(model.graph, **annotated)
    result = optimize(model).model
    assert scales(result.graph) == expected
    assert {tensor.name for tensor in result.graph.initializer} == set(expected.values())
    assert optimize_unchecked(result).model == result


def test_quantization_annotations_in_and_around_bodies():
    model = parse(
        """(float[2] x, bool c) => (float[2] y) { y = If<
            then_branch = t () => (float[2] r) <float s = {2}> { a = Mul(x, w)  r = Sin(a) },
            else_branch = e () => (float[2] r) <float s = {3}> { a = Cos(x)  r = Sin(a) }>(c) }""",
        w=(2,),
        scale=(1,),
    )
    annotate(model.graph, w="scale")
    for branch in model.graph.node[0].attribute:
        annotate(branch.g, a="s")
    graph = optimize(model).model.graph
    assert scales(graph) == {"w": "scale"}
    assert {tensor.name for tensor in graph.initializer} == {"w", "scale"}
    for branch in graph.node[0].attribute:
        assert scales(branch.g) == {branch.g.node[0].output[0]: branch.g.initializer[0].name}


def test_sharding_follows_the_operands_of_its_node():
    model = parse("(float[2] x) => (float[2] y) { a = Identity(x)  b = Add(a, w)  y = Identity(b) }", 23, w=(2,))
    model.configuration.add(name="pair", num_devices=2)
    configuration = model.graph.node[1].device_configurations.add(configuration_id="pair")
    for name in ("a", "w", "b"):
        configuration.sharding_spec.add(tensor_name=name, device=[0, 1])
    (node,) = all_nodes(optimize(model).model.graph)
    assert [spec.tensor_name for spec in node.device_configurations[0].sharding_spec] == ["x", "w", "y"]
