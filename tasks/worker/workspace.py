"""One model's source, its live graph and its files, held from one task to the next."""

import os
import shutil
from pathlib import Path
from typing import Any

from zoosmith.infra.cache import Lease
from zoosmith.optimizer.files import snapshot
from zoosmith.optimizer.files.reading import load
from zoosmith.optimizer.files.sample_files import NamedSamples
from zoosmith.optimizer.files.writing import ModelFiles, save
from zoosmith.optimizer.ir import Model
from zoosmith.optimizer.runtime.subject import Subject
from zoosmith.tasks.zoo.job import FetchedModel, Job


class Workspace:
    """A state of the model is the source's digest or a snapshot's. Any can be asked for; the last is at hand."""

    def __init__(self, job: Job, source: FetchedModel, lease: Lease) -> None:
        self.source = source
        self._job = job
        self._lease = lease
        self._live: dict[str, Model] = {}
        self._saved: dict[str, ModelFiles] = {}

    @property
    def subject(self) -> Subject:
        """The source, whose other files do not lie beside it."""
        return Subject(self._lease.path(self.source.model), self._job.checks, self._samples(), self._data_files())

    @property
    def inputs(self) -> dict[str, Any]:
        """What the verifier needs to run the source."""
        return {
            "input_shapes": self._job.options.input_shapes,
            "equal_dims": self._job.options.equal_dims,
            "samples": self._samples(),
            "data_files": self._data_files(),
        }

    def model(self, state: str) -> Model:
        if state not in self._live:
            self._live.clear()
            self._live[state] = self._load() if state == self.source.digest else snapshot.restore(state, self._lease)
        return self._live[state]

    def take(self, state: str) -> Model:
        """For work that changes the model, and may fail halfway."""
        self.model(state)
        return self._live.pop(state)

    def keep(self, state: str, model: Model) -> None:
        self._live = {state: model}

    def files(self, state: str) -> ModelFiles:
        if state not in self._saved:
            self._saved.clear()
            self._saved[state] = self._write(self.model(state), "result")
        return self._saved[state]

    def original_files(self) -> ModelFiles:
        """Its external data, if any, in one file that is named by its content, like a result's."""
        if self.source.data_files:
            return self._write(self._load(), "original")
        return ModelFiles(self.source.model, [], self._lease.path(self.source.model))

    def new_folder(self, name: str) -> Path:
        shutil.rmtree(folder := self._lease.scratch / name, ignore_errors=True)
        folder.mkdir()
        return folder

    def _load(self) -> Model:
        return load(self._lease.path(self.source.model), self._data_files())

    def _write(self, model: Model, folder_name: str) -> ModelFiles:
        path = self.new_folder(folder_name) / self._job.file_name
        return save(model, path, has_fixed_data_name=self._job.has_fixed_data_name)

    def _samples(self) -> dict[str, Path]:
        """Of one that was not fetched, only the name is used."""
        digests = self.source.samples
        files = {name: self._lease.path(digest) if digest else Path(os.devnull) for name, digest in digests.items()}
        return NamedSamples(files) if self._job.config.samples else files

    def _data_files(self) -> dict[str, Path]:
        return {name: self._lease.path(digest) for name, digest in self.source.data_files.items()}
