"""A node on its way from one opset to another."""

from collections.abc import Callable
from typing import Any

from onnx import AttributeProto

from zoosmith.optimizer.files.encode import encode_alone
from zoosmith.optimizer.ir import Function, Model, Node, Value
from zoosmith.optimizer.rewrite import Builder

_CONSTANT_FIELDS = {
    AttributeProto.INT: "value_int",
    AttributeProto.INTS: "value_ints",
    AttributeProto.FLOAT: "value_float",
    AttributeProto.FLOATS: "value_floats",
}


class Unconvertible(Exception):
    """The message says why, as a clause about the node."""


class Draft:
    """Each adapter edits this in turn, and one node is made of it at the end.

    The nodes that an adapter puts around it are built at the final opset, so they need no adapting themselves.
    """

    def __init__(self, node: Node, build: Builder, function: Function | None) -> None:
        self.node = node
        self.build = build
        self.function = function
        self.op = node.op
        self.inputs = list(node.inputs)
        self.attrs = dict(node.attrs)
        self.outputs = list(node.outputs)
        """The values that the new node will stand in for."""
        self.replacements: dict[Value, Value] = {}
        """For outputs that something else computes now."""
        self.afterwards: Callable[[Value], Value] = lambda output: output
        """Makes the old first output of the new one."""

    def setting(self, name: str, default: Any = None) -> Any:
        """An attribute whose value decides how the node is converted."""
        setting = self.attrs.get(name, default)
        if is_reference(setting):
            raise Unconvertible(f"its {name!r} is set by the callers of its function; let functions be inlined")
        return setting

    def take(self, name: str, dtype: int) -> Value | None:
        """Remove an attribute, and return it as a value."""
        setting = self.attrs.pop(name, None)
        if is_reference(setting):
            return self._referenced_value(name, setting)
        return None if setting is None or setting == () else self.build.constant(setting, dtype)

    def of_input_type(self, value: Value) -> Value:
        """A single-precision value in the element type of the first input."""
        x = self.node[0]
        if x.dtype and value.tensor is not None:
            return self.build.constant(value.array, x.dtype)
        if x.dtype:
            return self.build.Cast(value, to=x.dtype)
        if self.build.opset < 15:
            raise Unconvertible("the element type of its input is not known, and CastLike needs opset 15")
        return self.build.CastLike(value, x)

    def realize(self) -> dict[Value, Value]:
        """Make the node. Returns what replaces each of the old outputs."""
        while self.inputs and self.inputs[-1] is None:
            self.inputs.pop()
        new = self.build.raw_node(self.op, self.build.opset, self.inputs, self.attrs, len(self.outputs))
        for old, value in zip(self.outputs, new.outputs):
            if not old.name:
                value.name = ""
        if (proto := self.node.proto) is not None and (proto.doc_string or proto.metadata_props):
            new.proto = encode_alone(new)
            new.proto.doc_string = proto.doc_string
            new.proto.metadata_props.extend(proto.metadata_props)
        results = [self.afterwards(new.output), *new.outputs[1:]]
        if self.function is not None:
            self._spell_out_constants()
        return dict(zip(self.outputs, results)) | self.replacements

    def _referenced_value(self, name: str, reference: AttributeProto) -> Value:
        assert self.function is not None
        if self.build.opset < 12 or not _is_always_set(self.build.model, self.function, reference.ref_attr_name):
            raise Unconvertible(f"its {name!r} is left to the callers of its function; let functions be inlined")
        attrs = {_CONSTANT_FIELDS[reference.type]: reference}
        return self.build.raw_node("Constant", self.build.opset, [], attrs, 1).output

    def _spell_out_constants(self) -> None:
        """A function has no initializers."""
        for node in list(self.build.made):
            for index, value in enumerate(node.inputs):
                if value is not None and value.tensor is not None and value not in self.node.inputs:
                    constant = self.build.raw_node("Constant", self.build.opset, [], {"value": value.tensor}, 1)
                    node.set_input(index, constant.output)


def is_reference(setting: object) -> bool:
    return isinstance(setting, AttributeProto) and bool(setting.ref_attr_name)


def _is_always_set(model: Model, function: Function, name: str) -> bool:
    """A reference to an attribute that a caller leaves out vanishes, and a Constant cannot do without it."""
    if any(default.name == name for default in function.shell.attribute_proto):
        return True
    op = f"{function.shell.domain}::{function.shell.name}"
    calls = (node for graph in model.graphs() for node in graph.nodes if node.op == op)
    return all(name in call.attrs and not is_reference(call.attrs[name]) for call in calls)
