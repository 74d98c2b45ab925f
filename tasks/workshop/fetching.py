"""Bring a model, its data files and its samples into the cache."""

from infra.cache import Lease, key_of
from infra.storage import Entry, Folder, open_store
from optimizer.errors import ModelError
from optimizer.files import data_file_beside, data_locations
from tasks.job import Job, Source
from tasks.memory import recall, remember


def fetch(job: Job, lease: Lease) -> Source:
    """Only versions that the cache lacks are downloaded. Raises `Changed` unless all files are of one moment."""
    store = open_store(job.source)
    fetched: list[Entry] = []

    def blob(name: str, if_missing: Exception) -> str:
        entry = store.stat(name)
        if entry is None:
            raise if_missing
        key = key_of("object", store.address, name, entry.version)
        digest = recall(lease.cache, key, str)
        if digest is None or not lease.has(digest):
            digest = lease.put(store.stream(entry))
            remember(lease.cache, key, digest)
        fetched.append(entry)
        return digest

    model, data_files = blob(job.name, ModelError("the file is gone, or is a broken link")), {}
    for location in data_locations(lease.path(model)):
        if isinstance(store, Folder):
            data_file_beside(store.path(job.name), location)  # refuses a link that leads outside
        missing = ModelError(f"the external data file {location!r} is missing; it belongs beside the model")
        data_files[location] = blob(job.beside(location), missing)
    size = sum(entry.size for entry in fetched)
    samples = {path: blob(job.beside(path), ModelError(f"the sample {path} is gone")) for path in job.samples}
    source = Source(model, data_files, samples, size, {entry.name: entry.version for entry in fetched})
    if data_files:
        check_unchanged(job, source)
    return source


def check_unchanged(job: Job, source: Source) -> None:
    store = open_store(job.source)
    for name in (job.name, *map(job.beside, source.data_files)):
        if store.version(name) != source.versions[name]:
            raise store.changed(name)
