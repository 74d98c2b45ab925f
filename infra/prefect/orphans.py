"""What a process leaves Running in Prefect when it dies."""

from typing import Any
from uuid import UUID

from prefect import State
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import StateType

_UNFINISHED = {"state": {"type": {"any_": [StateType.PENDING, StateType.RUNNING]}}}


def end_subflows(client: SyncPrefectClient, run: UUID, state: State[Any]) -> None:
    children = FlowRunFilter.model_validate({"parent_flow_run_id": {"any_": [run]}, **_UNFINISHED})
    for orphan in client.read_flow_runs(flow_run_filter=children):
        end_run(client, orphan.id, state)


def end_run(client: SyncPrefectClient, run: UUID, state: State[Any]) -> None:
    """With its unfinished subflows and tasks."""
    end_subflows(client, run, state)
    its_tasks = TaskRunFilter.model_validate({"flow_run_id": {"any_": [run]}, **_UNFINISHED})
    for task_run in client.read_task_runs(task_run_filter=its_tasks):
        client.set_task_run_state(task_run.id, state.fresh_copy(), force=True)
    client.set_flow_run_state(run, state.fresh_copy(), force=True)
