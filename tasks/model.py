"""The tasks of one model that are never cached. `CachedExecutor` makes the others."""

from functools import cache

import psutil

from zoosmith.infra.history.database import Database
from zoosmith.infra.history.latencies import is_first_latency, store_latency
from zoosmith.infra.history.records import LatencyKey, ResultComparison, Side, Trials, medians
from zoosmith.infra.process.supervisor import Remote
from zoosmith.optimizer.report.outcome import Tuning
from zoosmith.optimizer.runtime.latency import Timing, repeated_if_in_doubt
from zoosmith.tasks.caching import plain_task
from zoosmith.tasks.destination.results import PublicationInfo
from zoosmith.tasks.worker import ModelWorker
from zoosmith.tasks.worker.comparing import with_timing
from zoosmith.tasks.zoo.job import FetchedModel, Published
from zoosmith.tasks.zoo.option_models import MaxGrowth


@plain_task
def fetch(worker: Remote[ModelWorker]) -> FetchedModel:
    """Bring the model, its data files and its samples into the cache."""
    return worker.call(ModelWorker.fetch)


@plain_task
def tune(worker: Remote[ModelWorker]) -> tuple[Tuning, bool]:
    """Choose the rewrites that make this model faster on this CPU, with the machine to ourselves."""
    return worker.call_alone(ModelWorker.tune)


@plain_task
def measure(worker: Remote[ModelWorker], state: str, key: LatencyKey, database: Database, is_exact: bool) -> Trials:
    """Time the result against the original, and profile both as they warm up."""
    is_first = is_first_latency(database, key)
    worker.call(ModelWorker.plan_trials, state)
    # Other work adds nothing to one thread's CPU time but cache misses, alike for two models with the same weights.
    may_overlap = is_first and is_exact and key.threads == 1 and not _has_hyperthreads()
    trials = _run_trials(worker, is_first=is_first, may_overlap=may_overlap)
    return store_latency(database, key, trials, worker.call(ModelWorker.profile, medians(trials)))


@plain_task
def compare(worker: Remote[ModelWorker], state: str, new: Side, limits: MaxGrowth) -> ResultComparison | None:
    """Compare the result with the published one, and time the two against each other."""
    comparison, can_be_timed = worker.call(ModelWorker.compare, state, new)
    return with_timing(comparison, _run_trials(worker), limits) if comparison and can_be_timed else comparison


@plain_task
def publish(worker: Remote[ModelWorker], state: str, info: PublicationInfo, is_slower: bool) -> Published:
    """Put the result into the destination or, if it is slower than the original, see that something stands in."""
    if is_slower:
        reason = "the optimized model was slower than this, its original"
        return worker.call(ModelWorker.publish_stand_in, state, info, reason)
    return worker.call(ModelWorker.publish, state, info)


def _run_trials(worker: Remote[ModelWorker], *, is_first: bool = False, may_overlap: bool = False) -> Trials:
    """Loading the models never needs the machine alone."""

    def beside_others(*, is_first: bool = False) -> Timing:
        return worker.call(ModelWorker.run_trial, is_first)

    def alone(*, is_first: bool = False) -> Timing:
        return worker.call_alone(ModelWorker.run_trial, is_first)

    trials = []
    while worker.call(ModelWorker.prepare_trial):
        trials.append(repeated_if_in_doubt(beside_others, alone) if may_overlap else alone(is_first=is_first))
    return trials


@cache
def _has_hyperthreads() -> bool:
    """A thread takes more CPU time while its sibling is busy."""
    return psutil.cpu_count(logical=False) != psutil.cpu_count()
