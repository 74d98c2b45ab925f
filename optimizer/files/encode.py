"""From the live graph to protobuf messages."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from zoosmith.optimizer.ir import Graph, Model, Node, Tensor, Value, dtypes
from zoosmith.optimizer.ir.annotations import annotated_names, rename_sharded_tensors
from zoosmith.optimizer.ir.tensor import InlineTensor

Place = Callable[[Tensor, TensorProto], None]
"""Says in a large tensor's message where its data is."""

_DATA_FIELDS = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data")


def encode(model: Model, place: Place, *, keep_inline: bool = True) -> ModelProto:
    """With `keep_inline`, a large tensor that was read in a packed encoding keeps it, and is not placed."""
    encoder = _Encoder(_homes(model), place, keep_inline)
    proto = ModelProto()
    proto.CopyFrom(model.shell)
    encoder.graph(model.graph, proto.graph)
    for function in model.functions:
        written = proto.functions.add()
        written.CopyFrom(function.shell)
        written.output[:] = [value.name for value in function.body.outputs]
        for node in function.body.nodes:
            encoder.node(node, written.node.add())
    return proto


def encode_alone(node: Node) -> NodeProto:
    """One node, with all its data in the message."""
    proto = NodeProto()
    _Encoder({}, embed, keep_inline=True).node(node, proto)
    return proto


def encode_tensor(name: str, tensor: Tensor) -> TensorProto:
    proto = TensorProto()
    _Encoder({}, embed, keep_inline=True).tensor(tensor, proto)
    proto.name = name
    return proto


def embed(tensor: Tensor, proto: TensorProto) -> None:
    proto.raw_data = b"".join(tensor.chunks())


def _homes(model: Model) -> dict[Graph, list[Value]]:
    """Each pooled constant goes into the innermost graph around all its readers, where the runtime can pack it.

    A graph that annotates its quantization counts as a reader.
    """
    graphs = list(model.graph.graphs())
    stored = {value for graph in graphs for value in graph.initializers}
    annotating = defaultdict(set)
    for graph in graphs:
        for annotation in graph.shell.quantization_annotation:
            for name in annotated_names(annotation):
                annotating[name].add(graph)
    homes = defaultdict(list)
    for value in model.constants():
        if value in stored:
            continue
        home = model.graph
        if len(graphs) > 1:
            reading = {reader.graph for reader, _ in value.uses}.union(annotating.get(value.name, ()))
            first, *others = ([*graph.scopes()] for graph in reading)
            home = next(graph for graph in first if all(graph in scopes for scopes in others))
        homes[home].append(value)
    return homes


class _Encoder:
    def __init__(self, homes: dict[Graph, list[Value]], place: Place, keep_inline: bool) -> None:
        self.homes = homes
        self.place = place
        self.keep_inline = keep_inline

    def graph(self, graph: Graph, proto: GraphProto) -> None:
        proto.CopyFrom(graph.shell)
        for declared, value in (*zip(proto.input, graph.inputs), *zip(proto.output, graph.outputs)):
            declared.name = value.name
        for node in graph.nodes:
            self.node(node, proto.node.add())
        pooled = ((value, value.data) for value in self.homes.get(graph, ()))
        for value, tensor in (*graph.initializers.items(), *pooled):
            written = proto.initializer.add()
            self.tensor(tensor, written)
            written.name = value.name

    def node(self, node: Node, proto: NodeProto) -> None:
        if node.proto is None:
            domain, _, proto.op_type = node.op.rpartition("::")
            if domain:
                proto.domain = domain
            if node.overload:
                proto.overload = node.overload
            for name, setting in node.attrs.items():
                self._new_attribute(setting, proto.attribute.add(name=name))
        else:
            proto.CopyFrom(node.proto)
            del proto.input[:], proto.output[:]
            if any(map(_is_structured, node.attrs.values())):
                for attribute in proto.attribute:
                    self._fill_structured(node.attrs[attribute.name], attribute)
        if node.name:
            proto.name = node.name
        proto.input.extend([value.name if value else "" for value in node.inputs])
        proto.output.extend([value.name for value in node.outputs])
        if node.proto is not None and node.proto.device_configurations:
            rename_sharded_tensors(node.proto, proto)

    def tensor(self, tensor: Tensor, proto: TensorProto) -> None:
        if tensor.header is not None:
            proto.CopyFrom(tensor.header)
            if isinstance(tensor, InlineTensor):
                if self.keep_inline or not tensor.is_large:
                    return
                for field in _DATA_FIELDS:
                    proto.ClearField(field)
        elif tensor.dtype == dtypes.STRING:
            proto.CopyFrom(numpy_helper.from_array(tensor.array()))
            return
        else:
            proto.data_type = tensor.dtype
            proto.dims.extend(tensor.shape)
        (self.place if tensor.is_large else embed)(tensor, proto)

    def _new_attribute(self, setting: Any, proto: AttributeProto) -> None:
        name = proto.name
        if isinstance(setting, AttributeProto):
            proto.CopyFrom(setting)
            proto.name = name
        elif _is_structured(setting):
            self._fill_structured(setting, proto)
        elif isinstance(setting, int):
            proto.type, proto.i = AttributeProto.INT, setting
        elif isinstance(setting, tuple) and (not setting or isinstance(setting[0], int)):
            proto.type = AttributeProto.INTS
            proto.ints.extend(setting)
        else:
            proto.CopyFrom(helper.make_attribute(name, setting))

    def _fill_structured(self, setting: Any, proto: AttributeProto) -> None:
        match setting:
            case Tensor():
                proto.type = AttributeProto.TENSOR
                proto.ClearField("t")
                self.tensor(setting, proto.t)
            case Graph():
                proto.type = AttributeProto.GRAPH
                self.graph(setting, proto.g)
            case (Tensor(), *_):
                proto.type = AttributeProto.TENSORS
                proto.ClearField("tensors")
                for tensor in setting:
                    self.tensor(tensor, proto.tensors.add())
            case (Graph(), *_):
                proto.type = AttributeProto.GRAPHS
                proto.ClearField("graphs")
                for graph in setting:
                    self.graph(graph, proto.graphs.add())


def _is_structured(setting: Any) -> bool:
    first = setting[0] if type(setting) is tuple and setting else setting
    return type(first) not in (int, float, str) and isinstance(first, Tensor | Graph)
