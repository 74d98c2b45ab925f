"""Last savings, which would hide other rules' patterns if they came sooner."""

from contextlib import suppress

import numpy as np

from zoosmith.optimizer.algebra.affine import as_affine
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.evaluate.cones import cone_of, evaluate_cone, freed_bytes, output_bytes
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.ir.dtypes import FLOAT
from zoosmith.optimizer.rewrite import Builder, Rewriter, constant, op, rule, sweep, variables

(x,) = variables("x")
_GROWTH_ALLOWED = 0.005  # of the weights' size


@rule(op.Mul(x, constant()).exclusive("product") + constant(), dtypes={FLOAT})
def fuse_batch_normalization(build: Builder, node: Node, x: Value, product: Node) -> Value | None:
    """A scale and a shift for each channel of an image are one BatchNormalization.

    ONNX Runtime can do that in the blocked layout of its convolutions, but not a Mul or an Add.
    """
    affine = as_affine(node)[1].after(as_affine(product)[1])
    if x.rank < (4 if affine.scale.size == affine.shift.size == 1 else 3):
        return None
    channels = x.size(1)
    scale, shift = affine.along(1, x.rank, channels)
    return build.BatchNormalization(x, scale, shift, np.zeros(channels), np.ones(channels), epsilon=0.0)


@rule(op.Where(op.Slice(x).exclusive("cut"), constant(), constant()), exact=True)
def slice_existing_choice(build: Builder, node: Node, cut: Node, x: Value) -> Value | None:
    """A choice between two numbers by part of a mask is part of the choice by all of it, if that is made anyway."""
    if any(side.rank > x.rank or side.data.shape.count(1) != side.rank for side in (node[1], node[2])):
        return None
    for whole in x.readers():
        if whole.op == "Where" and whole.inputs == [x, node[1], node[2]] and whole.graph is node.graph:
            return build.like(cut, whole.output)
    return None


@sweep(exact=True)
def fold_affordable_constants(rewriter: Rewriter) -> None:
    """Constants that are larger than their recipes are stored after all, if together they add under 0.5%."""
    model = rewriter.model
    costs: dict[Node, int] = {}
    for node in model.order:
        if node.outputs and node.output.is_fixed and any(_needs_inputs(reader) for reader, _ in node.output.uses):
            with suppress(NotKnown):
                costs[node] = output_bytes(node) - freed_bytes(cone_of(node))
    # Fold all that fit or none, so that optimizing the result again does not fold more.
    allowance = model.weight_bytes * _GROWTH_ALLOWED
    affordable = [node for node, growth in costs.items() if growth <= allowance]
    if sum(costs[node] for node in affordable) <= allowance:
        for node in reversed(affordable):
            if node.is_live:
                rewriter.rewrite(node, lambda build: list(map(build.constant, evaluate_cone(cone_of(build.root)))))


@sweep(needs=["Softmax"])
def compute_values_before_scores(rewriter: Rewriter) -> None:
    """An attention's values are computed before its scores, which are then still in the cache for the product.

    ONNX Runtime computes the operand that is listed later first, so the values' last node goes after the Softmax.
    """
    for node in rewriter.model.order:
        if node.op == "MatMul" and len([*node]) == 2 and (softmax := node[0].made_by("Softmax")):
            values = node[1].producer
            if values and len(values.outputs) == 1 and node[1].sole_reader and values.position < softmax.position:
                values.position = node.position
                rewriter.record()


def _needs_inputs(node: Node) -> bool:
    return not node.outputs or not node.output.is_fixed
