"""Find a zoo's models, and tell from the listings alone which of them need no work."""

import time
from dataclasses import dataclass, replace

from infra.cache import Cache, key_of
from infra.storage import Entry, open_writable
from optimizer.latency import cpu_name
from tasks.caching import plain_task
from tasks.fingerprint import installed_code
from tasks.job import Job, Receipt, Versions
from tasks.memory import recall, remember
from tasks.request import Request
from tasks.survey import Survey, adopt_options, survey

_BAD_NEWS_SECONDS = 12 * 3600


@dataclass(frozen=True)
class Plan:
    survey: Survey
    unchanged: list[Receipt]
    pending: list[Job]
    """The largest first, so that no core is left with a large one at the end."""
    keys: dict[str, str]
    """For each model's receipt, by its name."""

    def file(self, receipt: Receipt, cache: Cache) -> None:
        """Once the outcome is in the history, the next run may rely on it."""
        if receipt.code:
            remember(cache, self.keys[receipt.outcome.model], receipt)


@plain_task
def discover(request: Request, cache: Cache) -> Plan:
    """List the zoo and the destination, and set aside the models that are as they were."""
    found = survey(request, cache)
    if found.is_first:  # before any result is there, so that a killed run can be repeated
        adopt_options(request, found)
    keys = {job.name: _receipt_key(job) for job in found.jobs}
    receipts = cache.map(lambda key: recall(cache, key, Receipt), keys.values())
    listed = found.sources | found.samples
    code, unchanged, pending = installed_code().whole, [], []
    for job, receipt in zip(found.jobs, receipts):
        if (
            receipt
            and receipt.code == code
            and not (receipt.is_untimed and job.config.measure_latency)
            and not _deserves_another_try(receipt)
            and _holds(listed, receipt.source_versions)
            and _holds(found.results, receipt.published_versions)
        ):
            unchanged.append(_as_cached(receipt))
        else:
            pending.append(job)
    open_writable(request.destination).check_writable(job.name for job in pending)

    def size(job: Job) -> int:
        likely_files = (job.name + suffix for suffix in ("", ".data", "_data"))
        return sum(found.sources[name].size for name in likely_files if name in found.sources)

    return Plan(found, unchanged, sorted(pending, key=size, reverse=True), keys)


def _receipt_key(job: Job) -> str:
    facts = job.model_dump(exclude={"takes_over": True, "config": {"measure_latency"}})
    return key_of("receipt", facts, job.library_digests, cpu_name())


def _deserves_another_try(receipt: Receipt) -> bool:
    """Bad news may have been the machine's fault, so it is not believed for more than a night."""
    is_bad_news = bool(receipt.outcome.error or receipt.outcome.repairs)
    return is_bad_news and time.time() - receipt.issued > _BAD_NEWS_SECONDS


def _holds(listing: dict[str, Entry], versions: Versions) -> bool:
    return all(name in listing and listing[name].version == version for name, version in versions.items())


def _as_cached(receipt: Receipt) -> Receipt:
    passes = [replace(each, cached=True) for each in receipt.outcome.passes]
    return replace(receipt, outcome=replace(receipt.outcome, cached=True, seconds=0.0, passes=passes))
