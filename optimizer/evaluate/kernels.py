"""The common operators in numpy, where the result is identical to a runtime's.

A kernel takes the node and the arrays of its `data_inputs`, and may rely on its output's static shape.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from zoosmith.optimizer.ir import Array, Node, Value
from zoosmith.optimizer.ir.operators import BROADCASTING, RESHAPING
from zoosmith.optimizer.ir.settings import permutation, slice_cuts

Kernel = Callable[..., Array]


def data_inputs(node: Node) -> list[Value]:
    """The inputs that are data and not settings."""
    if node.op in BROADCASTING or node.op == "Concat":
        return list(node)
    return [] if node.op == "ConstantOfShape" else [node[0]]


def _slice(node: Node, x: Array) -> Array:
    for axis, cut in slice_cuts(node).items():
        kept = cut.indices(x.shape[axis])
        stop = None if kept.stop < 0 else kept.stop
        x = x[(slice(None),) * axis + (slice(kept.start, stop, kept.step),)]
    return x


def _divide(_: Node, a: Array, b: Array) -> Array:
    quotient: Array = a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b  # integers round toward zero
    return quotient


def _constant_of_shape(node: Node) -> Array:
    fill = node.get("value")
    return np.full(node.output.static_shape, fill.array().item() if fill else 0)


def _exactly(function: Callable[..., Array]) -> Kernel:
    return lambda _, *arrays: function(*arrays)


def _in_double(function: Callable[..., Array]) -> Kernel:
    # Rounded from double precision, the result is the same whichever vector unit the machine has.
    return lambda _, *arrays: function(*(array.astype(np.float64) for array in arrays))


MOVING: dict[str, Kernel] = {
    **dict.fromkeys(RESHAPING, lambda node, x: x.reshape(node.output.static_shape)),
    "Concat": lambda node, *parts: np.concatenate(parts, node.get("axis")),
    "Expand": lambda node, x: np.broadcast_to(x, node.output.static_shape),
    "Gather": lambda node, x: np.take(x, node[1].array, node.get("axis")),
    "Identity": lambda _, x: x,
    "Slice": _slice,
    "Tile": lambda node, x: np.tile(x, node[1].array),
    "Transpose": lambda node, x: x.transpose(permutation(node)),
}
"""These only move entries about, so they work on any element type, symbolic dimensions included."""

ARITHMETIC: dict[str, Kernel] = {
    "Abs": _exactly(np.abs),
    "Add": _exactly(np.add),
    "And": _exactly(np.logical_and),
    "Cast": lambda _, x: x,  # every result is converted to its output's type
    "Ceil": _exactly(np.ceil),
    "ConstantOfShape": _constant_of_shape,
    "Div": _divide,
    "Equal": _exactly(np.equal),
    "Floor": _exactly(np.floor),
    "Greater": _exactly(np.greater),
    "GreaterOrEqual": _exactly(np.greater_equal),
    "Less": _exactly(np.less),
    "LessOrEqual": _exactly(np.less_equal),
    "Max": lambda _, *arrays: reduce(np.maximum, arrays),
    "Min": lambda _, *arrays: reduce(np.minimum, arrays),
    "Mod": lambda node, a, b: np.fmod(a, b) if node.get("fmod") else np.mod(a, b),
    "Mul": _exactly(np.multiply),
    "Neg": _exactly(np.negative),
    "Not": _exactly(np.logical_not),
    "Or": _exactly(np.logical_or),
    "Reciprocal": _exactly(np.reciprocal),
    "Sqrt": _exactly(np.sqrt),
    "Sub": _exactly(np.subtract),
    "Where": _exactly(np.where),
}

TRANSCENDENTAL: dict[str, Kernel] = {
    "Cos": _in_double(np.cos),
    "Exp": _in_double(np.exp),
    "Log": _in_double(np.log),
    "Pow": _in_double(np.power),
    "Sin": _in_double(np.sin),
    "Tanh": _in_double(np.tanh),
}
"""For floats only."""
