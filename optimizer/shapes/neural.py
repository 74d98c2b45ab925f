"""Shapes of convolutions, pools, products, reductions and normalizations."""

from zoosmith.optimizer.errors import CannotRun, NotKnown
from zoosmith.optimizer.ir import Dim, Node, Shape, dims
from zoosmith.optimizer.ir.operators import REDUCTIONS, SOFTMAXES
from zoosmith.optimizer.ir.settings import Window, einsum_terms, kernel_of, reduced_shape
from zoosmith.optimizer.shapes.facts import PartialShape, shape_of, shapes_of
from zoosmith.optimizer.shapes.layout import broadcast_shapes


def _input_shape(node: Node, window: Window) -> PartialShape:
    shape = node[0].dims
    if shape is not None and len(shape) != len(window.kernel) + 2:
        raise CannotRun
    return shape or [None] * (len(window.kernel) + 2)


def _positions(size: Dim | None, window: Window, axis: int, ceil_mode: bool = False) -> Dim | None:
    """How often the window fits along a spatial axis."""
    stride = window.strides[axis]
    if size is None:
        return None
    if window.pads is None:
        return dims.ceil_divide(size, stride)
    before, after = window.pads[axis :: len(window.kernel)]
    slack = size + before + after - window.reach(axis)
    if isinstance(slack, int) and slack < 0:
        return None
    if not ceil_mode:
        return dims.floor_divide(slack, stride) + 1
    count = dims.ceil_divide(slack, stride) + 1
    # Opsets and runtimes disagree on a last window that starts in the padding.
    cannot_start_in_padding = stride + after <= window.reach(axis)
    return count if cannot_start_in_padding or dims.at_most((count - 1) * stride + 1, size + before) else None


@shape_of("Conv", "ConvInteger", "QLinearConv")
def _conv(node: Node) -> PartialShape:
    window, weight = Window.of(node), kernel_of(node)
    batch, _, *spatial = _input_shape(node, window)
    channels = weight.dims[0] if weight.dims else None
    return [batch, channels, *(_positions(size, window, axis) for axis, size in enumerate(spatial))]


@shape_of("AveragePool", "LpPool", "MaxPool")
def _pool(node: Node) -> PartialShape:
    window = Window.of(node)
    batch, channels, *spatial = _input_shape(node, window)
    ceil_mode = bool(node.get("ceil_mode"))
    if window.pads is None and (ceil_mode or max(window.dilations) > 1):
        return [batch, channels, *[None] * len(spatial)]  # here the runtime departs from ONNX
    return [batch, channels, *(_positions(size, window, axis, ceil_mode) for axis, size in enumerate(spatial))]


@shape_of("ConvTranspose")
def _conv_transpose(node: Node) -> PartialShape:
    window = Window.of(node)
    batch, _, *spatial = _input_shape(node, window)
    shape: list[Dim | None] = [batch, node[1].shape[1] * node.get("group")]
    extra = node.get("output_padding") or [0] * len(spatial)
    for axis, size in enumerate(spatial):
        if size is None or window.pads is None or node.get("output_shape"):
            shape.append(None)
        else:
            padding = sum(window.pads[axis :: len(spatial)])
            shape.append((size - 1) * window.strides[axis] + window.reach(axis) + extra[axis] - padding)
    return shape


@shape_of("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
def _global_pool(node: Node) -> PartialShape:
    return [*node[0].shape[:2], *[1] * (node[0].rank - 2)]


@shape_of("DepthToSpace")
def _depth_to_space(node: Node) -> PartialShape:
    (batch, channels, height, width), block = node[0].shape, node.get("blocksize")
    return [batch, dims.floor_divide(channels, block * block), height * block, width * block]


@shape_of("SpaceToDepth")
def _space_to_depth(node: Node) -> PartialShape:
    (batch, channels, height, width), block = node[0].shape, node.get("blocksize")
    return [batch, channels * block * block, dims.floor_divide(height, block), dims.floor_divide(width, block)]


@shape_of("MatMul", "MatMulInteger")
def _mat_mul(node: Node) -> PartialShape:
    return product_shape(node[0].shape, node[1].shape)


@shape_of("QLinearMatMul")
def _quantized_mat_mul(node: Node) -> PartialShape:
    return product_shape(node[0].shape, node[3].shape)


def product_shape(a: Shape, b: Shape) -> PartialShape:
    inner = a[-1], b[-2 if len(b) > 1 else -1]
    if all(isinstance(size, int) for size in inner) and inner[0] != inner[1]:
        raise CannotRun
    return [*broadcast_shapes([a[:-2], b[:-2]]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())]


@shape_of("Gemm")
def _gemm(node: Node) -> PartialShape:
    a, b = node[0].dims, node[1].dims
    return [a[1 if node.get("transA") else 0] if a else None, b[0 if node.get("transB") else 1] if b else None]


@shape_of("Einsum")
def _einsum(node: Node) -> PartialShape:
    """ONNX's own inference forgets that operands broadcast."""
    terms, result = einsum_terms(node)
    sizes: dict[str, Dim] = {}
    for term, operand in zip(terms, node, strict=True):
        for letter, size in zip(term, operand.shape, strict=True):
            sizes[letter] = dims.broadcast(sizes.get(letter, 1), size)
    return [sizes.get(letter) for letter in result]


@shapes_of("GRU", "LSTM", "RNN")
def _recurrence(node: Node) -> list[PartialShape | None]:
    if node[0].rank != 3:
        raise CannotRun
    if node.get("layout"):
        raise NotKnown
    (steps, batch, _), directions, width = node[0].shape, node[1].shape[0], node[2].shape[2]
    state = [directions, batch, width]
    return [[steps, *state], state, state]


@shape_of(*REDUCTIONS)
def _reduction(node: Node) -> PartialShape:
    shape, keep = node[0].shape, node.get("keepdims")
    try:
        return reduced_shape(node, keep)
    except NotKnown:
        if keep:
            return [1 if dim == 1 else None for dim in shape]
        raise


@shapes_of(
    *SOFTMAXES,
    "BatchNormalization",
    "GroupNormalization",
    "InstanceNormalization",
    "LayerNormalization",
    "LpNormalization",
    "RMSNormalization",
    "RotaryEmbedding",
)
def _normalization(node: Node) -> list[PartialShape | None]:
    return [node[0].shape, *[None] * (len(node.outputs) - 1)]


@shapes_of("DynamicQuantizeLinear")
def _dynamic_quantize(node: Node) -> list[PartialShape | None]:
    return [node[0].dims, [], []]


@shapes_of("Attention")
def _attention(node: Node) -> list[PartialShape | None]:
    query, value = node[0].shape, node[2].shape
    width = value[-1]
    if len(query) == 3:
        width = dims.floor_divide(width, node.get("kv_num_heads")) * node.get("q_num_heads")
    shapes: list[PartialShape | None] = [[*query[:-1], width]]
    if len(query) == 4 and node.input("past_key"):
        for new, past in ((node[1].shape, node[4].shape), (value, node[5].shape)):
            shapes.append([*new[:2], past[2] + new[2], new[3]])
    return (shapes + [None] * len(node.outputs))[: len(node.outputs)]
