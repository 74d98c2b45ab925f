"""What each pass and rule gains, and what it costs."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from zoosmith.infra.history.database import reads
from zoosmith.infra.history.filters import Filter
from zoosmith.infra.history.schema import outcomes, pass_runs, rule_runs


@dataclass(frozen=True)
class RuleTotal:
    name: str
    models: int
    """The number of models that it rewrote."""
    rewrites: int
    seconds: float


@dataclass(frozen=True)
class PassTotal:
    name: str
    runs: int
    cache_hits: int
    models: int
    """The number of models that it rewrote."""
    rewrites: int
    seconds: float
    """Cache hits count with their original time."""
    nodes_removed: int
    bytes_saved: int
    rules: list[RuleTotal]


@reads
def zoo_pass_totals(connection: sa.Connection, only: Filter) -> list[PassTotal]:
    """Over each model's last run."""
    return pass_totals(connection, sa.select(outcomes.c.result_id).where(only.of_last_outcomes()))


def pass_totals(connection: sa.Connection, result_ids: Any) -> list[PassTotal]:
    """In the pipeline's order. `result_ids` is a list or a query."""
    rules = defaultdict(list)
    rule = rule_runs.c
    for pass_name, name, rewritten, rewrites, seconds in connection.execute(
        sa.select(rule.pass_name, rule.rule, _count(rule.rewrites > 0), _sum(rule.rewrites), sa.func.sum(rule.seconds))
        .where(rule.result_id.in_(result_ids))
        .group_by(rule.pass_name, rule.rule)
        .order_by(_sum(rule.rewrites).desc(), rule.rule)
    ):
        rules[pass_name].append(RuleTotal(name, rewritten, rewrites, seconds))

    step = pass_runs.c
    totals = sa.select(
        step.name,
        sa.func.count().label("runs"),
        _count(step.cached).label("cache_hits"),
        sa.func.count(step.result_id.distinct()).filter(step.rewrites > 0).label("models"),
        _sum(step.rewrites).label("rewrites"),
        sa.func.sum(step.seconds).label("seconds"),
        _sum(step.nodes_before - step.nodes_after).label("nodes_removed"),
        _sum(step.bytes_before - step.bytes_after).label("bytes_saved"),
    )
    query = totals.where(step.result_id.in_(result_ids)).group_by(step.name).order_by(sa.func.min(step.position))
    return [PassTotal(**row._mapping, rules=rules[row.name]) for row in connection.execute(query)]


def _count(condition: Any) -> sa.ColumnElement[int]:
    return sa.func.count().filter(condition)


def _sum(column: Any) -> sa.ColumnElement[int]:
    return sa.cast(sa.func.sum(column), sa.BigInteger)  # PostgreSQL would answer with a decimal
