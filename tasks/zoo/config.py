"""zoosmith.toml: the zoos, and the options for all models, for each zoo and for the models that match a glob."""

import difflib
import tomllib
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self
from unicodedata import normalize

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo

from zoosmith.infra.errors import UsageError
from zoosmith.infra.storage import absolute_address

FILE_NAME = "zoosmith.toml"
NOT_IN_RESULTS = frozenset({"measure_latency", "samples"})
"""The options of a run that only say how its results are tested."""


def _address(text: str, info: ValidationInfo) -> str:
    try:
        return absolute_address(text, info.context or Path())
    except UsageError as error:
        raise ValueError(error) from None


def _library(text: str, info: ValidationInfo) -> str:
    if not Path(path := _address(text, info)).is_file():
        raise ValueError(f"there is no file {path}")
    return path


def _equal_dims(text: str) -> str:
    names = [name.strip() for name in text.split("=")]
    if not all(names):
        raise ValueError(f"{text!r} is not a dimension's name, or several joined by =")
    return "=".join(names)


_Address = Annotated[str, Field(min_length=1), AfterValidator(_address)]
_Size = Annotated[int, Field(gt=0, strict=True)]
_EqualDims = Annotated[str, AfterValidator(_equal_dims)]


class Overrides(BaseModel):
    """Options for one run, on top of those in zoosmith.toml."""

    model_config = ConfigDict(extra="forbid", frozen=True, title="Options")

    target: Literal["portable", "ort-cpu"] | None = Field(
        default=None, description="Standard ONNX operators only (portable), or tuned for ONNX Runtime on this CPU."
    )
    opset: _Size | None = Field(default=None, description="Upgrade each model to this opset.")
    skip: list[str] = Field(default=[], description="Passes and rules to leave out.")
    enable: list[str] = Field(default=[], description="Rules to use that are off by default.")
    input_shapes: dict[str, list[Annotated[int, Field(ge=0, strict=True)]]] = Field(
        default={}, description="Shapes to pin, by the input's name."
    )
    equal_dims: list[_EqualDims] = Field(
        default=[],
        description="Input dimensions that are always equal: their shared name, or names or INPUT:AXIS joined by =.",
    )
    samples: _Address | None = Field(
        default=None, description="A folder of sample inputs, in any store. By default, those beside each model."
    )
    threads: Annotated[_Size, Field(le=1024)] | None = Field(
        default=None, description="The threads that models are served with, for tuning and timing. By default, one."
    )
    tuning_seconds: Annotated[int, Field(ge=0, le=86400, strict=True)] | None = Field(
        default=None, description="The time budget of ort-cpu for each model. By default, a minute."
    )
    verify: bool = Field(default=True, description="If off, results are published without being verified.")
    measure_latency: bool = Field(default=True, description="If off, results are not timed against their originals.")

    @property
    def given(self) -> dict[str, Any]:
        """Those that change what is published."""
        return self.model_dump(exclude_defaults=True, exclude=set(NOT_IN_RESULTS))

    def without_defaults(self) -> "Overrides":
        """A form sends every field, set or not."""
        return Overrides(**self.model_dump(exclude_defaults=True))


class ModelConfig(Overrides):
    """All that can be said of one model."""

    tolerance: Annotated[float, Field(ge=0, lt=1, strict=True)] | None = None
    sizes: dict[str, Annotated[list[_Size], Field(min_length=1)]] = {}
    custom_op_libraries: list[Annotated[str, AfterValidator(_library)]] = []
    plugins: list[str] = []

    def dump_for_records(self, names: Iterable[str] | None = None) -> dict[str, Any]:
        """For what outlasts a release. Older records lack the newer options, so those are left out unless set."""
        unset = {name for name in ("equal_dims", "samples", "plugins") if not getattr(self, name)}
        return self.model_dump(include=None if names is None else set(names), exclude={"measure_latency", *unset})

    def under(self, layer: Overrides) -> Self:
        """What the layer sets wins. Lists and tables are joined."""
        update: dict[str, Any] = {}
        for name in layer.model_fields_set & ModelConfig.model_fields.keys():
            old, new = getattr(self, name), getattr(layer, name)
            if isinstance(new, list):
                new = list(dict.fromkeys(old + new))
            update[name] = old | new if isinstance(new, dict) else new
        return self.model_copy(update=update)


class Section(ModelConfig):
    exclude: list[str] = []
    models: dict[str, ModelConfig] = {}


class ZooConfig(Section):
    source: _Address
    destination: _Address | None = None
    schedule: str = "0 2 * * *"
    """In cron's five fields, or empty for none."""
    timezone: str = "UTC"


class Config(Section):
    zoos: dict[str, ZooConfig] = {}

    @classmethod
    def read(cls, path: Path | None = None) -> Self:
        """Without a path, the working directory's file if there is one."""
        if path is None:
            return cls.read(Path(FILE_NAME)) if Path(FILE_NAME).exists() else cls()
        try:
            return cls.model_validate(tomllib.loads(path.read_text("utf-8-sig")), context=path.parent)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise UsageError(f"{path} is not in UTF-8, as TOML has to be; save it in that encoding") from None
        except tomllib.TOMLDecodeError as error:
            raise UsageError(f"{path} is not valid TOML: {error}") from None
        except ValidationError as error:
            raise UsageError(f"{path}: {_explain(error)}") from None

    def for_model(self, zoo: ZooConfig | None, name: str) -> ModelConfig:
        config = ModelConfig()
        for section in filter(None, (self, zoo)):
            for layer in (section, *(layer for glob, layer in section.models.items() if matches(name, glob))):
                config = config.under(layer)
        return config

    def for_file(self, file: Path, base: Path) -> ModelConfig:
        """A file in a zoo's folder is a model of that zoo. Any other goes by its path from `base`, or by its name."""
        file, base = file.parent.resolve() / file.name, base.resolve()
        zoos = [zoo for zoo in self.zoos.values() if file.is_relative_to(zoo.source)]
        if len(zoos) == 1:
            return self.for_model(zoos[0], file.relative_to(zoos[0].source).as_posix())
        return self.for_model(None, file.relative_to(base if file.is_relative_to(base) else file.parent).as_posix())

    def excludes(self, zoo: ZooConfig | None, name: str) -> bool:
        return any(matches(name, glob) for section in filter(None, (self, zoo)) for glob in section.exclude)

    def layers(self) -> Iterator[tuple[str, ModelConfig]]:
        """Each table that can hold options, with the start of its keys."""
        sections: dict[tuple[str, ...], Section] = {(): self}
        sections |= {("zoos", name): zoo for name, zoo in self.zoos.items()}
        for key, section in sections.items():
            yield dotted((*key, "")), section
            yield from ((dotted((*key, "models", glob, "")), layer) for glob, layer in section.models.items())


def matches(name: str, glob: str) -> bool:
    """A glob matches a model's path or one of its folders. `*` crosses slashes, and `**/` may stand for nothing."""
    path = PurePosixPath(normalize("NFC", name))
    glob = normalize("NFC", glob).replace("\\", "/").removeprefix("./").strip("/")
    spellings = {glob, glob.replace("**/", "")}
    return any(str(part) == g or fnmatchcase(str(part), g) for part in (path, *path.parents[:-1]) for g in spellings)


def _explain(error: ValidationError) -> str:
    first = min(error.errors(), key=lambda each: each["type"] == "missing")  # a misspelt key is also a missing one
    cause = first["msg"].removeprefix("Value error, ")
    if first["type"] == "extra_forbidden":
        key, known = str(first["loc"][-1]), Config.model_fields.keys() | ZooConfig.model_fields.keys()
        near = difflib.get_close_matches(key.lower(), known, 1)
        cause = "this key does not belong here" if key in known else "there is no such key"
        cause += f"; did you mean {near[0]}?" if near and key not in known else ""
    elif first["type"] == "model_type":
        cause = "this should be a table"
    elif first["type"] not in ("missing", "value_error"):
        cause += f", not {first['input']!r}"
    return f"{dotted(first['loc'])}: {cause[0].lower()}{cause[1:]}"


def dotted(key: Iterable[str | int]) -> str:
    parts = [str(part) for part in key if isinstance(part, str)]
    return ".".join(part if not part or part.replace("-", "_").isidentifier() else f'"{part}"' for part in parts)
