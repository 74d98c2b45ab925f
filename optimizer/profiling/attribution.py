"""Find the model's node behind each of the runtime's kernels."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnx import NodeProto

from zoosmith.optimizer.runtime.profiles import Kernel

_CUTS = re.compile(r"[_/]|$")
_WORDS = re.compile(r"MatMul|.[a-z]*")
_MOST_FUSED = 3


class Attributed(NamedTuple):
    kernel: Kernel
    node: str | None
    """As `Node.known_as` has it. None for what the runtime added, such as a change of layout, or left no trace of."""


def attribute(
    kernels: Sequence[Kernel], nodes: Sequence[NodeProto], outputs: Mapping[str, list[str]]
) -> list[Attributed]:
    """`nodes` are the model's, and `outputs` are those of each kernel, by its name."""
    producers = {name: node for node in nodes for name in node.output if name}
    by_name = producers | {node.name: node for node in nodes if node.name}
    namesakes = (_namesake(each.name, outputs.get(each.name, []), by_name) for each in kernels)
    return [
        Attributed(each, _chief(node, each.op, producers).name if node and "Reorder" not in each.op else None)
        for each, node in zip(kernels, namesakes)
    ]


def _namesake(kernel: str, outputs: list[str], by_name: Mapping[str, NodeProto]) -> NodeProto | None:
    """A fused kernel is named after one of its nodes or values, with something appended, or else keeps an output."""
    stems = [kernel[: cut.start()] for cut in _CUTS.finditer(kernel)][::-1]
    return next((by_name[name] for name in (*stems, *outputs) if name in by_name), None)


def _chief(last: NodeProto, op: str, producers: Mapping[str, NodeProto]) -> NodeProto:
    """A Conv that took in a Relu counts as the Conv."""
    nearby = [last]
    for _ in range(_MOST_FUSED):
        if chief := next((node for node in nearby if _words(node.op_type) <= _words(op)), None):
            return chief
        nearby = [producers[name] for node in nearby for name in node.input if name in producers]
    return last


def _words(op: str) -> set[str]:
    """A DynamicQuantizeMatMul stands for a MatMulInteger, and not for a Mul."""
    return set(_WORDS.findall(op)) - {"Integer"}
