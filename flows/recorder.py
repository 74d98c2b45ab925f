"""Collects the outcomes of a run as they come, and keeps of each only what the end of the run needs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from zoosmith.flows.reporting.notifications import Progress, log_models
from zoosmith.flows.reporting.summary import ModelSummary
from zoosmith.infra.history.records import ModelRecord
from zoosmith.tasks.zoo.job import JobResult, Versions
from zoosmith.tasks.zoo.listing import ZooListing

_MISNAMED = "its name is not in UTF-8; rename it"


class Recorder:
    def __init__(self, listing: ZooListing, store: Callable[[Sequence[ModelRecord]], object] | None) -> None:
        """`store` is given each batch for the history. A trial has none."""
        self.published: dict[str, Versions] = {}
        self._models: list[ModelSummary] = []
        self._listing = listing
        self._store = store
        self._progress = Progress()

    @property
    def models(self) -> list[ModelSummary]:
        return sorted(self._models, key=lambda model: model.name)

    def sources_of(self, is_wanted: Callable[[ModelSummary], bool]) -> set[str]:
        names = {model.name for model in self._models if is_wanted(model)}
        return {job.source_name for job in self._listing.jobs if job.name in names}

    def enter_unchanged(self, unchanged: Sequence[JobResult], removed: Iterable[str]) -> None:
        """The models that need no work, which the misnamed do not either."""
        misnamed = [ModelRecord(name, "failed", "withheld", error=_MISNAMED) for name in self._listing.misnamed]
        gone = [ModelRecord(name, "removed", "withheld") for name in removed]
        self._enter([*unchanged, *map(JobResult, misnamed)], gone, {each.outcome.model for each in unchanged})

    def enter(self, job_results: Sequence[JobResult]) -> None:
        self._enter(job_results, [], set())

    def _enter(self, job_results: Sequence[JobResult], removed: Sequence[ModelRecord], unchanged: set[str]) -> None:
        outcomes = [self._as_destination_has_it(job_result.outcome) for job_result in job_results]
        if self._store and (outcomes or removed):
            self._store([*outcomes, *map(self._as_destination_has_it, removed)])
        models = [ModelSummary.of(outcome, unchanged=outcome.model in unchanged) for outcome in outcomes]
        log_models(models)
        self._models += models
        self.published |= {job_result.outcome.model: job_result.published_versions for job_result in job_results}
        self._progress.show(len(self._models), self._listing.model_count)

    def _as_destination_has_it(self, outcome: ModelRecord) -> ModelRecord:
        is_stale = outcome.publication == "withheld" and outcome.model in self._listing.results
        return replace(outcome, publication="stale") if is_stale else outcome
