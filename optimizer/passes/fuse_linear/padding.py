"""A Pad goes into the window operator that reads it."""

import math

import numpy as np

from zoosmith.optimizer.algebra.images import has_pixels
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.ir.settings import Window, pad_amounts
from zoosmith.optimizer.rewrite import Builder, op, rule, variables

EXACT = True

(x,) = variables("x")
_PADDED = op.Pad(x, mode="constant").named("pad")


def _spatial_pads(pad: Node, node: Node, fill: float) -> tuple[Window, list[int], list[int]]:
    """The node's window and own padding, and what the Pad adds in the same form."""
    before, after = pad_amounts(pad)
    window = Window.of(node)
    added = [amount for amount in (*before[2:], *after[2:]) if isinstance(amount, int) and amount >= 0]
    if window.pads is None or len(added) != len(window.pads) or {*before[:2], *after[:2]} != {0}:
        raise NotKnown("the Pad is not only on the spatial axes")
    if np.asarray(pad.get("constant_value", 0)).item() != fill:
        raise NotKnown("the Pad fills with another value")
    return window, list(window.pads), added


@rule(op.Conv(_PADDED))
def fold_pad_into_conv(build: Builder, node: Node, x: Value, pad: Node) -> Value:
    """Conv pads with zeros itself."""
    _, own, added = _spatial_pads(pad, node, 0)
    return build.like(node, x, pads=np.add(own, added), auto_pad=None)


@rule(op.ConvTranspose(_PADDED, output_shape=None))
def fold_pad_into_conv_transpose(build: Builder, node: Node, x: Value, pad: Node) -> Value | None:
    """Zeros around the input of a ConvTranspose only widen its output, as cropping less does."""
    window, own, added = _spatial_pads(pad, node, 0)
    cropped = np.subtract(own, np.multiply(added, window.strides * 2))
    return build.like(node, x, pads=cropped, auto_pad=None) if cropped.min() >= 0 else None


@rule(op.AveragePool(_PADDED) | op.MaxPool(_PADDED))
def fold_pad_into_pool(build: Builder, node: Node, x: Value, pad: Node) -> Value | None:
    """AveragePool can count padded zeros. MaxPool ignores its padding, as it would -inf, or zeros after a Relu."""
    is_average = node.op == "AveragePool"
    window, own, added = _spatial_pads(pad, node, 0 if is_average or x.made_by("Relu") else -math.inf)
    pads = np.add(own, added)
    if node.get("ceil_mode") or len(node.outputs) > 1 or max(window.dilations) > 1 or (pads >= window.kernel * 2).any():
        return None
    if is_average and any(own) and not node.get("count_include_pad"):
        return None
    if not has_pixels(x):
        return None  # a pool refuses an empty image, however it would pad it
    return build.like(node, x, pads=pads, auto_pad=None, count_include_pad=1 if is_average else None)
