"""A copy of a value whose shape ONNX's inference cannot tell, so that no declared shape contradicts it.

The copy is `Reshape(x, sizes)` with `sizes = Shape(x)`. That hides the sizes; the rank would still follow from the
length of `sizes`, so those are copied in the same way first.
"""

import itertools

from zoosmith.optimizer.ir import Graph, Model, Node, Value
from zoosmith.optimizer.ir.signature import signature
from zoosmith.optimizer.rewrite import Builder


def can_hide_shape(value: Value, opset: int) -> bool:
    operators = signature("Shape", opset), signature("Reshape", opset)
    if not value.dtype or not all(known and known.accepts(value.dtype) for known in operators):
        return False
    return opset >= 5  # before, the sizes were an attribute


def hide_shape(build: Builder, graph: Graph, value: Value, taken: set[str]) -> None:
    """The graph returns the copy, under the value's name.

    No name has a serial number, so that optimizing a result again gives the same bytes.
    """
    name = value.name

    def unused(role: str) -> str:
        names = (f"{name}_{role}{number}" for number in itertools.count())
        taken.add(found := next(each for each in names if each not in taken))
        return found

    def make(op: str, output: str, *inputs: Value) -> Value:
        node = build.node(op, *inputs)
        node.name, node.output.name = "", output
        return node.output

    build.begin(graph.returns)
    value.name = unused("computed")
    sizes = make("Shape", unused("sizes"), value)
    hidden_sizes = make("Reshape", unused("hidden_sizes"), sizes, make("Shape", unused("rank"), sizes))
    copy = make("Reshape", name, value, hidden_sizes)
    for index, output in enumerate(graph.outputs):
        if output is value:
            graph.returns.set_input(index, copy)


def reveal_shapes(model: Model) -> list[Node]:
    """Undo `hide_shape`, which rules would do in ways of their own. Returns the nodes that went."""
    removed = []
    for graph in list(model.graph.graphs()):
        for copy in dict.fromkeys(graph.outputs):
            if nodes := _hiding_nodes(graph, copy):
                value = nodes[0][0]
                value.name = copy.name
                for reader, index in list(copy.uses):
                    reader.set_input(index, value)
                for node in nodes:
                    node.release_inputs()
                    del graph.nodes[node]
                removed += nodes
    return removed


def _hiding_nodes(graph: Graph, copy: Value) -> list[Node]:
    outer = _made_from(copy, "Reshape", 2)
    inner = outer and _made_from(outer[1], "Reshape", 2)
    sizes, rank = (inner and _made_from(inner[index], "Shape", 1) for index in range(2))
    if not (outer and inner and sizes and rank) or sizes[0] is not outer[0] or rank[0] is not inner[0]:
        return []
    nodes = [outer, inner, rank, sizes]
    is_private = all(reader in nodes for node in nodes[1:] for reader, _ in node.output.uses)
    # The value takes the copy's name, which an input or another output cannot.
    is_ours = outer[0].name.startswith(f"{copy.name}_computed") and outer[0] not in graph.outputs
    is_local = outer[0] in graph.initializers or ((source := outer[0].producer) is not None and source.graph is graph)
    is_free = is_local and outer[0] not in graph.inputs and all(node.graph is graph for node in nodes)
    return nodes if is_private and is_ours and is_free else []


def _made_from(value: Value, op: str, inputs: int) -> Node | None:
    node = value.made_by(op)
    return node if node and not node.attrs and len(node.inputs) == len(list(node)) == inputs else None
