"""Records the outcome of each model in a run."""

import hashlib
import json
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from zoosmith.infra.history import schema
from zoosmith.infra.history.comparisons import store_comparison
from zoosmith.infra.history.database import Database, writes
from zoosmith.infra.history.holds import end_overwritten_holds, held_models
from zoosmith.infra.history.judgement import judge
from zoosmith.infra.history.latencies import latency_id
from zoosmith.infra.history.records import ModelRecord, SlowerTest
from zoosmith.infra.history.schema import models, outcomes, results, runs, storable
from zoosmith.infra.redaction import redact, redact_json

_last_outcomes = outcomes.alias()
_BATCH = 1000  # well within both engines' limits on a statement's parameters


def record(database: Database, run_id: int, batch: Sequence[ModelRecord], is_slower: SlowerTest) -> None:
    """Store the outcomes, and open or resolve their regressions. Only a model's first outcome in a run counts."""
    for start in range(0, len(batch), _BATCH):
        by_name = {storable(outcome.model): outcome for outcome in reversed(batch[start : start + _BATCH])}
        _record(database, run_id, dict(reversed(by_name.items())), is_slower)


@writes
def _record(connection: sa.Connection, run_id: int, by_name: dict[str, ModelRecord], is_slower: SlowerTest) -> None:
    pending = [(model, by_name[model.name]) for model in _unrecorded_models(connection, run_id, list(by_name))]
    identities = {model.id: _identity(model.id, outcome) for model, outcome in pending}
    latest = sa.select(results.c.identity, sa.func.max(results.c.id)).group_by(results.c.identity)
    known = {row[0]: row[1] for row in connection.execute(latest.where(results.c.identity.in_(identities.values())))}

    rows, current = [], []
    for model, outcome in pending:
        identity = identities[model.id]
        result_id = known.get(identity) if outcome.cached or outcome.status == "removed" else None
        result_id = result_id or _insert_result(connection, run_id, identity, outcome)
        fields = {"publication": outcome.publication, "cached": outcome.cached, "seconds": outcome.seconds}
        rows.append({"model_id": model.id, "run_id": run_id, "result_id": result_id, **fields})
        if (model.last_run_id or 0) > run_id:
            continue  # a later run has already recorded this model, and takes precedence
        if outcome.comparison and not store_comparison(connection, model.id, run_id, outcome.comparison):
            outcome = replace(outcome, comparison=None)
        if outcome.comparison or (result_id, outcome.publication) != (model.result_id, model.publication):
            judge(connection, model.id, run_id, result_id, outcome, is_slower)
        if outcome.status != "removed" and (model.variant, model.variant_of) != (outcome.variant, outcome.variant_of):
            variant = {"variant": outcome.variant, "variant_of": outcome.variant_of}
            connection.execute(models.update().filter_by(id=model.id), variant)
        current.append((model.id, outcome))

    _insert(connection, outcomes, rows)
    _update_models(connection, run_id, dict(current))


def _update_models(connection: sa.Connection, run_id: int, by_id: dict[int, ModelRecord]) -> None:
    def update(ids: Collection[int], **values: int | None) -> None:
        connection.execute(models.update().where(models.c.id.in_(ids)).values(values))

    removed = {id_ for id_, each in by_id.items() if each.status == "removed"}
    written = [id_ for id_, each in by_id.items() if not (id_ in removed or each.error or each.publication == "held")]
    update(by_id.keys(), last_run_id=run_id)
    update(
        [id_ for id_, each in by_id.items() if each.publication == "published" and each.after], published_run_id=run_id
    )
    update(removed.union(id_ for id_, each in by_id.items() if each.publication == "withheld"), published_run_id=None)
    held = {id_ for id_, each in by_id.items() if each.publication == "held"}
    update(held - held_models(connection) if held else (), published_run_id=None)  # another home chose what is served
    end_overwritten_holds(connection, written, run_id)


def _unrecorded_models(connection: sa.Connection, run_id: int, names: list[str]) -> Sequence[Any]:
    """The named models that have no outcome in this run yet, each with its last outcome."""
    zoo_id = connection.scalar(sa.select(runs.c.zoo_id).filter_by(id=run_id))
    named = sa.and_(models.c.zoo_id == zoo_id, models.c.name.in_(names))
    known = set(connection.scalars(sa.select(models.c.name).where(named)))
    _insert(connection, models, [{"zoo_id": zoo_id, "name": name} for name in names if name not in known])
    last = _last_outcomes
    recorded = sa.exists().where(outcomes.c.model_id == models.c.id, outcomes.c.run_id == run_id)
    return connection.execute(
        sa.select(models, last.c.result_id, last.c.publication)
        .outerjoin(last, sa.and_(last.c.model_id == models.c.id, last.c.run_id == models.c.last_run_id))
        .where(named, ~recorded)
    ).all()


def _identity(model_id: int, outcome: ModelRecord) -> str:
    facts = (outcome.status, outcome.source_digest, outcome.result_digest, outcome.error, outcome.latency)
    left_out = [(repair.pass_name, repair.rule) for repair in outcome.repairs]
    computation = [pass_.seconds for pass_ in outcome.passes]  # the same bytes can be made by slower code
    lossy = [] if outcome.fidelity is None else [outcome.fidelity, outcome.min_fidelity]
    parts = [model_id, facts, left_out, computation, dict(outcome.options), *lossy]
    text = json.dumps(parts, sort_keys=True, default=vars)
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def result_row(connection: sa.Connection, outcome: ModelRecord) -> dict[str, Any]:
    row: dict[str, Any] = {
        "prefect_run_id": outcome.prefect_run_id,
        "status": outcome.status,
        "source_digest": outcome.source_digest,
        "result_digest": outcome.result_digest,
        "optimizer_seconds": sum(pass_.seconds for pass_ in outcome.passes),
        "latency_id": outcome.latency and latency_id(connection, outcome.latency),
        "error": outcome.error and redact(outcome.error),
        "failed_pass": outcome.failed_pass,
        "fidelity": _finite(outcome.fidelity),
        "min_fidelity": outcome.min_fidelity,
        "options": redact_json(dict(outcome.options)),
    }
    for side, figures in (("before", outcome.before), ("after", outcome.after)):
        row[f"nodes_{side}"] = figures and figures.nodes
        row[f"bytes_{side}"] = figures and figures.bytes
        row[f"operators_{side}"] = dict(figures.operators) if figures else {}
    return row


def _insert_result(connection: sa.Connection, run_id: int, identity: str, outcome: ModelRecord) -> int:
    row = {"identity": identity, "run_id": run_id, **result_row(connection, outcome)}
    result_id = int(connection.execute(results.insert().returning(results.c.id), row).scalar_one())

    passes = [
        {**vars(pass_), "rewrites": sum(pass_.rule_counts.values()), "cached": pass_.cached or outcome.cached}
        for pass_ in outcome.passes
    ]
    checks = [
        {**vars(check), "max_error": _finite(check.max_error), "tolerance_used": _finite(check.tolerance_used)}
        for check in outcome.checks
    ]
    repairs = [vars(replace(repair, reason=redact(repair.reason))) for repair in outcome.repairs]
    trials = [vars(replace(trial, reason=redact(trial.reason))) for trial in outcome.tuning]
    lists = {schema.pass_runs: passes, schema.checks: checks, schema.repairs: repairs, schema.tuning_trials: trials}
    for table, rows in lists.items():
        _insert(connection, table, [{"result_id": result_id, "position": at, **row} for at, row in enumerate(rows)])
    _insert(connection, schema.rule_runs, [{"result_id": result_id, **row} for row in _rule_totals(outcome)])
    return result_id


def _rule_totals(outcome: ModelRecord) -> list[dict[str, Any]]:
    counts: Counter[tuple[str, str]] = Counter()
    seconds: defaultdict[tuple[str, str], float] = defaultdict(float)
    for pass_ in outcome.passes:
        for rule in {*pass_.rule_counts, *pass_.rule_seconds}:
            counts[pass_.name, rule] += pass_.rule_counts.get(rule, 0)
            seconds[pass_.name, rule] += pass_.rule_seconds.get(rule, 0.0)
    return [
        {"pass_name": name, "rule": rule, "rewrites": count, "seconds": seconds[name, rule]}
        for (name, rule), count in counts.items()
    ]


def _finite(number: float | None) -> float | None:
    """Neither SQLite nor JSON has NaN."""
    return number if number is not None and math.isfinite(number) else None


def _insert(connection: sa.Connection, table: sa.Table, rows: Sequence[dict[str, Any]]) -> None:
    if rows:
        connection.execute(table.insert(), rows)
