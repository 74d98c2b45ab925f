"""A scale, a shift or a change of order goes into the linear operator that reads it."""

import math
from collections.abc import Callable

import numpy as np

from zoosmith.optimizer.algebra.affine import AFFINE_OPS, Affine, as_affine
from zoosmith.optimizer.algebra.idioms import is_fused_by_runtimes
from zoosmith.optimizer.algebra.precision import require_small_shifts
from zoosmith.optimizer.algebra.views import inverse
from zoosmith.optimizer.algebra.weights import bias_of, own_weight, per_group, per_row, scaled, stored
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Value, dtypes
from zoosmith.optimizer.ir.settings import Window, permutation
from zoosmith.optimizer.rewrite import ANY, Builder, constant, op, rule, variables

(x,) = variables("x")


def _affine_input(node: Node, takes_shift: Callable[[], bool]) -> tuple[Value, Affine]:
    producer = node[0].made_by(*AFFINE_OPS)
    if producer is None or len(node[0].uses) > 1 or not node[0].sole_reader:
        raise NotKnown("the input is no scale or shift, or other nodes read it")
    x, affine = as_affine(producer)
    if (affine.shifts and not takes_shift()) or is_fused_by_runtimes(node[0]):
        raise NotKnown("the shift cannot be absorbed, or runtimes fuse it already")
    require_small_shifts(node[0].dtype, affine.shift)
    return x, affine


@rule("Conv", "ConvTranspose", dtypes=dtypes.FLOATS)
def fold_into_convolution(build: Builder, node: Node) -> Value | None:
    """A scale before a convolution joins its weights, and a shift its bias if no padding would miss it."""
    is_transposed = node.op == "ConvTranspose"
    x, affine = _affine_input(node, lambda: not is_transposed and not Window.of(node).is_padded)
    weight, groups = node[1], node.get("group")
    scale, shift = affine.along(1, weight.rank, weight.size(0) if is_transposed else weight.size(1) * groups)
    bias = node.input("B")
    if affine.shifts:
        taps = weight.array.sum(axis=tuple(range(2, weight.rank)), keepdims=True, dtype=np.float64)
        terms = taps * per_group(shift, weight, groups)
        require_small_shifts(weight.dtype, terms)
        bias = stored(build, bias_of(node) + terms.sum(axis=1).ravel(), weight.dtype)
    if affine.scales:
        factors = per_row(scale, weight) if is_transposed else per_group(scale, weight, groups)
        weight = scaled(build, own_weight(node), factors)
    return build.like(node, x, weight, bias)


@rule("Gemm", "MatMul", dtypes=dtypes.FLOATS)
def fold_into_product(build: Builder, node: Node) -> Value | None:
    """A scale before a matrix product joins its weights, and a shift the bias that it has or that follows it."""
    x, affine = _affine_input(node, lambda: node.op == "Gemm" or _is_followed_by_bias(node))
    weight, is_transposed = node[1], node.attrs.get("transB")
    if len(weight.data.shape) != 2 or node.attrs.get("transA"):
        return None
    scale, shift = affine.along(-1, x.rank, weight.size(1 if is_transposed else 0))
    bias = None
    if affine.shifts:
        matrix = weight.array.T if is_transposed else weight.array
        require_small_shifts(weight.dtype, shift * np.abs(matrix).max(axis=1))
        bias = np.einsum("i,io->o", shift, matrix)
    if affine.scales:
        weight = scaled(build, own_weight(node), scale if is_transposed else scale[:, None])
    if bias is None:
        return build.like(node, x, weight)
    if node.op == "MatMul":
        return build.Add(build.MatMul(x, weight), stored(build, bias, weight.dtype))
    total = bias * node.get("alpha") + bias_of(node) * node.get("beta")
    return build.like(node, x, weight, stored(build, total, weight.dtype), beta=None)


def _is_followed_by_bias(node: Node) -> bool:
    reader = node.output.sole_reader
    return reader is not None and reader.op == "Add" and any(value.tensor is not None for value in reader)


_TRANSPOSED = op.Transpose(x).exclusive("transpose")
_FLATTENED = (op.Flatten(_TRANSPOSED) | op.Reshape(_TRANSPOSED, ANY)).exclusive()


@rule(op.MatMul(_FLATTENED, constant()) | op.Gemm(_FLATTENED, constant(), transA=0))
def fold_transpose_into_weight(build: Builder, node: Node, x: Value, transpose: Node) -> Value | None:
    """Features that are reordered and flattened for a product can stay in order, if the weight's rows follow."""
    batch, *perm = permutation(transpose)
    weight, sizes = own_weight(node), [transpose.output.size(axis) for axis in range(1, x.rank)]
    if batch or node[0].shape != (x.shape[0], math.prod(sizes)) or weight.rank != 2:
        return None
    order = np.arange(np.prod(sizes)).reshape(sizes).transpose(inverse([axis - 1 for axis in perm])).ravel()
    axis = 1 if node.attrs.get("transB") else 0
    return build.like(node, build.Flatten(x), build.derive(lambda matrix: matrix.take(order, axis), weight))
