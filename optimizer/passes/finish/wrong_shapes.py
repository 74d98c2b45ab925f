"""Declared shapes that are wrong, which ONNX's checker rejects once a simpler graph lets it infer the true ones."""

from collections.abc import Iterator
from typing import NamedTuple

from onnx import GraphProto, TensorProto, TypeProto, ValueInfoProto, checker, shape_inference

from zoosmith.optimizer.files.encode import embed, encode
from zoosmith.optimizer.files.inline import inline_tensors
from zoosmith.optimizer.ir import Graph, Model, Tensor, Value
from zoosmith.optimizer.rewrite import Rewriter
from zoosmith.optimizer.rewrite.hidden_shapes import can_hide_shape, hide_shape
from zoosmith.optimizer.shapes.facts import PartialShape, declared


class _Declared(NamedTuple):
    graph: Graph
    is_input: bool
    position: int

    @property
    def value(self) -> Value:
        return (self.graph.inputs if self.is_input else self.graph.outputs)[self.position]

    def within(self, proto: GraphProto) -> ValueInfoProto:
        return (proto.input if self.is_input else proto.output)[self.position]

    @property
    def type(self) -> TypeProto:
        return self.within(self.graph.shell).type


def reconcile_declared_shapes(rewriter: Rewriter) -> bool:
    """Bodies come first, since ONNX believes what they declare. Returns whether any output's shape was hidden."""
    model = rewriter.model
    main, *bodies = model.graph.graphs()
    has_hidden = False
    in_bodies = [each for body in bodies for each in _declarations(body)]
    for each, inferred in zip(in_bodies, _inferred_by_onnx(model, in_bodies)):
        shapes = [shape for shape in (*_known_shapes(each), inferred) if _contradicts(each.type, shape)]
        if shapes and _is_stacked_by_loop(each):
            has_hidden |= _hide(rewriter, each)  # after no trip at all, the declared shape is that of the result
        elif shapes:
            _correct(each, shapes)

    # Those of the main graph are the model's contract, and stay. Asking ONNX takes time, so it is only done in doubt.
    outputs = [each for each in _declarations(main) if not each.is_input]
    doubtful = [each for each in outputs if bodies or not _is_confirmed(each)]
    for each, inferred in zip(doubtful, _inferred_by_onnx(model, doubtful)):
        value = each.value
        # A constant's shape is always seen, and ONNX holds a value's readers to what is declared of it.
        is_seen = value.tensor is not None or value.readers() != [main.returns]
        if _contradicts(each.type, inferred) or (is_seen and _is_wrong(each)):
            has_hidden |= _hide(rewriter, each)
    return has_hidden


def _declarations(graph: Graph) -> Iterator[_Declared]:
    """Those with a shape, but for a Loop's counter and condition, which the runtime shapes as declared."""
    first = 2 if graph.owner is not None and graph.owner.op == "Loop" else 0
    if graph.owner is None or "::" not in graph.owner.op:
        inputs = (_Declared(graph, True, index) for index in range(first, len(graph.inputs)))
        outputs = (_Declared(graph, False, index) for index in range(len(graph.outputs)))
        yield from (each for each in (*inputs, *outputs) if _tensor(each.type).HasField("shape"))


def _known_shapes(each: _Declared) -> list[PartialShape | None]:
    """A value that a Loop carries is the initial one on the first trip, and the body's result on the others."""
    loop = each.graph.owner
    if not each.is_input or loop is None or loop.op != "Loop":
        return [each.value.dims]
    sources = *loop.inputs[each.position :][:1], *each.graph.outputs[each.position - 1 :][:1]
    return [source.dims for source in sources if source is not None]


def _is_stacked_by_loop(each: _Declared) -> bool:
    loop = each.graph.owner
    is_result = loop is not None and loop.op == "Loop" and not each.is_input
    return is_result and each.position >= len(each.graph.inputs) - 1


def _is_confirmed(each: _Declared) -> bool:
    shape = declared(each.type).shape
    if shape is None or each.value.dims is None or _is_wrong(each):
        return False
    return all(size is None or size == known for size, known in zip(shape, each.value.dims))


def _is_wrong(each: _Declared) -> bool:
    return _contradicts(each.type, each.value.dims)


def _contradicts(declaration: TypeProto, shape: PartialShape | None) -> bool:
    if shape is None:
        return False
    dims = _tensor(declaration).shape.dim
    return len(dims) != len(shape) or any(
        dim.HasField("dim_value") and isinstance(size, int) and dim.dim_value != size for dim, size in zip(dims, shape)
    )


def _correct(each: _Declared, shapes: list[PartialShape | None]) -> None:
    """Only what is wrong is taken away. The runtime wants a rank for all that a Scan's body has."""
    tensor = _tensor(each.type)
    for shape in shapes:
        assert shape is not None
        if len(shape) == len(tensor.shape.dim):
            for dim, size in zip(tensor.shape.dim, shape):
                if dim.HasField("dim_value") and isinstance(size, int) and dim.dim_value != size:
                    dim.ClearField("dim_value")
            continue
        tensor.ClearField("shape")
        if each.graph.owner is not None and each.graph.owner.op == "Scan":
            tensor.shape.SetInParent()
            for _ in shape:
                tensor.shape.dim.add()
        return


def _hide(rewriter: Rewriter, each: _Declared) -> bool:
    model, graph, value = rewriter.model, each.graph, each.value
    is_computed = value.producer is not None or value.tensor is not None
    if not is_computed or not can_hide_shape(value, model.opset):
        return False
    graphs = list(model.graph.graphs())
    taken = {value.name for value in model.constants()}
    taken |= {value.name for graph in graphs for value in (*graph.inputs, *graph.initializers)}
    taken |= {value.name for graph in graphs for node in graph.nodes for value in node.outputs}
    hide_shape(rewriter.build, graph, value, taken)
    model.provenance.log("finish", [], rewriter.build.made)
    model.settle()
    return True


def _inferred_by_onnx(model: Model, asked: list[_Declared]) -> list[PartialShape | None]:
    """What ONNX finds for these if nothing is declared of their shapes."""
    if not asked:
        return []
    model.settle()
    inline = inline_tensors(model)

    def place(tensor: Tensor, proto: TensorProto) -> None:
        if tensor in inline:
            embed(tensor, proto)
        else:
            proto.data_location = TensorProto.EXTERNAL

    proto = encode(model, place, keep_inline=False)
    messages = dict(_messages(model.graph, proto.graph))
    for each in asked:
        _tensor(each.within(messages[each.graph]).type).ClearField("shape")
    try:
        messages = dict(_messages(model.graph, shape_inference.infer_shapes(proto).graph))
    except (shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError):
        return [None] * len(asked)
    tensors = (_tensor(each.within(messages[each.graph]).type) for each in asked)
    return [declared(TypeProto(tensor_type=tensor)).shape for tensor in tensors]


def _messages(graph: Graph, proto: GraphProto) -> Iterator[tuple[Graph, GraphProto]]:
    yield graph, proto
    for position, node in enumerate(graph.nodes):
        for attribute in proto.node[position].attribute if node.bodies else ():
            if isinstance(body := node.attrs[attribute.name], Graph):
                yield from _messages(body, attribute.g)
            elif attribute.graphs:
                for body, message in zip(node.attrs[attribute.name], attribute.graphs):
                    yield from _messages(body, message)


def _tensor(declaration: TypeProto) -> TypeProto.Tensor:
    """Of a tensor, or of the tensors in a sequence or an optional."""
    while (kind := declaration.WhichOneof("value")) in ("sequence_type", "optional_type"):
        declaration = getattr(declaration, str(kind)).elem_type
    return declaration.tensor_type
