"""What each of a model's tasks does in its child process."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from zoosmith.infra.cache import Lease
from zoosmith.infra.history.records import Figures, ResultComparison, Side, StoredProfile
from zoosmith.optimizer.driver.pipeline import Pipeline, run_pass
from zoosmith.optimizer.errors import UNCOMPUTABLE_WEIGHT, RuleError
from zoosmith.optimizer.files import snapshot
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.report.document import Report, build_report, describe
from zoosmith.optimizer.report.fidelity import Quantization
from zoosmith.optimizer.report.outcome import Outcome, Tuning, Verdict
from zoosmith.optimizer.report.plans import Calibrations, Proposal
from zoosmith.optimizer.rewrite.passes import Pass
from zoosmith.optimizer.runtime import latency
from zoosmith.tasks.destination.results import PublicationInfo
from zoosmith.tasks.fingerprint import Code, installed_code
from zoosmith.tasks.worker import comparing, fetching
from zoosmith.tasks.worker.decisions import CachedDecisions
from zoosmith.tasks.worker.publishing import Publisher
from zoosmith.tasks.worker.workspace import Workspace
from zoosmith.tasks.zoo.job import FetchedModel, Job, PassResult, Published, SavedModel

if TYPE_CHECKING:
    from zoosmith.optimizer.quantize import Quantizer


class ModelWorker:
    """`fetch` comes first. A state of the model is as the `Workspace` has it."""

    _workspace: Workspace
    _report: Report
    _trial: latency.Trial | None

    def __init__(self, job: Job, lease: Lease) -> None:
        self._job = job
        self._lease = lease
        self._code = installed_code().with_plugins(job.options.plugins)
        self._passes = Pipeline.of(job.options.plugins).passes
        self._verified_inputs: Sequence[str] = ()

    def code(self) -> Code:
        return self._code

    def added_bytes(self) -> int:
        return self._lease.added_bytes

    def fetch(self) -> FetchedModel:
        self._workspace = Workspace(self._job, fetching.fetch(self._job, self._lease), self._lease)
        vars(self).pop("_quantizer", None)  # the source may have been replaced
        return self._workspace.source

    def run_pass(self, state: str, name: str, options: Options) -> PassResult:
        return self._run(state, self._passes[name], options)

    def _run(self, state: str, pass_: Pass, options: Options) -> PassResult:
        model = self._workspace.take(state)
        stats = run_pass(model, pass_, options)
        if stats.changed or state == self._workspace.source.digest:
            try:
                state = snapshot.store(model, self._lease)
            except UNCOMPUTABLE_WEIGHT as error:
                raise RuleError(pass_.name, f"{type(error).__name__}: {error}") from error
        self._workspace.keep(state, model)
        return PassResult(state, stats)

    def reproduce(self, state: str, name: str, rule: str, options: Options) -> str:
        """Look for a small model on which a rule goes wrong too."""
        from zoosmith.optimizer.driver.reproducer import reproduce

        return reproduce(self._workspace.take(state), self._passes[name], rule, options)

    def tune(self) -> tuple[Tuning, bool]:
        """Also whether the decision came from the cache."""
        from zoosmith.optimizer.tuning import tune

        decisions = self._decisions()
        return tune(self._workspace.subject, self._job.options, decisions), not decisions.has_new

    def require_samples(self) -> None:
        """Before any time is spent on a model that has too few."""
        from zoosmith.optimizer.fidelity.sample_sets import SampleSets
        from zoosmith.optimizer.quantize.split import LEAST_SETS

        SampleSets.of(self._workspace.subject, self._job.options, LEAST_SETS)

    def calibrate(self, options: Options, tuning: Tuning | None) -> Calibrations:
        """Measure the time and the harm of each layer at each precision."""
        return self._quantizer.calibrate(options, tuning)

    def search(self, options: Options, tuning: Tuning | None, calibrations: Calibrations) -> Proposal:
        """Find the precisions that gain most within the floor."""
        return self._quantizer.search(options, tuning, calibrations)

    def quantize(self, state: str, options: Options, proposal: Proposal, attempt: int) -> PassResult:
        """Give each layer its precision."""
        return self._run(state, self._quantizer.pass_for(options, proposal, attempt), options)

    def gate(self, state: str, options: Options, proposal: Proposal, attempt: int) -> Quantization:
        """Measure the result's fidelity on the samples that were kept aside."""
        return self._quantizer.gate(options, proposal, attempt, self._workspace.files(state).model)

    def save(self, state: str) -> SavedModel:
        """Write the model out. Only its digest and size are cached, since the files can be written again."""
        files = self._workspace.files(state)
        return SavedModel(files.digest, files.size)

    def verify(self, state: str, threads: int) -> Verdict:
        """Check that the result computes the same as the original."""
        from zoosmith.optimizer.verify import verify

        models = self._workspace.subject.path, self._workspace.files(state).model
        return verify(*models, self._job.checks, threads=threads, keeps_names=True, **self._workspace.inputs)

    def write_report(self, state: str, outcome: Outcome, result_bytes: int) -> tuple[Figures, Figures, list[str]]:
        """Returns the model before and after, and the warnings."""
        description = describe(self._workspace.model(state))
        options, source_bytes = self._job.options, self._workspace.source.bytes
        report = build_report(description, outcome, options, source_bytes=source_bytes, result_bytes=result_bytes)
        self._report, self._verified_inputs = report, outcome.verdict.inputs if outcome.verdict else ()
        before, after = (
            Figures(s["nodes"], s["file_bytes"], s["operators"]) for s in (report["before"], report["after"])
        )
        return before, after, report["warnings"]

    def compare(self, state: str, new: Side) -> tuple[ResultComparison | None, bool]:
        """With the published result. Also whether the two are now ready to be timed."""
        job, folder = self._job, self._workspace.new_folder("published")
        comparison, published = comparing.compare(
            job, self._workspace.source, self._workspace.files(state), new, folder
        )
        if not (published and job.config.verify and job.config.measure_latency):
            return comparison, False
        feed, threads, libraries = self._feed(), job.options.threads, job.config.custom_op_libraries
        openers = (
            latency.opener(each, feed, threads, libraries) for each in (published, self._workspace.files(state).model)
        )
        self._trials = latency.prepared_trials(*openers, threads=threads)
        return comparison, comparing.can_run(published, feed, libraries)

    def plan_trials(self, state: str) -> None:
        """Against the original."""
        from zoosmith.optimizer.verify.probe import Probe
        from zoosmith.tasks.worker.timing import TimedModel, stored_profile

        job, subject, feed = self._job, self._workspace.subject, self._feed()
        probes = Probe(subject.path, subject.data_files), Probe(self._workspace.files(state).model)
        models = [TimedModel(each, feed, job.options.threads, job.config.custom_op_libraries) for each in probes]
        openers = (model.open for model in models)
        self._trials = latency.prepared_trials(*openers, threads=job.options.threads)
        self._profile = partial(stored_profile, models, feed, self._report["provenance"])

    def prepare_trial(self) -> bool:
        """Whether there is another."""
        self._trial = None  # so that only two sessions are open at once
        self._trial = next(self._trials, None)
        return self._trial is not None

    def run_trial(self, is_first: bool) -> latency.Timing:
        assert self._trial is not None
        return self._trial(is_first=is_first)

    def profile(self, seconds: tuple[float, float]) -> StoredProfile | None:
        """Of the original and the result, as they warmed up for their trials."""
        return self._profile(seconds)

    def publish(self, state: str, info: PublicationInfo) -> Published:
        return Publisher(self._job, self._workspace.source, self._lease).publish(
            self._workspace.files(state), self._report, info
        )

    def publish_stand_in(self, state: str, info: PublicationInfo, reason: str) -> Published:
        """The last good result of this very source stays. Without one, the original is published."""
        publisher, report = (
            Publisher(self._job, self._workspace.source, self._lease),
            {"status": "original", "reason": reason},
        )
        exact = info.model_copy(update={"fidelity": None})
        return publisher.last_good(self._workspace.files(state).digest) or publisher.publish(
            self._workspace.original_files(), report, exact
        )

    @cached_property
    def _quantizer(self) -> "Quantizer":
        from zoosmith.optimizer.quantize import Quantizer

        return Quantizer(
            self._workspace.subject, self._job.options, self._workspace.new_folder("quantizer"), self._decisions()
        )

    def _decisions(self) -> CachedDecisions:
        return CachedDecisions(self._lease.cache, self._job.options.plugins)

    def _feed(self) -> Mapping[str, Any]:
        """To time with, as the tuner does: a sample or, without one, inputs of a typical size."""
        from zoosmith.optimizer.verify import accepted_feeds
        from zoosmith.tasks.worker.timing import verified_sample

        subject = self._workspace.subject
        sample = verified_sample(subject, self._verified_inputs)
        return sample or accepted_feeds(subject.path, subject.checks, **self._workspace.inputs, may_enlarge=True)[0]
