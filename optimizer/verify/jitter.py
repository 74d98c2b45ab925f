"""The original with its rounding disturbed, to learn how far rounding alone can move each output.

Every float that arithmetic makes from the input data is multiplied by `1 + amplitude * sin(frequency * fraction)`,
where `fraction` is its own fractional part: whole numbers are exact and may be counts, so they stay as they are.
Opposite frequencies give opposite errors, so of each pair of runs one tips over whatever is nearly tied.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper, shape_inference

from optimizer.ir import dtypes
from optimizer.verify.probe import PREFIX, Probe, bodies, walk
from optimizer.verify.running import Feed, Refusal, Runs, Runtime

_FREQUENCY = f"{PREFIX}frequency"
_FREQUENCIES = [104729.0, -104729.0, 350377.0, -350377.0, 27449.0, -27449.0]
# In units in the last place. A sum in another order is off by a few; half precision is computed in single.
_AMPLITUDES = {dtypes.FLOAT16: 2.0**-10, dtypes.FLOAT: 8 * 2.0**-23, dtypes.DOUBLE: 8 * 2.0**-52}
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
        _disturb(graph, from_data)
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


def _disturb(graph: GraphProto, from_data: set[str]) -> None:
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.output, *graph.value_info)}
    nodes = []
    for node in graph.node:
        nodes.append(node)
        if node.op_type in _ROUNDING and node.output[0] in from_data and types.get(node.output[0]) in _AMPLITUDES:
            nodes += _disturbance(node, types[node.output[0]])
    rebuilt = GraphProto(node=nodes)
    graph.ClearField("node")
    graph.MergeFrom(rebuilt)


def _disturbance(node: NodeProto, dtype: int) -> list[NodeProto]:
    nodes: list[NodeProto] = []
    name = node.output[0]
    exact = node.output[0] = f"{PREFIX}{name}"

    def add(op: str, *inputs: str) -> str:
        nodes.append(NodeProto(op_type=op, input=inputs, output=[f"{exact} {len(nodes)}"]))
        return nodes[-1].output[0]

    def cast(value: str, to: int) -> str:
        if dtype != dtypes.FLOAT:
            value = add("Cast", value)
            nodes[-1].attribute.append(helper.make_attribute("to", to))
        return value

    # Masks hold infinities, whose fraction would be NaN.
    bounded = add("Max", add("Min", cast(exact, dtypes.FLOAT), f"{PREFIX}huge"), f"{PREFIX}-huge")
    wave = cast(add("Sin", add("Mul", add("Sub", bounded, add("Floor", bounded)), _FREQUENCY)), dtype)
    add("Mul", exact, add("Add", add("Mul", wave, f"{PREFIX}amplitude {dtype}"), f"{PREFIX}one {dtype}"))
    nodes[-1].output[0] = name
    return nodes


def _constants() -> Iterator[TensorProto]:
    numbers = [("huge", 2.0**24, dtypes.FLOAT), ("-huge", -(2.0**24), dtypes.FLOAT)]
    for dtype, amplitude in _AMPLITUDES.items():
        numbers += [(f"amplitude {dtype}", amplitude, dtype), (f"one {dtype}", 1.0, dtype)]
    for name, number, dtype in numbers:
        yield numpy_helper.from_array(np.array(number, dtypes.to_numpy(dtype)), f"{PREFIX}{name}")
