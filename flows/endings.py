"""Tell the history and Prefect of runs that did not come to their own end."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

import httpx
from prefect import State, get_client, runtime
from prefect.client.schemas.filters import FlowRunFilter
from prefect.exceptions import PrefectException
from prefect.states import Crashed

from zoosmith.flows.nightly import is_nightly_of
from zoosmith.infra.history.database import Database, connect
from zoosmith.infra.history.records import HistoryError, Run
from zoosmith.infra.history.runs import killed_runs, mark_cancelled, mark_killed, recording
from zoosmith.infra.history.zoos import zoos_called
from zoosmith.infra.prefect.runs import end_late_tasks, end_run, was_cancelled
from zoosmith.infra.process.run_registry import RunRegistry
from zoosmith.infra.settings import Settings

_PREFECT_ERRORS = (httpx.HTTPError, PrefectException)


def end_killed_runs(registry: RunRegistry, database: Database) -> None:
    """Those of this home are known at once, and any others once their heartbeat has fallen silent."""
    for run in (ours := registry.killed()):  # trials too, which the history learns of only as they end
        mark_killed(database, run)
        registry.remove(run)
    if killed := [*ours, *killed_runs(database)]:
        running = FlowRunFilter.model_validate({"id": {"any_": killed}, "state": {"type": {"any_": ["RUNNING"]}}})
        crashed: State[None] = Crashed(message="Its process was killed.")
        with suppress(*_PREFECT_ERRORS), get_client(sync_client=True) as client:  # else the next run
            for each in client.read_flow_runs(flow_run_filter=running):
                end_run(client, each.id, crashed)
            end_late_tasks(client, killed)


@contextmanager
def recording_cancellation(database: Database) -> Iterator[None]:
    """A deployment's run is cancelled by the same signal that stops its service, so only Prefect can tell which."""
    try:
        yield
    except BaseException:
        if runtime.deployment.id:
            with suppress(*_PREFECT_ERRORS, HistoryError), get_client(sync_client=True) as client:
                if was_cancelled(client, UUID(run := runtime.flow_run.id)):
                    mark_cancelled(database.without_retries(), run)
        raise


@contextmanager
def recording_refusal(zoo: str, trigger: str, settings: Settings, *, is_plain: bool) -> Iterator[None]:
    """An unattended run that cannot even read its configuration is a crashed run of the zoo, where it last was.

    So is a nightly that was started by hand, if it `is_plain`: with nothing filled in, nothing can have been mistyped.
    """
    try:
        yield
    except Exception:
        if trigger == "manual" and not (is_plain and is_nightly_of(zoo)):
            raise
        with suppress(HistoryError):
            database = connect(settings.history_url)
            known = [row for row in zoos_called(database, zoo) if row.name == zoo]
            places = [(row.source, row.destination) for row in known if not row.archived_at] if known else [(zoo, "")]
            for source, destination in places[-1:]:
                with recording(database, Run(source, destination, zoo, trigger, prefect_run_id=runtime.flow_run.id)):
                    raise
        raise
