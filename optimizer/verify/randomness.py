"""Make two models draw the same random numbers.

The runtime seeds a node by its index, which optimizing changes. One seed for all nodes would hide a rule that
merges two draws, so each node of the original gets its own, and its counterpart in the result the same.
"""

from collections.abc import Callable

from onnx import NodeProto, helper

from zoosmith.optimizer.ir.operators import RANDOM
from zoosmith.optimizer.verify.probe import Probe, bodies, is_standard, walk

_KEYS: tuple[Callable[[NodeProto], str], ...] = (
    lambda node: node.name,
    lambda node: node.output[0],
    lambda node: "the next in order",
)


def pin_randomness(original: Probe, result: Probe) -> bool:
    """Whether either model draws at all."""
    before, after = _draws(original), _draws(result)
    unpaired = dict(enumerate(before, start=1))
    for seed, node in unpaired.items():
        _seed(node, seed)
    strangers = list(after)
    for key in _KEYS:
        waiting, strangers = strangers, []
        for node in waiting:
            alike = (
                seed for seed, other in unpaired.items() if key(other) == key(node) and _kind(other) == _kind(node)
            )
            if key(node) and (paired := next(alike, None)):
                del unpaired[paired]
                _seed(node, paired)
            else:
                strangers.append(node)
    for seed, node in enumerate(strangers, start=len(before) + 1):
        _seed(node, seed)
    return bool(before or after)


def _draws(probe: Probe) -> list[NodeProto]:
    """The random nodes that some output depends on."""
    if not any(map(_is_random, probe.nodes)):
        return []
    if any(_is_random(node) for function in probe.proto.functions for node in walk(function.node)):
        probe.inline_functions()  # each call draws by itself
    nodes = list(walk(probe.proto.graph.node))
    reads: dict[str, list[str]] = {}
    for node in nodes:
        read = [*node.input, *(value.name for body in bodies(node) for value in body.output)]
        for name in node.output:
            reads.setdefault(name, []).extend(read)
    live, waiting = set(), [value.name for value in probe.proto.graph.output]
    while waiting:
        live.add(name := waiting.pop())
        waiting += reads.pop(name, ())
    return [node for node in nodes if _is_random(node) and live.intersection(filter(None, node.output))]


def _is_random(node: NodeProto) -> bool:
    """A Dropout draws only in training mode, which is its third input."""
    return node.op_type in RANDOM and is_standard(node) and (node.op_type != "Dropout" or any(node.input[2:]))


def _kind(node: NodeProto) -> str:
    return node.op_type.removesuffix("Like")


def _seed(node: NodeProto, seed: int) -> None:
    if not any(attribute.name == "seed" for attribute in node.attribute):
        spread = seed * 7919  # the runtime's generator starts alike from seeds that are close
        node.attribute.append(helper.make_attribute("seed", spread if node.op_type == "Dropout" else float(spread)))
