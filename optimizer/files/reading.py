"""Read a model, leaving its weights where they are."""

import gc
from collections.abc import Mapping
from pathlib import Path

from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.files.decode import decode
from zoosmith.optimizer.files.skeleton import THIS_FILE, read_skeleton
from zoosmith.optimizer.ir import Model


def load(path: Path, data_files: Mapping[str, Path] | None = None) -> Model:
    """`data_files` says where each of the model's `data_locations` is, if not beside it.

    The files must stay as they are until the model has been saved.
    """
    path = path.absolute()

    def locate(location: str) -> Path:
        if location == THIS_FILE:
            return path
        return data_file_beside(path, location) if data_files is None else data_files[location]

    return decode(read_skeleton(path), locate)


def load_again(path: Path, data_files: Mapping[str, Path] | None = None) -> Model:
    """For those who load many times. A graph is full of cycles, and the command line runs with the collector off."""
    if not gc.isenabled():
        gc.collect()
    return load(path, data_files)


def data_file_beside(model: Path, location: str) -> Path:
    """A link may lead no further than the model's folder, or that of the file which the model itself links to.

    The latter is how the Hugging Face cache lays out a repository.
    """
    file = (model.parent / location).resolve()
    if not any(file.is_relative_to(folder) for folder in (model.parent.resolve(), model.resolve().parent)):
        raise ModelError(f"the external data file {location!r} is a link that leads outside the model's folder")
    return file
