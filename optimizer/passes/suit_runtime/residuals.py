"""Additions that a convolution can do as it goes."""

from functools import partial

import numpy as np

from zoosmith.optimizer.algebra.images import fills_blocks
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.ir.dtypes import FLOAT
from zoosmith.optimizer.rewrite import Builder, Rewriter, sweep

_KEEPING_BLOCKS = frozenset({"Add", "AveragePool", "HardSigmoid", "MaxPool", "Relu", "Sigmoid", "Tanh"})


@sweep(needs=["Conv"], default=False)
def add_in_convolution(rewriter: Rewriter) -> None:
    """A residual Add becomes part of its Conv. The runtime does that only where it can tell that the shapes agree."""
    blocked: set[Value] = set()
    """Adding anything else would take the convolution out of the blocked layout."""
    for node in list(rewriter.model.order):
        if node.op == "Conv" or (node.op in _KEEPING_BLOCKS and blocked.issuperset(node)):
            blocked.add(node.output)
            if node.op == "Add" and rewriter.rewrite(node, partial(_fused, node=node)):
                blocked.add(rewriter.build.made[-1].output)


def _fused(build: Builder, node: Node) -> Value | None:
    a, b = node
    if a.dtype != FLOAT or a.rank != 4 or a.shape != b.shape or not fills_blocks(a.size(1)) or a is b:
        return None
    for convolved, residual in ((a, b), (b, a)):
        if (conv := convolved.made_by("Conv")) and convolved.sole_reader:
            bias = conv.input("B") or np.zeros(a.size(1), np.float32)
            return build.value("com.microsoft::FusedConv", conv[0], conv[1], bias, residual, **conv.attrs)
    return None
