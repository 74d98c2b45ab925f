"""Values that are computed from constants alone, through however many nodes, and what storing them would cost."""

import math
from collections.abc import Iterable

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.evaluate.evaluator import evaluate, run_in_runtime
from zoosmith.optimizer.evaluate.kernels import MOVING
from zoosmith.optimizer.ir import Node, Tensor, Value, dtypes
from zoosmith.optimizer.ir.tensor import ArrayTensor

_MAX_CONE_NODES = 64
_MAX_INTERMEDIATE_BYTES = 32 << 20
_MAX_SHARERS = 64
_MAX_UNROUNDED_BYTES = 1 << 20


def byte_size(value: Value) -> int:
    if not value.dtype:
        raise NotKnown("the element type is not known")
    return dtypes.byte_size(value.dtype, math.prod(value.static_shape))


def output_bytes(node: Node) -> int:
    return sum(byte_size(value) for value in node.outputs if value.uses)


def cone_of(root: Node) -> list[Node]:
    """The node and all that it is computed through, each after its inputs."""
    cone: dict[Node, None] = {}
    budget = _MAX_CONE_NODES

    def visit(node: Node) -> None:
        nonlocal budget
        budget -= 1
        if budget < 0:
            raise NotKnown("too many nodes would have to be computed")
        for value in node:
            if value.producer is not None and value.producer not in cone:
                visit(value.producer)
        cone[node] = None

    visit(root)
    return list(cone)


def freed_bytes(cone: list[Node]) -> int:
    """The size of the constants that nothing would need once the cone's last node is folded."""
    dying = {cone[-1]}
    for node in reversed(cone):
        if all(reader in dying for value in node.outputs for reader, _ in value.uses):
            dying.add(node)
    constants = {value for node in dying for value in node if value.tensor is not None}
    return sum(
        value.data.nbytes
        for value in constants
        if all(reader in dying for reader, _ in value.uses) or _is_being_divided_up(value)
    )


def _is_being_divided_up(weight: Value) -> bool:
    """Whether all its readers will fold too, into no more than it holds, as when Slices take it apart."""
    if not weight.data.is_large or len(weight.uses) > _MAX_SHARERS:
        return False
    readers = weight.readers()
    if not all(reader.outputs and reader.output.is_fixed for reader in readers):
        return False
    return sum(map(output_bytes, readers)) <= weight.data.nbytes


def evaluate_cone(cone: list[Node]) -> list[Tensor]:
    *inner, root = cone
    if _is_read_unrounded(root):
        raise NotKnown("it is folded together with its readers")
    if not inner:
        return evaluate(root)
    intermediates = [value for node in inner for value in node.outputs]
    if any(value.dims is not None and _known_size(value) > _MAX_INTERMEDIATE_BYTES for value in intermediates):
        raise NotKnown("an intermediate result is too large")
    if any(map(_is_read_unrounded, inner)):
        return run_in_runtime(cone)
    try:
        for node in inner:
            for value, tensor in zip(node.outputs, _in_memory(evaluate(node))):
                value.tensor = tensor
        return _in_memory(evaluate(root))
    finally:
        for value in intermediates:
            value.tensor = None


def _is_read_unrounded(node: Node) -> bool:
    """Whether it is inside a small half-precision chain of constants, which the runtime rounds only at its end."""
    output = node.output
    if output.dtype != dtypes.FLOAT16 or node.op in MOVING or node.op == "Constant":
        return False
    if output.dims is None or _known_size(output) > _MAX_UNROUNDED_BYTES:
        return False
    readers = [reader for reader, _ in output.uses if reader.outputs and reader.op not in MOVING]
    return any(reader.is_stale or reader.output.is_fixed for reader in readers)  # of a stale one, the next round tells


def _known_size(value: Value) -> int:
    return dtypes.byte_size(value.dtype or dtypes.INT64, math.prod(d for d in value.shape if isinstance(d, int)))


def _in_memory(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [ArrayTensor(tensor.array()) for tensor in tensors]
