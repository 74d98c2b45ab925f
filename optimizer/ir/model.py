"""A model: its graph, its functions, and what passes keep track of across them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from onnx import FunctionProto, ModelProto

from zoosmith.optimizer.ir.graph import RETURN, Graph, Node, Value
from zoosmith.optimizer.ir.order import sort_nodes
from zoosmith.optimizer.ir.provenance import Provenance
from zoosmith.optimizer.ir.tensor import Tensor

NAME_MARK = "_z"
"""Stands between a new name's stem and its serial number."""


@dataclass
class Function:
    shell: FunctionProto
    """The message without its nodes."""
    body: Graph

    @property
    def key(self) -> tuple[str, str]:
        domain, name = self.shell.domain, self.shell.name
        return name if domain in ("", "ai.onnx") else f"{domain}::{name}", self.shell.overload


class Model:
    def __init__(self, shell: ModelProto, graph: Graph, functions: list[Function], has_external_data: bool) -> None:
        self.shell = shell
        """The message without its graph and functions."""
        self.graph = graph
        self.functions = functions
        self.has_external_data = has_external_data
        self.output_names = [output.name for output in graph.shell.output]
        """Passes move outputs from value to value; they get these names back at the end."""
        self.provenance = Provenance()
        self.is_prepared = False
        """Whether names are unique and constants pooled, as rules need them to be."""
        self.runtime: str | None = None
        """The oldest ONNX Runtime that has to load it. As part of the state, it is in every pass's cache key."""
        self.serial = 0
        """Numbers new nodes, names and unknown dimensions."""
        self.pool: dict[object, Value] = {}
        """The small constants in use, each once, by `Tensor.identity`."""
        self.order: list[Node] = []
        """The nodes of the main graph and its bodies, as of the last `settle`. Return nodes are among them."""
        self.operators: Counter[str] = Counter()
        """How often each operator occurs, as of the last `settle`. Constant nodes do not count."""
        self.settle()

    @property
    def opsets(self) -> dict[str, int]:
        return imported_opsets(self.shell)

    @property
    def opset(self) -> int:
        return self.opsets.get("", 0)

    def next_serial(self) -> int:
        self.serial += 1
        return self.serial

    def fresh_name(self, stem: str) -> str:
        return f"{stem}{NAME_MARK}{self.next_serial()}"

    def constant(self, tensor: Tensor) -> Value:
        """The value that holds this data. Equal small constants are one value, so they compare by identity."""
        if not tensor.is_pooled:
            return Value.constant(self.fresh_name("weight"), tensor)
        key = tensor.identity()
        value = self.pool.get(key)
        if value is None:
            value = self.pool[key] = Value.constant(self.fresh_name("c"), tensor)
        return value

    def pool_constants(self) -> None:
        """Take the constants out of the graphs that store them, so that any node anywhere may read any of them."""
        for graph in self.graph.graphs():
            annotations = graph.shell.quantization_annotation
            annotated = {entry.value for each in annotations for entry in each.quant_parameter_tensor_names}
            for value, tensor in list(graph.initializers.items()):
                if value.tensor is None or value.name in annotated:
                    continue
                del graph.initializers[value]
                pooled = self.pool.setdefault(tensor.identity(), value) if tensor.is_pooled and value.uses else value
                if pooled is not value:
                    for reader, index in list(value.uses):
                        reader.set_input(index, pooled)

    def settle(self) -> None:
        """Put everything in order after a change. What a pass does next depends only on the state that this leaves."""
        self.order = []
        sort_nodes(self.graph, self.order)
        in_functions: list[Node] = []
        for function in self.functions:
            sort_nodes(function.body, in_functions)
        self.operators = Counter([node.op for node in self.order + in_functions])
        del self.operators[RETURN], self.operators["Constant"]
        self.pool = {key: value for key, value in self.pool.items() if value.uses}
        vars(self).pop("weight_bytes", None)

    def graphs(self) -> Iterator[Graph]:
        """Every graph, those of functions too."""
        for root in (self.graph, *(function.body for function in self.functions)):
            yield from root.graphs()

    def constants(self) -> list[Value]:
        """Those that the main graph and its bodies read, in order of first use."""
        inputs = (value for node in self.order for value in node.inputs)
        return list({value: None for value in inputs if value is not None and value.tensor is not None})

    @cached_property
    def weight_bytes(self) -> int:
        """As of the last `settle`."""
        stored = {tensor for graph in self.graph.graphs() for tensor in graph.initializers.values()}
        in_nodes = {node.attrs.get("value") for node in self.order if node.op == "Constant"}
        tensors = stored | in_nodes | {value.tensor for value in self.constants()}
        return sum(tensor.nbytes for tensor in tensors if isinstance(tensor, Tensor))


def without_serial(name: str) -> str:
    """What a value was called before a serial number made its name unique."""
    stem, _, serial = name.rpartition(NAME_MARK)
    return stem if stem and serial.isdecimal() else name


def imported_opsets(proto: ModelProto | FunctionProto) -> dict[str, int]:
    return {("" if entry.domain == "ai.onnx" else entry.domain): entry.version for entry in proto.opset_import}
