"""A scale or a shift goes up the graph, to an operator that can apply it for free."""

import numpy as np

from optimizer.algebra.affine import AFFINE_OPS, Affine, as_affine
from optimizer.algebra.broadcasting import shape_fits
from optimizer.algebra.weights import bias_of, own_weight, per_group, per_row, scaled, stored
from optimizer.errors import NotKnown
from optimizer.ir import Array, Node, Value, dtypes
from optimizer.ir.operators import RESHAPING
from optimizer.ir.settings import permutation
from optimizer.rewrite import Builder, rule

_FARTHEST = 12
_ROUNDS_OR_COMPARES = frozenset({"Cast", "Ceil", "Equal", "Floor", "Greater", "Less", "Round"})
_LARGEST_MERGED_SHIFT = 256  # (x + 12582912) - 12582912 is how some models round
_SMALLEST_MERGED_SHARE = 1e-4  # (x - 1) + 1e-10 is how some keep a logarithm finite


@rule(*AFFINE_OPS, dtypes=dtypes.FLOATS)
def fold_into_producer(build: Builder, node: Node) -> dict[Value, Value] | None:
    """A constant scale or shift, or a BatchNormalization, joins the operator that makes its input.

    That may be a Conv, ConvTranspose, Gemm or MatMul, a normalization, or another scale or shift. It passes through
    reshapes, Transposes and Splits on the way, and a scale through products and Relu too.
    """
    if not any(value.made_by(*_Folder.METHODS) and value.sole_reader for value in node):
        return None
    x, affine = as_affine(node)
    if not affine.scales and not affine.shifts:
        return None  # whether to remove it is for `remove_neutral_operand` to say
    if x.made_by(*AFFINE_OPS) and any(reader.op in _ROUNDS_OR_COMPARES for reader, _ in node.output.uses):
        return None  # x * 3 / 3 is exact, and x * 1.0000001 is not
    folder = _Folder(build)
    return {node.output: folder.apply(x, affine)} | folder.siblings


class _Folder:
    METHODS = {  # noqa: RUF012
        **dict.fromkeys(("Add", "Div", "Mul", "Neg", "Sub"), "arithmetic"),
        **dict.fromkeys(RESHAPING, "reshape"),
        **dict.fromkeys(("Conv", "ConvTranspose"), "convolution"),
        **dict.fromkeys(("BatchNormalization", "GroupNormalization", "InstanceNormalization"), "channel_norm"),
        **dict.fromkeys(("LayerNormalization", "RMSNormalization"), "layer_norm"),
        **dict.fromkeys(("LeakyRelu", "Relu"), "rectifier"),
        "Gemm": "gemm",
        "MatMul": "product",
        "Split": "split",
        "Transpose": "transpose",
        "Where": "choice",
    }

    def __init__(self, build: Builder) -> None:
        self.build = build
        self.siblings: dict[Value, Value] = {}
        """The other outputs of the nodes that were made anew."""
        self.steps = 0

    def apply(self, value: Value, affine: Affine) -> Value:
        """The value after the affine map, in as many nodes as it takes now."""
        if not affine.scales and not affine.shifts:
            return value
        node = value.made_by(*self.METHODS)
        self.steps += 1
        if node is None or value.sole_reader is None or self.steps > _FARTHEST:
            raise NotKnown
        if len(node.outputs) > 1 and node.op != "Split":
            raise NotKnown
        result: Value = getattr(self, self.METHODS[node.op])(node, value, affine)
        return result

    def stored(self, exact: Array, like: Value) -> Value:
        return stored(self.build, exact, like.dtype)

    def arithmetic(self, node: Node, value: Value, affine: Affine) -> Value:
        x, first = as_affine(node)
        both = affine.after(first)
        if first.shifts and affine.shifts:
            sizes = sorted(np.abs(shift).max() for shift in (first.shift * affine.scale, affine.shift))
            if sizes[1] > _LARGEST_MERGED_SHIFT or sizes[0] < _SMALLEST_MERGED_SHARE * sizes[1]:
                raise NotKnown
        if not both.shifts:
            return self.build.Mul(x, self.stored(both.scale, value))
        if not first.shifts:
            raise NotKnown  # x * a + b is as short as it gets
        return self.build.Add(self.apply(x, Affine(both.scale)), self.stored(both.shift, value))

    def convolution(self, node: Node, value: Value, affine: Affine) -> Value:
        scale, shift = affine.along(1, value.rank, value.size(1))
        weight = node[1]
        if affine.scales:
            factors = per_row(scale, weight) if node.op == "Conv" else per_group(scale, weight, node.get("group"))
            weight = scaled(self.build, own_weight(node), factors)
        elif weight.tensor is None:
            raise NotKnown  # it may be quantized, and then its bias has to be too
        bias = bias_of(node) * scale + shift
        return self.build.like(node, node[0], weight, self.stored(bias, value) if bias.any() else None)

    def gemm(self, node: Node, value: Value, affine: Affine) -> Value:
        scale, shift = affine.along(1, 2, value.size(1))
        weight = node[1]
        if affine.scales:
            weight = scaled(self.build, own_weight(node), scale[:, None] if node.get("transB") else scale)
        bias = bias_of(node) * node.get("beta") * scale + shift
        return self.build.like(node, node[0], weight, self.stored(bias, value), beta=None)

    def product(self, node: Node, value: Value, affine: Affine) -> Value:
        a, b = node
        if affine.shifts:
            raise NotKnown
        if b.tensor is not None and b.rank == 2:
            scale = affine.scale.ravel() if affine.scale.size == 1 else affine.along(-1, value.rank, b.size(1)).scale
            return self.build.MatMul(a, scaled(self.build, own_weight(node), scale))
        if affine.scale.size > 1 or a is b:
            raise NotKnown
        return self.build.MatMul(self.apply(a, Affine(affine.scale.reshape(()))), b)

    def channel_norm(self, node: Node, value: Value, affine: Affine) -> Value:
        channels = node[1].size(0)
        if (
            node.get("training_mode")
            or node.get("spatial") == 0
            or (node.op == "GroupNormalization" and node.opset < 21)
        ):
            raise NotKnown
        scale, shift = affine.along(1, value.rank, channels)
        gamma, beta = self.stored(node[1].array * scale, node[1]), self.stored(node[2].array * scale + shift, node[2])
        return self.build.like(node, node[0], gamma, beta)

    def layer_norm(self, node: Node, value: Value, affine: Affine) -> Value:
        shape = node[1].static_shape
        scale, shift = (_without_leading_ones(array, len(shape)) for array in affine)
        if not all(shape_fits(array.shape, shape) for array in (scale, shift)):
            raise NotKnown
        gamma, beta = self.stored(node[1].array * scale, node[1]), bias_of(node) * scale + shift
        if not beta.any():
            return self.build.like(node, node[0], gamma, None)
        if node.op == "RMSNormalization":
            raise NotKnown
        return self.build.like(node, node[0], gamma, self.stored(beta + np.zeros(shape), node[1]))

    def rectifier(self, node: Node, _: Value, affine: Affine) -> Value:
        if affine.shifts or (affine.scale <= 0).any():
            raise NotKnown
        return self.build.like(node, self.apply(node[0], affine))

    def reshape(self, node: Node, value: Value, affine: Affine) -> Value:
        return self.build.like(node, self.apply(node[0], affine.before_reshape(node[0], value)))

    def transpose(self, node: Node, _: Value, affine: Affine) -> Value:
        return self.build.like(node, self.apply(node[0], affine.before_transpose(permutation(node))))

    def split(self, node: Node, value: Value, affine: Affine) -> Value:
        axis, rank = value.axis(node.get("axis")), value.rank
        parts = [(affine if part is value else Affine()).along(axis, rank, part.size(axis)) for part in node.outputs]
        whole = Affine(*(np.concatenate(vectors).reshape(-1, *[1] * (rank - axis - 1)) for vectors in zip(*parts)))
        self.siblings |= dict(zip(node.outputs, self.build.node_like(node, self.apply(node[0], whole)).outputs))
        return self.siblings.pop(value)

    def choice(self, node: Node, value: Value, affine: Affine) -> Value:
        if affine.scale.size > 1 or affine.shift.size > 1 or not affine.scale.all():
            raise NotKnown
        sides = [side.scalar * affine.scale.item() + affine.shift.item() for side in (node[1], node[2])]
        shaped = (np.full(old.static_shape, new) for old, new in zip((node[1], node[2]), sides))
        return self.build.Where(node[0], *(self.build.constant(array, value.dtype) for array in shaped))


def _without_leading_ones(array: Array, rank: int) -> Array:
    while array.ndim > rank and array.shape[0] == 1:
        array = array[0]
    return array
