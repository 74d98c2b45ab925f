"""How runs ended, where Prefect's last state does not say."""

from collections.abc import Collection, Sequence
from typing import Any
from uuid import UUID

from prefect import State
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import StateType

_UNFINISHED = (StateType.PENDING, StateType.RUNNING)
_BROKEN_OFF = (*_UNFINISHED, StateType.CRASHED)
_ENDED_FROM_OUTSIDE = (StateType.CRASHED, StateType.CANCELLED)
_CANCELLING = (StateType.CANCELLING, StateType.CANCELLED)


def was_cancelled(client: SyncPrefectClient, run: UUID) -> bool:
    """Since it was last scheduled. The signal that stops a cancelled run leaves it Crashed for a while."""
    states = sorted(client.read_flow_run_states(run), key=lambda state: state.timestamp)
    requests = [state.type for state in states if state.type in (StateType.SCHEDULED, *_CANCELLING)]
    return bool(requests) and requests[-1] in _CANCELLING


def end_tasks(client: SyncPrefectClient, run: UUID, state: State[Any]) -> None:
    """A process that dies leaves its tasks Running. The signal that stops a cancelled one leaves them Crashed."""
    broken_off = _BROKEN_OFF if state.is_cancelled() else _UNFINISHED
    its_tasks = TaskRunFilter.model_validate({"flow_run_id": {"any_": [run]}, **_in_states(broken_off)})
    for task_run in client.read_task_runs(task_run_filter=its_tasks):
        client.set_task_run_state(task_run.id, state.fresh_copy(), force=True)


def end_late_tasks(client: SyncPrefectClient, runs: Collection[UUID | str]) -> None:
    """Prefect records tasks late, so some may turn up after their run was ended. A run that was retried is left."""
    ended = FlowRunFilter.model_validate({"id": {"any_": list(runs)}, **_in_states(_ENDED_FROM_OUTSIDE)})
    unfinished = TaskRunFilter.model_validate(_in_states(_BROKEN_OFF))
    for run in client.read_flow_runs(flow_run_filter=ended, task_run_filter=unfinished):
        assert run.state is not None
        end_tasks(client, run.id, State(type=run.state.type, message=run.state.message))


def end_run(client: SyncPrefectClient, run: UUID, state: State[Any]) -> None:
    """With its unfinished tasks, and the subflows in which the first release ran its models."""
    subflows = FlowRunFilter.model_validate({"parent_flow_run_id": {"any_": [run]}, **_in_states(_UNFINISHED)})
    for subflow in client.read_flow_runs(flow_run_filter=subflows):
        end_run(client, subflow.id, state)
    end_tasks(client, run, state)
    client.set_flow_run_state(run, state.fresh_copy(), force=True)


def _in_states(types: Sequence[StateType]) -> dict[str, Any]:
    return {"state": {"type": {"any_": types}}}
