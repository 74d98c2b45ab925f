"""The plugins that `passes` and `explain` know of."""

import os


def configured_plugins() -> tuple[str, ...]:
    """All that zoosmith.toml names. Reading it takes pydantic, so that is imported only if there is one."""
    if not (os.environ.get("ZOOSMITH_CONFIG") or os.path.exists("zoosmith.toml")):
        return ()
    from zoosmith.infra.settings import Settings
    from zoosmith.tasks.zoo.config import Config

    return tuple(name for _, layer in Config.read(Settings.read().config).layers() for name in layer.plugins)
