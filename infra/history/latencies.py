"""Latency measurements, kept as raw samples so that the same bytes are timed only once on a CPU and runtime."""

import socket
from dataclasses import asdict

import sqlalchemy as sa

from zoosmith.infra.history.database import reads, writes
from zoosmith.infra.history.records import LatencyKey, StoredProfile, Trials, medians
from zoosmith.infra.history.schema import latencies, now


@reads
def find_latency(connection: sa.Connection, key: LatencyKey) -> Trials | None:
    return _stored(connection, key)


@reads
def is_first_latency(connection: sa.Connection, key: LatencyKey) -> bool:
    """Whether no result of this source has been timed on such a machine, so that there can be no baseline."""
    comparable = {"source_digest": key.source_digest, "cpu": key.cpu, "threads": key.threads}
    return connection.scalar(sa.select(latencies.c.id).filter_by(**comparable).limit(1)) is None


@writes
def store_latency(
    connection: sa.Connection, key: LatencyKey, trials: Trials, profile: StoredProfile | None = None
) -> Trials:
    """The first measurement stored for a key is kept, and returned."""
    if stored := _stored(connection, key):
        return stored
    before, after = medians(trials)
    row = {"host": socket.gethostname(), "measured_at": now(), "seconds_before": before, "seconds_after": after}
    connection.execute(latencies.insert(), {**asdict(key), **row, "trials": trials, "profile": profile})
    return trials


def latency_id(connection: sa.Connection, key: LatencyKey) -> int | None:
    return connection.execute(sa.select(latencies.c.id).filter_by(**asdict(key))).scalar()


def _stored(connection: sa.Connection, key: LatencyKey) -> Trials | None:
    return connection.execute(sa.select(latencies.c.trials).filter_by(**asdict(key))).scalar()
