"""The tasks of one model. Each is a call into the child process that holds it."""

from dataclasses import dataclass
from functools import cache

from prefect import Task

from zoosmith.infra.history.database import Database
from zoosmith.infra.history.latencies import is_first_latency, store_latency
from zoosmith.infra.history.records import LatencyKey, Trials
from zoosmith.infra.process.supervisor import Remote
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.report.outcome import PassStats, Tuning, Verdict
from zoosmith.tasks.caching import cached_task, plain_task
from zoosmith.tasks.worker import ModelWorker
from zoosmith.tasks.zoo.job import FetchedModel, Published, SavedModel

_UNDISTURBED_SECONDS = 30  # a pass's time is recorded, so it is not paused unless it seems stuck


@dataclass(frozen=True)
class PassResult:
    state: str
    stats: PassStats


@plain_task
def fetch(worker: Remote[ModelWorker]) -> FetchedModel:
    """Bring the model, its data files and its samples into the cache."""
    return worker.call(ModelWorker.fetch)


@cache
def pass_task(name: str, summary: str, refresh: bool) -> Task[[str, Remote[ModelWorker], str, Options], PassResult]:
    """A task with the pass's own name. With `refresh`, it runs even if its result is cached."""

    def run(key: str, worker: Remote[ModelWorker], state: str, options: Options) -> PassResult:
        return PassResult(*worker.call(ModelWorker.run_pass, state, name, options, pause_after=_UNDISTURBED_SECONDS))

    run.__name__ = run.__qualname__ = name
    run.__doc__ = summary
    return cached_task(run).with_options(refresh_cache=True) if refresh else cached_task(run)


@cached_task
def tune(key: str, worker: Remote[ModelWorker]) -> Tuning:
    """Choose the rewrites that make this model faster on this CPU, with the machine to ourselves."""
    return worker.call_alone(ModelWorker.tune)


@cached_task
def save(key: str, worker: Remote[ModelWorker], state: str) -> SavedModel:
    """Write the model out. Only its digest and size are cached, since the files can be written again."""
    return worker.call(ModelWorker.save, state)


@cached_task
def verify(key: str, worker: Remote[ModelWorker], state: str, threads: int) -> Verdict:
    """Check that the result computes the same as the original."""
    return worker.call(ModelWorker.verify, state, threads)


@cached_task
def reproduce(key: str, worker: Remote[ModelWorker], state: str, name: str, rule: str, options: Options) -> str:
    """Look for a small model on which a rule goes wrong too."""
    return worker.call(ModelWorker.reproduce, state, name, rule, options)


@plain_task
def measure(worker: Remote[ModelWorker], state: str, key: LatencyKey, database: Database) -> Trials:
    """Time the result against the original. Only the timing itself, and not loading them, has the machine alone."""
    worker.call(ModelWorker.plan_trials, state, is_first_latency(database, key))
    trials = []
    while worker.call(ModelWorker.prepare_trial):
        trials.append(worker.call_alone(ModelWorker.run_trial))
    return store_latency(database, key, trials)


@plain_task
def publish(worker: Remote[ModelWorker], state: str, is_slower: bool) -> Published:
    """Put the result into the destination or, if it is slower than the original, see that something stands in."""
    if is_slower:
        return worker.call(
            ModelWorker.publish_stand_in, state, "the optimized model was slower than this, its original"
        )
    return worker.call(ModelWorker.publish, state)
