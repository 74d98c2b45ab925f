"""The repair loop's executor, on which each step is a cached task. Every cache key of a model is made here."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, NoReturn, TypeVar, TypeVarTuple

from prefect import Task

from zoosmith.infra.cache import key_of
from zoosmith.infra.errors import CacheMiss
from zoosmith.infra.process.supervisor import Remote
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.report.fidelity import Quantization
from zoosmith.optimizer.report.outcome import PassStats, Tuning, Verdict
from zoosmith.optimizer.report.plans import Calibrations, Proposal
from zoosmith.optimizer.rewrite.passes import Pass
from zoosmith.optimizer.runtime.latency import cpu_name
from zoosmith.tasks import model
from zoosmith.tasks.caching import CachedTasks
from zoosmith.tasks.fingerprint import Code
from zoosmith.tasks.worker import ModelWorker
from zoosmith.tasks.zoo.job import FetchedModel, Job, PassResult, SavedModel

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

_PAUSE_AFTER = 30  # seconds; a pass's time is recorded, so it is not paused unless it seems stuck


class CachedExecutor:
    def __init__(self, worker: Remote[ModelWorker], job: Job, tasks: CachedTasks, threads: int) -> None:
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
        self._tasks = tasks
        self._threads = threads
        self._drafts: dict[str, SavedModel] = {}

    def restart(self) -> None:
        assert self.source is not None
        self.state, self.running_pass = self.source.digest, None

    def run(self, pass_: Pass, options: Options) -> PassStats:
        self.running_pass = pass_.name
        task = self._tasks.get(pass_.name, pass_.summary, self.distrusts_snapshots)
        step, was_cached = self._run_task(
            task,
            self._pass_key(pass_, options, self.code),
            lambda: self.worker.call(ModelWorker.run_pass, self.state, pass_.name, options, pause_after=_PAUSE_AFTER),
        )
        self.state, self.running_pass = step.state, None
        return replace(step.stats, cached=was_cached)

    def recall(self, pass_: Pass, options: Options, code: Code) -> PassStats | None:
        task = self._tasks.get(pass_.name, pass_.summary, refresh=False)
        if not self._tasks.has(key := _task_key(task, self._pass_key(pass_, options, code), code)):
            return None
        step: PassResult = task(key, _evicted)
        self.state = step.state
        return step.stats

    def tune(self) -> Tuning:
        tuning, was_cached = model.tune(self.worker)
        self.is_all_cached &= was_cached
        return tuning

    def draft(self) -> SavedModel:
        if self.state not in self._drafts:
            key = (self.state, self._job.file_name, self._job.has_fixed_data_name)  # the model names its data file
            self._drafts[self.state] = self._call(ModelWorker.save, key, self.state)[0]
        return self._drafts[self.state]

    def write(self) -> None:
        """Snapshots hold computed weights, so one that fails has done so in its pass."""
        self.draft()

    def verify(self, options: Options) -> Verdict:
        key = (self.draft().digest, options.input_shapes, options.equal_dims, self._verification_key())
        verdict, was_cached = self._call(ModelWorker.verify, key, self.state, self._threads)
        if was_cached and verdict.status != "verified":  # the runtime may only have been short of memory or disk
            verdict, _ = self._call(ModelWorker.verify, key, self.state, self._threads, refresh=True)
        return verdict

    def reproduce(self, pass_: Pass, rule: str, options: Options) -> str:
        key = (self._pass_key(pass_, options, self.code), rule, self.code.whole)
        return self._call(ModelWorker.reproduce, key, self.state, pass_.name, rule, options)[0]

    def calibrate(self, options: Options, tuning: Tuning | None) -> Calibrations:
        key = self._quantizing_key(options, tuning), cpu_name()
        return self._call(ModelWorker.calibrate, key, options, tuning, is_alone=True)[0]

    def search(self, options: Options, tuning: Tuning | None, calibrations: Calibrations) -> Proposal:
        key = self._quantizing_key(options, tuning), cpu_name(), asdict(calibrations)
        return self._call(ModelWorker.search, key, options, tuning, calibrations, is_alone=True)[0]

    def quantize(self, options: Options, proposal: Proposal, attempt: int) -> PassStats:
        key = self._quantizing_key(options, None), self.state, proposal.plans[attempt]
        arguments = self.state, options, proposal, attempt
        step, was_cached = self._call(ModelWorker.quantize, key, *arguments, refresh=self.distrusts_snapshots)
        self.state = step.state
        return replace(step.stats, cached=was_cached)

    def gate(self, options: Options, proposal: Proposal, attempt: int) -> Quantization:
        key = self._quantizing_key(options, None), self.draft().digest, asdict(proposal), attempt
        return self._call(ModelWorker.gate, key, self.state, options, proposal, attempt, is_alone=True)[0]

    def _quantizing_key(self, options: Options, tuning: Tuning | None) -> object:
        return options.as_json(), tuning and asdict(tuning), self._verification_key(), self.code.whole

    def _pass_key(self, pass_: Pass, options: Options, code: Code) -> object:
        read = {name: getattr(options, name) for name in pass_.reads}
        steps = [step.name for step in pass_.steps_under(options)]
        return self.state, code.passes[pass_.name], read, steps

    def _verification_key(self) -> object:
        assert self.source is not None
        checks = asdict(self._job.checks) | {"custom_op_libraries": self._job.library_digests}
        samples = self.source.samples, self._job.config.samples is None  # of a named folder, one has to fit
        return self.source.digest, samples, checks, self.code.verifier

    def _call(
        self,
        method: Callable[[ModelWorker, *Arguments], Result],
        key: object,
        *arguments: *Arguments,
        refresh: bool = False,
        is_alone: bool = False,
    ) -> tuple[Result, bool]:
        """A method of the worker, as a cached task of that name. One that times anything needs the machine alone."""
        task = self._tasks.get(method.__name__, method.__doc__, refresh)
        call = self.worker.call_alone if is_alone else self.worker.call
        return self._run_task(task, key, lambda: call(method, *arguments))

    def _run_task(self, task: Task[..., Any], key: object, work: Callable[[], Result]) -> tuple[Result, bool]:
        """The task's result, and whether that came from the cache."""
        was_cached = True

        def noted_work() -> Result:  # to ask the task's state for its result would take a trip to another thread
            nonlocal was_cached
            was_cached = False
            return work()

        result: Result = task(_task_key(task, key, self.code), noted_work)
        self.is_all_cached &= was_cached
        return result, was_cached


def _evicted() -> NoReturn:
    raise CacheMiss("the result of an earlier version of a pass has just left the cache")


def _task_key(task: Task[..., Any], key: object, code: Code) -> str:
    return key_of(task.name, key, code.core, code.versions)
