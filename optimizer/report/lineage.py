"""Where each node of a result came from, and where each node of the original went."""

from collections import defaultdict
from typing import NamedTuple, NotRequired, TypedDict

from zoosmith.optimizer.ir import Model


class ResultNode(TypedDict):
    name: str
    op: str
    rule: NotRequired[str]
    """That made it. Absent for a node of the original."""
    origins: list[int]
    """Indices of the originals that it stands for."""


class OriginalNode(TypedDict):
    name: str
    op: str
    opset: int
    rules: list[str]
    """The first and the last that rewrote it. Empty if it is untouched."""
    became: list[int]
    """Indices of the result's nodes that stand for it. Empty if it was removed."""
    readers_use: NotRequired[list[int]]
    """If it was removed: the nodes whose results are read in its place."""


class Lineage(TypedDict):
    nodes: list[ResultNode]
    originals: list[OriginalNode]


class _Fate(NamedTuple):
    rules: tuple[str, ...]
    became: frozenset[int]
    readers_use: frozenset[int]


_NONE: frozenset[int] = frozenset()
_UNTRACED = _Fate((), _NONE, _NONE)


def lineage(model: Model) -> Lineage:
    final = [node for graph in model.graphs() for node in graph.nodes]
    nodes = [ResultNode(name=node.known_as, op=node.op, origins=[]) for node in final]
    indices = {node.id: index for index, node in enumerate(final)}
    fates = {node_id: _Fate((), frozenset({index}), _NONE) for node_id, index in indices.items()}
    for rewrite in reversed(model.provenance.rewrites):
        successors = defaultdict(list)
        for made, sources in rewrite.made:
            if made in indices:
                nodes[indices[made]]["rule"] = rewrite.rule
            for source in sources:
                successors[source].append(fates.get(made, _UNTRACED))
        heirs = [fates.get(heir, _UNTRACED) for heir in rewrite.heirs]
        removed = _Fate((rewrite.rule,), _NONE, _NONE.union(*(heir.became or heir.readers_use for heir in heirs)))
        for gone in rewrite.gone:
            fates[gone] = _joined(rewrite.rule, successors[gone]) if gone in successors else removed

    originals = []
    for index, (name, op, opset) in enumerate(model.provenance.originals):
        fate = fates.get(index, _UNTRACED)
        originals.append(
            OriginalNode(name=name, op=op, opset=opset, rules=list(fate.rules), became=sorted(fate.became))
        )
        if fate.readers_use and not fate.became:
            originals[-1]["readers_use"] = sorted(fate.readers_use)
        for became in fate.became:
            nodes[became]["origins"].append(index)
    return Lineage(nodes=nodes, originals=originals)


def _joined(rule: str, successors: list[_Fate]) -> _Fate:
    last = next((fate.rules[-1:] for fate in successors if fate.rules), ())
    became = _NONE.union(*(fate.became for fate in successors))
    return _Fate(tuple(dict.fromkeys((rule, *last))), became, _NONE.union(*(fate.readers_use for fate in successors)))
