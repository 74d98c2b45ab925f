"""Matrix products, and the additions after them."""

from optimizer.algebra.weights import own_weight
from optimizer.ir import Node, Value
from optimizer.ir.dtypes import FLOAT
from optimizer.rewrite import Builder, constant, op, rule, variables

x, image = variables("x image")
matrix, bias = constant("matrix"), constant("bias")

_CHANNELS = range(96, 8193)  # outside this, changing the layout costs more than the kernel saves
_SELECTING = frozenset({"Compress", "NonMaxSuppression", "NonZero"})
_TO_IMAGE, _TO_ROWS = (0, 3, 1, 2), (0, 2, 3, 1)

_PRODUCT = op.MatMul(x, matrix).named("product")
_GEMM = op.Gemm(x, matrix, bias, alpha=1, beta=1, transA=0).named("product")
_ROWS = op.Squeeze(op.Transpose(image, perm=_TO_ROWS), axes=lambda axes: axes in ((0,), (0, 1))) | op.Transpose(
    image, perm=_TO_ROWS
)


@rule(_PRODUCT.exclusive() + bias | _PRODUCT | _GEMM, dtypes={FLOAT}, default=False)
def multiply_by_convolution(
    build: Builder, node: Node, product: Node, x: Value, matrix: Value, bias: Value | None = None
) -> Value | None:
    """A product with a weight is a 1x1 Conv over its rows. That kernel streams weights better, and adds the bias."""
    if not 2 <= x.rank <= 4 or matrix.rank != 2 or any(size not in _CHANNELS for size in matrix.static_shape):
        return None
    if not _SELECTING.isdisjoint(build.model.operators) and not all(isinstance(size, int) for size in x.shape):
        return None  # the data may leave no rows, and the runtime refuses an image without pixels
    columns = product.output.shape[-1:]
    reader = node.output.sole_reader if node.op == "MatMul" else None
    if reader and reader.op == "Add" and any(value.tensor is not None and value.shape == columns for value in reader):
        return None  # the Add is about to take this node along
    if (bias is not None and bias.shape != columns) or x.size(-1) % 4:
        return None
    kernel = own_weight(product) if product.attrs.get("transB") else build.Transpose(own_weight(product), perm=[1, 0])
    y = build.Transpose(build.Conv(_as_image(build, x), build.Unsqueeze(kernel, axes=[2, 3]), bias), perm=_TO_ROWS)
    return build.Squeeze(y, axes=list(range(4 - x.rank))) if x.rank < 4 else y


def _as_image(build: Builder, rows: Value) -> Value:
    """The runtime makes one step of this Transpose and its own change of layout. An activation needs neither."""
    activation = rows.made_by("Gelu", "Relu") if rows.sole_reader else None
    if activation and (found := _ROWS.find(activation[0])):
        return build.like(activation, found["image"])
    leading = list(range(4 - rows.rank))
    return build.Transpose(build.Unsqueeze(rows, axes=leading) if leading else rows, perm=_TO_IMAGE)


@rule("Add", since_opset=8, dtypes={FLOAT}, default=False)
def keep_additions_apart(build: Builder, node: Node) -> Value | None:
    """The runtime fuses an Add into a LayerNormalization or Gelu after it, with slower kernels. A Sum it leaves."""
    is_fused = any(reader.op in ("Gelu", "LayerNormalization") for reader, _ in node.output.uses)
    return build.Sum(*node) if is_fused else None
