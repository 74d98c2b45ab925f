"""Lower the rank of Transposes with five axes or more, which many runtimes do slowly or not at all."""

from contextlib import suppress

from zoosmith.optimizer.algebra import views
from zoosmith.optimizer.algebra.reshaping import reshape
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Dim, Node, Value
from zoosmith.optimizer.ir.operators import RESHAPING
from zoosmith.optimizer.rewrite import Builder, rule

EXACT = True

_HIGH_RANK = 5


@rule(*RESHAPING)
def merge_neighbouring_axes(build: Builder, node: Node) -> Value | None:
    """Between two reshapes, axes that stay neighbours merge and axes of size 1 go, at no cost in nodes."""
    transpose = node[0].made_by("Transpose")
    if transpose is None or transpose.output.rank < _HIGH_RANK or not transpose.output.sole_reader:
        return None
    before = transpose[0].made_by(*RESHAPING)
    if before is None or not before.output.sole_reader:
        return None
    # Merging dynamic axes may need a size that no node computes. Then the static ones alone are merged.
    for may_merge in (_always, _both_static):
        plan = views.lowest_rank(views.coalesce(views.factors_of([transpose]), may_merge))
        if 0 < len(plan.perm) < transpose.output.rank:
            with suppress(NotKnown):
                moved = build.Transpose(reshape(build, before[0], plan.shape, before, node), perm=plan.perm)
                return reshape(build, moved, node.output.shape, node)
    return None


def _always(_a: Dim, _b: Dim) -> bool:
    return True


def _both_static(a: Dim, b: Dim) -> bool:
    return isinstance(a, int) and isinstance(b, int)
