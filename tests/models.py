"""Small models in ONNX text, and the judgement of what the optimizer makes of them."""

import itertools
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

from optimizer.files import load, save
from optimizer.options import Options
from optimizer.pipeline import run_pass, run_pipeline
from optimizer.runtime import open_session

TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-9}


def parse(text, opset=17, **weights):
    """`text` is a graph, with or without the model's header. A weight is an array, or a shape to fill at random."""
    if not text.lstrip().startswith(("<", "#")):
        ir_version = max(8, helper.find_min_ir_version_for([helper.make_opsetid("", opset)]))
        text = f'<ir_version: {ir_version}, opset_import: ["" : {opset}]> test {text}'
    model = onnx.parser.parse_model(text)
    rng = np.random.default_rng(1)
    for name, weight in weights.items():
        array = rng.uniform(0.3, 1.2, weight).astype(np.float32) if isinstance(weight, tuple) else np.asarray(weight)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def feeds(model, sizes=(1, 2, 3, 5)):
    """Seeded inputs, with each named dimension at each of the sizes."""
    rng = np.random.default_rng(0)
    inputs = model.graph.input
    if model.ir_version < 4:
        inputs = [value for value in inputs if value.name not in {tensor.name for tensor in model.graph.initializer}]
    names = sorted({dim.dim_param for value in inputs for dim in value.type.tensor_type.shape.dim} - {""})
    choices = list(itertools.product(sizes, repeat=len(names)))
    for choice in choices * max(1, 4 // len(choices)):
        chosen, feed = dict(zip(names, choice)), {}
        for value in inputs:
            tensor = value.type.tensor_type
            shape = [chosen.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            data = rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(0, 2, shape)
            feed[value.name] = np.asarray(data).astype(dtype)
        yield feed


def assert_same_outputs(before, after, inputs):
    original = open_session(before.SerializeToString(), optimize=False)
    result = open_session(after.SerializeToString(), optimize=False)
    for feed in inputs:
        for expected, actual in zip(original.run(None, feed), result.run(None, feed), strict=True):
            for a, b in zip(expected, actual, strict=True) if isinstance(expected, list) else [(expected, actual)]:
                assert (b.shape, b.dtype) == (a.shape, a.dtype)
                if tolerance := TOLERANCES.get(a.dtype.name):
                    np.testing.assert_allclose(b, a, tolerance, tolerance)
                else:
                    np.testing.assert_array_equal(b, a)


@dataclass
class Result:
    model: onnx.ModelProto
    fired: Counter
    """How often each rule applied."""

    @property
    def ops(self):
        return [node.op_type for node in all_nodes(self.model.graph)]

    def node(self, op):
        (found,) = (node for node in all_nodes(self.model.graph) if node.op_type == op)
        return found

    def attribute(self, op, name):
        return helper.get_node_attr_value(self.node(op), name)

    def operand(self, op, index):
        name = self.node(op).input[index]
        return next(numpy_helper.to_array(tensor) for tensor in self.model.graph.initializer if tensor.name == name)


def optimize_unchecked(model, options=None):
    options = options or Options()
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.onnx"), Path(folder, "out.onnx")
        onnx.save(model, source)
        live = load(source)
        history = run_pipeline(lambda pass_: run_pass(live, pass_, options), options)
        save(live, target)
        return Result(onnx.load(target), sum((Counter(stats.rule_counts) for stats in history), Counter()))


def optimize(model, opset=17, *, options=None, sizes=(1, 2, 3, 5), inputs=None, **weights):
    """Optimize a model or its text, and assert that the result is valid, keeps its interface and computes the same."""
    before = parse(model, opset, **weights) if isinstance(model, str) else model
    result = optimize_unchecked(before, options)
    onnx.checker.check_model(result.model, full_check=True)
    assert [value.name for value in result.model.graph.output] == [value.name for value in before.graph.output]
    assert_same_outputs(before, result.model, inputs or feeds(result.model, sizes))
    return result
