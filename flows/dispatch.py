"""Run the tasks of many models at once, on this machine's cores or on a Dask cluster."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any
from uuid import UUID

from prefect import get_client, runtime
from prefect.futures import PrefectFuture
from prefect.states import Crashed
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner
from pydantic import SecretStr

from zoosmith.flows.model import RunContext, failure, optimize_model
from zoosmith.infra.errors import ServiceError
from zoosmith.infra.prefect.runs import end_tasks
from zoosmith.infra.process.pool import cancel
from zoosmith.infra.settings import Settings
from zoosmith.tasks.destination.names import is_registry, split_version
from zoosmith.tasks.zoo.job import Job, JobResult

_BATCH_SECONDS = 1  # to record a batch takes hardly longer than to record one model


@contextmanager
def dispatched(jobs: Sequence[Job], settings: Settings) -> Iterator[Iterator[list[JobResult]]]:
    """Yields the results in batches, as they come. On the way out, work that is still going on is stopped."""
    series = _in_series(jobs)
    context = RunContext(
        run=runtime.flow_run.id,
        models=len(series),
        cache_url=settings.cache_url,
        history_url=SecretStr(settings.history_url),
        model_seconds=settings.model_seconds,
    )
    with ExitStack() as stack:
        if settings.dask_scheduler:
            stack.callback(_mark_orphans_crashed, context.run)
        runner = stack.enter_context(_runner(settings))
        stack.callback(cancel, context.run)
        yield _batches(series, lambda job: runner.submit(optimize_model, {"job": job, "context": context}))


def _in_series(jobs: Sequence[Job]) -> list[list[Job]]:
    """A model's variants share its download and its passes, and a version in MLflow is compared with the one before."""
    series = defaultdict[str, list[Job]](list)
    for job in jobs:
        series[split_version(job.source_name)[0] if is_registry(job.source) else job.source_name].append(job)
    return [
        sorted(each, key=lambda job: (split_version(job.source_name), job.variant or "")) for each in series.values()
    ]


def _batches(series: list[list[Job]], submit: Callable[[Job], PrefectFuture[Any]]) -> Iterator[list[JobResult]]:
    """Not by `as_completed`, whose one long wait sleeps through a Ctrl-C that the kernel hands to another thread."""
    running: dict[PrefectFuture[Any], list[Job]] = {}
    done: SimpleQueue[PrefectFuture[Any]] = SimpleQueue()

    def start_first(jobs: list[Job]) -> None:
        running[future := submit(jobs[0])] = jobs
        future.add_done_callback(done.put)

    for jobs in series:
        start_first(jobs)
    batch, yielded_at = list[JobResult](), -math.inf
    while running:
        with suppress(Empty):
            job, *later = running.pop(future := done.get(timeout=0.2))
            if later:
                start_first(later)
            batch.append(_job_result(job, future))
        if batch and (not running or time.monotonic() > yielded_at + _BATCH_SECONDS):
            yield batch
            batch, yielded_at = [], time.monotonic()


def _job_result(job: Job, future: PrefectFuture[Any]) -> JobResult:
    try:
        result = future.result(raise_on_failure=False)
    except Exception as error:  # such as Dask giving up on a model whose workers keep dying
        result = error
    return result if isinstance(result, JobResult) else JobResult(failure(job, result))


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
    """Dask gives a dead worker's model to another, but what that worker had begun would stay Running for ever.

    A task that did end, but is not recorded yet, gets its own last state back.
    """
    with get_client(sync_client=True) as client:
        end_tasks(client, UUID(run), Crashed(message="Its worker was lost."))
