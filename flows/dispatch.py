"""Run the flows of many models at once, on this machine's cores or on a Dask cluster."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

from prefect import Flow, State, get_client, runtime, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import StateType
from prefect.futures import as_completed
from prefect.states import Crashed
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner
from prefect.transactions import Transaction
from pydantic import SecretStr

from flows.model import RunContext, failure, optimize_model
from infra.cache import Cache
from infra.children import dismiss
from infra.errors import ServiceError
from infra.settings import Settings
from tasks.caching import ZoosmithCache
from tasks.job import Job, Receipt

_preparing = threading.Lock()


@contextmanager
def dispatched(jobs: Sequence[Job], settings: Settings) -> Iterator[Iterator[Receipt]]:
    """Yields the receipts as they come. On the way out, work that is still going on is stopped."""
    context = RunContext(
        run=runtime.flow_run.id,
        models=len(jobs),
        cache_url=settings.cache_url,
        history_url=SecretStr(settings.history_url),
        model_seconds=settings.model_seconds,
    )
    with ExitStack() as stack:
        if settings.dask_scheduler:
            stack.callback(_mark_orphans_crashed, context.run)
        runner = stack.enter_context(_runner(settings))
        stack.callback(dismiss, context.run)
        futures = {runner.submit(_work_on, {"job": job, "context": context}): job for job in jobs}
        yield (_receipt(future, futures.pop(future)) for future in as_completed(list(futures)))


@task(name="model", task_run_name="{job.name}", cache_policy=NO_CACHE, persist_result=False)
def _work_on(job: Job, context: RunContext) -> Receipt:
    state = _run_model_flow(job, context)  # Dask pickles a task's own code, and with it every global that it names
    result: Any = state.result(raise_on_failure=False)
    return result if isinstance(result, Receipt) else Receipt(failure(job, result))


def _run_model_flow(job: Job, context: RunContext) -> State[Any]:
    with _preparing:
        flow = _model_flow(context)
    # Inside the calling task's transaction no pass would be cached before the last had ended, and none if one failed.
    outside = Transaction.__var__.set(None)  # type: ignore[arg-type]
    try:
        state: State[Any] = flow(job, context, return_state=True)
    finally:
        Transaction.__var__.reset(outside)
    return state


@lru_cache(maxsize=4)
def _model_flow(context: RunContext) -> Flow[[Job, RunContext], Any]:
    return optimize_model.with_options(result_storage=ZoosmithCache.over(Cache.of(context.settings())))


def _receipt(future: Any, job: Job) -> Receipt:
    try:
        receipt: Receipt = future.result()
    except Exception as error:  # such as Dask giving up on a model whose workers keep dying
        return Receipt(failure(job, error))
    return receipt


def _runner(settings: Settings) -> TaskRunner[Any]:
    if not settings.dask_scheduler:
        return ThreadPoolTaskRunner(settings.workers)
    from prefect_dask.task_runners import DaskTaskRunner

    runner = DaskTaskRunner(address=settings.dask_scheduler)
    try:
        runner.client.scheduler_info()
    except (OSError, ValueError) as error:
        raise ServiceError(f"the Dask scheduler does not answer ({error}); check ZOOSMITH_DASK_SCHEDULER") from error
    return runner


def _mark_orphans_crashed(run: str) -> None:
    """Dask gives a dead worker's model to another, but what that worker had begun would stay Running for ever."""
    unfinished = {"state": {"type": {"any_": [StateType.PENDING, StateType.RUNNING]}}}
    crashed: State[None] = Crashed(message="Its worker was lost.")
    with get_client(sync_client=True) as client:
        children = FlowRunFilter.model_validate({"parent_flow_run_id": {"any_": [run]}, **unfinished})
        for orphan in client.read_flow_runs(flow_run_filter=children):
            its_tasks = TaskRunFilter.model_validate({"flow_run_id": {"any_": [orphan.id]}, **unfinished})
            for task_run in client.read_task_runs(task_run_filter=its_tasks):
                client.set_task_run_state(task_run.id, crashed.fresh_copy(), force=True)
            client.set_flow_run_state(orphan.id, crashed.fresh_copy(), force=True)
