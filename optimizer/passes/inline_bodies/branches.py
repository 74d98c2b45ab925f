"""Ifs whose choice is known, or does not matter."""

from functools import partial

from zoosmith.optimizer.ir import Graph, Model, Node, Value
from zoosmith.optimizer.rewrite import Builder, Rewriter, op, rule, sweep, variables
from zoosmith.optimizer.shapes import cannot_run, infer

(condition,) = variables("condition")

_LOOKAHEAD_NODES = 256


@rule("If")
def inline_decided_if(build: Builder, node: Node) -> list[Value] | None:
    """An If on a constant is one of its branches."""
    return build.adopt(node.attrs["then_branch" if node[0].scalar else "else_branch"])


@rule("If")
def hoist_common_results(node: Node) -> list[Value | None] | None:
    """An output that both branches take from outside is that value."""
    pairs = zip(node.outputs, *(body.outputs for body in node.bodies))
    common = [a if a is b and output.uses else None for output, a, b in pairs]
    return common if any(common) else None


@rule(op.If(op.Not(condition)))
def swap_negated_branches(build: Builder, node: Node, condition: Value) -> list[Value]:
    """An If swaps its branches for free."""
    swapped = {"then_branch": node.attrs["else_branch"], "else_branch": node.attrs["then_branch"]}
    return build.raw_node("If", node.opset, [condition], swapped, len(node.outputs)).outputs


@sweep(needs=["If"])
def inline_only_viable_branch(rewriter: Rewriter) -> None:
    """A branch that cannot run, or whose result a later operator rejects, is not taken in any run that succeeds.

    PyTorch exports `squeeze(dim)` this way: squeeze if the size is 1, or else pass the tensor on as it is.
    """
    model = rewriter.model
    for node in model.order:
        if node.op == "If" and node.is_live:
            viable = [branch for branch in node.bodies if not _leads_to_failure(node, branch, model)]
            if len(viable) == 1:
                rewriter.rewrite(node, partial(Builder.adopt, body=viable[0]))


def _leads_to_failure(choice: Node, branch: Graph, model: Model) -> bool:
    if any(map(cannot_run, branch.nodes)):
        return True
    if all(value.dims is not None for value in choice.outputs):
        return False
    # Infer what follows as if the branch were taken, then restore the shapes.
    serial = model.serial
    saved = {value: (value.dims, value.content) for value in choice.outputs}
    try:
        for value, result in zip(choice.outputs, branch.outputs):
            value.dims = result.dims
        for node in model.order[choice.position + 1 : choice.position + _LOOKAHEAD_NODES]:
            depends = node.op == "If" or (not node.bodies and any(value in saved for value in node))
            if not depends or not node.is_live or node.is_stale:
                continue
            if node.graph is choice.graph and cannot_run(node):
                return True
            for value in node.outputs:
                saved[value] = value.dims, value.content
                value.dims = value.content = None
            infer(node, model)
        return False
    finally:
        model.serial = serial
        for value, (dims, content) in saved.items():
            value.dims, value.content = dims, content
