"""What zoosmith.toml says of one model file. Reading it takes pydantic, so that is imported only if there is one."""

import os
from pathlib import Path

from zoosmith.cli.options import as_overrides
from zoosmith.optimizer.options import Checks, Options


def as_configured(
    source: Path, options: Options, no_verify: bool, checks: Checks, samples: str | None
) -> tuple[Options, bool, Checks, str | None]:
    """The command line's options, on top of the file's."""
    if not (os.environ.get("ZOOSMITH_CONFIG") or os.path.exists("zoosmith.toml")):
        return options, no_verify, checks, samples
    from zoosmith.infra.settings import Settings
    from zoosmith.tasks.zoo.config import Config
    from zoosmith.tasks.zoo.job import checks_of, options_of
    from zoosmith.tasks.zoo.request import check_rule_names

    file, overrides = Settings.read().config, as_overrides(options, no_verify, samples)
    whole = Config.read(file)
    check_rule_names(whole, overrides)
    config = whole.for_file(source, file.parent if file else Path()).under(overrides)
    theirs = checks_of(config)
    libraries = (*theirs.custom_op_libraries, *map(os.path.realpath, checks.custom_op_libraries))
    checks = Checks(
        tolerance=theirs.tolerance if checks.tolerance is None else checks.tolerance,
        sizes={**theirs.sizes, **checks.sizes},
        custom_op_libraries=tuple(dict.fromkeys(libraries)),
    )
    return options_of(config), not config.verify, checks, config.samples
