"""Put a model into the destination, so that readers see the old one or the new one, whole."""

import io
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from zoosmith.infra.cache import Cache, digest_of_file, key_of
from zoosmith.infra.errors import Changed, StorageError
from zoosmith.infra.storage import open_writable
from zoosmith.optimizer.options import OPTIONS
from zoosmith.optimizer.report.document import Report, encode_report
from zoosmith.optimizer.report.outcome import REPORT_SUFFIX
from zoosmith.tasks.worker.fetching import check_unchanged
from zoosmith.tasks.zoo.cache_records import recall_published, remember_published
from zoosmith.tasks.zoo.job import FetchedModel, Job, Published
from zoosmith.tasks.zoo.ownership import REMEDY, is_foreign_report, owner_section, remember_owner

_TRIES = 10


def publish(job: Job, source: FetchedModel, files: Mapping[str, Path], report: Report, cache: Cache) -> Published:
    """`files` are the model and its data files, by their own names. Raises `Changed` if the source has.

    We note what the destination holds, check that our source is still the newest, and write only over what we
    noted. So a run with a newer source either came before the check, or makes our writing fail.
    """
    store, report_name = open_writable(job.destination), job.name + REPORT_SUFFIX
    data_files = {job.beside(name): path for name, path in files.items() if name != job.file_name}
    digest = digest_of_file(files[job.file_name])
    marked_report = encode_report(owner_section(job.source) | report)
    current = current_result(job, cache)
    is_there = current is not None and current.digest == digest
    for name, path in () if is_there else data_files.items():
        with open(path, "rb") as file:
            store.write(name, file)
    for _ in range(_TRIES):
        versions = {name: store.version(name) for name in (job.name, report_name, *data_files)}
        check_unchanged(job, source)
        if not job.takes_over and is_foreign_report(cache, store, report_name, versions[report_name], job.source):
            raise StorageError(f"{store.address}/{job.name} has become the result of another zoo; {REMEDY}")
        with suppress(Changed), open(files[job.file_name], "rb") as file:
            versions[report_name] = written = store.replace(
                report_name, io.BytesIO(marked_report), versions[report_name]
            )
            remember_owner(cache, store, report_name, written, job.source)
            if not (is_there and current and current.versions[job.name] == versions[job.name]):
                versions[job.name] = store.replace(job.name, file, versions[job.name])
            published = Published(digest, origin_of(job, source), versions)
            remember_published(cache, job.destination, job.name, published)
            return published
    raise store.changed(job.name)


def current_result(job: Job, cache: Cache) -> Published | None:
    """What the destination holds, if we remember putting it there and its data files are as we left them."""
    store, report_name = open_writable(job.destination), job.name + REPORT_SUFFIX
    known = recall_published(cache, job.destination, job.name, store.version(job.name))
    if known is None:
        return None
    now = {name: store.version(name) for name in known.versions}
    return replace(known, versions=now) if now | {report_name: None} == known.versions | {report_name: None} else None


def origin_of(job: Job, source: FetchedModel) -> str:
    """A result for another runtime, opset or shape may not even load where this one is to be used."""
    options = job.config.dump_for_records(name for name, option in OPTIONS.items() if option.limits_use)
    return key_of(source.digest, options)
