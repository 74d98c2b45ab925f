"""Trials, holds, comparisons, variants, fidelity, profiles, archived zoos, regressions' events and delivery counts.

Baselines no longer depend on a run's options, and runs have fingerprints of rules.
"""

import json

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_V_OUTCOMES = """
    SELECT o.run_id, ru.started_at, z.name AS zoo, m.name AS model, r.status, o.publication, o.cached,
        r.nodes_before, r.nodes_after, r.bytes_before, r.bytes_after, l.seconds_before AS latency_before,
        l.seconds_after AS latency_after, l.host AS latency_host, l.cpu, l.threads, l.runtime,
        r.optimizer_seconds, r.error, r.source_digest, r.result_digest, r.fidelity, r.min_fidelity
    FROM outcomes o JOIN runs ru ON ru.id = o.run_id JOIN results r ON r.id = o.result_id
        JOIN models m ON m.id = o.model_id JOIN zoos z ON z.id = m.zoo_id
        LEFT JOIN latencies l ON l.id = r.latency_id"""

_UNPUBLISH_REMOVED = """
    UPDATE models SET published_run_id = NULL WHERE EXISTS (
        SELECT 1 FROM outcomes o JOIN results r ON r.id = o.result_id
        WHERE o.model_id = models.id AND o.run_id = models.last_run_id AND r.status = 'removed')"""

_EVENTS = """
    INSERT INTO regression_events
        (regression_id, run_id, happened_at, action, state, note, summary, pass_name, rule, changes)
    SELECT g.id, {}, g.summary, g.pass_name, g.rule, g.changes FROM regressions g WHERE {} ORDER BY g.id"""
_CLOSING_RUN = """coalesce((
    SELECT max(o.run_id) FROM outcomes o JOIN runs ru ON ru.id = o.run_id
    WHERE o.model_id = g.model_id AND o.run_id > g.run_id AND ru.started_at <= g.closed_at), g.run_id)"""
_KNOWN_EVENTS = {  # the time of a note or an acknowledgement was not stored
    "g.run_id, g.opened_at, 'opened', 'open', NULL": "1 = 1",
    "g.run_id, NULL, 'noted', 'open', g.note": "g.state IN ('open', 'resolved') AND g.note IS NOT NULL",
    "g.run_id, NULL, g.state, g.state, g.note": "g.state = 'acknowledged'",
    f"{_CLOSING_RUN}, g.closed_at, g.state, g.state, g.note": "g.state = 'accepted'",
    f"{_CLOSING_RUN}, g.closed_at, g.state, g.state, NULL": "g.state = 'resolved'",
}


def upgrade() -> None:
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    if is_sqlite:
        _rebuild_zoos()
        op.execute("DROP VIEW v_outcomes")
    else:
        op.drop_constraint("uq_zoos_source", "zoos")
    op.add_column("zoos", sa.Column("archived_at", sa.DateTime(timezone=True)))
    op.add_column("runs", sa.Column("rule_fingerprints", sa.JSON()))
    op.add_column("runs", sa.Column("planned_models", sa.Integer()))
    op.add_column("runs", sa.Column("latency_before", sa.Double()))
    op.add_column("runs", sa.Column("latency_after", sa.Double()))
    op.add_column("latencies", sa.Column("profile", sa.JSON()))
    op.add_column("models", sa.Column("variant", sa.Text()))
    op.add_column("models", sa.Column("variant_of", sa.Text()))
    op.add_column("results", sa.Column("fidelity", sa.Double()))
    op.add_column("results", sa.Column("min_fidelity", sa.Double()))
    # PostgreSQL does not drop a view that a user's own depends on, and would forget who may read it.
    op.execute(f"CREATE {'' if is_sqlite else 'OR REPLACE'} VIEW v_outcomes AS {_V_OUTCOMES}")
    op.drop_column("regressions", "variant")
    op.execute(_UNPUBLISH_REMOVED)
    _merge_baselines()
    _create_tables()
    for columns, condition in _KNOWN_EVENTS.items():
        op.execute(_EVENTS.format(columns, condition))


def _rebuild_zoos() -> None:
    """SQLite cannot drop a constraint. The keys that refer to the table hold again once its rows are back."""
    rows = op.get_bind().execute(sa.text("SELECT * FROM zoos")).mappings().all()
    op.execute("PRAGMA defer_foreign_keys = ON")
    op.drop_table("zoos")
    zoos = op.create_table(
        "zoos",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("destination", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_zoos"),
    )
    op.bulk_insert(zoos, list(map(dict, rows)))


def _merge_baselines() -> None:
    """A configured zoo keeps the baselines of its own options. Any other zoo keeps those of its last run's."""
    query = sa.text("""
        SELECT b.*, z.name = z.source AS is_unnamed, ru.options
        FROM baselines b JOIN models m ON m.id = b.model_id JOIN zoos z ON z.id = m.zoo_id
            JOIN runs ru ON ru.id = m.last_run_id""").columns(options=sa.JSON)
    kept = [
        {key: row._mapping[key] for key in ("model_id", "kind", "context", "result_id")}
        for row in op.get_bind().execute(query)
        if row.variant == (json.dumps(row.options, sort_keys=True) if row.is_unnamed and row.options else "")
    ]
    op.drop_table("baselines")
    baselines = op.create_table(
        "baselines",
        sa.Column("model_id", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("context", sa.Text(), nullable=False),
        sa.Column("result_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="fk_baselines_model_id"),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name="fk_baselines_result_id"),
        sa.PrimaryKeyConstraint("model_id", "kind", "context", name="pk_baselines"),
    )
    op.bulk_insert(baselines, kept)


def _create_tables() -> None:
    op.create_table(
        "comparisons",
        sa.Column("model_id", sa.Integer(), nullable=False),
        sa.Column("token", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("content", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="fk_comparisons_model_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_comparisons_run_id"),
        sa.PrimaryKeyConstraint("model_id", "token", name="pk_comparisons"),
    )
    op.create_table(
        "holds",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("model_id", sa.Integer(), nullable=False),
        sa.Column("result_digest", sa.Text(), nullable=False),
        sa.Column("result_run_id", sa.Integer(), nullable=True),
        sa.Column("note", sa.Text(), nullable=True),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="fk_holds_model_id"),
        sa.ForeignKeyConstraint(["result_run_id"], ["runs.id"], name="fk_holds_result_run_id"),
        sa.PrimaryKeyConstraint("id", name="pk_holds"),
    )
    op.create_table(
        "trials",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("prefect_run_id", sa.Text(), nullable=False),
        sa.Column("zoo", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("destination", sa.Text(), nullable=True),
        sa.Column("reference", sa.Text(), nullable=True),
        sa.Column("options", sa.JSON(), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("models", sa.Integer(), nullable=False),
        sa.Column("problems", sa.Integer(), nullable=False),
        sa.Column("outcomes", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_trials"),
        sa.UniqueConstraint("prefect_run_id", name="uq_trials_prefect_run_id"),
    )
    op.create_table(
        "regression_events",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("regression_id", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("happened_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("note", sa.Text(), nullable=True),
        sa.Column("replaced_baseline_id", sa.Integer(), nullable=True),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.Column("pass_name", sa.Text(), nullable=True),
        sa.Column("rule", sa.Text(), nullable=True),
        sa.Column("changes", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["regression_id"], ["regressions.id"], name="fk_regression_events_regression_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_regression_events_run_id"),
        sa.ForeignKeyConstraint(
            ["replaced_baseline_id"], ["results.id"], name="fk_regression_events_replaced_baseline_id"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_regression_events"),
    )
    op.create_index("ix_regression_events_regression_id", "regression_events", ["regression_id"])
    op.create_table(
        "delivery_counts",
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("sender", sa.Text(), nullable=False),
        sa.Column("answer", sa.Integer(), nullable=False),
        sa.Column("deliveries", sa.BigInteger(), nullable=False),
        sa.Column("last_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("day", "sender", "answer", name="pk_delivery_counts"),
    )
