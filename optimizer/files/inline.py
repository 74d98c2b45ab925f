"""The tensors that stay in the message even when a model has a data file.

Shape inference, ONNX's and ONNX Runtime's, reads some operands, and fails on one that is external.
"""

from zoosmith.optimizer.ir import Model, Node, Tensor, Value, dtypes

_READ_OPERANDS = {"OneHot": 0, "Split": 1, "SplitToSequence": 1}
"""Those that may be of any length. All others are scalars, or have an entry or two for each axis."""
_LONGEST_INDEX_VECTOR = 1 << 20
_ONE_HOT_READS_INDICES_UNTIL = 10


def inline_tensors(model: Model) -> set[Tensor]:
    """It goes by the graph alone, so a restored snapshot gives the same answer as the live model."""
    nodes = [node for graph in model.graphs() for node in graph.nodes]
    held: dict[Value, Tensor] = {value: value.data for value in model.constants()}
    for graph in model.graphs():
        held |= graph.initializers
    inline: set[Tensor] = set()
    for node in nodes:
        settings = (each if isinstance(each, tuple) else (each,) for each in node.attrs.values())
        tensors = [each for setting in settings for each in setting if isinstance(each, Tensor)]
        if node.op == "Constant":
            held.update(zip(node.outputs, tensors))
        else:  # inference reads these too, and the runtime's kernels look for them nowhere else
            inline.update(tensors)
    read = _read_by_inference(model, nodes)
    return inline | {tensor for value, tensor in held.items() if value in read or may_hold_sizes(tensor)}


def may_hold_sizes(tensor: Tensor) -> bool:
    """Data propagation reads any vector of whole numbers, and so may the inference of an operator we do not know."""
    is_index = tensor.dtype in (dtypes.INT32, dtypes.INT64)
    return is_index and len(tensor.shape) <= 1 and tensor.nbytes <= _LONGEST_INDEX_VECTOR


def _read_by_inference(model: Model, nodes: list[Node]) -> set[Value]:
    """Followed back through all that the runtime removes before it infers shapes again: calls, Ifs and copies."""
    waiting = [
        value
        for node in nodes
        if node.op in _READ_OPERANDS and (node.op != "OneHot" or node.opset <= _ONE_HOT_READS_INDICES_UNTIL)
        for value in node.inputs[_READ_OPERANDS[node.op] :][:1]
    ]
    sources = _sources(model, nodes) if waiting else {}
    read = set()
    while waiting:
        if (value := waiting.pop()) is not None and value not in read:
            read.add(value)
            waiting += sources.get(value, ())
    return read


def _sources(model: Model, nodes: list[Node]) -> dict[Value, list[Value | None]]:
    """For a value, those that it may be a plain copy of."""
    bodies = {function.key: function.body for function in model.functions}
    sources: dict[Value, list[Value | None]] = {}
    for node in nodes:
        copies: list[tuple[Value, Value | None]] = []
        if body := bodies.get(node.callee):
            copies = [*zip(body.inputs, node.inputs), *zip(node.outputs, body.outputs)]
        elif node.op == "If":
            copies = [pair for branch in node.bodies for pair in zip(node.outputs, branch.outputs)]
        elif node.op in ("Identity", "Cast"):
            copies = list(zip(node.outputs, node.inputs))
        for copy, source in copies:
            sources.setdefault(copy, []).append(source)
    return sources
