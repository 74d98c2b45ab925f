"""Compute a node with our own kernel if there is one, and else with ONNX Runtime."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
from onnx import GraphProto, ModelProto, ValueInfoProto, helper

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.evaluate.kernels import ARITHMETIC, MOVING, TRANSCENDENTAL, Kernel, data_inputs
from zoosmith.optimizer.files.encode import encode_alone, encode_tensor
from zoosmith.optimizer.ir import Node, Tensor, dtypes
from zoosmith.optimizer.ir.constants import constant_data
from zoosmith.optimizer.ir.sensitivity import Sensitivity
from zoosmith.optimizer.ir.tensor import ArrayTensor, derive

_RUNTIME_LIMIT_BYTES = 32 << 20  # the runtime holds several copies of what it is given


def evaluate(node: Node) -> list[Tensor]:
    """One tensor for each output. Raises NotKnown if the node should be left for run time."""
    if node.op == "Constant":
        if (data := constant_data(node)) is None:
            raise NotKnown("the constant has no plain data")
        return [data]
    kernel = _kernel_for(node)
    if kernel is None:
        return run_in_runtime([node])
    output = node.output
    sources = [value.data for value in data_inputs(node)]
    result = derive(output.dtype, output.static_shape, partial(kernel, node), sources)
    _decline_overflow(node, sources, result)
    return [result]


def _decline_overflow(node: Node, sources: Iterable[Tensor], result: Tensor) -> None:
    """The runtime computes half-precision chains in single precision, where this may be finite."""
    is_arithmetic = result.dtype == dtypes.FLOAT16 and node.op not in MOVING and node.op != "Cast"
    if is_arithmetic and not _is_finite(result) and all(map(_is_finite, sources)):
        raise NotKnown("the result would overflow")


def _is_finite(tensor: Tensor) -> bool:
    return tensor.dtype not in dtypes.FLOATS or bool(np.isfinite(tensor.array()).all())


def _kernel_for(node: Node) -> Kernel | None:
    op = node.op
    if not all(value.dtype in dtypes.NATIVE for value in (*node, *node.outputs)):
        return None
    if op == "Gather":
        size, indices = node[0].size(node.get("axis")), node[1].array
        if indices.size and not (-size <= indices.min() and indices.max() < size):
            raise NotKnown("an index is out of range")
    elif op in ("Div", "Mod") and node.output.dtype in dtypes.INTEGERS and not node[1].array.all():
        raise NotKnown("it divides by zero")
    elif op == "Cast" and node[0].dtype in dtypes.FLOATS and node.output.dtype in dtypes.INTEGERS:
        limits, source = np.iinfo(dtypes.to_numpy(node.output.dtype)), node[0].array.astype(np.float64)
        if not ((source > limits.min - 1) & (source < limits.max + 1)).all():
            raise NotKnown("the cast is out of range, so its result depends on the machine")
    # The runtime may differ from numpy in the last digit, which matters before a step function.
    if op in TRANSCENDENTAL and node.output.dtype in dtypes.FLOATS and not Sensitivity().reaches_step(node.output):
        return TRANSCENDENTAL[op]
    return MOVING.get(op) or ARITHMETIC.get(op)


def run_in_runtime(nodes: Sequence[Node]) -> list[Tensor]:
    """The outputs of the last node. Each reads constants, and the nodes before it."""
    node = nodes[-1]
    inputs = {value.name: value.data for each in nodes for value in each if value.producer not in nodes}
    wanted = [value for value in node.outputs if value.name]
    is_plain = all(value.dtype in dtypes.NATIVE for value in wanted)
    if not is_plain or "::" in node.op or sum(tensor.nbytes for tensor in inputs.values()) > _RUNTIME_LIMIT_BYTES:
        raise NotKnown("the node is too large or too unusual to compute ahead")
    from zoosmith.optimizer.runtime.sessions import open_session

    graph = GraphProto(name="fold", node=map(encode_alone, nodes), output=[ValueInfoProto(name=v.name) for v in wanted])
    graph.initializer.extend(encode_tensor(name, tensor) for name, tensor in inputs.items())
    opsets = [helper.make_opsetid("", node.opset)]
    ir_version = helper.find_min_ir_version_for(opsets, ignore_unknown=True)  # the runtime may be newer than onnx
    model = ModelProto(ir_version=max(4, ir_version), opset_import=opsets, graph=graph)
    try:
        arrays = iter(open_session(model.SerializeToString(), optimize=False).run(None, {}))
    except Exception as error:  # the runtime's exceptions share no base class
        raise NotKnown("ONNX Runtime cannot compute the node") from error
    results: list[Tensor] = [ArrayTensor(next(arrays) if value.name else np.empty(0)) for value in node.outputs]
    _decline_overflow(node, inputs.values(), results[0])
    return results
