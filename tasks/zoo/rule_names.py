"""Check the names in `skip` and `enable`, which plugins add to. This imports the passes, so only if any is named."""

from collections.abc import Mapping, Sequence
from typing import Any

from zoosmith.infra.errors import OptionError
from zoosmith.optimizer.errors import ModelError


def check_rule_names(options: Mapping[str, Any], plugin_sets: Sequence[Sequence[str]]) -> None:
    """Each name has to be right with one of these sets of plugins, as the models of a zoo may have different ones."""
    for key in ("skip", "enable"):
        for name in options.get(key, ()):
            problem = None
            for plugins in plugin_sets:
                if not (problem := _problem(key, name, plugins)):
                    break
            if problem:
                raise OptionError(key, problem)


def _problem(key: str, name: str, plugins: Sequence[str]) -> str | None:
    from zoosmith.optimizer.driver.pipeline import Pipeline

    pipeline = Pipeline.of(tuple(plugins))
    try:
        (pipeline.check_skip if key == "skip" else pipeline.check_enable)(frozenset({name}))
    except ModelError as error:
        return str(error)
    return None
