"""Matrix products, and the additions after them."""

import math

from zoosmith.optimizer.algebra.images import TO_PIXELS, TO_PLANES
from zoosmith.optimizer.algebra.weights import own_weight
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.ir.dtypes import FLOAT
from zoosmith.optimizer.rewrite import Builder, constant, op, rule, variables

x, target = variables("x target")
matrix, bias = constant("matrix"), constant("bias")

_CHANNELS = range(96, 8193)  # outside this, changing the layout costs more than the kernel saves
_LEAST_WORK = 1 << 15  # multiplications, as far as sizes are static; fewer may not pay for the added nodes

_PRODUCT = op.MatMul(x, matrix).named("product")
_GEMM = op.Gemm(x, matrix, bias, alpha=1, beta=1, transA=0).named("product")
_LINEAR = _PRODUCT.exclusive() + bias | _PRODUCT | _GEMM
_ROWS = op.Reshape(op.Transpose(op.Conv().named("conv"), perm=TO_PIXELS), target, allowzero=1)


@rule(_LINEAR, since_opset=14, dtypes={FLOAT}, default=False)
def multiply_by_convolution(
    build: Builder, node: Node, product: Node, x: Value, matrix: Value, bias: Value | None = None
) -> Value | None:
    """A product with a weight is a 1x1 Conv over its rows. That kernel streams weights better, and adds the bias."""
    fits = all(size in _CHANNELS for size in matrix.static_shape)
    return _convolved(build, node, product, x, matrix, bias) if fits else None


@rule(_LINEAR, since_opset=14, dtypes={FLOAT}, default=False)
def multiply_by_wide_convolution(
    build: Builder, node: Node, product: Node, x: Value, matrix: Value, bias: Value | None = None
) -> Value | None:
    """A 1x1 Conv with as many outputs as a vocabulary has only pays for few rows, as in a decoding step."""
    is_wide = x.size(-1) in _CHANNELS and product.output.size(-1) >= _CHANNELS.stop
    return _convolved(build, node, product, x, matrix, bias) if is_wide else None


def _convolved(build: Builder, node: Node, product: Node, x: Value, matrix: Value, bias: Value | None) -> Value | None:
    if x.rank < 2 or matrix.rank != 2:
        return None
    if math.prod(size for size in (*x.shape[:-1], *matrix.shape) if isinstance(size, int)) < _LEAST_WORK:
        return None
    columns = product.output.shape[-1:]
    reader = node.output.sole_reader if node.op == "MatMul" else None
    if reader and reader.op == "Add" and any(value.tensor is not None and value.shape == columns for value in reader):
        return None  # the Add is about to take this node along
    if (bias is not None and bias.shape != columns) or x.size(-1) % 4:
        return None
    kernel = own_weight(product) if product.attrs.get("transB") else build.Transpose(own_weight(product), perm=[1, 0])
    image, leading = _as_image(build, x)
    y = build.Transpose(build.Conv(image, build.Unsqueeze(kernel, axes=[2, 3]), bias), perm=TO_PIXELS)
    return build.Reshape(y, build.Concat(leading, list(columns), axis=0), allowzero=1)


def _as_image(build: Builder, rows: Value) -> tuple[Value, Value]:
    """One row of pixels, and the sizes of the axes that it stands for. An activation can stay in the blocked layout."""
    activation = rows.made_by("Gelu", "Relu") if rows.sole_reader else None
    found = activation and _ROWS.find(activation[0])
    if activation and found and found["conv"].output.shape[1] == rows.size(-1):
        return build.like(activation, found["conv"].output), build.Slice(found["target"], [0], [-1])
    leading = build.Slice(build.Shape(rows), [0], [-1])
    # The runtime refuses an image without pixels, so no rows make an empty batch of one pixel.
    pixels = build.Max(build.ReduceProd(leading), [1])
    image = build.Reshape(rows, build.Concat([-1, 1], pixels, [rows.size(-1)], axis=0))
    return build.Transpose(image, perm=TO_PLANES), leading


@rule("Add", since_opset=8, dtypes={FLOAT}, default=False)
def keep_additions_apart(build: Builder, node: Node) -> Value | None:
    """The runtime fuses an Add into a LayerNormalization or Gelu after it, with slower kernels. A Sum it leaves."""
    is_fused = any(reader.op in ("Gelu", "LayerNormalization") for reader, _ in node.output.uses)
    return build.Sum(*node) if is_fused else None
