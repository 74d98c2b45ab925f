"""From protobuf messages to the live graph."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.files.checksums import Checksums
from zoosmith.optimizer.files.skeleton import THIS_FILE, attribute_tensors, reference_of, require_text, sparse_parts
from zoosmith.optimizer.ir import Function, Graph, Model, Node, Tensor, Value
from zoosmith.optimizer.ir.limits import check_nesting, check_node_count
from zoosmith.optimizer.ir.model import imported_opsets
from zoosmith.optimizer.ir.signature import plain_attribute
from zoosmith.optimizer.ir.tensor import InlineTensor, StoredTensor

Locate = Callable[[str], Path]
"""Finds the file that an external-data location names."""
Scope = dict[str, Value]

_DTYPES = frozenset(TensorProto.DataType.values()) - {TensorProto.UNDEFINED}


def decode(proto: ModelProto, locate: Locate) -> Model:
    """The messages are taken apart, and what is left of them becomes the shells of the model and its graphs."""
    decoder = _Decoder(locate, proto.ir_version)
    graph = decoder.graph(proto.graph, imported_opsets(proto), None, [])
    functions = [decoder.function(function) for function in proto.functions]
    proto.ClearField("graph")
    proto.ClearField("functions")
    model = Model(proto, graph, functions, has_external_data=bool(decoder.files.keys() - {THIS_FILE}))
    model.serial = decoder.node_count
    return model


class _Decoder:
    def __init__(self, locate: Locate, ir_version: int) -> None:
        self.locate = locate
        self.ir_version = ir_version
        self.files: dict[str, tuple[Path, int]] = {}
        self.checksums = Checksums()
        self.node_count = 0

    def function(self, proto: FunctionProto) -> Function:
        body = GraphProto(
            input=[ValueInfoProto(name=name) for name in proto.input],
            output=[ValueInfoProto(name=name) for name in proto.output],
            node=proto.node,
        )
        proto.ClearField("node")
        for default in proto.attribute_proto:
            self._take_in(attribute_tensors(default))
        return Function(proto, self.graph(body, imported_opsets(proto), None, []))

    def graph(self, proto: GraphProto, opsets: dict[str, int], owner: Node | None, outer: list[Scope]) -> Graph:
        check_nesting(len(outer))
        check_node_count(self.node_count + len(proto.node))
        graph = Graph(proto, owner)
        graph.inputs = [Value(declared.name) for declared in proto.input]
        scope = {value.name: value for value in graph.inputs}
        scope |= {sparse.values.name: Value(sparse.values.name) for sparse in proto.sparse_initializer}
        self._take_in(sparse_parts(proto.sparse_initializer))
        self._initializers(graph, scope)
        scopes = [scope, *outer]

        # All outputs first: ONNX Runtime accepts nodes in any order.
        for node_proto in proto.node:
            graph.nodes[self._node(node_proto, graph, opsets, scope)] = None
        require_text([*scope, *(node.name for node in graph.nodes), *(node.op for node in graph.nodes)])
        for node in graph.nodes:
            assert node.proto is not None
            node.set_inputs([scope.get(name) or _look_up(name, scopes, node) for name in node.proto.input[:]])
            for attribute in node.proto.attribute[:]:
                node.attrs[attribute.name] = self._attribute(attribute, node, opsets, scopes)
        graph.returns.set_inputs([_look_up(declared.name, scopes, None) for declared in proto.output])
        proto.ClearField("node")
        proto.ClearField("initializer")
        return graph

    def _initializers(self, graph: Graph, scope: Scope) -> None:
        for proto in graph.shell.initializer:
            name, tensor = proto.name, self._tensor(proto)
            value = scope.get(name)
            if value is None:
                value = scope[name] = Value.constant(name, tensor)
            elif self.ir_version < 4:  # then every initializer had to be an input too, and none was overridable
                value.become_constant(tensor)
            elif value.tensor is not None:
                raise ModelError(f"the initializer {name!r} is defined twice")
            graph.initializers[value] = tensor

    def _node(self, proto: NodeProto, graph: Graph, opsets: dict[str, int], scope: Scope) -> Node:
        op, domain = proto.op_type, proto.domain
        if domain == "ai.onnx":
            domain = ""
        node = Node(f"{domain}::{op}" if domain else op, opsets.get(domain, 0), graph, {}, self.node_count)
        self.node_count += 1
        node.name, node.overload, node.proto = proto.name, proto.overload, proto
        for name in proto.output[:]:
            value = Value(name, node)
            node.outputs.append(value)
            if name and scope.setdefault(name, value) is not value:
                raise ModelError(f"the value {name!r} is defined twice")
        return node

    def _attribute(self, proto: AttributeProto, node: Node, opsets: dict[str, int], scopes: list[Scope]) -> Any:
        plain = plain_attribute(proto)
        if plain is not proto or proto.ref_attr_name:
            return plain

        def bodies(protos: Iterable[GraphProto]) -> tuple[Graph, ...]:
            graphs = tuple(self.graph(body, opsets, node, scopes) for body in protos)
            node.bodies = (*node.bodies, *graphs)
            return graphs

        match proto.type:
            case AttributeProto.TENSOR:
                return self._tensor(proto.t)
            case AttributeProto.GRAPH:
                return bodies([proto.g])[0]
            case AttributeProto.TENSORS if proto.tensors:
                return tuple(map(self._tensor, proto.tensors))
            case AttributeProto.GRAPHS if proto.graphs:
                return bodies(proto.graphs)
        self._take_in(attribute_tensors(proto))
        return proto

    def _take_in(self, protos: Iterable[TensorProto]) -> None:
        """These stay messages and are written back as such, so they have to hold their own data."""
        for proto in protos:
            if proto.data_location == TensorProto.EXTERNAL and isinstance(tensor := self._tensor(proto), StoredTensor):
                proto.raw_data = bytes(tensor.read(0, tensor.nbytes))

    def _tensor(self, proto: TensorProto) -> Tensor:
        shape = tuple(proto.dims[:])
        if proto.data_type not in _DTYPES or (shape and min(shape) < 0):
            raise ModelError(f"tensor {proto.name!r} has an unknown element type or a negative size")
        if proto.data_location != TensorProto.EXTERNAL:
            return InlineTensor(proto)
        location, offset, length = reference_of(proto)
        file, file_size = self._file(location)
        tensor = StoredTensor(proto.data_type, shape, proto, file, offset)
        if length not in (None, tensor.nbytes):
            raise ModelError(f"the data of tensor {proto.name!r} does not fit its shape")
        if offset + tensor.nbytes > file_size:
            raise ModelError(f"the external data file {location!r} is truncated: tensor {proto.name!r} is not in it")
        self.checksums.check(proto, tensor, location)
        proto.ClearField("data_location")
        proto.ClearField("external_data")
        if tensor.is_large:
            return tensor
        proto.raw_data = bytes(tensor.read(0, tensor.nbytes))
        return InlineTensor(proto)

    def _file(self, location: str) -> tuple[Path, int]:
        if location not in self.files:
            file = self.locate(location)
            if not file.is_file():
                raise ModelError(f"the external data file {location!r} is missing; it belongs beside the model")
            self.files[location] = file, file.stat().st_size
        return self.files[location]


def _look_up(name: str, scopes: list[Scope], reader: Node | None) -> Value | None:
    if not name and reader is not None:
        return None
    for scope in scopes:
        if name in scope:
            return scope[name]
    raise ModelError(f"{reader.label if reader else 'an output'} reads {name!r}, which nothing defines")
