"""What a run is asked to do, as the configuration completes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from zoosmith.infra.errors import UsageError
from zoosmith.infra.settings import Settings
from zoosmith.infra.storage import absolute_address
from zoosmith.tasks.zoo.config import FILE_NAME, Config, ZooConfig, matches
from zoosmith.tasks.zoo.option_checks import check_rule_names
from zoosmith.tasks.zoo.option_models import ModelConfig, Overrides
from zoosmith.tasks.zoo.ownership import REMEDY

_OPSET_OF_ANY_RUNTIME = 21


@dataclass(frozen=True)
class Request:
    source: str
    destination: str
    zoo_name: str | None
    config: Config
    overrides: Overrides
    only: Sequence[str]
    """Globs. With none, the whole zoo."""
    replace: bool
    code: Mapping[str, Any]
    """The options that name code, from a caller in Python. They are never part of `overrides`, which others can set."""

    @classmethod
    def of(
        cls,
        zoo: str,
        out: str | None,
        only: Sequence[str],
        overrides: Overrides,
        replace: bool,
        settings: Settings,
        code: Mapping[str, Any] = {},
    ) -> Self:
        """`zoo` is a name in the configuration, or an address, which may be that of a configured zoo too."""
        config = Config.read(settings.config)
        settings.check_cluster()
        destination = absolute_address(out) if out else None
        if zoo in config.zoos:
            source, names = config.zoos[zoo].source, [zoo]
        else:
            source = absolute_address(zoo)
            names = [name for name, each in config.zoos.items() if each.source == source]
            names = [name for name in names if destination == config.zoos[name].destination] or names
        if len(names) > 1:
            raise UsageError(f"{source} is the source of the zoos {' and '.join(names)}; give one of those names")
        destination = destination or (config.zoos[names[0]].destination if names else None)
        if destination is None:
            raise UsageError(f"say where the results go, with --out or with the zoo's destination in {FILE_NAME}")
        if destination == source:
            raise UsageError("the destination is the zoo itself, and sources are never overwritten")
        owners = {each.source: name for name, each in config.zoos.items() if each.destination == destination}
        if (other := next((name for its, name in owners.items() if its != source), None)) and not replace:
            raise UsageError(f"{destination} is the destination of the zoo {other}; {REMEDY}")
        return cls(source, destination, names[0] if names else None, config, overrides, only, replace, code)

    @property
    def zoo(self) -> ZooConfig | None:
        return None if self.zoo_name is None else self.config.zoos[self.zoo_name]

    @property
    def owns_destination(self) -> bool:
        """The configuration gives it to this zoo."""
        return self.zoo is not None and self.zoo.destination == self.destination

    def covers(self, name: str) -> bool:
        return not self.only or any(matches(name, glob) for glob in self.only)

    def selects(self, name: str) -> bool:
        return self.covers(name) and not self.config.excludes(self.zoo, name)

    def config_of(self, name: str, overrides: Overrides) -> ModelConfig:
        return self.config.for_model(self.zoo, name).under({**overrides.explicit, **self.code}).normalized()

    def check_options(self) -> None:
        """For the mistakes that it takes the passes to find."""
        plugins = self.code.get("plugins", ())
        self.config.check_rule_names(plugins)
        plugin_sets = self.config.plugin_sets(plugins)
        check_rule_names(self.overrides.explicit, plugin_sets)
        check_opsets(self.config, self.overrides)


def check_opsets(config: Config, overrides: Overrides) -> None:
    """This loads ONNX Runtime, so only for an opset that it might lack."""
    opsets = {f"{FILE_NAME}: {key}": layer.opset for key, layer in config.layers()} | {"": overrides.opset}
    for where, opset in opsets.items():
        if opset and opset > _OPSET_OF_ANY_RUNTIME:
            from zoosmith.optimizer.passes.upgrade_opset.support import newest_opset

            if opset > (newest := newest_opset()):
                raise UsageError(f"{where}opset {opset} is too high: ONNX Runtime runs up to opset {newest}")
