"""Turn the graph back into a model that keeps its contract."""

import itertools

from onnx import ValueInfoProto, helper

from optimizer.files.encode import encode_alone
from optimizer.ir import Graph, Model, Node, Value
from optimizer.ir.signature import signature
from optimizer.rewrite import Builder, Rewriter, sweep

READS = ("input_shapes",)


@sweep
def finish(rewriter: Rewriter) -> None:
    """Give outputs their names back, declare sizes that ONNX needs, and note on each upgraded node what it was."""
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
    _annotate_widths_for_attention(model)
    if rewriter.options.input_shapes:
        for value, declaration in zip(model.graph.outputs, model.graph.shell.output):
            _declare_static_sizes(value, declaration)
    _mark_upgraded_nodes(model)
    rewriter.record()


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
            if value in claimed or not is_own:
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
    return node.output


def _drop_annotations_of_lost_values(graph: Graph) -> None:
    if annotations := graph.shell.value_info:
        names = {value.name for node in graph.nodes for value in node.outputs}
        for index in reversed(range(len(annotations))):
            if annotations[index].name not in names:
                del annotations[index]


def _annotate_widths_for_attention(model: Model) -> None:
    """Where ONNX cannot infer the width of a 3-D Attention's values, it takes that of the result for 0."""
    values = (value for node in model.order if node.op == "Attention" for value in node.inputs[2:3] if value)
    for value in dict.fromkeys(values):
        if value.producer is None or value.dims is None or value.rank != 3 or not isinstance(value.dims[2], int):
            continue
        graph = value.producer.graph
        if declarations := [each for output, each in zip(graph.outputs, graph.shell.output) if output is value]:
            for declaration in declarations:
                _declare_static_sizes(value, declaration)
        else:
            shape = None, None, value.size(2)
            graph.shell.value_info.append(helper.make_tensor_value_info(value.name, value.dtype, shape))


def _declare_static_sizes(value: Value, declaration: ValueInfoProto) -> None:
    declared_dims = declaration.type.tensor_type.shape.dim
    if value.dims is not None and len(value.dims) == len(declared_dims):
        for declared_dim, size in zip(declared_dims, value.dims):
            if isinstance(size, int):
                declared_dim.dim_value = size


def _mark_upgraded_nodes(model: Model) -> None:
    opset = model.opset
    if all(original.opset == opset or "::" in original.op for original in model.provenance.originals):
        return
    origins = model.provenance.first_origins()
    for node in (node for graph in model.graphs() for node in graph.nodes):
        origin = origins.get(node.id)
        if origin is not None and _version(origin.op, origin.opset) != _version(origin.op, opset):
            _annotate(node, {"zoosmith.former_op": origin.op, "zoosmith.former_opset": str(origin.opset)})


def _version(op: str, opset: int) -> int | None:
    known = None if "::" in op else signature(op, opset)
    return known.since if known else None


def _annotate(node: Node, entries: dict[str, str]) -> None:
    node.proto = node.proto or encode_alone(node)
    present = {entry.key for entry in node.proto.metadata_props}
    for key, text in entries.items():
        if key not in present:  # a model upgraded twice remembers where it began
            node.proto.metadata_props.add(key=key, value=text)
