"""The original with its rounding disturbed, to learn how far rounding alone can move each output.

Every float that arithmetic makes from the input data is multiplied by `1 + amplitude * sin(frequency * fraction)`,
where `fraction` is its own fractional part: whole numbers are exact and may be counts, so they stay as they are.
Opposite frequencies give opposite errors, so of each pair of runs one tips over whatever is nearly tied.

Equal numbers get equal errors that way. So what a choice is made among is disturbed once more, by its position.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from zoosmith.optimizer.ir import dtypes
from zoosmith.optimizer.ir.model import imported_opsets
from zoosmith.optimizer.ir.operators import NORMALIZING, family
from zoosmith.optimizer.verify.probe import PREFIX, Probe, bodies, walk
from zoosmith.optimizer.verify.running import Feed, OpenModel, Outputs, Refusal, Runtime, run

_FREQUENCY = f"{PREFIX}frequency"
# The first is often enough, and the runtime's Sin is three times as quick up to there.
_FREQUENCIES = [24989.0, -24989.0, 104729.0, -104729.0, 350377.0, -350377.0]
# In units in the last place. A sum in another order is off by a few; half precision is computed in single.
_AMPLITUDES = {dtypes.FLOAT16: 2.0**-10, dtypes.FLOAT: 8 * 2.0**-23, dtypes.DOUBLE: 8 * 2.0**-52}
_CHOICE_AXES = {"ArgMax": 0, "ArgMin": 0, "TopK": -1}
_CUMSUM_OPSET = 11
_ROUNDING = NORMALIZING | family(
    "Add Attention AveragePool BatchNormalization Conv ConvTranspose Cos CumSum Div Einsum Erf Exp GRU Gelu Gemm "
    "GlobalAveragePool HardSigmoid HardSwish LSTM Log MatMul Mean Mul Pow Reciprocal ReduceMean ReduceSum Resize "
    "Sigmoid Sin Softmax Softplus Sqrt Sub Sum Tanh LinearClassifier LinearRegressor Normalizer Scaler"
)


def jittered_runs(
    probe: Probe,
    types: Mapping[str, int],
    changed: Collection[str] | None,
    runtime: Runtime,
    feeds: Sequence[Feed],
    seconds: float,
    *,
    is_random: bool,
) -> Iterator[tuple[int, Outputs]]:
    """For each frequency, the index of each feed with its outputs.

    Given the results of the `changed` nodes, only those round otherwise, as the others give the same for the same.
    """
    probe = probe.copy()
    declared = {each.name: each.type.tensor_type.elem_type for each in probe.proto.graph.input}
    from_data = _computed_from_data(probe)
    floats = {
        name: dtype for name, dtype in {**types, **declared}.items() if name in from_data and dtype in _AMPLITUDES
    }
    opset = imported_opsets(probe.proto).get("", 0)
    for graph in reversed(probe.graphs):  # inner ones first: rebuilding a graph copies those inside it
        probe.set_nodes(graph, _disturbed(graph, floats, changed, opset))
    probe.proto.graph.input.append(helper.make_tensor_value_info(_FREQUENCY, dtypes.FLOAT, []))
    probe.proto.graph.initializer.extend(_constants())
    session = None
    for frequency in _FREQUENCIES:
        if session is None or is_random:  # only a new session draws the same random numbers again
            try:
                session = runtime.open(probe)
            except Refusal:
                return
        yield from ((index, _run(session, feed, frequency, seconds)) for index, feed in enumerate(feeds))


def _run(session: OpenModel, feed: Feed, frequency: float, seconds: float) -> Outputs:
    try:
        return run(session, feed | {_FREQUENCY: np.array(frequency, np.float32)}, seconds)
    except Refusal:
        return {}


def _computed_from_data(probe: Probe) -> set[str]:
    """Arithmetic on shapes and constants is left alone: it is often exact, and a Floor relies on that."""
    found = {value.name for graph in probe.graphs for value in graph.input} - probe.constants.keys()
    for node in walk(probe.proto.graph.node):
        if bodies(node) or (node.op_type not in ("Shape", "Size") and not found.isdisjoint(node.input)):
            found.update(filter(None, node.output))
    return found


def _disturbed(
    graph: GraphProto, types: Mapping[str, int], changed: Collection[str] | None, opset: int
) -> list[NodeProto]:
    nodes = []
    for node in graph.node:
        result = node.output[0] if node.output else ""
        if node.op_type in _CHOICE_AXES and node.input[0] in types and opset >= _CUMSUM_OPSET:
            axis = next((each.i for each in node.attribute if each.name == "axis"), _CHOICE_AXES[node.op_type])
            exact, node.input[0] = node.input[0], f"{PREFIX}untied {result}"
            nodes += _disturbance(exact, node.input[0], types[exact], axis)
        rounds = node.op_type in _ROUNDING or node.domain == "com.microsoft"
        rounds &= changed is None or result in changed
        # Otherwise nothing would show how much a sum of exact operands cancels.
        for index, exact in enumerate(node.input if rounds and changed is not None else ()):
            if exact in types:
                node.input[index] = f"{PREFIX}operand {index} of {result}"
                nodes += _disturbance(exact, node.input[index], types[exact])
        nodes.append(node)
        if rounds and result in types:
            node.output[0] = f"{PREFIX}{result}"
            nodes += _disturbance(node.output[0], result, types[result])
    return nodes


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
