"""The flow of a zoo: a release, or a trial."""

from dataclasses import replace as amended
from itertools import chain
from typing import Any, Literal

from prefect import State, flow, runtime
from prefect.states import Completed, Failed
from prefect.utilities.annotations import quote

from zoosmith.flows.endings import end_killed_runs, recording_cancellation, recording_refusal
from zoosmith.flows.form import naming_fields, trimmed
from zoosmith.flows.handover import handover
from zoosmith.flows.recorder import Recorder
from zoosmith.flows.reporting.notifications import notify_on_error, send_summary
from zoosmith.flows.reporting.summary import Summary
from zoosmith.flows.reporting.wording import state_message
from zoosmith.infra.cache import Cache
from zoosmith.infra.cache.eviction import prune_if_needed
from zoosmith.infra.history.comparisons import comparisons_of_run
from zoosmith.infra.history.database import connect
from zoosmith.infra.history.records import CORE, Run
from zoosmith.infra.history.runs import finish_run, plan_run, present_models, recording
from zoosmith.infra.history.trials import record_trial
from zoosmith.infra.process.run_registry import RunRegistry
from zoosmith.infra.redaction import redact
from zoosmith.infra.settings import Settings
from zoosmith.tasks.cleanup import carry, delete_superseded, prune, remove_trial_results
from zoosmith.tasks.discover import Plan, discover
from zoosmith.tasks.fingerprint import installed_code, installed_rules
from zoosmith.tasks.record import record
from zoosmith.tasks.zoo.listing import ZooListing, list_zoo
from zoosmith.tasks.zoo.option_models import Overrides
from zoosmith.tasks.zoo.request import Request


@flow(name="optimize-zoo", flow_run_name="{zoo}", persist_result=False)
def optimize_zoo(
    zoo: str,
    out: str | None = None,
    models: list[str] = [],  # noqa: B006
    options: Overrides = Overrides(),  # noqa: B008
    replace: bool = False,
    dry_run: bool = False,
    against: str | None = None,
    trigger: Literal["manual", "schedule", "webhook"] = "manual",
) -> State[Summary]:
    """Optimize, verify and publish the models of a zoo, and record what got worse.

    With options or another destination, the run of a configured zoo is a trial: it is compared with what is published,
    and leaves that alone.

    Args:
        zoo: A zoo's name in zoosmith.toml, a folder, s3://bucket/prefix or hf://owner/repo.
        out: A folder or s3://bucket/prefix. Without it, a release goes to the zoo's destination and a trial nowhere.
        models: Only these models: paths below the zoo, folders or globs. By default, all.
        options: Options to try, on top of those in zoosmith.toml.
        replace: Write over other results. A trial then publishes over the zoo's, until the next release.
        dry_run: Publish nothing, and only compare with what is published.
        against: A zoo in zoosmith.toml, whose options to use and whose results to compare with.
        trigger: What started the run, as the history will show it.
    """
    settings, handed, is_unattended = Settings.read(), handover(), trigger != "manual"
    is_plain = not (trimmed(out) or models or options.without_defaults().given or dry_run or trimmed(against))
    with naming_fields():
        with (
            notify_on_error(zoo, settings, is_wanted=is_unattended),
            recording_refusal(zoo, trigger, settings, is_plain=is_plain),
        ):
            cache = Cache.of(settings)
            prune_if_needed(cache, settings.cache_limit, 0)  # or a disk that the last run filled would stop this one
            asked = zoo.strip(), trimmed(out), [glob.strip() for glob in models], options.without_defaults()
            mode: dict[str, Any] = {"replace": replace, "dry_run": dry_run, "against": trimmed(against)}
            request = handed.request if handed else Request.of(*asked, settings, **mode)
        listing = handed.listing if handed else None
        if not (listing or is_unattended or request.is_as_configured):
            listing = list_zoo(request, cache)  # now, so that a typing mistake reaches neither the chat nor the history
        registry = RunRegistry(settings.home)
        with notify_on_error(zoo, settings, is_wanted=not request.is_trial), registry.registered(runtime.flow_run.id):
            run = _Run(request, listing, settings, cache)
            with recording_cancellation(run.database):
                end_killed_runs(registry, run.database)
                summary = send_summary(run.trial() if request.is_trial else run.release(trigger), request, settings)
    message = state_message(summary, settings.dashboard_url)
    return (Failed if summary.needs_attention else Completed)(data=summary, message=message)


class _Run:
    def __init__(self, request: Request, listing: ZooListing | None, settings: Settings, cache: Cache) -> None:
        self.database = connect(settings.history_url)
        self._request, self._listing, self._settings, self._cache = request, listing, settings, cache

    def release(self, trigger: str) -> Summary:
        request, database = self._request, self.database
        with recording(database, _describe(request, trigger)) as run_id:
            plan = self._discover()
            plan_run(database, run_id, plan.listing.model_count)
            recorder = Recorder(plan.listing, lambda batch: record(database, run_id, quote(batch)))
            # One that never had a result, or is now excluded, leaves no trace in the listings.
            known = set(filter(request.covers, present_models(database, run_id)))
            gone = known.union(plan.listing.removed).difference(plan.keys, plan.listing.misnamed)
            recorder.enter_unchanged(plan.unchanged, sorted(gone))
            summary = self._work(plan, recorder)
            regressions = finish_run(database, run_id)
        news = comparisons_of_run(database, run_id)
        models = [amended(model, comparison=news.get(model.name)) for model in summary.models]
        return amended(summary, run=run_id, models=models, regressions=regressions)

    def trial(self) -> Summary:
        request, plan = self._request, self._discover()
        recorder = Recorder(plan.listing, None)
        recorder.enter_unchanged([], [])
        summary = self._work(plan, recorder)
        trial_id = record_trial(
            self.database,
            runtime.flow_run.id,
            [model.as_trial_outcome() for model in summary.models],
            {**request.overrides.given, **request.code},
            zoo=request.label,
            source=request.source,
            destination=request.destination,
            reference=request.reference,
        )
        return amended(summary, trial=trial_id)

    def _discover(self) -> Plan:
        plan: Plan = discover(quote(self._request), self._cache, quote(self._listing))  # type: ignore[call-overload]
        return plan

    def _work(self, plan: Plan, recorder: Recorder) -> Summary:
        if plan.pending:
            from zoosmith.flows.dispatch import dispatched  # an unchanged zoo never needs the passes

            with dispatched(plan.pending, self._settings) as batches:
                for job_results in batches:
                    recorder.enter(job_results)
                    for job_result in job_results:
                        plan.file(job_result, self._cache)
        request, warnings = self._request, [*plan.listing.passed_over, *self._clean_up(plan, recorder)]
        places = request.source, request.destination
        return Summary(None, None, *places, recorder.models, plan.listing.removed, [], warnings)

    def _clean_up(self, plan: Plan, recorder: Recorder) -> list[str]:
        """Returns what could not be done. Credentials that may not delete are no reason to lose a run."""
        request, cache, warnings = self._request, self._cache, list[str]()
        states: list[State[Any]] = [prune(cache, self._settings.cache_limit, return_state=True)] if plan.pending else []
        if request.destination:
            if left := plan.listing.left_by_trials:
                states.append(remove_trial_results(request.destination, left, cache, return_state=True))
            written = recorder.sources_of(lambda model: not model.error)
            held = recorder.sources_of(lambda model: model.publication == "held")
            carried = carry(*map(quote, (request, plan.listing, written, held)), cache, return_state=True)
            warnings += carried.result() if carried.is_completed() else []
            results, published = quote(plan.listing.results), quote(recorder.published)
            states += carried, delete_superseded(request.destination, results, published, cache, return_state=True)
        warnings += [str(state.result(raise_on_failure=False)) for state in states if not state.is_completed()]
        return list(map(redact, warnings))


def _describe(request: Request, trigger: str) -> Run:
    assert request.destination is not None
    plugins = list(chain(*request.config.plugin_sets(request.code.get("plugins", ()))))
    code = installed_code().with_plugins(plugins)
    return Run(
        request.source,
        request.destination,
        zoo=request.zoo_name,
        trigger=trigger,
        versions=code.versions,
        fingerprints=code.passes | {CORE: code.core},
        rule_fingerprints=installed_rules(plugins),
        options=request.overrides.given,
        prefect_run_id=runtime.flow_run.id,
    )
