"""ONNX's own inference, for the operators that need no arithmetic on symbolic dimensions."""

from onnx import checker, helper, shape_inference

from zoosmith.optimizer.files.encode import encode_alone, encode_tensor
from zoosmith.optimizer.ir import Dim, Node, Tensor
from zoosmith.optimizer.shapes.facts import Facts, declared, type_proto


def ask_onnx(node: Node) -> list[Facts]:
    nothing = [Facts()] * len(node.outputs)
    if isinstance(data := node.attrs.get("value"), Tensor) and node.op == "Constant":
        return [Facts(data.dtype, data.shape)]
    if not all(value.dtype or value.container for value in node):
        return nothing
    dims_by_name: dict[str, Dim] = {}

    def name_of(dim: Dim) -> str:
        dims_by_name[repr(dim)] = dim
        return repr(dim)

    types = {value.name: type_proto(value, name_of) for value in node}
    data_by_name = {v.name: encode_tensor(v.name, v.tensor) for v in node if v.tensor and not v.tensor.is_large}
    schema = node.signature.schema
    opsets = [helper.make_opsetid(schema.domain, node.opset)]
    try:
        found = shape_inference.infer_node_outputs(schema, encode_alone(node), types, data_by_name, None, opsets)
    except (shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError, IndexError):
        return nothing
    return [declared(found[value.name], dims_by_name.get) if value.name in found else Facts() for value in node.outputs]
