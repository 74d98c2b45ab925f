"""Topological order."""

from collections.abc import Iterator
from operator import attrgetter

from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.ir.graph import Graph, Node


def sort_nodes(graph: Graph, order: list[Node]) -> None:
    """Sort a graph and its bodies, moving as little as possible. Their nodes are appended to `order`."""
    placed: dict[Node, None] = {}
    for node in sorted(graph.nodes, key=attrgetter("position", "id")):
        if node not in placed:
            _place(node, placed)
    graph.nodes = placed
    for node in (*placed, graph.returns):
        for body in node.bodies:
            sort_nodes(body, order)
        node.position = len(order)
        order.append(node)


def _place(root: Node, placed: dict[Node, None]) -> None:
    if not root.bodies:
        for value in root.inputs:
            if value is not None and value.producer is not None and value.producer not in placed:
                break
        else:
            placed[root] = None
            return
    path = {root: _producers(root)}
    while path:
        node = next(reversed(path))
        waiting = next((producer for producer in path[node] if producer not in placed), None)
        if waiting is None:
            placed[node] = None
            path.popitem()
        elif waiting in path:
            raise ModelError(f"the graph has a cycle through {waiting.label}")
        else:
            path[waiting] = _producers(waiting)


def _producers(node: Node) -> Iterator[Node]:
    """The nodes of its own graph that a node depends on, through its bodies too."""
    inner = (reader for body in node.bodies for graph in body.graphs() for reader in (*graph.nodes, graph.returns))
    found = {value.producer for reader in (node, *inner) for value in reader if value.producer is not None}
    return iter(sorted((p for p in found if p.graph is node.graph), key=attrgetter("position", "id")))
