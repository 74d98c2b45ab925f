"""Remove what no output depends on."""

from onnx import GraphProto

from zoosmith.optimizer.ir import Graph, Node, Value
from zoosmith.optimizer.ir.graph import RETURN
from zoosmith.optimizer.rewrite import Builder, Rewriter, rule, sweep

EXACT = True


@rule("If", "Loop")
def remove_unread_results(build: Builder, node: Node) -> dict[Value, Value] | None:
    """The bodies of an If need not compute an output that nothing reads, nor that of a Loop a list of them."""
    carried = max(len(node.inputs) - 2, 0) if node.op == "Loop" else 0
    kept = [index for index, value in enumerate(node.outputs) if value.uses or index < carried]
    extra = int(node.op == "Loop")  # a Loop's body returns its condition first
    if not 0 < len(kept) < len(node.outputs) or any(len(b.outputs) != len(node.outputs) + extra for b in node.bodies):
        return None
    for body in node.bodies:
        _keep_outputs(body, [*range(extra), *(index + extra for index in kept)])
    trimmed = build.raw_node(node.op, node.opset, node.inputs, node.attrs, len(kept))
    return {node.outputs[index]: value for index, value in zip(kept, trimmed.outputs)}


def _keep_outputs(body: Graph, indices: list[int]) -> None:
    outputs, declared = body.outputs, GraphProto(output=[body.shell.output[index] for index in indices])
    body.returns.set_inputs([outputs[index] for index in indices])
    body.shell.ClearField("output")
    body.shell.MergeFrom(declared)


@sweep
def remove_dead_nodes(rewriter: Rewriter) -> None:
    """Nodes whose results nothing reads."""
    for node in reversed(rewriter.model.order):
        if node.is_live and node.op != RETURN and node.outputs and not any(value.uses for value in node.outputs):
            rewriter.replace(node, None)


@sweep
def remove_unused_functions(rewriter: Rewriter) -> None:
    """Local functions that nothing calls."""
    model = rewriter.model
    if not model.functions:
        return
    functions = {function.key: function for function in model.functions}
    called, waiting = set[tuple[str, str]](), [model.graph]
    while waiting:
        for key in {node.callee for node in waiting.pop().walk()} & functions.keys() - called:
            called.add(key)
            waiting.append(functions[key].body)
    for function in model.functions:
        if function.key not in called:
            rewriter.record(list(function.body.walk()))
    model.functions = [function for function in model.functions if function.key in called]
