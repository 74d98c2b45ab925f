"""The first tables and views."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_OF_A_RESULT = """
    JOIN results r ON r.id = x.result_id
    JOIN outcomes o ON o.run_id = r.run_id AND o.result_id = r.id
    JOIN runs ru ON ru.id = r.run_id JOIN models m ON m.id = o.model_id JOIN zoos z ON z.id = m.zoo_id"""

_VIEWS = {
    "v_runs": """
        SELECT ru.id AS run_id, z.name AS zoo, z.source, z.destination, ru.trigger, ru.host, ru.state, ru.started_at,
            ru.finished_at, ru.nodes_before, ru.nodes_after, ru.bytes_before, ru.bytes_after, ru.prefect_run_id,
            ru.error
        FROM runs ru JOIN zoos z ON z.id = ru.zoo_id""",
    "v_outcomes": """
        SELECT o.run_id, ru.started_at, z.name AS zoo, m.name AS model, r.status, o.publication, o.cached,
            r.nodes_before, r.nodes_after, r.bytes_before, r.bytes_after, l.seconds_before AS latency_before,
            l.seconds_after AS latency_after, l.host AS latency_host, l.cpu, l.threads, l.runtime,
            r.optimizer_seconds, r.error, r.source_digest, r.result_digest
        FROM outcomes o JOIN runs ru ON ru.id = o.run_id JOIN results r ON r.id = o.result_id
            JOIN models m ON m.id = o.model_id JOIN zoos z ON z.id = m.zoo_id
            LEFT JOIN latencies l ON l.id = r.latency_id""",
    "v_passes": f"""
        SELECT r.run_id, ru.started_at, z.name AS zoo, m.name AS model, x.position, x.name AS pass_name, x.seconds,
            x.cached, x.rewrites, x.nodes_before, x.nodes_after, x.bytes_before, x.bytes_after
        FROM pass_runs x {_OF_A_RESULT}""",
    "v_rules": f"""
        SELECT r.run_id, ru.started_at, z.name AS zoo, m.name AS model, x.pass_name, x.rule, x.rewrites, x.seconds
        FROM rule_runs x {_OF_A_RESULT}""",
    "v_tuning": f"""
        SELECT r.run_id, ru.started_at, z.name AS zoo, m.name AS model, x.position, x.candidate, x.result, x.speed_up,
            x.reason
        FROM tuning_trials x {_OF_A_RESULT}""",
    "v_regressions": """
        SELECT g.id, g.run_id, z.name AS zoo, m.name AS model, g.kind, g.state, g.summary, g.pass_name, g.rule,
            g.changes, g.baseline, g.value, g.opened_at, g.closed_at, g.note
        FROM regressions g JOIN models m ON m.id = g.model_id JOIN zoos z ON z.id = m.zoo_id""",
}


def upgrade() -> None:
    op.create_table(
        "deliveries",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("zoo", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("received_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("prefect_run_id", sa.Text(), nullable=True),
        sa.Column("note", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_deliveries"),
        sa.UniqueConstraint("key", name="uq_deliveries_key"),
    )
    op.create_index(op.f("ix_deliveries_received_at"), "deliveries", ["received_at"], unique=False)
    op.create_index(op.f("ix_deliveries_state"), "deliveries", ["state"], unique=False)
    op.create_table(
        "latencies",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("source_digest", sa.Text(), nullable=False),
        sa.Column("result_digest", sa.Text(), nullable=False),
        sa.Column("cpu", sa.Text(), nullable=False),
        sa.Column("threads", sa.Integer(), nullable=False),
        sa.Column("runtime", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("measured_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("seconds_before", sa.Double(), nullable=False),
        sa.Column("seconds_after", sa.Double(), nullable=False),
        sa.Column("trials", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_latencies"),
        sa.UniqueConstraint(
            "source_digest", "result_digest", "cpu", "threads", "runtime", name="uq_latencies_source_digest"
        ),
    )
    op.create_table(
        "zoos",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("destination", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_zoos"),
        sa.UniqueConstraint("source", "destination", name="uq_zoos_source"),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("token", sa.Uuid(), nullable=False),
        sa.Column("zoo_id", sa.Integer(), nullable=False),
        sa.Column("trigger", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("prefect_run_id", sa.Text(), nullable=True),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("alive_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("nodes_before", sa.BigInteger(), nullable=True),
        sa.Column("nodes_after", sa.BigInteger(), nullable=True),
        sa.Column("bytes_before", sa.BigInteger(), nullable=True),
        sa.Column("bytes_after", sa.BigInteger(), nullable=True),
        sa.Column("versions", sa.JSON(), nullable=False),
        sa.Column("fingerprints", sa.JSON(), nullable=False),
        sa.Column("options", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["zoo_id"], ["zoos.id"], name="fk_runs_zoo_id"),
        sa.PrimaryKeyConstraint("id", name="pk_runs"),
        sa.UniqueConstraint("token", name="uq_runs_token"),
    )
    op.create_index(op.f("ix_runs_zoo_id"), "runs", ["zoo_id", "started_at"], unique=False)
    op.create_table(
        "models",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("zoo_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("last_run_id", sa.Integer(), nullable=True),
        sa.Column("published_run_id", sa.Integer(), nullable=True),
        sa.ForeignKeyConstraint(["last_run_id"], ["runs.id"], name="fk_models_last_run_id"),
        sa.ForeignKeyConstraint(["published_run_id"], ["runs.id"], name="fk_models_published_run_id"),
        sa.ForeignKeyConstraint(["zoo_id"], ["zoos.id"], name="fk_models_zoo_id"),
        sa.PrimaryKeyConstraint("id", name="pk_models"),
        sa.UniqueConstraint("zoo_id", "name", name="uq_models_zoo_id"),
    )
    op.create_table(
        "results",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("identity", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("prefect_run_id", sa.Text(), nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("source_digest", sa.Text(), nullable=True),
        sa.Column("result_digest", sa.Text(), nullable=True),
        sa.Column("nodes_before", sa.Integer(), nullable=True),
        sa.Column("nodes_after", sa.Integer(), nullable=True),
        sa.Column("bytes_before", sa.BigInteger(), nullable=True),
        sa.Column("bytes_after", sa.BigInteger(), nullable=True),
        sa.Column("optimizer_seconds", sa.Double(), nullable=False),
        sa.Column("latency_id", sa.Integer(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("failed_pass", sa.Text(), nullable=True),
        sa.Column("options", sa.JSON(), nullable=False),
        sa.Column("operators_before", sa.JSON(), nullable=False),
        sa.Column("operators_after", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["latency_id"], ["latencies.id"], name="fk_results_latency_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_results_run_id"),
        sa.PrimaryKeyConstraint("id", name="pk_results"),
    )
    op.create_index(op.f("ix_results_identity"), "results", ["identity"], unique=False)
    op.create_table(
        "baselines",
        sa.Column("model_id", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("context", sa.Text(), nullable=False),
        sa.Column("variant", sa.Text(), nullable=False),
        sa.Column("result_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="fk_baselines_model_id"),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name="fk_baselines_result_id"),
        sa.PrimaryKeyConstraint("model_id", "kind", "context", "variant", name="pk_baselines"),
    )
    op.create_table(
        "checks",
        sa.Column("result_id", sa.Integer(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("output", sa.Text(), nullable=False),
        sa.Column("passed", sa.Boolean(), nullable=False),
        sa.Column("max_error", sa.Double(), nullable=True),
        sa.Column("tolerance_used", sa.Double(), nullable=True),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name="fk_checks_result_id"),
        sa.PrimaryKeyConstraint("result_id", "position", name="pk_checks"),
    )
    op.create_table(
        "outcomes",
        sa.Column("model_id", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("result_id", sa.Integer(), nullable=False),
        sa.Column("publication", sa.Text(), nullable=False),
        sa.Column("cached", sa.Boolean(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="fk_outcomes_model_id"),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name="fk_outcomes_result_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_outcomes_run_id"),
        sa.PrimaryKeyConstraint("model_id", "run_id", name="pk_outcomes"),
        sqlite_with_rowid=False,
    )
    op.create_index(op.f("ix_outcomes_run_id"), "outcomes", ["run_id"], unique=False)
    op.create_table(
        "pass_runs",
        sa.Column("result_id", sa.Integer(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("nodes_before", sa.Integer(), nullable=False),
        sa.Column("nodes_after", sa.Integer(), nullable=False),
        sa.Column("bytes_before", sa.BigInteger(), nullable=False),
        sa.Column("bytes_after", sa.BigInteger(), nullable=False),
        sa.Column("rewrites", sa.Integer(), nullable=False),
        sa.Column("cached", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name="fk_pass_runs_result_id"),
        sa.PrimaryKeyConstraint("result_id", "position", name="pk_pass_runs"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "regressions",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("model_id", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.Column("pass_name", sa.Text(), nullable=True),
        sa.Column("rule", sa.Text(), nullable=True),
        sa.Column("changes", sa.JSON(), nullable=False),
        sa.Column("baseline", sa.Double(), nullable=True),
        sa.Column("value", sa.Double(), nullable=True),
        sa.Column("context", sa.Text(), nullable=False),
        sa.Column("variant", sa.Text(), nullable=False),
        sa.Column("result_id", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("reported_run_id", sa.Integer(), nullable=True),
        sa.Column("opened_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("closed_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("note", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="fk_regressions_model_id"),
        sa.ForeignKeyConstraint(["reported_run_id"], ["runs.id"], name="fk_regressions_reported_run_id"),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name="fk_regressions_result_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_regressions_run_id"),
        sa.PrimaryKeyConstraint("id", name="pk_regressions"),
    )
    op.create_index(op.f("ix_regressions_model_id"), "regressions", ["model_id"], unique=False)
    op.create_index(op.f("ix_regressions_state"), "regressions", ["state"], unique=False)
    op.create_index(
        "uq_regressions_live",
        "regressions",
        ["model_id", "kind", "subject"],
        unique=True,
        sqlite_where=sa.text("state IN ('open', 'acknowledged')"),
        postgresql_where=sa.text("state IN ('open', 'acknowledged')"),
    )
    op.create_table(
        "repairs",
        sa.Column("result_id", sa.Integer(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("pass_name", sa.Text(), nullable=False),
        sa.Column("rule", sa.Text(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("reproducer", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name="fk_repairs_result_id"),
        sa.PrimaryKeyConstraint("result_id", "position", name="pk_repairs"),
    )
    op.create_table(
        "rule_runs",
        sa.Column("result_id", sa.Integer(), nullable=False),
        sa.Column("pass_name", sa.Text(), nullable=False),
        sa.Column("rule", sa.Text(), nullable=False),
        sa.Column("rewrites", sa.Integer(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name="fk_rule_runs_result_id"),
        sa.PrimaryKeyConstraint("result_id", "pass_name", "rule", name="pk_rule_runs"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "tuning_trials",
        sa.Column("result_id", sa.Integer(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("candidate", sa.Text(), nullable=False),
        sa.Column("result", sa.Text(), nullable=False),
        sa.Column("speed_up", sa.Double(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name="fk_tuning_trials_result_id"),
        sa.PrimaryKeyConstraint("result_id", "position", name="pk_tuning_trials"),
    )
    for name, query in _VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")
