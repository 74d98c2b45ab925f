"""The current state of each model, and its history across runs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from zoosmith.infra.history import schema
from zoosmith.infra.history.database import reads
from zoosmith.infra.history.events import is_raising
from zoosmith.infra.history.filters import Filter, outcomes_among
from zoosmith.infra.history.holds import is_live
from zoosmith.infra.history.pass_stats import PassTotal, pass_totals
from zoosmith.infra.history.records import (
    LIVE_STATES,
    Check,
    Kind,
    NotFound,
    Publication,
    Status,
    StoredProfile,
    TuningTrial,
)
from zoosmith.infra.history.rows import columns_of
from zoosmith.infra.history.schema import (
    holds,
    latencies,
    models,
    outcomes,
    regression_events,
    regressions,
    results,
    rule_runs,
    runs,
    zoos,
)


@dataclass(frozen=True)
class HistoryEntry:
    """One model in one run."""

    run_id: int
    started_at: datetime
    zoo: str
    model: str
    model_id: int
    status: Status
    publication: Publication
    cached: bool
    nodes_before: int | None
    nodes_after: int | None
    bytes_before: int | None
    bytes_after: int | None
    latency_before: float | None
    latency_after: float | None
    latency_host: str | None
    cpu: str | None
    threads: int | None
    runtime: str | None
    optimizer_seconds: float
    error: str | None
    source_digest: str | None
    result_digest: str | None
    fidelity: float | None
    """None for an exact result."""
    min_fidelity: float | None
    variant: str | None
    regressions: Sequence[Kind] = ()
    """In a history, those that this run opened or raised again. In a list of models, those that are live."""

    @property
    def speedup(self) -> float | None:
        return self.latency_before / self.latency_after if self.latency_before and self.latency_after else None


@dataclass(frozen=True)
class Detail:
    entry: HistoryEntry
    passes: list[PassTotal]
    operators_before: dict[str, int]
    operators_after: dict[str, int]
    checks: list[Check]
    tuning: list[TuningTrial]
    profile: StoredProfile | None
    options: dict[str, Any]
    prefect_run_id: str | None
    """Of the flow run that computed the result."""


_ENTRIES = sa.select(
    *columns_of(
        HistoryEntry,
        outcomes,
        results,
        latencies,
        started_at=runs.c.started_at,
        zoo=zoos.c.name,
        model=models.c.name,
        variant=models.c.variant,
        latency_before=latencies.c.seconds_before,
        latency_after=latencies.c.seconds_after,
        latency_host=latencies.c.host,
    )
).select_from(
    models.join(zoos)
    .join(outcomes, outcomes.c.model_id == models.c.id)
    .join(runs, runs.c.id == outcomes.c.run_id)
    .join(results, results.c.id == outcomes.c.result_id)
    .outerjoin(latencies)
)
_RAISED = sa.select(regressions.c.model_id, regression_events.c.run_id).join(regression_events).where(is_raising)


@reads
def model_names(connection: sa.Connection, only: Filter) -> list[str]:
    return list(connection.scalars(sa.select(models.c.name).join(zoos).where(*only.of_models())))


@reads
def current_models(connection: sa.Connection, only: Filter) -> list[HistoryEntry]:
    """Each model's entry from its last run. One that has been rolled back since is `held`."""
    return _current(connection, only.of_last_outcomes())


@reads
def published_models(connection: sa.Connection, only: Filter) -> dict[int, HistoryEntry]:
    """By model, the entry whose result the destination holds."""
    return {row.model_id: _entry(row, []) for row in connection.execute(_ENTRIES.where(only.of_published_outcomes()))}


@reads
def models_in_run(connection: sa.Connection, run_id: int) -> list[HistoryEntry]:
    raised = _raised(connection, regression_events.c.run_id == run_id)
    rows = connection.execute(_ENTRIES.where(outcomes.c.run_id == run_id).order_by(models.c.name))
    return [_entry(row, raised[row.model_id, run_id]) for row in rows]


@reads
def variants_of(connection: sa.Connection, model_id: int) -> list[HistoryEntry]:
    """The current entries of all results of this model's source, its own included."""
    source = sa.func.coalesce(models.c.variant_of, models.c.name)
    own = sa.select(models.c.zoo_id, source).filter_by(id=model_id).correlate(None)
    family = sa.select(models.c.id, models.c.last_run_id).where(sa.tuple_(models.c.zoo_id, source).in_(own))
    entries = _current(connection, outcomes_among(family) & (results.c.status != "removed"))
    return sorted(entries, key=lambda entry: entry.variant or "")


def _current(connection: sa.Connection, wanted: sa.ColumnElement[bool]) -> list[HistoryEntry]:
    live = defaultdict(list)
    kinds = sa.select(regressions.c.model_id, regressions.c.kind).distinct()
    for model_id, kind in connection.execute(kinds.where(regressions.c.state.in_(LIVE_STATES))):
        live[model_id].append(kind)
    held = set(connection.scalars(sa.select(holds.c.model_id).where(is_live)))
    rows = connection.execute(_ENTRIES.where(wanted).order_by(models.c.name, zoos.c.name))
    entries = (_entry(row, live[row.model_id]) for row in rows)
    return [replace(entry, publication="held") if entry.model_id in held else entry for entry in entries]


@reads
def model_history(
    connection: sa.Connection, only: Filter, limit: int | None = None, offset: int = 0
) -> list[HistoryEntry]:
    """Newest first. A kind or a state keeps the runs that opened such a regression; a pass or a rule keeps those in
    which it rewrote the model or was blamed."""
    chosen = sa.select(models.c.id).join(zoos).where(*only.of_models()).correlate(None)
    opened = _raised(connection, regressions.c.model_id.in_(chosen))
    wanted: sa.ColumnElement[bool] = outcomes.c.model_id.in_(chosen)
    regressed = outcomes_among(_RAISED.where(regressions.c.model_id.in_(chosen), *only.of_regressions()))
    if only.kinds or only.states:
        wanted = regressed
    elif only.pass_name:
        named = only.names_pass_or_rule(rule_runs)
        theirs = rule_runs.c.result_id.in_(sa.select(outcomes.c.result_id).where(wanted).correlate(None))
        wanted &= regressed | outcomes.c.result_id.in_(
            sa.select(rule_runs.c.result_id).where(theirs, named, rule_runs.c.rewrites > 0)
        )
    query = _ENTRIES.where(wanted, *only.of_time(runs.c.started_at))
    rows = connection.execute(query.order_by(outcomes.c.run_id.desc(), models.c.name).limit(limit).offset(offset))
    return [_entry(row, opened[row.model_id, row.run_id]) for row in rows]


@reads
def model_detail(connection: sa.Connection, model_id: int, run_id: int | None = None) -> Detail:
    """In the given run, or else in its last one."""
    query = _ENTRIES.where(outcomes.c.model_id == model_id).order_by(outcomes.c.run_id.desc())
    row = connection.execute((query if run_id is None else query.where(outcomes.c.run_id == run_id)).limit(1)).first()
    if row is None:
        raise NotFound("the history has no such model" if run_id is None else "that run had no such model")
    result_id = connection.scalar(sa.select(outcomes.c.result_id).filter_by(model_id=model_id, run_id=row.run_id))
    result = connection.execute(results.select().filter_by(id=result_id)).one()
    zoo_run = connection.scalar(sa.select(runs.c.prefect_run_id).filter_by(id=result.run_id))
    opened = _raised(connection, regressions.c.model_id == model_id)[model_id, row.run_id]
    checks = sa.select(*columns_of(Check, schema.checks)).filter_by(result_id=result_id)
    trials = sa.select(*columns_of(TuningTrial, schema.tuning_trials)).filter_by(result_id=result_id)
    return Detail(
        _entry(row, opened),
        pass_totals(connection, [result_id]),
        result.operators_before,
        result.operators_after,
        [Check(*check) for check in connection.execute(checks.order_by(schema.checks.c.position))],
        [TuningTrial(*trial) for trial in connection.execute(trials.order_by(schema.tuning_trials.c.position))],
        connection.scalar(sa.select(latencies.c.profile).filter_by(id=result.latency_id)),
        result.options,
        result.prefect_run_id or zoo_run,
    )


def _raised(connection: sa.Connection, wanted: sa.ColumnElement[bool]) -> dict[tuple[int, int], list[Kind]]:
    """The kinds, by model and run."""
    found = defaultdict(list)
    for model_id, run_id, kind in connection.execute(_RAISED.add_columns(regressions.c.kind).where(wanted).distinct()):
        found[model_id, run_id].append(kind)
    return found


def _entry(row: Any, kinds: list[Kind]) -> HistoryEntry:
    return HistoryEntry(**row._mapping, regressions=kinds)
