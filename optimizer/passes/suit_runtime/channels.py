"""Channels in whole blocks."""

from collections.abc import Iterable

import numpy as np

from zoosmith.optimizer.algebra.images import BLOCK
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Array, Node, Value
from zoosmith.optimizer.ir.dtypes import FLOAT
from zoosmith.optimizer.ir.settings import Window
from zoosmith.optimizer.rewrite import Builder, Rewriter, sweep
from zoosmith.optimizer.shapes.resize import resize_request

# These keep channels apart, and make finite numbers of finite ones, so a zero weight silences an added channel.
_PER_CHANNEL = frozenset(
    [
        "AveragePool",
        "BatchNormalization",
        "Clip",
        "Elu",
        "Gelu",
        "GlobalAveragePool",
        "GlobalMaxPool",
        "HardSigmoid",
        "HardSwish",
        "LeakyRelu",
        "MaxPool",
        "Relu",
        "Resize",
        "Sigmoid",
        "Tanh",
    ]
)
_COMBINING = frozenset({"Add", "Mul", "Sub"})


@sweep(needs=["Conv"], default=False)
def pad_channels(rewriter: Rewriter) -> None:
    """Channels between convolutions are padded to whole blocks, or the runtime leaves its layout for each pool."""
    done: set[Value] = set()
    while node := next((node for node in rewriter.model.order if node.op == "Conv" and node.output not in done), None):
        done.add(node.output)
        if rewriter.rewrite(node, lambda build: _padded(build, _same_channels(build.root.output, done))):
            rewriter.settle()
    for node in rewriter.model.order:
        if node.op == "Conv":
            rewriter.rewrite(node, _with_padded_input)


def _with_padded_input(build: Builder) -> Value | None:
    """The runtime pads a convolution's input itself, but only from a multiple of four."""
    conv = build.root
    channels = conv[1].size(1)
    added = -channels % 4
    if not added or channels < BLOCK or not _mixes_channels(conv) or conv[1].rank != 4 or conv[1].dtype != FLOAT:
        return None
    weight = np.pad(conv[1].array, [(0, 0), (0, added), (0, 0), (0, 0)])
    return build.like(conv, build.Pad(conv[0], pads=[0, 0, 0, 0, 0, added, 0, 0]), weight)


def _same_channels(seed: Value, done: set[Value]) -> list[Value]:
    """The images whose channels correspond one to one. Each comes of a convolution, or of others among them."""
    found, waiting, is_closed = set(), [seed], True
    while waiting:
        value = waiting.pop()
        if value not in found:
            found.add(value)
            waiting += [reader.output for reader, _ in value.uses if _keeps_channels(reader)]
            if value.producer is not None and _keeps_channels(value.producer):
                waiting += _images(value.producer)
            else:
                is_closed &= value.producer is not None and _mixes_channels(value.producer)
    done |= found
    channels = seed.size(1)
    if not is_closed or channels == 1 or channels % BLOCK == 0 or seed.dtype != FLOAT:
        raise NotKnown("the channels cannot be padded, or need not be")
    if any(value.rank != 4 or value.size(1) != channels or _graph(value) is not _graph(seed) for value in found):
        raise NotKnown("the values differ in their channels")
    return sorted(found, key=lambda value: (value.producer.position, value.producer.id) if value.producer else ())


def _graph(value: Value) -> object:
    return value.producer and value.producer.graph


def _mixes_channels(node: Node) -> bool:
    return node.op == "Conv" and node.get("group") == 1 and _has_own_weights(node)


def _keeps_channels(node: Node) -> bool:
    if len(node.outputs) != 1 or len(node.output.dims or ()) != 4:
        return False
    if node.op == "Conv":
        return _has_own_weights(node) and node[1].shape[:2] == (node.get("group"), 1) and node.get("group") > 1
    if node.op in _COMBINING:
        return all(_is_fit_operand(value, node.output) for value in node)
    if node.op not in _PER_CHANNEL or any(value.tensor is None for value in list(node)[1:]):
        return False
    if node.op in ("AveragePool", "MaxPool"):
        return _pools_alike_in_blocks(node)
    return node.op != "Resize" or resize_request(node).scales.get(1) == 1


def _pools_alike_in_blocks(pool: Node) -> bool:
    """The blocked kernel crashes on an image too small for any output, and gives NaN where a dilated window misses it.

    A window may overhang by less than a stride, but the two kernels do not agree on whether that counts as padding.
    """
    window = Window.of(pool)
    if max(window.dilations) > 1:
        return False
    smallest = (size if isinstance(size, int) else 1 for size in pool[0].shape[2:])
    overhangs = (0, 0) if pool.get("count_include_pad") else (stride - 1 for stride in window.strides)
    return window.pads is None or all(
        size + sum(window.pads[axis::2]) + overhang >= window.kernel[axis]
        for axis, (size, overhang) in enumerate(zip(smallest, overhangs))
    )


def _is_fit_operand(operand: Value, result: Value) -> bool:
    """An image with all the channels, or a constant that makes no NaN of an added channel's zeros."""
    if operand.tensor is not None:
        return bool(np.isfinite(operand.array).all())
    return operand.dims is not None and operand.rank == 4 and operand.shape[1] == result.shape[1]


def _has_own_weights(conv: Node) -> bool:
    return all(value.tensor is not None for value in list(conv)[1:]) and len(conv[1].uses) == 1


def _images(node: Node) -> Iterable[Value]:
    return (value for value in node if value.tensor is None)


def _padded(build: Builder, images: list[Value]) -> dict[Value, Value] | None:
    """What replaces the convolutions that read these images, and the images that anything else reads."""
    channels, padded = images[0].size(1), dict[Value, Value]()
    for image in images:
        assert image.producer is not None
        padded[image] = _with_padded_output(build, image.producer, padded)
    replacements = {}
    for image in images:
        for reader in image.readers():
            if reader in build.made or (reader.outputs and reader.output in padded):
                continue
            if _mixes_channels(reader) and reader.graph is build.root.graph:
                replacements[reader.output] = build.like(reader, padded[image], _in_blocks(reader[1].array, 1))
            elif image not in replacements:
                replacements[image] = build.Slice(padded[image], starts=[0], ends=[channels], axes=[1])
    # Where it has to be cut off again at once, padding only adds a copy.
    return replacements if len(images) > 2 or padded.keys().isdisjoint(replacements) else None


def _with_padded_output(build: Builder, node: Node, padded: dict[Value, Value]) -> Value:
    x = padded.get(node[0], node[0])
    if node.op == "Conv":
        weight, bias = _in_blocks(node[1].array, 0), node.input("B")
        is_dense = node.get("group") == 1
        weight = _in_blocks(weight, 1) if is_dense and node[0] in padded else weight
        return build.like(node, x, weight, bias and _in_blocks(bias.array, 0), group=1 if is_dense else len(weight))
    if node.op == "BatchNormalization":
        return build.like(node, x, *(_in_blocks(value.array, 0, fill=1) for value in list(node)[1:]))
    if node.op in _COMBINING:
        return build.like(node, *(padded.get(value) or _padded_constant(value) for value in node))
    return build.like(node, x)


def _padded_constant(constant: Value) -> Value | Array:
    has_channels = constant.rank >= 3 and constant.shape[-3] != 1
    return _in_blocks(constant.array, constant.rank - 3) if has_channels else constant


def _in_blocks(array: Array, axis: int, fill: float = 0) -> Array:
    widths = [(0, -size % BLOCK if at == axis else 0) for at, size in enumerate(array.shape)]
    return np.pad(array, widths, constant_values=fill)
