"""Fold a scale or a shift into an earlier operator."""

import numpy as np

from zoosmith.optimizer.algebra.affine import AFFINE_OPS, Affine, as_affine
from zoosmith.optimizer.algebra.bert import is_score_scale
from zoosmith.optimizer.algebra.broadcasting import shape_fits
from zoosmith.optimizer.algebra.precision import require_small_shifts
from zoosmith.optimizer.algebra.views import VIEWS
from zoosmith.optimizer.algebra.weights import bias_of, own_weight, per_group, per_row, scaled, stored
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Array, Node, Value, dtypes
from zoosmith.optimizer.ir.settings import permutation
from zoosmith.optimizer.rewrite import Builder, rule

_MAX_STEPS = 12
_CHANNEL_NORMS = ("BatchNormalization", "GroupNormalization", "InstanceNormalization")
_ABSORBING = ("Conv", "ConvTranspose", "Gemm", "LayerNormalization", "MatMul", "RMSNormalization", *_CHANNEL_NORMS)
_PASSING = (*AFFINE_OPS, *VIEWS, "LeakyRelu", "Relu", "Split", "Where")


@rule(*AFFINE_OPS, dtypes=dtypes.FLOATS)
def fold_into_producer(build: Builder, node: Node) -> dict[Value, Value] | None:
    """A constant scale or shift, or a BatchNormalization, joins the operator that makes its input.

    That may be a Conv, ConvTranspose, Gemm or MatMul, a normalization, or another scale or shift. It passes through
    reshapes, Transposes and Splits on the way, and a scale through products and Relu too.
    """
    if not any(_leads_to_constants(value) for value in node) or is_score_scale(node):
        return None
    x, affine = as_affine(node)
    if not affine.scales and not affine.shifts:
        return None  # left to `remove_neutral_operand`
    folder = _Folder(build, node)
    return {node.output: folder.apply(x, affine)} | folder.siblings


def _leads_to_constants(value: Value) -> bool:
    """A cheap first check, since most arithmetic cannot be folded."""
    node = value.made_by(*_ABSORBING, *_PASSING)
    if node is None or value.sole_reader is None:
        return False
    return node.op not in ("Add", "Div", "Mul", "Sub") or any(operand.tensor is not None for operand in node)


class _Folder:
    def __init__(self, build: Builder, root: Node) -> None:
        self.build = build
        self.root = root
        self.siblings: dict[Value, Value] = {}
        """The other outputs of the rebuilt nodes."""
        self.steps = 0

    def apply(self, value: Value, affine: Affine) -> Value:
        """The value with the affine map applied, without adding nodes."""
        if not affine.scales and not affine.shifts:
            return value
        node = value.made_by(*_ABSORBING, *_PASSING)
        self.steps += 1
        if node is None or value.sole_reader is None or self.steps > _MAX_STEPS:
            raise NotKnown("no operator above can absorb it, or other nodes read what lies between")
        match node.op:
            case "Split":
                return self.split(node, value, affine)
            case _ if len(node.outputs) > 1:
                raise NotKnown("the operator above has several outputs")
            case "Conv" | "ConvTranspose":
                return self.convolution(node, affine)
            case "Gemm":
                return self.gemm(node, affine)
            case "MatMul":
                return self.product(node, affine)
            case "LayerNormalization" | "RMSNormalization":
                return self.layer_norm(node, affine)
            case op if op in _CHANNEL_NORMS:
                return self.channel_norm(node, affine)
            case op if op in AFFINE_OPS:
                return self.arithmetic(node, affine)
            case "Where":
                return self.choice(node, affine)
            case "Transpose":
                affine = affine.before_transpose(permutation(node))
            case op if op in VIEWS:
                affine = affine.before_reshape(node[0], value)
            case _ if affine.shifts or (affine.scale <= 0).any():  # Relu commutes only with a positive scale
                raise NotKnown("a rectifier passes on only a positive scale")
        return self.build.like(node, self.apply(node[0], affine))

    def stored(self, exact: Array, like: Value) -> Value:
        return stored(self.build, exact, like.dtype)

    def shifted(self, bias: Array, scale: Array, shift: Array) -> Array:
        """The bias after the scale and the shift."""
        if self.root.op != "BatchNormalization":  # runtimes merge its mean and bias in the same way
            require_small_shifts(self.root.output.dtype, bias * scale, shift)
        result: Array = bias * scale + shift
        return result

    def arithmetic(self, node: Node, affine: Affine) -> Value:
        x, first = as_affine(node)
        if affine.shifts and not first.shifts:
            raise NotKnown("x * a + b is as short as it gets")
        scale, shift = first.scale * affine.scale, self.shifted(first.shift, *affine)
        if not shift.any():
            return self.build.Mul(x, self.stored(scale, x))
        return self.build.Add(self.apply(x, Affine(scale)), self.stored(shift, node.output))

    def convolution(self, node: Node, affine: Affine) -> Value:
        y, weight = node.output, node[1]
        scale, shift = affine.along(1, y.rank, y.size(1))
        if affine.scales:
            factors = per_row(scale, weight) if node.op == "Conv" else per_group(scale, weight, node.get("group"))
            weight = scaled(self.build, own_weight(node), factors)
        elif weight.tensor is None:
            raise NotKnown("the weight may be quantized, and then its bias has to be too")
        bias = self.shifted(bias_of(node), scale, shift)
        return self.build.like(node, node[0], weight, self.stored(bias, y) if bias.any() else None)

    def gemm(self, node: Node, affine: Affine) -> Value:
        y, weight = node.output, node[1]
        scale, shift = affine.along(1, 2, y.size(1))
        if affine.scales:
            weight = scaled(self.build, own_weight(node), scale[:, None] if node.get("transB") else scale)
        bias = self.shifted(bias_of(node) * node.get("beta"), scale, shift)
        return self.build.like(node, node[0], weight, self.stored(bias, y), beta=None)

    def product(self, node: Node, affine: Affine) -> Value:
        (a, b), y = node, node.output
        if b.tensor is None or b.rank != 2:
            if affine.shifts or affine.scale.size > 1 or a is b:
                raise NotKnown("a product without a constant matrix takes only one scale")
            return self.build.MatMul(self.apply(a, Affine(affine.scale.reshape(()))), b)
        if affine.shifts and (not affine.scales or y.rank != 2):
            raise NotKnown("a bias alone is for fuse_gemm")
        scale, shift = affine.along(-1, len(y.dims or (1,)), b.size(1))
        weight = scaled(self.build, own_weight(node), scale)
        return self.build.Gemm(a, weight, self.stored(shift, y)) if affine.shifts else self.build.MatMul(a, weight)

    def channel_norm(self, node: Node, affine: Affine) -> Value:
        x, gamma, beta = node[0], node[1], node[2]
        is_per_group = node.op == "GroupNormalization" and node.opset < 21
        if node.get("training_mode") or node.get("spatial") == 0 or is_per_group:
            raise NotKnown("the normalization is not in its plain form for inference")
        scale, shift = affine.along(1, x.rank, gamma.size(0))
        new_beta = self.shifted(bias_of(node), scale, shift)
        return self.build.like(node, x, self.stored(gamma.array * scale, gamma), self.stored(new_beta, beta))

    def layer_norm(self, node: Node, affine: Affine) -> Value:
        shape = node[1].static_shape
        scale, shift = (_without_leading_ones(array, len(shape)) for array in affine)
        if not all(shape_fits(array.shape, shape) for array in (scale, shift)):
            raise NotKnown("the constant varies along an axis that is not normalized")
        gamma, beta = self.stored(node[1].array * scale, node[1]), self.shifted(bias_of(node), scale, shift)
        if not beta.any():
            return self.build.like(node, node[0], gamma, None)
        if node.op == "RMSNormalization":
            raise NotKnown("RMSNormalization has no bias")
        return self.build.like(node, node[0], gamma, self.stored(beta + np.zeros(shape), node[1]))

    def split(self, node: Node, value: Value, affine: Affine) -> Value:
        axis, rank = value.axis(node.get("axis")), value.rank
        parts = [(affine if part is value else Affine()).along(axis, rank, part.size(axis)) for part in node.outputs]
        whole = Affine(*(np.concatenate(vectors).reshape(-1, *[1] * (rank - axis - 1)) for vectors in zip(*parts)))
        self.siblings |= dict(zip(node.outputs, self.build.node_like(node, self.apply(node[0], whole)).outputs))
        return self.siblings.pop(value)

    def choice(self, node: Node, affine: Affine) -> Value:
        if affine.scale.size > 1 or affine.shift.size > 1 or not affine.scale.all():
            raise NotKnown("a Where takes only one scale and one shift")
        sides = (side.scalar * affine.scale.item() + affine.shift.item() for side in (node[1], node[2]))
        shaped = (np.full(old.static_shape, new) for old, new in zip((node[1], node[2]), sides))
        return self.build.Where(node[0], *(self.build.constant(array, node.output.dtype) for array in shaped))


def _without_leading_ones(array: Array, rank: int) -> Array:
    while array.ndim > rank and array.shape[0] == 1:
        array = array[0]
    return array
