"""What a replacement would add to a model, given that whatever else is read stays."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from zoosmith.optimizer.ir import Node, Value

Moves = Sequence[tuple[Value, Value]]
"""Each value that is replaced, with the one that replaces it."""


class Growth(NamedTuple):
    nodes: int
    weight_bytes: int


def growth(moves: Moves, made: Sequence[Node]) -> Growth:
    """`made` are the new nodes, each after those that it reads. They may include some that nothing needs."""
    needed = {new for _, new in moves}
    kept = set()
    for node in reversed(made):
        if not needed.isdisjoint(node.outputs):
            kept.add(node)
            needed.update(node)
    by_new_nodes = Counter(value for node in made for value in node)
    readers = {old: 0 for old, _ in moves}
    """For the values looked at so far, how many uses are left by nodes that were there before."""

    def is_read(value: Value) -> bool:
        return value in needed or readers.setdefault(value, len(value.uses) - by_new_nodes[value]) > 0

    added = sum(v.tensor.nbytes for v in needed if v.tensor is not None and len(v.uses) == by_new_nodes[v])
    gone: set[Node] = set()
    suspects = [old.producer for old, _ in moves]
    while suspects:
        suspect = suspects.pop()
        if suspect is None or suspect in gone or any(map(is_read, suspect.outputs)):
            continue
        gone.add(suspect)
        for value in suspect:
            readers[value] = readers.get(value, len(value.uses) - by_new_nodes[value]) - 1
            if not is_read(value):
                suspects.append(value.producer)
                added -= value.tensor.nbytes if value.tensor is not None else 0
    return Growth(len(kept) - len(gone), added)
