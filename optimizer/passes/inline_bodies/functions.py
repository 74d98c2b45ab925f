"""Calls of local functions."""

from functools import partial
from typing import Any

from onnx import AttributeProto

from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.ir import Function, Graph, Model, Node, Value
from zoosmith.optimizer.ir.limits import MAX_NESTING, check_node_count
from zoosmith.optimizer.ir.signature import plain_attribute, signature
from zoosmith.optimizer.ir.tensor import InlineTensor
from zoosmith.optimizer.passes.inline_bodies.copying import copy_body, has_sparse_initializers
from zoosmith.optimizer.rewrite import Builder, Rewriter, sweep

# A runtime with a kernel for one of these uses it, and not the function that the model gives as a fallback.
_RUNTIME_DOMAINS = frozenset({"", "ai.onnx", "ai.onnx.ml", "com.microsoft"})


@sweep
def inline_functions(rewriter: Rewriter) -> None:
    """A call of a local function is its body, with the call's inputs and attributes filled in."""
    model = rewriter.model
    functions = {function.key: function for function in model.functions if _can_inline(function, model)}
    if not functions:
        return
    check_node_count(_inlined_size(model.graph, functions, {}, 0))
    calls = [node for node in model.order if node.callee in functions]
    while calls:
        call = calls.pop()
        if call.is_live and rewriter.rewrite(call, partial(_inlined, function=functions[call.callee], call=call)):
            calls += [node for node in rewriter.build.made if node.callee in functions]


def _can_inline(function: Function, model: Model) -> bool:
    """Its operators must mean the same at the model's opsets."""
    opsets = model.opsets
    for node in function.body.walk():
        theirs = opsets.get(node.op.rpartition("::")[0], node.opset)
        if theirs != node.opset:
            own, other = signature(node.op, node.opset), signature(node.op, theirs)
            if own is None or other is None or own.since != other.since:
                return False
    return function.shell.domain not in _RUNTIME_DOMAINS and not has_sparse_initializers(function.body)


def _inlined_size(graph: Graph, functions: dict[Any, Function], sizes: dict[Any, int], depth: int) -> int:
    if depth > MAX_NESTING:
        raise ModelError(f"local functions call themselves, or one another more than {MAX_NESTING} deep")
    for key in {node.callee for node in graph.walk()} & functions.keys() - sizes.keys():
        sizes[key] = _inlined_size(functions[key].body, functions, sizes, depth + 1)
    return sum(sizes.get(node.callee, 1) for node in graph.walk())


def _default(proto: AttributeProto) -> Any:
    return InlineTensor(proto.t) if proto.type == AttributeProto.TENSOR else plain_attribute(proto)


def _inlined(build: Builder, function: Function, call: Node) -> list[Value | None] | None:
    arguments = {proto.name: _default(proto) for proto in function.shell.attribute_proto} | call.attrs
    if call.bodies or any(isinstance(a, AttributeProto) and a.HasField("g") for a in arguments.values()):
        return None  # a graph passed as an attribute reads values of the place where it was written
    inputs = dict.fromkeys(function.body.inputs) | dict(zip(function.body.inputs, call.inputs))
    return copy_body(build, function.body, inputs, arguments)
