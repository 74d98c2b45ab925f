"""The folder of samples that `--samples` or zoosmith.toml names, for a command on one model."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from zoosmith.infra.errors import UsageError
from zoosmith.optimizer.files.sample_files import NamedSamples, choose_samples, place_of, why_no_samples


@contextmanager
def fetched_samples(address: str | None) -> Iterator[NamedSamples | None]:
    """None without an address, which stands for the samples beside the model."""
    if address is None:
        yield None
        return
    from zoosmith.cli.errors import outside_errors
    from zoosmith.infra.storage import Folder, open_store
    from zoosmith.optimizer.files.drafts import draft_folder

    with ExitStack() as stack:
        with outside_errors():
            store = open_store(address)
            listing = store.listing()
            names = choose_samples(listing, is_named=True)
            if problem := why_no_samples(store.address, names):
                raise UsageError(problem)
            if isinstance(store, Folder):
                samples = NamedSamples({name: store.path(name) for name in names})
            else:
                folder = stack.enter_context(draft_folder(Path(tempfile.gettempdir())))
                samples = NamedSamples({name: folder / str(number) for number, name in enumerate(names)})
                for name in (name for name in names if place_of(name, is_named=True)):
                    with open(samples[name], "wb") as file:
                        file.writelines(store.stream(listing[name]))
        yield samples
