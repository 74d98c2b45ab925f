"""Unique names and pooled constants."""

import re
from collections.abc import Iterator

from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.ir import Graph, Model, Node, Value
from zoosmith.optimizer.ir.annotations import QuantizationAnnotations
from zoosmith.optimizer.ir.constants import constant_data
from zoosmith.optimizer.ir.model import NAME_MARK
from zoosmith.optimizer.ir.provenance import SourceNode
from zoosmith.optimizer.ir.signature import signature
from zoosmith.optimizer.rewrite import Rewriter, sweep
from zoosmith.optimizer.rewrite.hidden_shapes import reveal_shapes
from zoosmith.optimizer.runtime import requirements
from zoosmith.optimizer.shapes.facts import declared, learn
from zoosmith.optimizer.shapes.inputs import pin_inputs, shape_inputs, tied_axes, unknown_axes

_OUR_NAME = re.compile(rf"{NAME_MARK}(\d{{1,12}})$", re.MULTILINE)


@sweep
def prepare(rewriter: Rewriter) -> None:
    """Make names unique, turn Constant nodes into shared constants, pin input shapes and forget stale annotations."""
    model = rewriter.model
    if model.shell.training_info:
        raise ModelError("the model holds a training graph, which refers to values that optimizing would remove")
    nodes = sorted((node for graph in model.graphs() for node in graph.nodes), key=lambda node: node.id)
    model.provenance.originals = [SourceNode(node.known_as, node.op, node.opset) for node in nodes]
    model.provenance.ir_version, model.runtime = model.shell.ir_version, rewriter.options.runtime
    if model.runtime:
        requirements.check(requirements.of_model(model), model.runtime, "the original has")
    if model.shell.ir_version < 4:
        _stop_listing_initializers_as_inputs(model)
    hiding = reveal_shapes(model)
    annotations = QuantizationAnnotations(model)
    _make_names_unique(model)
    annotations.follow_values()
    rewriter.record([*hiding, *_lift_constants(model)])
    model.pool_constants()
    declarations, equal = model.graph.shell.input, rewriter.options.equal_dims
    for name in unknown_axes(declarations, equal):
        rewriter.warnings.append(f"--equal-dims names {name!r}, but no input has such a dynamic dimension")
    pin_inputs(declarations, rewriter.options.input_shapes, equal)
    shape_inputs(model, tied_axes(declarations, equal))
    for graph in model.graph.graphs():
        _keep_only_types_of_unknown_operators(graph, model)
    model.is_prepared = True


def _stop_listing_initializers_as_inputs(model: Model) -> None:
    model.shell.ir_version = 4
    for graph in model.graph.graphs():
        for index in reversed(range(len(graph.inputs))):
            if graph.inputs[index].tensor is not None:
                del graph.inputs[index], graph.shell.input[index]


def _make_names_unique(model: Model) -> None:
    """Sibling graphs may use one name for different things, which would clash once a node or a constant moves."""
    graphs = list(model.graph.graphs())
    values = [value for graph in graphs for value in _defined_in(graph) if value.name]
    nodes = [node for graph in graphs for node in graph.nodes if node.name]
    local = [value for function in model.functions for graph in function.body.graphs() for value in _defined_in(graph)]
    all_names = "\n".join([named.name for namespace in (values, nodes, local) for named in namespace])
    model.serial = max([model.serial, *map(int, _OUR_NAME.findall(all_names))])
    for namespace in (values, nodes):
        taken = set()
        for named in namespace:
            if named.name in taken:
                named.name = model.fresh_name(named.name)
            taken.add(named.name)


def _defined_in(graph: Graph) -> Iterator[Value]:
    yield from dict.fromkeys((*graph.inputs, *graph.initializers))
    for node in graph.nodes:
        yield from node.outputs


def _lift_constants(model: Model) -> list[Node]:
    lifted = []
    for node in model.order:
        if node.op == "Constant" and node.outputs and (tensor := constant_data(node)) is not None:
            node.output.become_constant(tensor)
            node.output.producer = None
            node.graph.initializers[node.output] = tensor
            del node.graph.nodes[node]
            lifted.append(node)
    return lifted


def _keep_only_types_of_unknown_operators(graph: Graph, model: Model) -> None:
    """Annotated shapes are often left over from the sizes that a model was traced with, so none is believed."""
    unknown = {
        value.name: value for node in graph.nodes if not signature(node.op, node.opset) for value in node.outputs
    }
    for declaration in (*graph.shell.value_info, *graph.shell.output) if unknown else ():
        if declaration.name in unknown:
            learn(unknown[declaration.name], declared(declaration.type)._replace(shape=None), model)
    kept = [declaration for declaration in graph.shell.value_info if declaration.name in unknown] if unknown else []
    graph.shell.ClearField("value_info")
    graph.shell.value_info.extend(kept)
