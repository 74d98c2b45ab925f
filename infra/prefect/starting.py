"""Start a flow on a server that is busy.

On SQLite, Prefect's server refuses to create a run while it is recording tasks, which during a zoo is most of the
time. Its client then sleeps for 2, 4, 8 seconds and more, and at last gives up. So we create the run, and ask sooner.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar
from uuid import uuid4

import httpx
from prefect import Flow, State, Task, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.context import FlowRunContext
from prefect.flow_engine import run_flow
from prefect.settings import get_current_settings
from pydantic_core import to_jsonable_python

from zoosmith.infra.errors import ServiceError

Result = TypeVar("Result")

_TIMEOUT_SECONDS = 300
_PAUSE_SECONDS = 0.03


class _Busy(Exception):
    pass


def start(flow: Flow[..., Any], name: str, **parameters: object) -> State[Any]:
    """Run it to its end, as a subflow if a flow is running."""
    parent, stand_in = FlowRunContext.get(), None
    if parent and parent.flow_run:  # a subflow hangs from its parent by a task run
        task, parent_id, key = Task(flow.fn, name=flow.name), parent.flow_run.id, uuid4().hex
        stand_in = retry_while_busy(lambda client: client.create_task_run(task, parent_id, key, name=name)).id
    shown = to_jsonable_python(parameters)  # as the flow would, but without importing FastAPI
    run = retry_while_busy(lambda client: client.create_flow_run(flow, name, shown, parent_task_run_id=stand_in))
    state: State[Any] = run_flow(flow, run, parameters, return_type="state")  # type: ignore[assignment]
    return state


@cache
def _client(server: str | None) -> SyncPrefectClient:
    return get_client({"event_hooks": {"response": [_raise_if_busy]}}, sync_client=True)


def _raise_if_busy(response: httpx.Response) -> None:
    if response.status_code == httpx.codes.SERVICE_UNAVAILABLE:
        raise _Busy


def retry_while_busy(request: Callable[[SyncPrefectClient], Result]) -> Result:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(_Busy):
            return request(_client(get_current_settings().api.url))
        time.sleep(_PAUSE_SECONDS)
    raise ServiceError(f"the Prefect server has been too busy to answer for {_TIMEOUT_SECONDS} s")
