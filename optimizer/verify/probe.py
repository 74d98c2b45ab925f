"""A model file's message, to be instrumented and run, with its weights left where they lie.

It is not read into our own graph: a fault in that would then be on both sides of the comparison.
"""

import copy
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.files.checksums import Checksums
from zoosmith.optimizer.files.inline import may_hold_sizes
from zoosmith.optimizer.files.reading import data_file_beside
from zoosmith.optimizer.files.skeleton import THIS_FILE, read_skeleton, refer, reference_of, sparse_parts
from zoosmith.optimizer.ir import Array, Tensor, dtypes
from zoosmith.optimizer.ir.tensor import LARGE_BYTES, InlineTensor, StoredTensor

PREFIX = "zoosmith::"
"""Of the names that instruments add."""
SMALL_BYTES = 64 * 1024

_WITH_BODIES = frozenset({"If", "Loop", "Scan", "SequenceMap"})


class Probe:
    def __init__(self, path: Path, data_files: Mapping[str, Path] | None = None) -> None:
        self.path = path
        self.proto: ModelProto = read_skeleton(path, from_bytes=SMALL_BYTES)  # parsing the rest is quicker than not
        self._data_files = data_files
        self._files: dict[str, Path] = {}
        stored = [(tensor, may_stay) for tensor, may_stay in self._tensors() if tensor.data_location]
        references = [self._locate(tensor) for tensor, _ in stored]
        lengths = (reference_of(tensor)[2] for tensor, _ in stored)
        self.has_true_lengths = all(length in (None, data.nbytes) for length, data in zip(lengths, references))
        """Whether each stored tensor is as long as its shape says. The message that we run goes by the shape."""
        self.folder = Path(
            os.path.commonpath([file.parent for file in self._files.values()] or [path.resolve().parent])
        )
        """The runtime takes weights from below one folder only."""
        self.file_bytes = sum(file.stat().st_size for file in {path.resolve(), *self._files.values()})
        locations = {file: file.relative_to(self.folder).as_posix() for file in self._files.values()}
        self.locations = list(locations.values())
        # The runtime checks a body as ONNX does, which refuses data in a file that has hard links.
        linked = {file for file in locations if file.stat().st_nlink > 1} if self.graphs[1:] else set()
        outer = {tensor.name for tensor in self.proto.graph.initializer} if linked else set()
        checksums = Checksums()
        for (tensor, may_stay), data in zip(stored, references):
            checksums.check(tensor, data, locations[data.file])
            tensor.ClearField("external_data")
            # The runtime's shape inference reads sizes and indices, and only from the message.
            if (
                may_stay
                and data.is_large
                and not may_hold_sizes(data)
                and (data.file not in linked or tensor.name in outer)
            ):
                refer(tensor, locations[data.file], data.offset, data.nbytes)
            else:
                tensor.ClearField("data_location")
                tensor.raw_data = bytes(data.read(0, data.nbytes))

    @cached_property
    def nodes(self) -> list[NodeProto]:
        """Those of bodies and functions too, but none that an instrument added."""
        return [*walk(self.proto.graph.node), *(node for each in self.proto.functions for node in walk(each.node))]

    @cached_property
    def graphs(self) -> list[GraphProto]:
        return [self.proto.graph, *(body for node in self.nodes for body in bodies(node))]

    @cached_property
    def constants(self) -> dict[str, TensorProto]:
        in_nodes = (node for node in self.nodes if node.op_type == "Constant" and node.output and node.attribute)
        found = {node.output[0]: node.attribute[0].t for node in in_nodes if node.attribute[0].HasField("t")}
        return found | {tensor.name: tensor for graph in self.graphs for tensor in graph.initializer}

    @property
    def has_weights(self) -> bool:
        return any(byte_size(tensor) >= LARGE_BYTES for tensor in self.constants.values())

    def tensor(self, proto: TensorProto) -> Tensor:
        if not proto.data_location:
            return InlineTensor(proto)
        location, offset, _ = reference_of(proto)
        return StoredTensor(proto.data_type, tuple(proto.dims), None, self.folder / location, offset)

    def read(self, proto: TensorProto) -> Array:
        return self.tensor(proto).array()

    def stored_tensors(self) -> list[TensorProto]:
        return [tensor for tensor, _ in self._tensors() if tensor.data_location]

    def normalize(self) -> None:
        """What instruments rely on: nodes in order, no constants as inputs, and no branch or table in a function."""
        if self.proto.ir_version < 4:
            self.proto.ir_version = 4
            for graph in self.graphs:
                constants = {tensor.name for tensor in graph.initializer}
                for index in reversed([index for index, each in enumerate(graph.input) if each.name in constants]):
                    del graph.input[index]
        if any(bodies(node) or _looks_up(node, each.input) for each in self.proto.functions for node in each.node):
            self.inline_functions()
        for node in self.nodes:  # PyTorch's stack traces are most of a message, and each copy would have them
            node.ClearField("doc_string")
            node.ClearField("metadata_props")
        for graph in reversed(self.graphs):  # inner ones first: rebuilding a graph copies those inside it
            if (nodes := _sorted(graph)) is not None:
                self.set_nodes(graph, nodes)

    def inline_functions(self) -> None:
        from onnx import inliner

        self.replace(inliner.inline_local_functions(self.proto))

    def forget_dimension_names(self) -> None:
        """The runtime plans its buffers by them, and may then refuse sizes that the graph itself takes."""
        declared = (value for graph in self.graphs for value in (*graph.input, *graph.output, *graph.value_info))
        for dim in (dim for value in declared for dim in value.type.tensor_type.shape.dim):
            if dim.HasField("dim_param"):
                dim.ClearField("dim_param")

    def set_nodes(self, graph: GraphProto, nodes: Iterable[NodeProto]) -> None:
        rebuilt = GraphProto(node=nodes)
        graph.ClearField("node")
        graph.MergeFrom(rebuilt)
        self.replace(self.proto)

    def copy(self) -> "Probe":
        other = copy.copy(self)
        other.replace(copy.deepcopy(self.proto))
        return other

    def replace(self, proto: ModelProto) -> None:
        self.proto = proto
        for name in ("nodes", "graphs", "constants"):
            vars(self).pop(name, None)

    def _tensors(self) -> Iterator[tuple[TensorProto, bool]]:
        """Each with whether the runtime can take it from a file."""
        for graph in self.graphs:
            yield from ((tensor, True) for tensor in graph.initializer)
            yield from ((tensor, False) for tensor in sparse_parts(graph.sparse_initializer))
        for node in self.nodes:
            if node.op_type == "Constant" or node.domain:
                sparse = (tensor for each in node.attribute for tensor in (each.sparse_tensor, *each.sparse_tensors))
                yield from ((tensor, False) for tensor in sparse_parts(sparse))
            if node.op_type == "Constant":
                yield from ((attribute.t, True) for attribute in node.attribute)
            elif node.domain or node.op_type == "ConstantOfShape":
                yield from ((tensor, False) for each in node.attribute for tensor in (each.t, *each.tensors))

    def _locate(self, tensor: TensorProto) -> StoredTensor:
        location, offset, _ = reference_of(tensor)
        if location not in self._files:
            if location == THIS_FILE:
                file = self.path
            else:
                file = self._data_files[location] if self._data_files else data_file_beside(self.path, location)
            if not file.is_file():
                raise ModelError(f"the external data file {location!r} is missing; it belongs beside the model")
            self._files[location] = file.resolve()
        return StoredTensor(tensor.data_type, tuple(tensor.dims), None, self._files[location], offset)


def _sorted(graph: GraphProto) -> list[NodeProto] | None:
    """None if they are in order. ONNX Runtime takes them in any, and its float16 converter makes use of that."""
    nodes = list(graph.node)
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {index: {makers[name] for name in read_by(node) if name in makers} for index, node in enumerate(nodes)}
    if all(max(needed, default=-1) < index for index, needed in needs.items()):
        return None
    try:
        return [nodes[index] for index in TopologicalSorter(needs).static_order()]
    except CycleError:
        return None  # which the runtime will tell of, unless a body only uses a name again


def _looks_up(node: NodeProto, tables: Sequence[str]) -> bool:
    return node.op_type.startswith("Gather") and any(name in tables for name in node.input[:1])


def read_by(node: NodeProto) -> Sequence[str]:
    """With all that its bodies read."""
    inner = [name for body in bodies(node) for each in walk(body.node) for name in each.input]
    return [*node.input, *inner] if inner else node.input


def bodies(node: NodeProto) -> list[GraphProto]:
    if node.op_type not in _WITH_BODIES and not node.domain:
        return []
    return [body for each in node.attribute for body in ([each.g] if each.HasField("g") else each.graphs)]


def walk(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from walk(body.node)


def byte_size(tensor: TensorProto) -> int:
    return dtypes.byte_size(tensor.data_type, math.prod(tensor.dims))


def is_standard(node: NodeProto) -> bool:
    return node.domain in ("", "ai.onnx")
