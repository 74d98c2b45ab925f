"""Small models in ONNX text, and the judgement of what the optimizer makes of them."""

import faulthandler
import itertools
import os
import re
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

from zoosmith.optimizer.driver.pipeline import Pipeline, run_pass
from zoosmith.optimizer.files.reading import load
from zoosmith.optimizer.files.writing import save
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.runtime.sessions import open_session

PASSES = Pipeline.of().passes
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


def _required_inputs(model):
    constants = {tensor.name for tensor in model.graph.initializer} if model.ir_version < 4 else ()
    return [value for value in model.graph.input if value.name not in constants]


def _feed(model, rng, size_of):
    feed = {}
    for value in _required_inputs(model):
        tensor = value.type.tensor_type
        shape = [size_of(value.name, dim.dim_param) if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        data = rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(0, 2, shape)
        feed[value.name] = np.asarray(data).astype(dtype)
    return feed


def _named_axes(model):
    declared = ((value.name, value.type.tensor_type.shape.dim) for value in _required_inputs(model))
    return [(name, dim.dim_param) for name, dims in declared for dim in dims if dim.dim_param]


def feeds(model, sizes=(1, 2, 3, 5)):
    """Seeded inputs, with each named dimension at each of the sizes."""
    rng, names = np.random.default_rng(0), sorted({dim for _, dim in _named_axes(model)})
    choices = list(itertools.product(sizes, repeat=len(names)))
    for choice in choices * max(1, 4 // len(choices)):
        yield _feed(model, rng, lambda _, dim, choice=choice: choice[names.index(dim)])


def odd_feeds(model, equal, sizes):
    """Each dimension at each of the sizes while the others are 2: in all inputs that name it, and in each alone."""
    rng, axes = np.random.default_rng(0), _named_axes(model)
    groups = [{axis for axis in axes if axis[1] == dim} for dim in dict.fromkeys(dim for _, dim in axes)]
    choices = list(itertools.product(groups, sizes))
    # Not 0 for one alone: a Concat then leaves part of its result unwritten.
    choices += [({axis}, n) for axis in axes for n in sizes if n and axis[1] not in equal and {axis} not in groups]
    for group, size in choices:
        yield _feed(model, rng, lambda *axis, group=group, size=size: size if axis in group else 2)


def without_dimension_names(model):
    """The runtime plans its buffers by them, and then refuses some sizes that the graph itself takes."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for value in (*model.graph.input, *model.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            dim.ClearField("dim_param")
    return model


def listed_feeds(text, model):
    """Those of a case's `# feed:` lines."""
    rng = np.random.default_rng(0)
    names = {"np": np, "normal": lambda *shape: rng.standard_normal(shape)}
    types = {v.name: helper.tensor_dtype_to_np_dtype(v.type.tensor_type.elem_type) for v in model.graph.input}
    listed = (eval(f"dict({line})", names) for line in re.findall(r"^# feed: (.*)$", text, re.MULTILINE))
    return [{name: np.asarray(data).astype(types[name]) for name, data in feed.items()} for feed in listed]


def _crashes(session, feed):
    """Some of the runtime's kernels divide by the size of an empty input."""
    if not (child := os.fork()):
        try:
            faulthandler.disable()
            session.run(None, feed)
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] != 0


def assert_same_outputs(before, after, inputs, may_refuse=False):
    """With `may_refuse`, only the inputs that the original accepts count."""
    if may_refuse:
        before, after = map(without_dimension_names, (before, after))
    original = open_session(before.SerializeToString(), optimize=False)
    result = open_session(after.SerializeToString(), optimize=False)
    for feed in inputs:
        if may_refuse and not all(data.size for data in feed.values()) and _crashes(original, feed):
            continue
        try:
            answers = original.run(None, feed)
        except Exception:
            if may_refuse:
                continue
            raise
        for expected, actual in zip(answers, result.run(None, feed), strict=True):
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
        history = Pipeline.of(options.plugins).run(lambda pass_: run_pass(live, pass_, options), options)
        assert all(stats.converged for stats in history)
        save(live, target)
        return Result(onnx.load(target), sum((Counter(stats.rule_counts) for stats in history), Counter()))


def optimize(model, opset=17, *, options=None, sizes=(1, 2, 3, 5), inputs=None, equal="", **weights):
    """Optimize a model or its text, and assert that the result is valid, keeps its interface and computes the same.

    Dimensions that share a name are tried apart too, but for those that are `equal`. So are empty inputs.
    """
    options = replace(options or Options(), equal_dims=frozenset(equal.split()))
    before = parse(model, opset, **weights) if isinstance(model, str) else model
    result = optimize_unchecked(before, options)
    onnx.checker.check_model(result.model, full_check=True)
    assert [value.name for value in result.model.graph.output] == [value.name for value in before.graph.output]
    assert_same_outputs(before, result.model, inputs or feeds(result.model, sizes))
    if not inputs:
        has_attention = "Attention" in result.ops  # the runtime's kernel refuses empty inputs
        odd = odd_feeds(result.model, equal.split(), sizes=(1, 3) if has_attention else (0, 1, 3))
        assert_same_outputs(before, result.model, odd, may_refuse=True)
    return result
