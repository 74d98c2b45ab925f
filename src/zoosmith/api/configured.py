"""What zoosmith.toml says of one model. Reading it takes pydantic, so that is imported only if there is one."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def with_configuration(given: Mapping[str, Any], file: Path | None) -> Mapping[str, Any]:
    """The given options, on top of those for this file. A model without a file gets those at the top."""
    if not (os.environ.get("ZOOSMITH_CONFIG") or os.path.exists("zoosmith.toml")):
        return given
    from zoosmith.infra.settings import Settings
    from zoosmith.tasks.zoo.config import Config
    from zoosmith.tasks.zoo.option_models import ModelConfig

    path = Settings.read().config
    config = Config.read(path)
    config.check_rule_names(given.get("plugins", ()))
    theirs = config.for_file(file, path.parent if path else Path()) if file else ModelConfig().under(config.explicit)
    return dict(theirs.under(given))
