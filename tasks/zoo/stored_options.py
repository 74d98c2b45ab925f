"""The options that a zoo filled a destination with. A run with others does not overwrite those results."""

import io
import json
from dataclasses import dataclass, field
from typing import Any, Self

from zoosmith.infra.cache import key_of
from zoosmith.infra.errors import UsageError
from zoosmith.infra.storage import WritableStore
from zoosmith.tasks.zoo.option_models import NOT_IN_RESULTS, Overrides
from zoosmith.tasks.zoo.ownership import REMEDY, owner_section
from zoosmith.tasks.zoo.request import Request


@dataclass(frozen=True)
class StoredOptions:
    overrides: Overrides = field(default_factory=Overrides)
    plugins_digest: str | None = None
    """Of the names of the plugins given in Python. A file in a destination may not name code."""

    @classmethod
    def of(cls, request: Request) -> Self:
        plugins = request.code.get("plugins")
        return cls(request.overrides, key_of(list(plugins)) if plugins else None)

    @property
    def given(self) -> dict[str, Any]:
        return self.overrides.given | ({"plugins_digest": self.plugins_digest} if self.plugins_digest else {})


def options_file(source: str) -> str:
    """In a destination that this zoo filled with options of the run's own, and not just those of the configuration."""
    return f".zoosmith-options.{owner_section(source)['zoo']}.json"


def read_stored_options(destination: WritableStore, source: str) -> StoredOptions:
    try:
        given = json.loads(destination.read(options_file(source)) or b"{}")
        digest = given.pop("plugins_digest", None)
        return StoredOptions(Overrides.model_validate(given), digest)
    except (ValueError, TypeError, AttributeError):
        raise UsageError(f"{destination.address}/{options_file(source)} is damaged; delete it") from None


def write_stored_options(destination: WritableStore, source: str, options: StoredOptions) -> None:
    if options.given:
        destination.write(options_file(source), io.BytesIO(json.dumps(options.given).encode()))
    else:
        destination.delete(options_file(source))


def check_same_options(request: Request, stored: StoredOptions, name: str) -> None:
    """Turning verification back on is no other option."""
    if stored.plugins_digest != StoredOptions.of(request).plugins_digest:
        raise UsageError(f"{request.destination} holds results made with other plugins; {REMEDY}")
    if stored.overrides.given != request.overrides.given:
        old, new = (
            request.config_of(name, each).model_dump(exclude=set(NOT_IN_RESULTS))
            for each in (stored.overrides, request.overrides)
        )
        if other := [key for key in new if new[key] != old[key] and (key, new[key]) != ("verify", True)]:
            differences = ", ".join(
                f"no {key}" if old[key] is None else f"{key} = {json.dumps(old[key])}" for key in other
            )
            raise UsageError(f"{request.destination} holds results made with other options ({differences}); {REMEDY}")
