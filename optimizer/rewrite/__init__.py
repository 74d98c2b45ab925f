"""Everything that a pass needs: patterns, rules, and the builder of their replacements."""

from optimizer.rewrite.builder import Builder
from optimizer.rewrite.driver import Rewriter
from optimizer.rewrite.pattern import ANY, Pattern, constant, constants, op, variables
from optimizer.rewrite.rules import rule, sweep

__all__ = ["ANY", "Builder", "Pattern", "Rewriter", "constant", "constants", "op", "rule", "sweep", "variables"]
