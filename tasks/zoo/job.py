"""What the tasks hand to one another: names and digests, never models."""

import time
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, ConfigDict

from zoosmith.infra.cache import digest_of_file, key_of
from zoosmith.infra.history.records import ModelRecord
from zoosmith.optimizer.options import Checks, Options
from zoosmith.tasks.zoo.config import ModelConfig

Versions = dict[str, str | None]
"""Of files in storage, by name. A sample in a folder of its own goes by its whole address."""


def options_of(config: ModelConfig) -> Options:
    shapes = {name: tuple(shape) for name, shape in config.input_shapes.items()}
    return Options(
        target=config.target or "portable",
        opset=config.opset,
        skip=frozenset(config.skip),
        enable=frozenset(config.enable),
        input_shapes=shapes,
        plugins=tuple(config.plugins),
        equal_dims=frozenset(config.equal_dims),
        **config.model_dump(include={"threads", "tuning_seconds"}, exclude_none=True),
    )


def checks_of(config: ModelConfig) -> Checks:
    sizes = {name: tuple(each) for name, each in config.sizes.items()}
    return Checks(config.tolerance, sizes, tuple(config.custom_op_libraries))


class Job(BaseModel):
    """One model of a zoo, and where its result goes."""

    model_config = ConfigDict(frozen=True)

    source: str
    destination: str
    name: str
    samples: list[str]
    """As paths below the folder that the configuration names, or else below the model's."""
    config: ModelConfig
    takes_over: bool = False
    """It may replace the result of another zoo."""

    @property
    def file_name(self) -> str:
        return self.name.rpartition("/")[2]

    def beside(self, path: str) -> str:
        return self.name.removesuffix(self.file_name) + str(PurePosixPath(path))

    @property
    def options(self) -> Options:
        return options_of(self.config)

    @property
    def checks(self) -> Checks:
        return checks_of(self.config)

    @property
    def library_digests(self) -> list[str]:
        return [digest_of_file(Path(library)) for library in self.config.custom_op_libraries]


@dataclass(frozen=True)
class FetchedModel:
    """A model as it was fetched. Each file is a blob's digest."""

    model: str
    data_files: dict[str, str]
    samples: dict[str, str]
    """One that is misnamed is not fetched, and has an empty digest."""
    bytes: int
    """Without the samples."""
    versions: Versions

    @property
    def digest(self) -> str:
        return key_of(self.model, self.data_files)


@dataclass(frozen=True)
class SavedModel:
    """A state of the model, written out as files."""

    digest: str
    bytes: int


@dataclass(frozen=True)
class Published:
    """A model in the destination."""

    digest: str
    origin: str
    """Equal for models that can stand in for one another."""
    versions: Versions
    """Of all its files."""


@dataclass(frozen=True)
class JobResult:
    """What came of a job, and on what that depended."""

    outcome: ModelRecord
    code: str = ""
    """Empty if the job should be tried again next time, whatever has changed."""
    source_versions: Versions = field(default_factory=dict)
    published_versions: Versions = field(default_factory=dict)
    is_untimed: bool = False
    """It was published without the comparison of latencies that is the default."""
    issued: float = field(default_factory=time.time)
