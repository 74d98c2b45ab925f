"""Values, nodes and graphs, linked both ways.

Accessors for facts that may be unknown raise `NotKnown`, so a rule asks for what it needs and declines otherwise.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from onnx import AttributeProto, GraphProto, NodeProto, TypeProto

from zoosmith.optimizer.errors import CannotRun, NotKnown
from zoosmith.optimizer.ir.dims import Dim, Shape
from zoosmith.optimizer.ir.signature import Signature, signature
from zoosmith.optimizer.ir.tensor import Array, Tensor

RETURN = "::Return"
"""The operator of the node that reads a graph's outputs. With it, being an output is a use like any other."""
MAX_CONTENT = 64
"""The most entries of a tensor that are followed one by one."""


class Value:
    __slots__ = ("container", "content", "dims", "dtype", "is_fixed", "name", "producer", "tensor", "uses")

    def __init__(self, name: str, producer: "Node | None" = None) -> None:
        self.name = name
        self.producer = producer
        self.uses: dict[tuple[Node, int], None] = {}
        self.dtype = 0
        self.dims: Shape | None = None
        self.container: TypeProto | None = None
        """The type of a sequence, an optional or a map."""
        self.tensor: Tensor | None = None
        """The data of a constant. A default that callers may override is no constant."""
        self.content: Array | None = None
        """The entries of a small tensor of whole numbers: each a dimension, or None where unknown."""
        self.is_fixed = False
        """Whether it is computed from constants alone."""

    @staticmethod
    def constant(name: str, tensor: Tensor) -> "Value":
        value = Value(name)
        value.become_constant(tensor)
        return value

    def become_constant(self, tensor: Tensor) -> None:
        self.tensor, self.dtype, self.dims, self.is_fixed = tensor, tensor.dtype, tensor.shape, True

    def __repr__(self) -> str:
        return f"%{self.name}{'' if self.dims is None else list(self.dims)}"

    @property
    def shape(self) -> Shape:
        if self.dims is None:
            raise NotKnown("the rank of a value is not known")
        return self.dims

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        if not all(type(dim) is int for dim in self.shape):
            raise NotKnown("a shape is not static")
        return self.shape  # type: ignore[return-value]

    def size(self, axis: int) -> int:
        """The static size of one axis."""
        dim = self.shape[self.axis(axis)]
        if not isinstance(dim, int):
            raise NotKnown("a dimension is not static")
        return dim

    def axis(self, axis: int) -> int:
        """An axis of this value, counted from the front."""
        rank = self.rank
        if not -rank <= axis < rank:
            raise CannotRun
        return axis % rank

    @property
    def data(self) -> Tensor:
        if self.tensor is None:
            raise NotKnown("a value is not constant")
        return self.tensor

    @property
    def array(self) -> Array:
        return self.data.array()

    @property
    def scalar(self) -> Any:
        """The one entry of a constant, of whatever rank."""
        if self.tensor is None or any(dim != 1 for dim in self.tensor.shape):
            raise NotKnown("a value is not a constant scalar")
        return self.array.item()

    @property
    def partial_entries(self) -> list[Dim | None]:
        """The entries of a scalar or a short vector, as far as they are known."""
        if self.content is None and self.tensor is None:
            count = math.prod(self.static_shape)
            if count > MAX_CONTENT:
                raise NotKnown("a value is too long to follow")
            return [None] * count
        return (self.array if self.content is None else self.content).ravel().tolist()

    @property
    def entries(self) -> list[Dim]:
        entries = self.partial_entries
        if None in entries:
            raise NotKnown("the entries of a value are not known")
        return entries  # type: ignore[return-value]

    def made_by(self, *ops: str) -> "Node | None":
        node = self.producer
        return node if node is not None and node.op in ops else None

    def readers(self) -> list["Node"]:
        """In an order that does not depend on the history of rewrites."""
        return sorted({node for node, _ in self.uses}, key=lambda node: node.id)

    @property
    def sole_reader(self) -> "Node | None":
        """The node that alone reads this value, in the graph that makes it."""
        uses = iter(self.uses)
        reader, _ = next(uses, (None, 0))
        if reader is None or any(other is not reader for other, _ in uses):
            return None
        return reader if self.producer is None or self.producer.graph is reader.graph else None


class Node:
    __slots__ = (
        "attrs", "bodies", "graph", "id", "inputs", "is_live", "is_stale",
        "name", "op", "opset", "outputs", "overload", "position", "proto",
    )  # fmt: skip

    def __init__(self, op: str, opset: int, graph: "Graph", attrs: dict[str, Any], id: int) -> None:
        self.op = op
        """`Conv` in the standard domain, and `com.microsoft::Gelu` in any other."""
        self.opset = opset
        """The version of its domain that gives the node its meaning."""
        self.graph = graph
        self.attrs = attrs
        """Never changed: a rule that wants other attributes makes another node."""
        self.id = id
        self.name = ""
        self.overload = ""
        self.inputs: list[Value | None] = []
        self.outputs: list[Value] = []
        """An output that the node leaves out is a value with no name."""
        self.bodies: Sequence[Graph] = ()
        self.proto: NodeProto | None = None
        """The message that this was read from, for all that we do not model."""
        self.position = 0
        self.is_live = True
        self.is_stale = True
        """Whether the facts on its outputs have yet to be inferred from those on its inputs."""

    def __repr__(self) -> str:
        return f"{self.outputs} = {self.op}{self.attrs or ''}{tuple(self.inputs)}"

    def __getitem__(self, index: int) -> Value:
        """An input that has to be there."""
        value = self.inputs[index] if index < len(self.inputs) else None
        if value is None:
            raise NotKnown("an input is missing")
        return value

    def __iter__(self) -> Iterator[Value]:
        """The inputs that are there."""
        return (value for value in self.inputs if value is not None)

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def callee(self) -> tuple[str, str]:
        """The key of the local function that the node calls, if there is one."""
        return self.op, self.overload

    @property
    def known_as(self) -> str:
        """Its name or, as many nodes have none, that of its first output."""
        return self.name or next((value.name for value in self.outputs), "")

    @property
    def label(self) -> str:
        """How to name the node to a user."""
        return f"{self.op} node {self.known_as!r}"

    @property
    def signature(self) -> Signature:
        found = signature(self.op, self.opset)
        if found is None:
            raise NotKnown("ONNX does not define the operator")
        return found

    def input(self, name: str) -> Value | None:
        """An input by its name in the operator's schema, if the node has it."""
        index = self.signature.inputs.get(name)
        return self.inputs[index] if index is not None and index < len(self.inputs) else None

    def get(self, name: str, default: Any = None) -> Any:
        """A setting, whether this opset has it as an attribute or as an input, with ONNX's default filled in."""
        known = self.signature
        attribute = known.attributes.get(name)
        if attribute is not None:
            setting = self.attrs.get(attribute, known.defaults.get(attribute, default))
            if isinstance(setting, AttributeProto) and setting.ref_attr_name:
                raise NotKnown("an attribute comes from the caller of a function")
            return setting
        value = self.input(name)
        if value is None:
            return default
        array = value.array
        return tuple(array.ravel().tolist()) if array.ndim else array.item()

    def set_inputs(self, inputs: Sequence[Value | None]) -> None:
        self.release_inputs()
        self.inputs = list(inputs)
        for index, value in enumerate(inputs):
            if value is not None:
                value.uses[self, index] = None

    def set_input(self, index: int, value: Value) -> None:
        del self[index].uses[self, index]
        self.inputs[index] = value
        value.uses[self, index] = None

    def release_inputs(self) -> None:
        """Stop counting as a reader. The inputs stay listed, for constants that are yet to be computed from them."""
        for index, value in enumerate(self.inputs):
            if value is not None:
                del value.uses[self, index]


class Graph:
    __slots__ = ("initializers", "inputs", "nodes", "owner", "returns", "shell")

    def __init__(self, shell: GraphProto, owner: Node | None) -> None:
        self.shell = shell
        """The message without its nodes and initializers: declared inputs and outputs, annotations, metadata."""
        self.owner = owner
        self.inputs: list[Value] = []
        self.initializers: dict[Value, Tensor] = {}
        """What must be stored in this very graph. Pooled constants belong to none until the model is written."""
        self.nodes: dict[Node, None] = {}
        """In topological order between passes."""
        self.returns = Node(RETURN, 0, self, {}, -1)

    @property
    def outputs(self) -> list[Value]:
        return list(self.returns)

    def walk(self) -> Iterator[Node]:
        """Every node, each after those in its bodies."""
        for node in self.nodes:
            for body in node.bodies:
                yield from body.walk()
            yield node

    def graphs(self) -> Iterator["Graph"]:
        """This graph and all inside it."""
        yield self
        for node in self.nodes:
            for body in node.bodies:
                yield from body.graphs()

    def scopes(self) -> Iterator["Graph"]:
        """This graph and all around it, from the inside out."""
        yield self
        if self.owner is not None:
            yield from self.owner.graph.scopes()
