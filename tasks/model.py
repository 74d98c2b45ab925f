"""The tasks of one model. Each is a call into the child process that holds it."""

from dataclasses import dataclass
from functools import cache

from prefect import Task

from infra.children import Remote
from infra.history.database import Database
from infra.history.latencies import is_first_latency, store_latency
from infra.history.records import LatencyKey, Trials
from optimizer.options import Options
from optimizer.outcome import PassStats, Tuning, Verdict
from optimizer.pipeline import PASSES
from tasks.caching import cached_task, plain_task
from tasks.job import Draft, Published, Source
from tasks.workshop import Workshop

_UNDISTURBED_SECONDS = 30  # a pass's time is recorded, so it is not paused unless it seems stuck


@dataclass(frozen=True)
class Step:
    state: str
    stats: PassStats


@plain_task
def fetch(workshop: Remote[Workshop]) -> Source:
    """Bring the model, its data files and its samples into the cache."""
    return workshop.call(Workshop.fetch)


@cache
def pass_task(name: str, refresh: bool) -> Task[[str, Remote[Workshop], str, Options], Step]:
    """A task with the pass's own name. With `refresh`, it runs even if its result is cached."""

    def run(key: str, workshop: Remote[Workshop], state: str, options: Options) -> Step:
        return Step(*workshop.call(Workshop.run_pass, state, name, options, pause_after=_UNDISTURBED_SECONDS))

    run.__name__ = run.__qualname__ = name
    run.__doc__ = PASSES[name].summary
    return cached_task(run).with_options(refresh_cache=True) if refresh else cached_task(run)


@cached_task
def tune(key: str, workshop: Remote[Workshop]) -> Tuning:
    """Choose the rewrites that make this model faster on this CPU, with the machine to ourselves."""
    return workshop.call_alone(Workshop.tune)


@cached_task
def save(key: str, workshop: Remote[Workshop], state: str) -> Draft:
    """Write the model out. Only its digest and size are cached, since the files can be written again."""
    return workshop.call(Workshop.save, state)


@cached_task
def verify(key: str, workshop: Remote[Workshop], state: str, threads: int) -> Verdict:
    """Check that the result computes the same as the original."""
    return workshop.call(Workshop.verify, state, threads)


@cached_task
def reproduce(key: str, workshop: Remote[Workshop], state: str, name: str, rule: str, options: Options) -> str:
    """Look for a small model on which a rule goes wrong too."""
    return workshop.call(Workshop.reproduce, state, name, rule, options)


@plain_task
def measure(workshop: Remote[Workshop], state: str, key: LatencyKey, database: Database) -> Trials:
    """Time the result against the original. Only the timing itself, and not loading them, has the machine alone."""
    workshop.call(Workshop.plan_trials, state, is_first_latency(database, key))
    trials = []
    while workshop.call(Workshop.prepare_trial):
        trials.append(workshop.call_alone(Workshop.run_trial))
    return store_latency(database, key, trials)


@plain_task
def publish(workshop: Remote[Workshop], state: str, is_slower: bool) -> Published:
    """Put the result into the destination or, if it is slower than the original, see that something stands in."""
    if is_slower:
        return workshop.call(Workshop.publish_stand_in, state, "the optimized model was slower than this, its original")
    return workshop.call(Workshop.publish, state)
