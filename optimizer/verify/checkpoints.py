"""Look inside a model, at the checkpoints where changed parts end, so that no fault hides behind a mask or a gate."""

from collections.abc import Mapping

import numpy as np
from onnx import NodeProto, numpy_helper

from zoosmith.optimizer.ir.model import imported_opsets
from zoosmith.optimizer.verify.probe import PREFIX, Probe

Names = Mapping[str, str]
"""Values by their name in the original, with their name in the model at hand."""

INNER = f"{PREFIX}the value "
"""Before a value's name, that of the output which exposes it."""
_SAMPLED_ENTRIES = 4096
_STRIDES = (1, 7, 13, 29, 61, 127, 251, 509, 1021, 2039)  # primes, so that they keep step with no axis
_STEPPED_SLICE_OPSET = 10


def stride_for(entries: int) -> int:
    return next((stride for stride in _STRIDES if entries <= stride * _SAMPLED_ENTRIES), _STRIDES[-1])


def exposing(probe: Probe, names: Names, strides: Mapping[str, int] = {}) -> Probe:
    """A copy that has these values as further outputs, or one of each so many of their entries."""
    probe = probe.copy()
    graph, readers, numbers = probe.proto.graph, dict[str, list[NodeProto]](), set[int]()
    can_stride = imported_opsets(probe.proto).get("", 0) >= _STEPPED_SLICE_OPSET

    def operands(*entries: int) -> list[str]:
        numbers.update(entries)
        return [f"{PREFIX}[{entry}]" for entry in entries]

    for name, own in names.items():
        output, stride = INNER + name, strides.get(name, 1)
        graph.output.add(name=output)
        if stride > 1 and can_stride:
            flat = NodeProto(op_type="Reshape", input=[own, *operands(-1)], output=[f"{output} flat"])
            bounds = operands(0, 2**62, 0, stride)
            readers[own] = [flat, NodeProto(op_type="Slice", input=[*flat.output, *bounds], output=[output])]
        else:
            readers[own] = [NodeProto(op_type="Identity", input=[own], output=[output])]
    graph.initializer.extend(numpy_helper.from_array(np.array([n], np.int64), *operands(n)) for n in sorted(numbers))
    if readers:  # each goes right after its value, which then need not be kept
        first = [reader for value in graph.input for reader in readers.get(value.name, ())]
        groups = ([node, *(reader for name in node.output for reader in readers.get(name, ()))] for node in graph.node)
        probe.set_nodes(graph, first + [node for group in groups for node in group])
    return probe
