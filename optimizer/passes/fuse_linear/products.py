"""The shortest way of writing a matrix product with its bias."""

from zoosmith.optimizer.algebra.broadcasting import fits_into
from zoosmith.optimizer.algebra.reshaping import Target, reshape
from zoosmith.optimizer.algebra.weights import own_weight
from zoosmith.optimizer.ir import Node, Value, dims
from zoosmith.optimizer.ir.dtypes import FLOATS
from zoosmith.optimizer.ir.operators import RESHAPING
from zoosmith.optimizer.ir.settings import permutation
from zoosmith.optimizer.rewrite import Builder, op, rule, variables

a, b, c = variables("a b c")


@rule((op.MatMul(a, b) | op.Gemm(a, b)).exclusive("product") + c, dtypes=FLOATS)
def fuse_gemm(build: Builder, product: Node, a: Value, b: Value, c: Value) -> Value | None:
    """A product of two matrices plus what fits into it is a Gemm."""
    is_quantized = any(value.made_by("DequantizeLinear") for value in (a, b))
    if (
        is_quantized
        or c is product.output
        or product.input("C")
        or not a.rank == b.rank == 2
        or not fits_into(c, product.output)
    ):
        return None
    return build.Gemm(a, b, c, **product.attrs | {"beta": None})


@rule(a + (a * b).exclusive(), dtypes=FLOATS)
def factor_gated_residual(build: Builder, a: Value, b: Value) -> Value | None:
    """x + x * gate is x * (1 + gate), which goes over x once where the gate has a number for each channel."""
    is_smaller = sum(dim != 1 for dim in b.shape) < sum(dim != 1 for dim in a.shape)
    return build.Mul(a, build.Add(b, 1.0)) if is_smaller and not b.is_fixed and fits_into(b, a) else None


@rule("Gemm", "MatMul", since_opset=11, dtypes=FLOATS)
def fold_transpose_into_gemm(build: Builder, node: Node) -> Value | None:
    """Gemm transposes either matrix for free."""
    operands, flags = [node[0], node[1]], [node.attrs.get("transA", 0), node.attrs.get("transB", 0)]
    for index, operand in enumerate(operands):
        transpose = operand.made_by("Transpose")
        if transpose is not None and permutation(transpose) == (1, 0) and not transpose[0].made_by("DequantizeLinear"):
            operands[index], flags[index] = transpose[0], not flags[index]
    if operands == node.inputs[:2] or not node[0].rank == node[1].rank == 2:
        return None
    settings = node.attrs | {"transA": flags[0] or None, "transB": flags[1] or None}
    return build.Gemm(*operands, *node.inputs[2:], **settings)


@rule(*RESHAPING, dtypes=FLOATS)
def remove_flattening_around_product(build: Builder, node: Node) -> Value | None:
    """MatMul takes leading axes as they are, so rows need not be flattened for it and put back after."""
    product = node[0].made_by("Gemm", "MatMul")
    if product is None or not product.output.sole_reader or product[1].rank != 2 or product[0].rank != 2:
        return None
    flatten = product[0].made_by(*RESHAPING)
    if flatten is None or any(product.attrs.get(name, 1) != 1 for name in ("alpha", "beta")) or product.get("transA"):
        return None
    rows, (count, depth), bias = node.output.shape[:-1], product[0].shape, product.input("C")
    if dims.product(rows) != count or node.output.shape[-1] != product.output.shape[1] or len(rows) < 2:
        return None
    if bias is not None and bias.rank == 2 and bias.shape[0] != 1:
        return None
    x = reshape(build, flatten[0], (*rows, depth), node, up_to=Target.CONSTANT)
    if x is not flatten[0] and bias is not None and not flatten.output.sole_reader:
        return None
    weight = build.Transpose(own_weight(product), perm=[1, 0]) if product.get("transB") else product[1]
    result = build.MatMul(x, weight)
    return build.Add(result, bias) if bias else result
