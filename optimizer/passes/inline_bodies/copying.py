"""Copies of a body's nodes, for the place of the node that runs it."""

from collections.abc import Mapping
from typing import Any

from onnx import AttributeProto, GraphProto, helper

from zoosmith.optimizer.ir import Graph, Value
from zoosmith.optimizer.rewrite import Builder


def copy_body(
    build: Builder, body: Graph, inputs: Mapping[Value, Value | None], arguments: Mapping[str, Any] = {}
) -> list[Value | None]:
    """Returns the copy's results. `arguments` are the attributes that a function's nodes refer to."""
    return _Copier(build, arguments).copy(body, inputs, build.root.graph)


def has_sparse_initializers(body: Graph) -> bool:
    """Those cannot be copied."""
    return any(graph.shell.sparse_initializer for graph in body.graphs())


class _Copier:
    def __init__(self, build: Builder, arguments: Mapping[str, Any]) -> None:
        self.build = build
        self.arguments = arguments
        self.copies: dict[Value, Value | None] = {}
        """A value that is not here comes from outside the body, and stays what it is."""

    def copy(self, source: Graph, inputs: Mapping[Value, Value | None], target: Graph) -> list[Value | None]:
        build, model = self.build, self.build.model
        self.copies.update({value: build.constant(tensor) for value, tensor in source.initializers.items()})
        self.copies.update(inputs)
        for node in source.nodes:
            domain = node.op.rpartition("::")[0]
            if domain not in model.opsets:
                model.shell.opset_import.append(helper.make_opsetid(domain, node.opset))
            settings = ((name, self._setting(setting)) for name, setting in node.attrs.items())
            attrs = {name: setting for name, setting in settings if setting is not None}
            operands = [value and self.copies.get(value, value) for value in node.inputs]
            copy = build.raw_node(node.op, model.opsets[domain], operands, attrs, len(node.outputs), graph=target)
            copy.overload = node.overload
            for old, new in zip(node.outputs, copy.outputs):
                self.copies[old] = new
                new.name = old.name and new.name
        return [self.copies.get(value, value) for value in source.outputs]

    def _setting(self, setting: Any) -> Any:
        if isinstance(setting, AttributeProto) and setting.ref_attr_name:
            return self.arguments.get(setting.ref_attr_name)
        if not isinstance(setting, Graph):
            return setting
        body = Graph(GraphProto(name=setting.shell.name, input=setting.shell.input, output=setting.shell.output), None)
        body.inputs = [Value(self.build.model.fresh_name(value.name)) for value in setting.inputs]
        body.returns.set_inputs(self.copy(setting, dict(zip(setting.inputs, body.inputs)), body))
        return body
