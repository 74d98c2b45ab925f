"""What a run is asked to do, as the configuration completes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from zoosmith.infra.errors import UsageError
from zoosmith.infra.settings import Settings
from zoosmith.infra.storage import absolute_address
from zoosmith.optimizer.errors import ModelError
from zoosmith.tasks.zoo.config import FILE_NAME, Config, ModelConfig, Overrides, ZooConfig, matches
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

    @classmethod
    def of(
        cls, zoo: str, out: str | None, only: Sequence[str], overrides: Overrides, replace: bool, settings: Settings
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
        given = overrides.without_defaults()
        return cls(source, destination, names[0] if names else None, config, given, only, replace)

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
        config = self.config.for_model(self.zoo, name).under(overrides)
        sets = {name: sorted(getattr(config, name)) for name in ("skip", "enable", "equal_dims")}
        return config.model_copy(update={"target": config.target or "portable", **sets})


def check_rule_names(config: Config, overrides: Overrides) -> None:
    """This imports the passes, so only if any is named."""
    for where, layer in _layers(config, overrides):
        if layer.skip or layer.enable:
            from zoosmith.optimizer.driver.pipeline import Pipeline

            pipeline = Pipeline.of([name for _, each in config.layers() for name in each.plugins])
            for key, check in (("skip", pipeline.check_skip), ("enable", pipeline.check_enable)):
                try:
                    check(frozenset(getattr(layer, key)))
                except ModelError as error:
                    raise UsageError(f"{where}{key}: {error}") from None


def check_opsets(config: Config, overrides: Overrides) -> None:
    """This loads ONNX Runtime, so only for an opset that it might lack."""
    for where, layer in _layers(config, overrides):
        if layer.opset and layer.opset > _OPSET_OF_ANY_RUNTIME:
            from zoosmith.optimizer.passes.upgrade_opset.support import newest_opset

            if layer.opset > (newest := newest_opset()):
                raise UsageError(f"{where}opset {layer.opset} is too high: ONNX Runtime runs up to opset {newest}")


def _layers(config: Config, overrides: Overrides) -> list[tuple[str, Overrides]]:
    return [*((f"{FILE_NAME}: {key}", layer) for key, layer in config.layers()), ("", overrides)]
