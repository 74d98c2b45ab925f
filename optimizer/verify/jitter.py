"""The original with its rounding disturbed, to learn how far rounding alone can move each output.

Every float that arithmetic makes from the input data is multiplied by `1 + amplitude * sin(frequency * fraction)`,
where `fraction` is its own fractional part: whole numbers are exact and may be counts, so they stay as they are.
Opposite frequencies give opposite errors, so of each pair of runs one tips over whatever is nearly tied.

Equal numbers get equal errors that way. So what a choice is made among is disturbed once more, by its position.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper, shape_inference

from optimizer.ir import dtypes
from optimizer.ir.model import imported_opsets
from optimizer.verify.probe import PREFIX, Probe, bodies, walk
from optimizer.verify.running import Feed, Refusal, Runs, Runtime

_FREQUENCY = f"{PREFIX}frequency"
# The first is often enough, and the runtime's Sin is three times as quick up to there.
_FREQUENCIES = [24989.0, -24989.0, 104729.0, -104729.0, 350377.0, -350377.0]
# In units in the last place. A sum in another order is off by a few; half precision is computed in single.
_AMPLITUDES = {dtypes.FLOAT16: 2.0**-10, dtypes.FLOAT: 8 * 2.0**-23, dtypes.DOUBLE: 8 * 2.0**-52}
_CHOICE_AXES = {"ArgMax": 0, "ArgMin": 0, "TopK": -1}
_CUMSUM_OPSET = 11
_ROUNDING = frozenset(
    "Add Attention AveragePool BatchNormalization Conv ConvTranspose Div Einsum Erf Exp Gelu Gemm GlobalAveragePool "  # noqa: SIM905
    "GroupNormalization HardSigmoid HardSwish InstanceNormalization LayerNormalization Log MatMul Mean Mul Pow "
    "Reciprocal ReduceMean ReduceSum RMSNormalization Sigmoid Softmax Softplus Sqrt Sub Sum Tanh".split()
)


def jittered_runs(probe: Probe, runtime: Runtime, feeds: Sequence[Feed], *, is_random: bool) -> Iterator[Runs]:
    """For each frequency, the outputs for each feed. There are none if the runtime refuses the disturbed model."""
    probe = probe.copy()
    probe.replace(shape_inference.infer_shapes(probe.proto))
    from_data = _computed_from_data(probe)
    for graph in reversed(probe.graphs):  # inner ones first: rebuilding a graph copies those inside it
        _disturb(graph, from_data, imported_opsets(probe.proto).get("", 0))
    probe.proto.graph.input.append(helper.make_tensor_value_info(_FREQUENCY, dtypes.FLOAT, []))
    probe.proto.graph.initializer.extend(_constants())
    # No session stays in memory between two steps. Only a new one draws the same random numbers again.
    steps = [[each] for each in _FREQUENCIES] if is_random else [_FREQUENCIES[:1], _FREQUENCIES[1:2], _FREQUENCIES[2:]]
    for step in steps:
        disturbed = [feed | {_FREQUENCY: np.array(frequency, np.float32)} for frequency in step for feed in feeds]
        try:
            runs = runtime.run_all(probe, disturbed, optimize=False)
        except Refusal:
            return
        yield from (runs[start : start + len(feeds)] for start in range(0, len(runs), len(feeds)))


def _computed_from_data(probe: Probe) -> set[str]:
    """Arithmetic on shapes and constants is left alone: it is often exact, and a Floor relies on that."""
    found = {value.name for graph in probe.graphs for value in graph.input} - probe.constants.keys()
    for node in walk(probe.proto.graph.node):
        if bodies(node) or (node.op_type not in ("Shape", "Size") and not found.isdisjoint(node.input)):
            found.update(filter(None, node.output))
    return found


def _disturb(graph: GraphProto, from_data: set[str], opset: int) -> None:
    declared = ((value.name, value.type.tensor_type.elem_type) for value in (*graph.output, *graph.value_info))
    types = {name: dtype for name, dtype in declared if name in from_data and dtype in _AMPLITUDES}
    nodes = []
    for node in graph.node:
        if node.op_type in _CHOICE_AXES and node.input[0] in types and opset >= _CUMSUM_OPSET:
            axis = next((each.i for each in node.attribute if each.name == "axis"), _CHOICE_AXES[node.op_type])
            exact, node.input[0] = node.input[0], f"{PREFIX}untied {node.output[0]}"
            nodes += _disturbance(exact, node.input[0], types[exact], axis)
        nodes.append(node)
        if node.op_type in _ROUNDING and (name := node.output[0]) in types:
            node.output[0] = f"{PREFIX}{name}"
            nodes += _disturbance(node.output[0], name, types[name])
    rebuilt = GraphProto(node=nodes)
    graph.ClearField("node")
    graph.MergeFrom(rebuilt)


def _disturbance(exact: str, name: str, dtype: int, axis: int | None = None) -> list[NodeProto]:
    nodes: list[NodeProto] = []

    def add(op: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [f"{PREFIX}{name} {len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def cast(value: str, to: int) -> str:
        return value if dtype == dtypes.FLOAT else add("Cast", value, to=to)

    # Masks hold infinities, whose fraction would be NaN.
    bounded = add("Max", add("Min", cast(exact, dtypes.FLOAT), f"{PREFIX}huge"), f"{PREFIX}-huge")
    phase = add("Sub", bounded, add("Floor", bounded))
    if axis is not None:
        is_inexact, along = add("Ceil", phase), add("Constant", value=numpy_helper.from_array(np.array(axis, np.int64)))
        phase = add("Mul", add("CumSum", is_inexact, along), is_inexact)
    wave = cast(add("Sin", add("Mul", phase, _FREQUENCY)), dtype)
    add("Mul", exact, add("Add", add("Mul", wave, f"{PREFIX}amplitude {dtype}"), f"{PREFIX}one {dtype}"))
    nodes[-1].output[0] = name
    return nodes


def _constants() -> Iterator[TensorProto]:
    numbers = [("huge", 2.0**24, dtypes.FLOAT), ("-huge", -(2.0**24), dtypes.FLOAT)]
    for dtype, amplitude in _AMPLITUDES.items():
        numbers += [(f"amplitude {dtype}", amplitude, dtype), (f"one {dtype}", 1.0, dtype)]
    for name, number, dtype in numbers:
        yield numpy_helper.from_array(np.array(number, dtypes.to_numpy(dtype)), f"{PREFIX}{name}")
