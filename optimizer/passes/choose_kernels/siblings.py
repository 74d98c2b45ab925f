"""Products that share their input."""

import numpy as np

from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.ir.dtypes import FLOAT
from zoosmith.optimizer.rewrite import Builder, constant, op, rule, variables

(x,) = variables("x")


@rule(op.MatMul(x, constant()), dtypes={FLOAT}, since_opset=13, default=False)
def merge_sibling_products(build: Builder, node: Node, x: Value) -> dict[Value, Value] | None:
    """Products of one input with several weights are one wider product and a Split."""
    siblings = [reader for reader in x.readers() if reader.graph is node.graph and _multiplies(reader, x)]
    if len(siblings) < 2 or node not in siblings:
        return None
    weights = [sibling[1] for sibling in siblings]
    widths = [weight.size(1) for weight in weights]
    wide = build.derive(lambda *parts: np.hstack(parts), *weights, shape=(node[1].size(0), sum(widths)))
    split = build.node("Split", build.MatMul(x, wide), split=widths, axis=-1, outputs=len(widths))
    return {sibling.output: part for sibling, part in zip(siblings, split.outputs)}


def _multiplies(node: Node, x: Value) -> bool:
    return (
        node.op == "MatMul"
        and node[0] is x
        and node[1].tensor is not None
        and node[1].rank == 2
        and len(node[1].uses) == 1
    )
