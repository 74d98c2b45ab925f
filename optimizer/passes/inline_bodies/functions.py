"""Calls of local functions."""

from typing import Any

from onnx import AttributeProto, GraphProto, helper

from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.ir import Function, Graph, Model, Node, Value
from zoosmith.optimizer.ir.limits import MAX_NESTING, check_node_count
from zoosmith.optimizer.ir.signature import plain_attribute, signature
from zoosmith.optimizer.ir.tensor import InlineTensor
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
        if call.is_live and rewriter.rewrite(call, _Inliner(functions[call.callee], call).inline):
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
    has_sparse = any(graph.shell.sparse_initializer for graph in function.body.graphs())
    return function.shell.domain not in _RUNTIME_DOMAINS and not has_sparse


def _inlined_size(graph: Graph, functions: dict[Any, Function], sizes: dict[Any, int], depth: int) -> int:
    if depth > MAX_NESTING:
        raise ModelError(f"local functions call themselves, or one another more than {MAX_NESTING} deep")
    for key in {node.callee for node in graph.walk()} & functions.keys() - sizes.keys():
        sizes[key] = _inlined_size(functions[key].body, functions, sizes, depth + 1)
    return sum(sizes.get(node.callee, 1) for node in graph.walk())


def _default(proto: AttributeProto) -> Any:
    return InlineTensor(proto.t) if proto.type == AttributeProto.TENSOR else plain_attribute(proto)


class _Inliner:
    def __init__(self, function: Function, call: Node) -> None:
        self.function = function
        self.call = call
        self.arguments = {proto.name: _default(proto) for proto in function.shell.attribute_proto} | call.attrs
        self.copies: dict[Value, Value | None] = dict.fromkeys(function.body.inputs)
        self.copies.update(zip(function.body.inputs, call.inputs))

    def inline(self, build: Builder) -> list[Value | None] | None:
        if self.call.bodies or any(isinstance(a, AttributeProto) and a.HasField("g") for a in self.arguments.values()):
            return None  # a graph passed as an attribute reads values of the place where it was written
        self._copy_nodes(build, self.function.body, self.call.graph)
        return [self.copies[value] for value in self.function.body.outputs]

    def _copy_nodes(self, build: Builder, source: Graph, target: Graph) -> None:
        model = build.model
        for node in source.nodes:
            domain = node.op.rpartition("::")[0]
            if domain not in model.opsets:
                model.shell.opset_import.append(helper.make_opsetid(domain, node.opset))
            settings = ((name, self._setting(build, setting)) for name, setting in node.attrs.items())
            attrs = {name: setting for name, setting in settings if setting is not None}
            inputs = [value and self.copies[value] for value in node.inputs]
            copy = build.raw_node(node.op, model.opsets[domain], inputs, attrs, len(node.outputs), graph=target)
            copy.overload = node.overload
            for old, new in zip(node.outputs, copy.outputs):
                self.copies[old] = new
                new.name = old.name and new.name

    def _setting(self, build: Builder, setting: Any) -> Any:
        if isinstance(setting, AttributeProto) and setting.ref_attr_name:
            return self.arguments.get(setting.ref_attr_name)
        if not isinstance(setting, Graph):
            return setting
        body = Graph(GraphProto(name=setting.shell.name, input=setting.shell.input, output=setting.shell.output), None)
        body.inputs = [Value(build.model.fresh_name(value.name)) for value in setting.inputs]
        self.copies.update({value: build.constant(tensor) for value, tensor in setting.initializers.items()})
        self.copies.update(zip(setting.inputs, body.inputs))
        self._copy_nodes(build, setting, body)
        body.returns.set_inputs([self.copies[value] for value in setting.outputs])
        return body
