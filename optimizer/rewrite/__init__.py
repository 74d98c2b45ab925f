"""Everything that a pass needs: patterns, rules, and the builder of their replacements."""

from zoosmith.optimizer.rewrite.builder import Builder
from zoosmith.optimizer.rewrite.pattern import ANY, Pattern, constant, constants, op, variables
from zoosmith.optimizer.rewrite.rewriter import Rewriter
from zoosmith.optimizer.rewrite.rules import decline, rule
from zoosmith.optimizer.rewrite.sweeps import sweep

__all__ = [
    "ANY",
    "Builder",
    "Pattern",
    "Rewriter",
    "constant",
    "constants",
    "decline",
    "op",
    "rule",
    "sweep",
    "variables",
]
