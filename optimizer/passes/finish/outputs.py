"""The names of outputs, which passes move from value to value."""

import itertools

from zoosmith.optimizer.algebra.containers import fits_identity
from zoosmith.optimizer.ir import Graph, Value
from zoosmith.optimizer.rewrite import Builder, Rewriter


def name_outputs(rewriter: Rewriter) -> None:
    model = rewriter.model
    values = [value for node in model.order for value in (*node.inputs, *node.outputs) if value is not None]
    rightful = dict(zip(model.output_names, model.graph.outputs))
    for value in values:
        if rightful.get(value.name, value) is not value:
            value.name = model.fresh_name(value.name)
    taken = {value.name for value in values} | {value.name for graph in model.graph.graphs() for value in graph.inputs}
    for graph in list(model.graph.graphs()):
        _give_outputs_own_values(rewriter, graph, taken)
        _drop_annotations_of_lost_values(graph)


def _give_outputs_own_values(rewriter: Rewriter, graph: Graph, taken: set[str]) -> None:
    """A value has one name, and a body may only return what it computes. An Identity makes up for both."""
    is_main = graph.owner is None
    outputs = graph.outputs
    names = rewriter.model.output_names if is_main else [""] * len(outputs)
    claimed = {value for value, name in zip(outputs, names) if value.name == name}
    by_name = {value.name: value for value in claimed}
    for index, (value, name) in enumerate(zip(outputs, names)):
        if name not in by_name:
            is_pooled = value.tensor is not None and value not in graph.initializers
            is_own = (is_main and is_pooled) if value.producer is None else value.producer.graph is graph
            is_handed_on = not is_main and value in graph.inputs and not fits_identity(value, rewriter.model.opset)
            if value in claimed or not (is_own or is_handed_on):
                value = _copy(rewriter.build, graph, value, taken)
            claimed.add(value)
            if is_main:
                value.name, by_name[name] = name, value
        graph.returns.set_input(index, by_name.get(name, value))


def _copy(build: Builder, graph: Graph, value: Value, taken: set[str]) -> Value:
    """Named after its input and not by serial number, so that optimizing a result again gives the same bytes."""
    build.begin(graph.returns)
    node = build.node("Identity", value)
    names = (f"{value.name}_copy{number}" for number in itertools.count())
    node.name, node.output.name = "", next(name for name in names if name not in taken)
    taken.add(node.output.name)
    build.model.provenance.log("finish", [], [node])
    return node.output


def _drop_annotations_of_lost_values(graph: Graph) -> None:
    if annotations := graph.shell.value_info:
        names = {value.name for node in graph.nodes for value in node.outputs}
        for index in reversed(range(len(annotations))):
            if annotations[index].name not in names:
                del annotations[index]
