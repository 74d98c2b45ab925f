"""Spare a run the copying of every weight.

Exporters leave `MatMul(x, Transpose(w))` for the runtime to fold, which with its optimizations off transposes `w` in
each run. FusedMatMul is the same kernel as MatMul, and reads `w` where it lies.
"""

from onnx import ModelProto, NodeProto, helper

from zoosmith.optimizer.ir import dtypes
from zoosmith.optimizer.ir.model import imported_opsets
from zoosmith.optimizer.verify.probe import Probe, is_standard, read_by

_DOMAIN = "com.microsoft"


def without_weight_transposes(probe: Probe) -> ModelProto:
    """The probe's own message if it has none."""
    stored = (tensor for tensor in probe.proto.graph.initializer if tensor.data_location)
    matrices = {tensor.name for tensor in stored if tensor.data_type == dtypes.FLOAT and len(tensor.dims) == 2}
    nodes = probe.proto.graph.node if matrices else ()
    weights = {node.output[0]: node.input[0] for node in nodes if _swaps_axes(node) and node.input[0] in matrices}
    if not weights:
        return probe.proto
    proto = probe.copy().proto
    graph = proto.graph
    for node in graph.node:
        if node.op_type == "MatMul" and is_standard(node) and len(node.input) == 2 and node.input[1] in weights:
            node.op_type, node.domain, node.input[1] = "FusedMatMul", _DOMAIN, weights[node.input[1]]
            node.attribute.append(helper.make_attribute("transB", 1))
    unread = weights.keys() - {name for node in graph.node for name in read_by(node)} - {v.name for v in graph.output}
    for index in reversed([index for index, node in enumerate(graph.node) if not unread.isdisjoint(node.output)]):
        del graph.node[index]
    if _DOMAIN not in imported_opsets(proto):
        proto.opset_import.add(domain=_DOMAIN, version=1)
    return proto


def _swaps_axes(node: NodeProto) -> bool:
    is_transpose = node.op_type == "Transpose" and is_standard(node) and len(node.input) == len(node.output) == 1
    return is_transpose and all(attribute.ints == [1, 0] for attribute in node.attribute)
