"""Sizes that a result declares and its original did not."""

from onnx import ValueInfoProto, helper

from zoosmith.optimizer.ir import Model, Value


def declare_pinned_sizes(model: Model) -> None:
    for value, declaration in zip(model.graph.outputs, model.graph.shell.output):
        _declare_static_sizes(value, declaration)


def annotate_widths_for_attention(model: Model) -> None:
    """Where ONNX cannot infer the width of a 3-D Attention's values, it takes that of the result for 0."""
    values = (value for node in model.order if node.op == "Attention" for value in node.inputs[2:3] if value)
    for value in dict.fromkeys(values):
        if value.producer is None or value.dims is None or value.rank != 3 or not isinstance(value.dims[2], int):
            continue
        graph = value.producer.graph
        if declarations := [each for output, each in zip(graph.outputs, graph.shell.output) if output is value]:
            for declaration in declarations:
                _declare_static_sizes(value, declaration)
        elif all(each.name != value.name for each in graph.shell.value_info):
            shape = None, None, value.size(2)
            graph.shell.value_info.append(helper.make_tensor_value_info(value.name, value.dtype, shape))


def _declare_static_sizes(value: Value, declaration: ValueInfoProto) -> None:
    declared_dims = declaration.type.tensor_type.shape.dim
    if value.dims is not None and len(value.dims) == len(declared_dims):
        for declared_dim, size in zip(declared_dims, value.dims):
            if isinstance(size, int):
                declared_dim.dim_value = size
