"""Start the deployments' runs as they fall due, each in a process of its own.

Prefect's own runner starts Python afresh for each run, which makes a small one take three times as long. Its processes
outlive it if it is killed. Here one process always stands by, and all end when the service does.
"""

import logging
import math
import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from uuid import UUID

from prefect import State
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import StateType
from prefect.client.schemas.responses import FlowRunResponse, SetStateStatus
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Crashed, Pending

from zoosmith.flows.deployments import Deployment
from zoosmith.infra.history.database import Database
from zoosmith.infra.history.records import HistoryError
from zoosmith.infra.history.runs import mark_cancelled
from zoosmith.infra.history.schema import now
from zoosmith.infra.prefect.runs import end_late_tasks, end_run, was_cancelled
from zoosmith.infra.process.spawning import spawn

MISSED = "Missed"

_log = logging.getLogger(__name__)
_RUNS_AT_ONCE = 4
_GRACE_SECONDS = 5
_RECORDING_SECONDS = 10  # Prefect records the states of tasks late, and may do so over those that we set
_BEGUN = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]


class _Engine:
    def __init__(self) -> None:
        theirs, ours = os.pipe()
        self.process = spawn("zoosmith.service.engine", theirs, sys.stderr.buffer)
        self._order = os.fdopen(ours, "wb", buffering=0)
        os.close(theirs)
        self.deployment: Deployment | None = None
        self.title = ""
        self.stopped_at = math.inf

    def take(self, deployment: Deployment, run: FlowRunResponse) -> None:
        self.deployment, self.title = deployment, f"{run.parameters.get('zoo')} ({deployment.name})"
        with suppress(BrokenPipeError), self._order:  # if it has died, so has the run
            self._order.write(f"{deployment.flow.name} {run.id}".encode())

    def stop(self) -> None:
        if self.stopped_at == math.inf:
            self.stopped_at = time.monotonic()
            self.process.terminate()
        elif time.monotonic() > self.stopped_at + _GRACE_SECONDS:
            self.process.kill()

    def end(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.stop()
            self.process.wait(self.stopped_at + _GRACE_SECONDS - time.monotonic())
        self.process.kill()
        self.process.wait()
        self._order.close()


class Runner:
    def __init__(self, client: SyncPrefectClient, deployments: Mapping[UUID, Deployment], database: Database) -> None:
        self._running: dict[UUID, _Engine] = {}
        self._client, self._deployments, self._database = client, deployments, database
        self._ended: deque[tuple[float, UUID]] = deque()
        self._spare: _Engine | None = None
        self._is_closed = False

    def end_leftovers(self) -> None:
        """Runs that an earlier service had begun. They would hold their nightly's one slot."""
        begun = {"deployment_id": {"any_": list(self._deployments)}, "state": {"type": {"any_": _BEGUN}}}
        for run in self._client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(begun)):
            self._end(run.id, "The service was killed.")

    def step(self) -> None:
        for run, engine in list(self._running.items()):
            self._attend(run, engine)
        while self._ended and time.monotonic() > self._ended[0][0] + _RECORDING_SECONDS:
            end_late_tasks(self._client, [self._ended.popleft()[1]])
        due = self._client.get_scheduled_flow_runs_for_deployments(list(self._deployments), scheduled_before=now())
        for each in self._without_superseded(due):
            self._start(each)
        if not (self._spare or self._is_closed) and not self._running:  # importing would slow a run
            self._spare = _Engine()

    def close(self) -> None:
        self._is_closed = True
        engines = [*self._running.values(), *filter(None, [self._spare])]
        for engine in engines:
            engine.stop()
        for engine in engines:
            engine.end()
        with suppress(Exception):  # with the server away, the next service ends them
            for run, engine in list(self._running.items()):
                self._attend(run, engine, is_stopping=True)

    def _attend(self, run: UUID, engine: _Engine, is_stopping: bool = False) -> None:
        status = engine.process.poll()  # before the state is read, or a run that ends in between would seem to crash
        try:
            state = self._client.read_flow_run(run).state
        except ObjectNotFound:
            state = None
        if status is None:
            if state is None or state.is_cancelling() or state.is_cancelled():
                engine.stop()
            return
        if state and not (state.is_completed() or state.is_failed() or state.is_scheduled()):
            cause = "The service was stopped." if is_stopping else f"Its process ended with status {status}."
            state = self._end(run, cause)
        ending = f"{state.name}. {state.message or ''}" if state else "deleted"
        _log.info("%s: %s", engine.title, " ".join(ending.split()))  # an escaped line break would join a link's end
        engine.end()
        self._running.pop(run, None)

    def _end(self, run: UUID, cause: str) -> State[Any]:
        is_cancelled = was_cancelled(self._client, run)
        state: State[Any] = Cancelled() if is_cancelled else Crashed(message=cause)
        if is_cancelled:  # its process may have been killed before it could say so
            with suppress(HistoryError):
                mark_cancelled(self._database.without_retries(), str(run))
        end_run(self._client, run, state)
        self._ended.append((time.monotonic(), run))
        return state

    def _without_superseded(self, due: list[FlowRunResponse]) -> list[FlowRunResponse]:
        """After days of downtime, one nightly makes up for them all."""
        nightlies = sorted((run for run in due if run.auto_scheduled), key=lambda run: run.expected_start_time or now())
        latest = {run.deployment_id: run for run in nightlies}
        superseded = {run.id for run in nightlies if run is not latest[run.deployment_id]}
        for run in superseded:
            self._client.set_flow_run_state(run, Cancelled(name=MISSED, message="A later one is due."), force=True)
        return [run for run in due if run.id not in superseded]

    def _start(self, run: FlowRunResponse) -> None:
        assert run.deployment_id
        deployment = self._deployments[run.deployment_id]
        would_overlap = deployment.zoo and any(each.deployment is deployment for each in self._running.values())
        if would_overlap or run.id in self._running or len(self._running) >= _RUNS_AT_ONCE or self._is_closed:
            return
        if self._client.set_flow_run_state(run.id, Pending()).status != SetStateStatus.ACCEPT:
            return
        spare, self._spare = self._spare, None
        self._running[run.id] = engine = spare if spare and spare.process.poll() is None else _Engine()
        engine.take(deployment, run)
        _log.info("%s: started", engine.title)
