"""Expand and ConstantOfShape, among operators that broadcast by themselves."""

from zoosmith.optimizer.algebra.broadcasting import shape_fits, uniform_entry
from zoosmith.optimizer.ir import Node, Value, dtypes
from zoosmith.optimizer.ir.operators import BROADCASTING, UNARY
from zoosmith.optimizer.rewrite import Builder, constants, op, rule, variables
from zoosmith.optimizer.shapes.layout import broadcast_shapes

EXACT = True

(x,) = variables("x")
first, second = constants("first second")


def _reads_expansion(node: Node) -> bool:
    return any(v and v.producer and v.producer.op in ("ConstantOfShape", "Expand") for v in node.inputs)


@rule(op.Expand(op.Expand(x, first), second))
def merge_expansions(build: Builder, x: Value, first: Value, second: Value) -> Value:
    """Two Expands are one to both shapes."""
    return build.Expand(x, broadcast_shapes([first.entries, second.entries]))


@rule(*BROADCASTING, "Expand", when=_reads_expansion)
def remove_needless_expansion(build: Builder, node: Node) -> Value | None:
    """An operator that broadcasts needs no Expand or ConstantOfShape to make an operand as large as the result."""
    for index, operand in enumerate(node.inputs[:1] if node.op == "Expand" else node):
        if operand is None or not (expansion := operand.made_by("ConstantOfShape", "Expand")):
            continue
        small = expansion[0] if expansion.op == "Expand" else build.constant(uniform_entry(operand), operand.dtype)
        operands = [*node.inputs[:index], small, *node.inputs[index + 1 :]]
        shapes = [small.shape, node[1].entries] if node.op == "Expand" else [v.shape for v in operands if v]
        if tuple(broadcast_shapes(shapes)) == node.output.shape:
            return build.like(node, *operands)
    return None


@rule(*UNARY, *BROADCASTING, when=_reads_expansion, dtypes=dtypes.NATIVE)
def postpone_expansion(build: Builder, node: Node) -> Value | None:
    """Work on the few entries before an Expand and not on their copies. Further down it may prove needless."""
    for index, operand in enumerate(node.inputs[:1] if node.op in UNARY else node):
        expand = operand and operand.made_by("Expand")
        if not expand or not expand.output.sole_reader or node.inputs.count(operand) > 1:
            continue
        others = [other for other in node if other is not operand]
        if all(shape_fits(other.shape, expand[0].shape) for other in others):
            return build.Expand(build.like(node, *node.inputs[:index], expand[0]), expand[1])
    return None
