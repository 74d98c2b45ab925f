"""The tables.

A `result` is what one computation gave, with its passes, rules and checks. An `outcome` only says which result a model
had in a run, so a run in which nothing changed adds one small row per model.
"""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from zoosmith.infra.history.records import LIVE_STATES


class Text(sa.TypeDecorator[str]):
    """File names and native libraries' messages can contain invalid UTF-8, and NUL, which PostgreSQL refuses."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and storable(value)


class UtcDateTime(sa.TypeDecorator[datetime]):
    """In UTC. SQLite has no time zones."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


def storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode().replace("\0", r"\0")


def now() -> datetime:
    return datetime.now(UTC)


def _required(name: str, *args: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, *args, nullable=False, **options)


def _key(name: str, *args: Any) -> sa.Column[Any]:
    return sa.Column(name, *args, primary_key=True)


metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
    }
)

zoos = sa.Table(
    "zoos",
    metadata,
    _key("id", sa.Integer),
    _required("name", Text),
    _required("source", Text),
    _required("destination", Text),
    sa.Column("archived_at", UtcDateTime),
)

runs = sa.Table(
    "runs",
    metadata,
    _key("id", sa.Integer),
    _required("token", sa.Uuid, unique=True),  # makes start_run idempotent
    _required("zoo_id", sa.ForeignKey("zoos.id")),
    _required("trigger", Text),
    _required("host", Text),
    sa.Column("prefect_run_id", Text),
    _required("state", Text),
    sa.Column("error", Text),  # why it crashed
    _required("started_at", UtcDateTime),
    _required("alive_at", UtcDateTime),
    sa.Column("finished_at", UtcDateTime),
    sa.Column("planned_models", sa.Integer),
    # Totals over the zoo's published results when the run finishes.
    sa.Column("nodes_before", sa.BigInteger),
    sa.Column("nodes_after", sa.BigInteger),
    sa.Column("bytes_before", sa.BigInteger),
    sa.Column("bytes_after", sa.BigInteger),
    sa.Column("latency_before", sa.Double),
    sa.Column("latency_after", sa.Double),
    _required("versions", sa.JSON),
    _required("fingerprints", sa.JSON),
    sa.Column("rule_fingerprints", sa.JSON),
    _required("options", sa.JSON),
    sa.Index(None, "zoo_id", "started_at"),
)

models = sa.Table(
    "models",
    metadata,
    _key("id", sa.Integer),
    _required("zoo_id", sa.ForeignKey("zoos.id")),
    _required("name", Text),
    sa.Column("last_run_id", sa.ForeignKey("runs.id")),
    sa.Column("published_run_id", sa.ForeignKey("runs.id")),
    sa.Column("variant", Text),
    sa.Column("variant_of", Text),  # the name of its source
    sa.UniqueConstraint("zoo_id", "name"),
)

latencies = sa.Table(
    "latencies",
    metadata,
    _key("id", sa.Integer),
    _required("source_digest", Text),
    _required("result_digest", Text),
    _required("cpu", Text),
    _required("threads", sa.Integer),
    _required("runtime", Text),
    _required("host", Text),
    _required("measured_at", UtcDateTime),
    _required("seconds_before", sa.Double),
    _required("seconds_after", sa.Double),
    _required("trials", sa.JSON),
    sa.Column("profile", sa.JSON(none_as_null=True)),
    sa.UniqueConstraint("source_digest", "result_digest", "cpu", "threads", "runtime"),
)

results = sa.Table(
    "results",
    metadata,
    _key("id", sa.Integer),
    _required("identity", Text, index=True),
    _required("run_id", sa.ForeignKey("runs.id")),
    sa.Column("prefect_run_id", Text),
    _required("status", Text),
    sa.Column("source_digest", Text),
    sa.Column("result_digest", Text),
    sa.Column("nodes_before", sa.Integer),
    sa.Column("nodes_after", sa.Integer),
    sa.Column("bytes_before", sa.BigInteger),
    sa.Column("bytes_after", sa.BigInteger),
    _required("optimizer_seconds", sa.Double),
    sa.Column("latency_id", sa.ForeignKey("latencies.id")),
    sa.Column("error", Text),
    sa.Column("failed_pass", Text),
    _required("options", sa.JSON),
    _required("operators_before", sa.JSON),
    _required("operators_after", sa.JSON),
    sa.Column("fidelity", sa.Double),
    sa.Column("min_fidelity", sa.Double),
)

outcomes = sa.Table(
    "outcomes",
    metadata,
    _key("model_id", sa.ForeignKey("models.id")),
    _key("run_id", sa.ForeignKey("runs.id")),
    _required("result_id", sa.ForeignKey("results.id")),
    _required("publication", Text),
    _required("cached", sa.Boolean),
    _required("seconds", sa.Double),
    sa.Index(None, "run_id"),
    sqlite_with_rowid=False,
)

pass_runs = sa.Table(
    "pass_runs",
    metadata,
    _key("result_id", sa.ForeignKey("results.id")),
    _key("position", sa.Integer),
    _required("name", Text),
    _required("seconds", sa.Double),
    _required("nodes_before", sa.Integer),
    _required("nodes_after", sa.Integer),
    _required("bytes_before", sa.BigInteger),
    _required("bytes_after", sa.BigInteger),
    _required("rewrites", sa.Integer),
    _required("cached", sa.Boolean),
    sqlite_with_rowid=False,
)

rule_runs = sa.Table(
    "rule_runs",
    metadata,
    _key("result_id", sa.ForeignKey("results.id")),
    _key("pass_name", Text),
    _key("rule", Text),
    _required("rewrites", sa.Integer),
    _required("seconds", sa.Double),
    sqlite_with_rowid=False,
)

checks = sa.Table(
    "checks",
    metadata,
    _key("result_id", sa.ForeignKey("results.id")),
    _key("position", sa.Integer),
    _required("output", Text),
    _required("passed", sa.Boolean),
    sa.Column("max_error", sa.Double),
    sa.Column("tolerance_used", sa.Double),
    sa.Column("detail", Text),
)

tuning_trials = sa.Table(
    "tuning_trials",
    metadata,
    _key("result_id", sa.ForeignKey("results.id")),
    _key("position", sa.Integer),
    _required("candidate", Text),
    _required("result", Text),
    sa.Column("speed_up", sa.Double),
    _required("reason", Text),
)

repairs = sa.Table(
    "repairs",
    metadata,
    _key("result_id", sa.ForeignKey("results.id")),
    _key("position", sa.Integer),
    _required("pass_name", Text),
    sa.Column("rule", Text),
    _required("reason", Text),
    sa.Column("reproducer", Text),
)

baselines = sa.Table(
    "baselines",
    metadata,
    _key("model_id", sa.ForeignKey("models.id")),
    _key("kind", Text),
    _key("context", Text),  # what two results must share for their figures to be comparable
    _required("result_id", sa.ForeignKey("results.id")),
)

_is_live = sa.column("state").in_(LIVE_STATES)
regressions = sa.Table(
    "regressions",
    metadata,
    _key("id", sa.Integer),
    _required("model_id", sa.ForeignKey("models.id"), index=True),
    _required("kind", Text),
    _required("subject", Text),  # tells apart several of one kind, as when two rules are wrong
    _required("state", Text, index=True),
    _required("summary", Text),
    sa.Column("pass_name", Text),
    sa.Column("rule", Text),
    _required("changes", sa.JSON),
    sa.Column("baseline", sa.Double),
    sa.Column("value", sa.Double),
    _required("context", Text),
    _required("result_id", sa.ForeignKey("results.id")),
    _required("run_id", sa.ForeignKey("runs.id")),
    sa.Column("reported_run_id", sa.ForeignKey("runs.id")),
    _required("opened_at", UtcDateTime),
    sa.Column("closed_at", UtcDateTime),
    sa.Column("note", Text),  # the latest
    sa.Index(
        "uq_regressions_live",
        *("model_id", "kind", "subject"),
        unique=True,
        sqlite_where=_is_live,
        postgresql_where=_is_live,
    ),
)

regression_events = sa.Table(
    "regression_events",
    metadata,
    _key("id", sa.Integer),
    _required("regression_id", sa.ForeignKey("regressions.id"), index=True),
    _required("run_id", sa.ForeignKey("runs.id")),
    sa.Column("happened_at", UtcDateTime),
    _required("action", Text),
    sa.Column("note", Text),
    sa.Column("replaced_baseline_id", sa.ForeignKey("results.id")),
    # The regression as the event left it.
    _required("state", Text),
    _required("summary", Text),
    sa.Column("pass_name", Text),
    sa.Column("rule", Text),
    _required("changes", sa.JSON),
)

comparisons = sa.Table(
    "comparisons",
    metadata,
    _key("model_id", sa.ForeignKey("models.id")),
    _key("token", Text),
    _required("run_id", sa.ForeignKey("runs.id")),
    _required("content", sa.JSON),
)

holds = sa.Table(
    "holds",
    metadata,
    _key("id", sa.Integer),
    _required("model_id", sa.ForeignKey("models.id")),
    _required("result_digest", Text),
    sa.Column("result_run_id", sa.ForeignKey("runs.id")),
    sa.Column("note", Text),
    _required("started_at", UtcDateTime),
    sa.Column("ended_at", UtcDateTime),
)

trials = sa.Table(
    "trials",
    metadata,
    _key("id", sa.Integer),
    _required("prefect_run_id", Text, unique=True),
    _required("zoo", Text),
    _required("source", Text),
    sa.Column("destination", Text),
    sa.Column("reference", Text),
    _required("options", sa.JSON),
    _required("finished_at", UtcDateTime),
    _required("models", sa.Integer),
    _required("problems", sa.Integer),
    _required("outcomes", sa.JSON),
)

deliveries = sa.Table(
    "deliveries",
    metadata,
    _key("id", sa.Integer),
    _required("key", Text, unique=True),
    _required("zoo", Text),
    _required("subject", Text),
    _required("received_at", UtcDateTime, index=True),
    _required("state", Text, index=True),
    _required("attempts", sa.Integer),
    sa.Column("prefect_run_id", Text),
    sa.Column("note", Text),
)

delivery_counts = sa.Table(
    "delivery_counts",
    metadata,
    _key("day", sa.Date),
    _key("sender", Text),
    _key("answer", sa.Integer),  # the HTTP status
    _required("deliveries", sa.BigInteger),
    _required("last_at", UtcDateTime),
)
