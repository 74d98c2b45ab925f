"""Makes the nodes and constants of a replacement."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.evaluate import evaluate
from zoosmith.optimizer.evaluate.kernels import MOVING
from zoosmith.optimizer.ir import Array, Graph, Model, Node, Tensor, Value, dtypes
from zoosmith.optimizer.ir.sensitivity import Sensitivity
from zoosmith.optimizer.ir.signature import Signature, check_operator, signature
from zoosmith.optimizer.ir.tensor import ArrayTensor, derive
from zoosmith.optimizer.runtime.requirements import of_kernel
from zoosmith.optimizer.shapes import infer

_FOLDED_AT_ONCE = MOVING.keys() - {"Expand", "Gather", "Tile"}  # these can multiply what they read


class Builder:
    """`build.Unsqueeze(x, axes=[1])` makes a node beside the one being rewritten, and returns its output.

    Operands may be values, arrays, numbers or lists. A keyword becomes an attribute or an input, as the opset
    has it, and is left out if None. Shapes are inferred at once, and a rearranged constant is a constant.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.opset = model.opset
        self.root = model.graph.returns
        self.made: list[Node] = []
        self.sensitivity = Sensitivity()
        self._serial = model.serial
        self._pool_size = len(model.pool)

    def begin(self, root: Node) -> None:
        self.root = root
        self._serial, self._pool_size = self.model.serial, len(self.model.pool)
        if self.made:
            self.made = []

    def discard(self) -> None:
        """Leave no trace of a rule that declined, not even in the names of later nodes."""
        if self.model.serial != self._serial:
            for node in self.made:
                node.is_live = False
                node.release_inputs()
                del node.graph.nodes[node]
            while len(self.model.pool) > self._pool_size:
                self.model.pool.popitem()
            self.made, self.model.serial = [], self._serial

    def __getattr__(self, op: str) -> Callable[..., Value]:
        if not op[0].isupper():
            raise AttributeError(op)
        return partial(self.value, op)

    def value(self, op: str, *operands: Any, **settings: Any) -> Value:
        return self._folded(self.node(op, *operands, **settings))

    def node(self, op: str, *operands: Any, outputs: int = 1, **settings: Any) -> Node:
        if runtime := self.model.runtime:
            types = tuple(operand.dtype if isinstance(operand, Value) else 0 for operand in operands[:2])
            if not (kernel := of_kernel(op, self.opset, types)).is_met_by(runtime):
                raise NotKnown(f"ONNX Runtime {runtime} has no {kernel.what}")
        domain = op.rpartition("::")[0]
        if domain and domain not in self.model.opsets:
            self.model.shell.opset_import.add(domain=domain, version=1)
        opset = self.model.opsets[domain] if domain else self.opset
        known = signature(op, opset)
        if known is None and not domain:
            check_operator(op)
            raise NotKnown(f"opset {opset} has no {op}")
        inputs, attrs = list(operands), {}
        for name, setting in settings.items():
            if setting is None:
                continue
            if known is not None and name in known.inputs and name not in known.attributes:
                inputs += [None] * (known.inputs[name] + 1 - len(inputs))
                inputs[known.inputs[name]] = setting
            elif known is None or name in known.attributes:
                attrs[known.attributes[name] if known else name] = _as_attribute(setting)
            else:
                check_operator(op, name)
                raise NotKnown(f"{op} has no {name} in opset {opset}")
        while inputs and inputs[-1] is None:
            inputs.pop()
        values = [self._as_value(operand, index, inputs, known) for index, operand in enumerate(inputs)]
        return self.raw_node(op, opset, values, attrs, outputs)

    def like(self, node: Node, *operands: Any, **changes: Any) -> Value:
        return self._folded(self.node_like(node, *operands, **changes))

    def node_like(self, node: Node, *operands: Any, **changes: Any) -> Node:
        """The same operator and attributes on other inputs. Inputs past those given stay as they are."""
        renamed = {written: name for name, written in node.signature.attributes.items()}
        settings = {renamed.get(name, name): setting for name, setting in node.attrs.items()} | changes
        return self.node(node.op, *operands, *node.inputs[len(operands) :], outputs=len(node.outputs), **settings)

    def raw_node(
        self,
        op: str,
        opset: int,
        inputs: Sequence[Value | None],
        attrs: dict[str, Any],
        outputs: int,
        graph: Graph | None = None,
    ) -> Node:
        """A node just as given. It takes over any graph among its attributes, so the rule must not decline after."""
        model, graph = self.model, graph or self.root.graph
        node = Node(op, opset, graph, attrs, model.next_serial())
        node.name = model.fresh_name(op.rpartition("::")[2])
        node.outputs = [Value(model.fresh_name("t"), node) for _ in range(outputs)]
        node.position = self.root.position
        node.set_inputs(inputs)
        node.bodies = tuple(setting for setting in attrs.values() if isinstance(setting, Graph))
        for body in node.bodies:
            body.owner = node
        graph.nodes[node] = None
        self.made.append(node)
        for value in infer(node, model):
            for reader, _ in value.uses:  # those of a body's inputs
                reader.is_stale = True
        return node

    def adopt(self, body: Graph) -> list[Value]:
        """Move a body's nodes out into the graph being rewritten, and return its results. This cannot be undone."""
        if body.shell.sparse_initializer:
            raise NotKnown("the body has sparse initializers")
        graph = self.root.graph
        for node in body.nodes:
            node.graph = graph
        graph.nodes |= body.nodes
        graph.initializers |= body.initializers
        body.nodes = {}
        return body.outputs

    def constant(self, data: Tensor | Array | Sequence[Any] | float, dtype: int | None = None) -> Value:
        if dtype == 0:
            raise NotKnown("the element type is not known")
        if not isinstance(data, Tensor):
            with np.errstate(over="ignore"):
                data = ArrayTensor(np.asarray(data, None if dtype is None else dtypes.to_numpy(dtype)))
        return self.model.constant(data)

    def derive(self, compute: Callable[..., Array], *sources: Value, shape: Sequence[int] | None = None) -> Value:
        """A weight computed from others, but not before it is needed. By default it is shaped like the first."""
        first = sources[0]
        shape = first.static_shape if shape is None else shape
        tensor = derive(first.dtype, tuple(shape), compute, [source.data for source in sources])
        return self.model.constant(tensor)

    def _folded(self, node: Node) -> Value:
        if node.op in _FOLDED_AT_ONCE and all(value.tensor is not None for value in node):
            with suppress(NotKnown):
                return self.constant(evaluate(node)[0])
        return node.output

    def _as_value(self, operand: Any, index: int, operands: list[Any], known: Signature | None) -> Value | None:
        if operand is None or isinstance(operand, Value):
            return operand
        if known is None or isinstance(operand, Tensor):
            return self.constant(operand)
        formal = known.input_type(index)
        for position, other in enumerate(operands):
            if isinstance(other, Value) and known.input_type(position) == formal:
                return self.constant(operand, other.dtype)
        array = np.asarray(operand)
        preferred = [dtypes.from_numpy(array.dtype), dtypes.INT64, dtypes.FLOAT]
        if array.dtype == np.float64:  # Python's floats have no type of their own
            first = operands[0].dtype if isinstance(operands[0], Value) else 0
            preferred = [first if first in dtypes.FLOATS else dtypes.FLOAT, dtypes.FLOAT, dtypes.INT64]
        return self.constant(array, next(dtype for dtype in preferred if known.accepts(dtype, index)))


def _as_attribute(setting: Any) -> Any:
    """As it will be after saving and loading, which rounds floats to single precision."""
    if isinstance(setting, Value):
        setting = setting.array
    if isinstance(setting, np.ndarray | np.generic):
        setting = setting.tolist()
    if isinstance(setting, list | tuple | range):
        return tuple(map(_as_attribute, setting))
    if isinstance(setting, float):
        with np.errstate(over="ignore"):
            return float(np.float32(setting))
    return int(setting) if isinstance(setting, bool) else setting
