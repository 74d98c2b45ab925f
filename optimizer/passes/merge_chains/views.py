"""Chains of Reshape, Squeeze, Unsqueeze, Flatten and Transpose."""

import itertools
from collections.abc import Iterator
from contextlib import suppress

from zoosmith.optimizer.algebra import views
from zoosmith.optimizer.algebra.bert import is_mask_view
from zoosmith.optimizer.algebra.reshaping import Target, reshape
from zoosmith.optimizer.algebra.views import VIEWS, ViewPlan
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.ir.operators import ELEMENTWISE, RESHAPING, UNARY
from zoosmith.optimizer.ir.settings import permutation
from zoosmith.optimizer.rewrite import Builder, op, rule, variables

EXACT = True

(x,) = variables("x")
_LONGEST_ELEMENTWISE_RUN = 8

Cost = tuple[int, int]
"""Nodes, and Transposes among them."""


@rule(op.Transpose(op.Transpose(x).named("inner")))
def merge_transposes(build: Builder, node: Node, inner: Node, x: Value) -> Value | None:
    """Two Transposes are one."""
    first, second = permutation(inner), permutation(node)
    if len(first) != len(second) or inner.graph is not node.graph:
        return None
    return build.Transpose(x, perm=[first[axis] for axis in second])


@rule(*VIEWS)
def merge_views(build: Builder, node: Node) -> Value | None:
    """Any run of reshapes and Transposes is at most a Reshape, a Transpose and a Reshape, and often less.

    A Transpose that only moves axes of size 1 is a Reshape.
    """
    if (not node[0].made_by(*VIEWS) and not _may_be_reshape(node)) or is_mask_view(node):
        return None
    whole = views.chain_ending_in(node)
    exclusive = views.exclusive_tail(whole)
    for chain in (whole[start:] for start in range(len(whole))):
        if len(chain) == 1 and not _may_be_reshape(node):
            break
        removable = _count(min(chain, exclusive, key=len))
        plans = [plan for plan in _plans(chain) if _is_better(_cost(plan, chain), _count(chain), removable)]
        plans.sort(key=lambda plan: _cost(plan, chain))
        for target, plan in itertools.product(Target, plans):
            if target == Target.GATHERED and _cost(plan, chain)[0] + 1 >= removable[0]:
                continue
            try:
                return _write(build, plan, chain, target)
            except NotKnown:
                build.discard()
    return None


def _may_be_reshape(node: Node) -> bool:
    return node.op == "Transpose" and 1 in node.output.shape


def _is_better(new: Cost, old: Cost, removable: Cost) -> bool:
    """Nodes with other readers stay, so only the `removable` ones count as savings."""
    return new != old and new[0] <= removable[0] and new[1] <= removable[1]


def _plans(chain: list[Node]) -> Iterator[ViewPlan | None]:
    """None stands for a reshape alone."""
    with suppress(NotKnown):
        source, result = chain[0][0], chain[-1].output.shape
        factors = views.coalesce(views.factors_of(chain))
        if not factors:
            yield None
            return
        if _count(chain) == (2, 1) and source.rank != len(result):
            return  # the commonest case by far, and as short as it gets
        with suppress(NotKnown):
            yield views.ending_in(factors, result)
        with suppress(NotKnown):
            yield views.starting_from(factors, source, result)
        yield views.lowest_rank(factors)


def _count(nodes: list[Node]) -> Cost:
    return len(nodes), sum(node.op == "Transpose" for node in nodes)


def _cost(plan: ViewPlan | None, chain: list[Node]) -> Cost:
    source, result = chain[0][0].dims, chain[-1].output.dims
    if plan is None:
        return int(source != result), 0
    return 1 + (plan.shape != source) + (plan.result != result), 1


def _write(build: Builder, plan: ViewPlan | None, chain: list[Node], target: Target) -> Value:
    value = chain[0][0]
    if plan is not None:
        value = build.Transpose(reshape(build, value, plan.shape, *chain, up_to=target), perm=plan.perm)
    return reshape(build, value, chain[-1].output.shape, *chain, up_to=target)


@rule(*RESHAPING)
def merge_reshapes_around_elementwise(build: Builder, node: Node) -> Value | None:
    """Operators that treat all entries alike do not care about the shape, so a reshape before them can wait."""
    run: list[tuple[Node, int]] = []
    value = node[0]
    while (above := value.producer) and value.sole_reader and len(run) < _LONGEST_ELEMENTWISE_RUN:
        if above.op in RESHAPING and run:
            value = above[0]
            for step, index in reversed(run):
                operands = [build.Reshape(v, []) if v and v.tensor and v.dims else v for v in step.inputs]
                value = build.like(step, *operands[:index], value, *operands[index + 1 :])
            return reshape(build, value, node.output.shape, above, node)
        index = _only_varying_input(above)
        run.append((above, index))
        value = above[index]
    return None


def _only_varying_input(node: Node) -> int:
    if node.op in UNARY:
        return 0
    varying = [i for i, value in enumerate(node) if value.tensor is None or any(dim != 1 for dim in value.shape)]
    if node.op not in ELEMENTWISE or len(varying) != 1:
        raise NotKnown("the operator is not elementwise in one varying input")
    return varying[0]
