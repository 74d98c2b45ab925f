"""The repair loop's executor, on which each step is a cached task. Every cache key of a model is made here."""

from dataclasses import asdict, replace
from typing import TypeVar

from prefect import Task

from zoosmith.infra.cache import key_of
from zoosmith.infra.process.supervisor import Remote
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.report.outcome import PassStats, Tuning, Verdict
from zoosmith.optimizer.rewrite.passes import Pass
from zoosmith.optimizer.runtime.latency import cpu_name
from zoosmith.tasks import model
from zoosmith.tasks.worker import ModelWorker
from zoosmith.tasks.zoo.job import FetchedModel, Job, SavedModel

Result = TypeVar("Result")


class CachedExecutor:
    def __init__(self, worker: Remote[ModelWorker], job: Job, threads: int) -> None:
        self.worker = worker
        self.code = worker.call(ModelWorker.code)
        """The child's, which is what really runs."""
        self.source: FetchedModel | None = None
        self.state = ""
        self.running_pass: str | None = None
        self.is_all_cached = True
        self.distrusts_snapshots = False
        """Set once a cached pass has led to a snapshot that is lost."""
        self._job = job
        self._threads = threads
        self._drafts: dict[str, SavedModel] = {}

    def restart(self) -> None:
        assert self.source is not None
        self.state, self.running_pass = self.source.digest, None

    def run(self, pass_: Pass, options: Options) -> PassStats:
        self.running_pass = pass_.name
        task = model.pass_task(pass_.name, pass_.summary, self.distrusts_snapshots)
        step, was_cached = self._call(task, self._pass_key(pass_, options), self.state, options)
        self.state, self.running_pass = step.state, None
        return replace(step.stats, cached=was_cached)

    def tune(self) -> Tuning:
        key = (self._job.config.model_dump(), self._verification_key(), cpu_name(), self.code.whole)
        return self._call(model.tune, key)[0]

    def draft(self) -> SavedModel:
        if self.state not in self._drafts:
            key = (self.state, self._job.file_name)  # a data file is named after the model
            self._drafts[self.state] = self._call(model.save, key, self.state)[0]
        return self._drafts[self.state]

    def write(self) -> None:
        """Snapshots hold computed weights, so one that fails has done so in its pass."""
        self.draft()

    def verify(self, options: Options) -> Verdict:
        key = (self.draft().digest, options.input_shapes, options.equal_dims, self._verification_key())
        verdict, was_cached = self._call(model.verify, key, self.state, self._threads)
        if was_cached and verdict.status != "verified":  # the runtime may only have been short of memory or disk
            verdict, _ = self._call(model.verify.with_options(refresh_cache=True), key, self.state, self._threads)
        return verdict

    def reproduce(self, pass_: Pass, rule: str, options: Options) -> str:
        key = (self._pass_key(pass_, options), rule, self.code.whole)
        return self._call(model.reproduce, key, self.state, pass_.name, rule, options)[0]

    def _pass_key(self, pass_: Pass, options: Options) -> object:
        read = {name: getattr(options, name) for name in pass_.reads}
        steps = [step.name for step in pass_.steps_under(options)]
        return self.state, self.code.passes[pass_.name], read, steps

    def _verification_key(self) -> object:
        assert self.source is not None
        checks = asdict(self._job.checks) | {"custom_op_libraries": self._job.library_digests}
        samples = self.source.samples, self._job.config.samples is None  # of a named folder, one has to fit
        return self.source.digest, samples, checks, self.code.verifier

    def _call(self, task: Task[..., Result], key: object, *arguments: object) -> tuple[Result, bool]:
        """The task's result, and whether that came from the cache."""
        whole_key = key_of(task.name, key, self.code.core, self.code.versions)
        state = task(whole_key, self.worker, *arguments, return_state=True)
        was_cached = state.name == "Cached"
        self.is_all_cached &= was_cached
        return state.result(), was_cached
