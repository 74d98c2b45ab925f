"""One operator for another."""

from onnx import helper

from optimizer.errors import NotKnown
from optimizer.ir import Node, Value
from optimizer.ir.dtypes import FLOAT
from optimizer.rewrite import Builder, constant, op, rule, variables

x, matrix = variables("x matrix")

_PRODUCT = op.MatMul(x, matrix)
_FEWEST_CHANNELS = 96  # with fewer, changing the layout costs more than the kernel saves
_MICROSOFT = "com.microsoft"


@rule(_PRODUCT.exclusive() + constant("bias") | _PRODUCT, dtypes={FLOAT}, default=False)
def multiply_by_convolution(
    build: Builder, node: Node, x: Value, matrix: Value, bias: Value | None = None
) -> Value | None:
    """A product with a weight is a 1x1 Conv over its rows. That kernel streams weights better, and adds the bias."""
    if x.rank not in (3, 4) or matrix.rank != 2 or min(matrix.static_shape) < _FEWEST_CHANNELS or matrix.size(0) % 16:
        return None
    if bias is None and (reader := node.output.sole_reader) and reader.op == "Add":
        if any(value.tensor is not None and value.shape == matrix.shape[1:] for value in reader):
            return None  # the Add is about to take this node along
    elif bias is not None and bias.shape != matrix.shape[1:]:
        return None
    image = build.Transpose(build.Unsqueeze(x, axes=[1]) if x.rank == 3 else x, perm=[0, 3, 1, 2])
    y = build.Transpose(build.Conv(image, _as_kernel(build, matrix), bias), perm=[0, 2, 3, 1])
    return build.Squeeze(y, axes=[1]) if x.rank == 3 else y


def _as_kernel(build: Builder, matrix: Value) -> Value:
    if matrix.tensor is not None and len(matrix.uses) == 1:
        return build.Unsqueeze(build.Transpose(matrix, perm=[1, 0]), axes=[2, 3])
    if not matrix.is_fixed:
        raise NotKnown
    # A shared weight is not stored again: the runtime rearranges it as it loads the model.
    return build.node("Unsqueeze", build.node("Transpose", matrix, perm=[1, 0]).output, axes=[2, 3]).output


@rule("Attention", dtypes={FLOAT}, default=False)
def attend_in_blocks(build: Builder, node: Node) -> Value | None:
    """Without a mask, the runtime's MultiHeadAttention works in blocks and never stores the matrix of scores."""
    heads, settings = node.get("q_num_heads"), node.attrs.keys() - {"q_num_heads", "kv_num_heads", "scale"}
    if (
        len(node.inputs) > 3
        or len(node.outputs) > 1
        or node[0].rank != 3
        or node.get("kv_num_heads") != heads
        or settings
    ):
        return None
    if _MICROSOFT not in build.model.opsets:
        build.model.shell.opset_import.append(helper.make_opsetid(_MICROSOFT, 1))
    return build.value(f"{_MICROSOFT}::MultiHeadAttention", *node, num_heads=heads, scale=node.get("scale"))


@rule("Mish", "Softplus", dtypes={FLOAT}, default=False)
def spell_out_softplus(build: Builder, node: Node) -> Value:
    """The runtime's Softplus takes one entry at a time, and its Exp and Log take whole vectors."""
    x = node[0]
    softplus = build.Add(build.Relu(x), build.Log(build.Add(build.Exp(build.Neg(build.Abs(x))), 1.0)))
    return build.Mul(x, build.Tanh(softplus)) if node.op == "Mish" else softplus
