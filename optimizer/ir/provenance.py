"""The log of rewrites, from which the origin of every node and the fate of every original one follow."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from zoosmith.optimizer.ir.graph import Node


class SourceNode(NamedTuple):
    """A node of the model as it was read. Its id is its index among these."""

    name: str
    op: str
    opset: int


class Rewrite(NamedTuple):
    rule: str
    gone: list[int]
    made: list[tuple[int, list[int]]]
    """Each new node's id, and the ids of the nodes that it stands for."""
    heirs: list[int]
    """Where nothing was made: the nodes whose results are now read instead."""


@dataclass
class Provenance:
    """A log and not a set on each node, so that merging a chain of n nodes costs n and not n squared."""

    originals: list[SourceNode] = field(default_factory=list)
    rewrites: list[Rewrite] = field(default_factory=list)
    ir_version: int = 0
    """The original's."""
    rewritten_types: set[tuple[str, tuple[int, ...]]] = field(default_factory=set)
    """The operators and `operand_types` of the originals that are gone. Types are not yet known as a model is read."""

    def log(self, rule: str, gone: Sequence[Node], made: Sequence[Node] = (), heirs: Sequence[Node] = ()) -> None:
        """`gone` starts with the node that the rule was applied to."""
        by_op = defaultdict(list)
        for node in gone:
            by_op[node.op].append(node.id)
            if node.id < len(self.originals):
                self.rewritten_types.add((node.op, operand_types(node)))
        # A node that was only moved stands for its former self. The rest stand for all that left no namesake.
        sources = {node: by_op.get(node.op, []) for node in made}
        made_ops = {node.op for node in made}
        others = [node.id for node in gone if node.op not in made_ops]
        for node in [node for node in made if not sources[node]] or made[-1:]:
            sources[node] = sources[node] + others or [node.id for node in gone[:1]]
        lineage = [(node.id, ids) for node, ids in sources.items()]
        self.rewrites.append(Rewrite(rule, [node.id for node in gone], lineage, [node.id for node in heirs]))

    def first_origins(self) -> dict[int, SourceNode]:
        """By node id, the original that the node chiefly stands for."""
        origins = dict(enumerate(self.originals))
        for rewrite in self.rewrites:
            for made, sources in rewrite.made:
                if sources and sources[0] in origins:
                    origins[made] = origins[sources[0]]
        return origins


def operand_types(node: Node) -> tuple[int, ...]:
    """Of the first two inputs, by which a runtime chooses its kernel."""
    return tuple([value.dtype if value else 0 for value in node.inputs[:2]])
