"""Compute each thing once."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from onnx import AttributeProto

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Tensor
from zoosmith.optimizer.ir.operators import COMMUTATIVE, RANDOM, REDUCTIONS
from zoosmith.optimizer.ir.settings import reduced_axes
from zoosmith.optimizer.ir.signature import signature
from zoosmith.optimizer.rewrite import Rewriter, sweep

EXACT = True

# Runtimes recognise a quantized operator only if it has its own DequantizeLinear.
_NEVER_SHARED = RANDOM | {"DequantizeLinear"}


@sweep
def merge_common_subexpressions(rewriter: Rewriter) -> None:
    """The same operator on the same inputs, with the same attributes, gives the same results."""
    seen: dict[Hashable, Node] = {}
    for graph in list(rewriter.model.graph.graphs()):  # outer graphs first: a body may use what they compute
        scopes = list(graph.scopes())
        for node in list(graph.nodes):
            if not node.is_live or not _is_pure(node):
                continue
            key = _key(node)
            for scope in scopes:
                earlier = seen.get((scope, key))
                if earlier is not None and earlier.is_live and earlier.position < node.position:
                    rewriter.replace(node, earlier.outputs)
                    break
            else:
                seen[graph, key] = node


def _is_pure(node: Node) -> bool:
    if node.op in _NEVER_SHARED or node.bodies or signature(node.op, node.opset) is None:
        return False
    return node.output.container is None  # older opsets could not copy a sequence into a body's output


def _key(node: Node) -> Hashable:
    if node.op in REDUCTIONS:
        with suppress(NotKnown):  # one model may write the same axis as both -1 and 2
            return node.op, node[0], node.get("keepdims"), *reduced_axes(node)
    key: tuple[Hashable, ...] = node.op, *(sorted(node.inputs, key=id) if node.op in COMMUTATIVE else node.inputs)
    if node.attrs:
        defaults = node.signature.defaults
        key += tuple(sorted((name, _hashable(a)) for name, a in node.attrs.items() if a != defaults.get(name)))
    return key if len(node.outputs) == 1 else (key, *(bool(value.name) for value in node.outputs))


def _hashable(setting: Any) -> Hashable:
    if isinstance(setting, Tensor):
        return setting.identity()
    return setting.SerializeToString() if isinstance(setting, AttributeProto) else repr(setting)
