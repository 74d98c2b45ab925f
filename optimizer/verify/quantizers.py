"""See through quantized activations, which turn a difference in the last place into a whole step.

The quantizers of both models are fed the very values that they get in the original, and what would have fed them is
compared. No step can tip then, so each stretch between two quantizers answers to the ordinary tolerance.
"""

from collections.abc import Iterator, Sequence

from onnx import NodeProto, helper

from optimizer.ir import dtypes
from optimizer.verify.probe import PREFIX, Probe
from optimizer.verify.running import Feed, Outputs

_QUANTIZERS = frozenset({"DynamicQuantizeLinear", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "QuantizeLinear"})


def quantized_in_both(original: Probe, result: Probe) -> list[str]:
    """A rule hands a value's name on with the value. Where only a few names agree, they do so by chance."""
    before, after = ({node.input[0] for node in _quantizers(probe)} for probe in (original, result))
    return sorted(before & after) if 2 * len(before & after) > len(before) else []


def exposing(probe: Probe, names: Sequence[str]) -> Probe:
    """A copy that has these values as further outputs."""
    probe = probe.copy()
    for name in names:
        probe.proto.graph.node.add(op_type="Identity", input=[name], output=[_exposed(name)])
        probe.proto.graph.output.add(name=_exposed(name))
    return probe


def held_values(outputs: Outputs, names: Sequence[str]) -> Feed:
    """What `holding` models are to be fed, from a run of an `exposing` one."""
    return {_held(name): outputs[_exposed(name)][""] for name in names}


def holding(probe: Probe, names: Sequence[str], values: Feed) -> Probe:
    """An `exposing` copy, whose quantizers read further inputs instead."""
    probe = exposing(probe, names)
    for node in _quantizers(probe):
        if _held(node.input[0]) in values:
            node.input[0] = _held(node.input[0])
    for name, data in values.items():
        probe.proto.graph.input.append(helper.make_tensor_value_info(name, dtypes.from_numpy(data.dtype), data.shape))
    return probe


def _quantizers(probe: Probe) -> Iterator[NodeProto]:
    """Those of activations, in the main graph."""
    nodes = (node for node in probe.proto.graph.node if node.op_type in _QUANTIZERS)
    return (node for node in nodes if node.input and node.input[0] not in probe.constants)


def _exposed(name: str) -> str:
    return f"{PREFIX}the value {name}"


def _held(name: str) -> str:
    return f"{PREFIX}held {name}"
