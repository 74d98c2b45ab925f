"""What the installed ONNX Runtime can run. Importing this loads the runtime."""

from collections import defaultdict
from functools import cache
from typing import Any

from onnx import GraphProto, ModelProto, ValueInfoProto, defs, helper

from zoosmith.optimizer.files.encode import encode_alone
from zoosmith.optimizer.ir import Node, Value, dtypes
from zoosmith.optimizer.ir.signature import Signature, signature
from zoosmith.optimizer.runtime.sessions import open_session, ort
from zoosmith.optimizer.shapes.facts import type_proto

_OPEN_ENDED = 2**31 - 1


def least_ir_version(opset: int) -> int:
    return helper.find_min_ir_version_for([helper.make_opsetid("", opset)], ignore_unknown=True)


@cache
def runs_opset(opset: int) -> bool:
    if opset > defs.onnx_opset_version():
        return False
    x, y = (helper.make_tensor_value_info(name, dtypes.FLOAT, []) for name in "xy")
    return _loads(helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "probe", [x], [y]), opset)


def newest_opset() -> int:
    return next(opset for opset in range(defs.onnx_opset_version(), 0, -1) if runs_opset(opset))


class Support:
    """Answers once for each operator and combination of element types."""

    def __init__(self) -> None:
        self._answers: dict[object, bool] = {}

    def runs(self, node: Node, opset: int) -> bool:
        known = signature(node.op, opset)
        if known is None or node.op == "Constant":  # the runtime reads a Constant as an initializer
            return True
        inputs = [value.dtype if value else 0 for value in node.inputs]
        outputs = [value.dtype for value in node.outputs]
        key = node.op, opset, *inputs, None, *outputs
        if key not in self._answers:
            types = {(formal, dtype) for formal, dtype in zip(known.input_types, inputs) if dtype}
            types |= {(formal, dtype) for formal, dtype in zip(known.output_types, outputs) if dtype}
            self._answers[key] = _has_kernel(known, types) or _runs_as_function(node, known, opset)
        return self._answers[key]


def _has_kernel(known: Signature, types: set[tuple[str, int]]) -> bool:
    # Where there is no kernel for half precision, the runtime casts to single and back.
    widened = {(formal, dtypes.FLOAT if dtype == dtypes.FLOAT16 else dtype) for formal, dtype in types}
    for kernel in _kernels()[known.schema.name]:
        first, last = kernel.version_range
        if first == known.since or first < known.since <= last < _OPEN_ENDED:
            allowed = kernel.type_constraints
            for choice in (types, widened):
                if all(formal not in allowed or dtypes.schema_name(t) in allowed[formal] for formal, t in choice):
                    return True
    return False


@cache
def _kernels() -> defaultdict[str, list[Any]]:
    by_op = defaultdict(list)
    for kernel in ort.capi.onnxruntime_pybind11_state.get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain:
            by_op[kernel.op_name].append(kernel)
    return by_op


def _runs_as_function(node: Node, known: Signature, opset: int) -> bool:
    """The body may itself need a kernel that is gone, as Bernoulli's does, so the runtime has to try it."""
    if not known.schema.has_function and not known.schema.has_context_dependent_function:  # type: ignore[attr-defined]
        return False
    inputs = [_declaration(value) for value in dict.fromkeys(node)]
    outputs = [ValueInfoProto(name=value.name) for value in node.outputs if value.name]
    return _loads(GraphProto(name="probe", node=[encode_alone(node)], input=inputs, output=outputs), opset)


def _declaration(value: Value) -> ValueInfoProto:
    declaration = ValueInfoProto(name=value.name, type=type_proto(value, lambda _: ""))
    if not value.dtype and value.container is None:
        declaration.type.tensor_type.elem_type = dtypes.FLOAT  # the likeliest
    return declaration


def _loads(graph: GraphProto, opset: int) -> bool:
    model = ModelProto(ir_version=least_ir_version(opset), opset_import=[helper.make_opsetid("", opset)], graph=graph)
    try:
        open_session(model.SerializeToString(), optimize=False)
    except Exception:  # the runtime's exceptions share no base class
        return False
    return True
