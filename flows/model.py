"""The task of one model: fetch, optimize pass by pass, verify, quantize, measure, compare, publish."""

import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import lru_cache, partial

from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed
from pydantic import BaseModel, SecretStr

from zoosmith.infra.cache import Cache, Lease, key_of
from zoosmith.infra.cache.eviction import prune_if_needed
from zoosmith.infra.errors import CacheMiss, Changed, ChildFailure, StorageError
from zoosmith.infra.history.database import connect
from zoosmith.infra.history.inquiries import inquiries
from zoosmith.infra.history.latencies import find_latency
from zoosmith.infra.history.records import (
    Experiment,
    HistoryError,
    LatencyKey,
    ModelRecord,
    Publication,
    Side,
    Trials,
    medians,
)
from zoosmith.infra.process.benchmark_lock import BenchmarkLock
from zoosmith.infra.process.importing import use_import_path
from zoosmith.infra.process.memory_budget import MemoryBudget
from zoosmith.infra.process.pool import borrow
from zoosmith.infra.process.supervisor import Limits, Remote
from zoosmith.infra.redaction import redact
from zoosmith.infra.settings import Settings
from zoosmith.machine import usable_cores
from zoosmith.optimizer.driver import lossy
from zoosmith.optimizer.errors import ModelError, RuleError
from zoosmith.optimizer.runtime.latency import cpu_name, is_slower
from zoosmith.tasks.caching import CachedTasks, as_steps_of
from zoosmith.tasks.destination.results import PublicationInfo
from zoosmith.tasks.executor import CachedExecutor
from zoosmith.tasks.experiments import experiments
from zoosmith.tasks.model import compare, fetch, measure, publish
from zoosmith.tasks.record import with_outcome
from zoosmith.tasks.worker import ModelWorker
from zoosmith.tasks.zoo.job import FetchedModel, Job, JobResult, Versions

_FAULTS = (ModelError, RuleError, StorageError, CacheMiss, ChildFailure, HistoryError, OSError)
_ATTEMPTS = 4
_MEMORY_PER_BYTE, _LEAST_MEMORY = 4, 300 << 20  # two sessions at once, each of which may copy the weights

_preparing = threading.Lock()


class RunContext(BaseModel, frozen=True):
    """What the models of a run have in common, whichever machine each is on."""

    run: str
    models: int
    cache_url: str | None
    history_url: SecretStr
    model_seconds: float


@task(name="optimize-model", task_run_name="{job.name}", cache_policy=NO_CACHE, persist_result=False)
def optimize_model(job: Job, context: RunContext) -> State[JobResult]:
    """Optimize, verify and publish one model of a zoo."""
    # The work is apart from the task, since Dask pickles a task's own code, and with it every global that it names.
    job_result = as_steps_of(job.name, lambda: _work_on(job, context))
    error = job_result.outcome.error
    return (Failed if error else Completed)(data=job_result, message=error)


@lru_cache(maxsize=4)
def _prepared(context: RunContext) -> tuple[Settings, CachedTasks]:
    """Once for a run on each machine."""
    settings = Settings.read().model_copy(update={"cache_url": context.cache_url})
    return settings, CachedTasks(Cache.of(settings))


def _work_on(job: Job, context: RunContext) -> JobResult:
    with _preparing:
        settings, tasks = _prepared(context)
    cache, limits = Cache.of(settings), Limits(context.model_seconds, settings.model_memory)
    threads = max(1, usable_cores() // min(settings.workers, context.models))
    lock, budget = BenchmarkLock(settings.home), MemoryBudget(settings.home, settings.model_memory)
    with Lease.on(cache) as lease, borrow(context.run) as child:
        worker: Remote[ModelWorker] = Remote(child, limits, lock, _FAULTS)
        child.is_reusable = not job.config.custom_op_libraries  # a library cannot be unloaded
        executor = None
        try:
            if job.config.plugins:
                Remote[None](child, limits, lock, _FAULTS).create(use_import_path, sys.path)
            worker.create(ModelWorker, job, lease)
            executor = CachedExecutor(worker, job, tasks, threads)
            for attempts_left in reversed(range(_ATTEMPTS)):
                try:
                    executor.source = fetch(executor.worker)
                    memory = _LEAST_MEMORY + _MEMORY_PER_BYTE * executor.source.bytes
                    reserve = partial(budget.reserve, memory, child.raise_if_cancelled)
                    with reserve():
                        job_result = _optimize(executor, job, context)
                    break
                except (Changed, CacheMiss) as error:  # the source was replaced, or the cache lost a snapshot
                    if not attempts_left:
                        raise
                    executor.distrusts_snapshots |= isinstance(error, CacheMiss)
            added_bytes = worker.call(ModelWorker.added_bytes)
        except _FAULTS as error:
            source = executor.source if executor else None
            entry, added_bytes = failure(job, error), source.bytes if source else 0
            if executor and source:
                entry = replace(entry, source_digest=source.digest, failed_pass=_failed_pass(executor, error))
            job_result = JobResult(entry)
        else:
            job_result = _with_experiments(executor, job, context, job_result, reserve)
    prune_if_needed(cache, settings.cache_limit, added_bytes)
    outcome = replace(job_result.outcome, seconds=worker.seconds, prefect_run_id=context.run)
    return replace(job_result, outcome=outcome)


def failure(job: Job, error: BaseException) -> ModelRecord:
    is_ours = isinstance(error, _FAULTS)
    cause = " ".join((str(error) if is_ours else f"{type(error).__name__}: {error}").split())
    return replace(_blank(job), error=redact(cause))


def _failed_pass(executor: CachedExecutor, error: BaseException) -> str | None:
    """Not for a fault of the disk or the network, nor the first pass for refusing the source as it reads it."""
    is_the_source = isinstance(error, ModelError) and executor.source and executor.state == executor.source.digest
    is_the_work = isinstance(error, (ModelError, RuleError, ChildFailure))
    return executor.running_pass if is_the_work and not is_the_source else None


def _blank(job: Job) -> ModelRecord:
    options, variant_of = job.config.dump_for_records(), job.variant and job.source_name
    return ModelRecord(job.name, "failed", "withheld", options=options, variant=job.variant, variant_of=variant_of)


def _optimize(executor: CachedExecutor, job: Job, context: RunContext) -> JobResult:
    worker, source = executor.worker, executor.source
    assert source is not None
    if job.options.min_fidelity is not None:
        worker.call(ModelWorker.require_samples)
    tuning = executor.tune() if job.options.target == "ort-cpu" else None
    outcome = lossy.optimize(executor, job.options, verify=job.config.verify, tuning=tuning)
    draft = executor.draft()
    before, after, warnings = worker.call(ModelWorker.write_report, executor.state, outcome, draft.bytes)
    entry = replace(
        with_outcome(_blank(job), outcome),
        cached=executor.is_all_cached,
        source_digest=source.digest,
        result_digest=draft.digest,
        before=before,
        after=after,
        warnings=warnings,
    )
    if not outcome.is_publishable:
        return JobResult(entry, executor.code.whole, source.versions)
    runtime_version = executor.code.versions["onnxruntime"]
    key = LatencyKey(_workload(job, source), draft.digest, cpu_name(), job.options.threads, runtime_version)
    database, can_be_timed = (
        connect(context.history_url.get_secret_value()),
        job.config.verify and draft.digest != source.model,
    )
    trials = find_latency(database, key)  # what is known to be slower stays out even if this run times nothing
    if not trials and can_be_timed and job.config.measure_latency:
        trials = measure(worker, executor.state, key, database, entry.fidelity is None)
    elif not trials:  # the first release knew a workload by its model alone
        trials = find_latency(database, key := replace(key, source_digest=source.digest))
    entry = replace(entry, latency=key if trials else None)
    entry, versions = _compare_and_publish(executor, job, entry, trials)
    return JobResult(entry, executor.code.whole, source.versions, versions, is_untimed=can_be_timed and not trials)


def _compare_and_publish(
    executor: CachedExecutor, job: Job, entry: ModelRecord, trials: Trials | None
) -> tuple[ModelRecord, Versions]:
    """Also returns the files that the destination then holds."""
    assert entry.after is not None
    may_be_slower = entry.fidelity is not None and job.options.prefer == "size"
    worker, slower = executor.worker, trials is not None and is_slower(trials) and not may_be_slower
    side = Side(entry.after.nodes, entry.after.bytes, medians(trials)[1] if trials else None, entry.fidelity)
    entry = replace(entry, comparison=compare(worker, executor.state, side, job.max_growth))
    if job.destination is None:
        return replace(entry, warnings=[*entry.warnings, *["the result is slower than the original"] * slower]), {}
    info = PublicationInfo(
        source_digest=entry.source_digest,
        fidelity=entry.fidelity,
        is_trial=job.is_trial,
        comparison=None if job.is_trial else entry.comparison,
    )
    published = publish(worker, executor.state, info, slower)
    publication: Publication = "held" if published.is_held else "stale" if slower else "published"
    return replace(entry, publication=publication), published.versions


def _with_experiments(
    executor: CachedExecutor,
    job: Job,
    context: RunContext,
    job_result: JobResult,
    reserve_memory: Callable[[], AbstractContextManager[object]],
) -> JobResult:
    """The result is published by now, so a fault costs only the name of a culprit."""
    outcome, made = job_result.outcome, list[Experiment]()
    with suppress(*_FAULTS):
        for inquiry in inquiries(connect(context.history_url.get_secret_value()), context.run, outcome, is_slower):
            with reserve_memory():
                made.extend(experiments(executor, job.options, outcome, inquiry))
    return replace(job_result, outcome=replace(outcome, experiments=made))


def _workload(job: Job, source: FetchedModel) -> str:
    """The original and all that decides the inputs that it is timed on, so that other inputs are timed anew."""
    samples = {name: digest for name, digest in source.samples.items() if digest}
    return key_of(source.digest, samples, job.options.input_shapes, job.options.equal_dims, job.checks.sizes)
