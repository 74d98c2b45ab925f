"""Facts on the outputs of If, Loop and Scan, and on the inputs of their bodies."""

from collections.abc import Iterator

from onnx import ValueInfoProto

from zoosmith.optimizer.ir import Graph, Node, Value
from zoosmith.optimizer.shapes.facts import Facts, PartialShape, declared

Findings = Iterator[tuple[Value, Facts]]


def infer_control_flow(node: Node) -> Findings:
    if node.op == "If":
        taken, other = node.attrs["then_branch"].outputs, node.attrs["else_branch"].outputs
        if node[0].content is not None and (verdict := node[0].content.item()) is not None:
            taken = other = taken if verdict else other
        for output, a, b in zip(node.outputs, taken, other):
            yield output, _either(a, b)
    elif node.op == "Loop":
        yield from _loop(node, node.bodies[0])
    elif node.op == "Scan" and node.opset >= 9:
        yield from _scan(node, node.bodies[0])
    elif node.op == "Scan":  # with a batch axis, and `sequence_lens` in front
        body = node.bodies[0]
        for source, value in (*zip(node.inputs[1:], body.inputs), *zip(body.outputs, node.outputs)):
            yield value, Facts(source.dtype if source else 0)


def _either(a: Value, b: Value) -> Facts:
    shape = None
    if a.dims is not None and b.dims is not None and len(a.dims) == len(b.dims):
        shape = [p if p == q else None for p, q in zip(a.dims, b.dims)]
    return Facts(a.dtype or b.dtype, shape, a.container if a.container == b.container else None)


def _loop(node: Node, body: Graph) -> Findings:
    for value, declaration in zip(body.inputs[:2], body.shell.input):
        yield value, declared(declaration.type)  # the runtime shapes the counter and the condition as declared
    initial = [value for value in node.inputs[2:] if value is not None]
    results = body.outputs[1:]
    carried = zip(initial, body.inputs[2:], body.shell.input[2:], results, body.shell.output[1:], node.outputs)
    for first, inner, declared_in, result, declared_out, output in carried:
        # A carried tensor may change its sizes on every trip. Its rank is kept if all three say so.
        rank = None if first.dims is None else len(first.dims)
        keeps_rank = rank is not None and rank == _declared_rank(declared_in) == _declared_rank(declared_out)
        dtype, _, container = declared(declared_in.type)
        yield inner, Facts(dtype or first.dtype, [None] * first.rank if keeps_rank else None, container)
        yield output, _either(first, result)
    for result, output in zip(results[len(initial) :], node.outputs[len(initial) :]):
        yield output, Facts(result.dtype)  # after no trip at all, even the rank is the runtime's choice


def _declared_rank(declaration: ValueInfoProto) -> int | None:
    shape = declared(declaration.type).shape
    return None if shape is None else len(shape)


def _scan(node: Node, body: Graph) -> Findings:
    inputs = list(node)
    states = len(inputs) - node.get("num_scan_inputs")
    for first, inner, output in zip(inputs[:states], body.inputs, node.outputs):
        yield inner, Facts(first.dtype, first.dims)
        yield output, Facts(first.dtype, first.dims)
    length = None
    input_axes = node.get("scan_input_axes") or [0] * len(inputs)
    for scanned, inner, axis in zip(inputs[states:], body.inputs[states:], input_axes):
        row = list(scanned.dims) if scanned.dims and -len(scanned.dims) <= axis < len(scanned.dims) else None
        if row:
            length = row.pop(axis)
        yield inner, Facts(scanned.dtype, row)
    output_axes = node.get("scan_output_axes") or [0] * len(node.outputs)
    for result, output, axis in zip(body.outputs[states:], node.outputs[states:], output_axes):
        stacked: PartialShape | None = None
        if result.dims is not None:
            sizes = [dim if isinstance(dim, int) else None for dim in result.dims]
            axis %= len(sizes) + 1
            stacked = [*sizes[:axis], length, *sizes[axis:]]
        yield output, Facts(result.dtype, stacked)
