"""zoosmith.toml: the zoos, and the options for all models, for each zoo and for the models that match a glob."""

import difflib
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Annotated, Self
from unicodedata import normalize

from pydantic import Field, ValidationError

from zoosmith.infra.errors import OptionError, UsageError
from zoosmith.infra.process.importing import add_import_folder
from zoosmith.optimizer.option_kinds import Address
from zoosmith.tasks.zoo.option_checks import check_rule_names
from zoosmith.tasks.zoo.option_models import ModelConfig, checked_as

FILE_NAME = "zoosmith.toml"

_Address = Annotated[str, checked_as(Address())]


class Section(ModelConfig):
    exclude: list[str] = Field(default=[])
    models: dict[str, ModelConfig] = Field(default={})


class ZooConfig(Section):
    source: _Address
    destination: _Address | None = None
    schedule: str = "0 2 * * *"
    """In cron's five fields, or empty for none."""
    timezone: str = "UTC"


class Config(Section):
    zoos: dict[str, ZooConfig] = Field(default={})

    @classmethod
    def read(cls, path: Path | None = None) -> Self:
        """Without a path, the working directory's file if there is one. Its plugins may lie beside it."""
        if path is None:
            return cls.read(Path(FILE_NAME)) if Path(FILE_NAME).exists() else cls()
        try:
            config = cls.model_validate(tomllib.loads(path.read_text("utf-8-sig")), context=path.parent)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise UsageError(f"{path} is not in UTF-8, as TOML has to be; save it in that encoding") from None
        except tomllib.TOMLDecodeError as error:
            raise UsageError(f"{path} is not valid TOML: {error}") from None
        except ValidationError as error:
            raise UsageError(f"{path}: {_explain(error)}") from None
        if any(layer.plugins for _, layer in config.layers()):
            add_import_folder(str(path.parent.resolve()))
        return config

    def for_model(self, zoo: ZooConfig | None, name: str) -> ModelConfig:
        config = ModelConfig()
        for section in filter(None, (self, zoo)):
            for layer in (section, *(layer for glob, layer in section.models.items() if matches(name, glob))):
                config = config.under(layer.explicit)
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

    def plugin_sets(self, added: Sequence[str]) -> list[tuple[str, ...]]:
        """The plugins of each table, with those that a caller has `added`."""
        return list(dict.fromkeys((*self.plugins, *layer.plugins, *added) for _, layer in self.layers()))

    def check_rule_names(self, added_plugins: Sequence[str] = ()) -> None:
        plugin_sets = self.plugin_sets(added_plugins)
        for key, layer in self.layers():
            try:
                check_rule_names(layer.explicit, plugin_sets)
            except OptionError as error:
                raise UsageError(f"{FILE_NAME}: {key}{error}") from None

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
