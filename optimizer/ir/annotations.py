"""Annotations that refer to values by name, and have to follow them: quantization and sharding."""

from collections.abc import Iterator

from onnx import GraphProto, NodeProto, TensorAnnotation

from zoosmith.optimizer.ir import Graph, Model, Value


def annotated_names(annotation: TensorAnnotation) -> list[str]:
    """The quantized tensor, and then its parameters."""
    return [annotation.tensor_name, *(entry.value for entry in annotation.quant_parameter_tensor_names)]


class QuantizationAnnotations:
    """Made before values are renamed, it remembers which value each name stood for."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._meant = {graph: _visible(graph) for graph in model.graph.graphs() if graph.shell.quantization_annotation}

    def follow_values(self) -> None:
        """Write the names that the values have now."""
        for graph, meant in self._meant.items():
            for annotation in graph.shell.quantization_annotation:
                _rename(annotation, meant)

    def follow_outputs(self) -> bool:
        """After outputs got their names back. Drops those that name a lost value, and returns whether any were."""
        has_dropped = False
        for graph, meant in self._meant.items():
            present = _visible(graph)
            meant |= {name: present[name] for name in self._model.output_names if name in present}
            kept: dict[str, TensorAnnotation] = {}
            annotations = graph.shell.quantization_annotation
            own = {annotation.tensor_name for annotation in annotations}
            for annotation in annotations:
                former = annotation.tensor_name
                _rename(annotation, meant)
                name = annotation.tensor_name
                if (name == former or name not in own) and present.keys() >= set(annotated_names(annotation)):
                    kept.setdefault(name, annotation)
            if len(kept) < len(annotations):
                rest, has_dropped = GraphProto(quantization_annotation=kept.values()), True
                graph.shell.ClearField("quantization_annotation")
                graph.shell.MergeFrom(rest)
        return has_dropped


def rename_sharded_tensors(read: NodeProto, written: NodeProto) -> None:
    """A `sharding_spec` names an input or an output of its node, and those keep their places as their names change."""
    names = dict((*zip(read.input, written.input), *zip(read.output, written.output)))
    for configuration in written.device_configurations:
        specs = configuration.sharding_spec
        for index in reversed(range(len(specs))):
            specs[index].tensor_name = names.get(specs[index].tensor_name, "")
            if not specs[index].tensor_name:
                del specs[index]


def _rename(annotation: TensorAnnotation, meant: dict[str, Value]) -> None:
    if value := meant.get(annotation.tensor_name):
        annotation.tensor_name = value.name
    for entry in annotation.quant_parameter_tensor_names:
        if value := meant.get(entry.value):
            entry.value = value.name


def _visible(graph: Graph) -> dict[str, Value]:
    """By name. A pooled constant belongs to no graph, and is written where all that refer to it can see it."""
    scopes = [*graph.scopes()]
    nodes = (node for each in scopes[-1].graphs() for node in (*each.nodes, each.returns))
    pooled = (value for node in nodes for value in node if value.tensor is not None)
    defined = (value for scope in reversed(scopes) for value in _defined_in(scope))
    return {value.name: value for value in (*pooled, *defined) if value.name}


def _defined_in(graph: Graph) -> Iterator[Value]:
    yield from (*graph.inputs, *graph.initializers)
    yield from (Value(sparse.values.name) for sparse in graph.shell.sparse_initializer)
    for node in graph.nodes:
        yield from node.outputs
