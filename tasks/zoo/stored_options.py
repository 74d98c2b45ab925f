"""The options that a zoo filled a destination with, to which its later runs are held."""

import io
import json

from pydantic import ValidationError

from zoosmith.infra.errors import UsageError
from zoosmith.infra.storage import WritableStore
from zoosmith.tasks.zoo.option_models import NOT_IN_RESULTS, Overrides
from zoosmith.tasks.zoo.ownership import REMEDY, owner_section
from zoosmith.tasks.zoo.request import Request


def options_file(source: str) -> str:
    """In a destination that this zoo filled with options of the run's own, and not just those of the configuration."""
    return f".zoosmith-options.{owner_section(source)['zoo']}.json"


def read_stored_options(destination: WritableStore, source: str) -> Overrides:
    try:
        return Overrides.model_validate_json(destination.read(options_file(source)) or b"{}")
    except ValidationError:
        raise UsageError(f"{destination.address}/{options_file(source)} is damaged; delete it") from None


def write_stored_options(destination: WritableStore, source: str, overrides: Overrides) -> None:
    if overrides.given:
        destination.write(options_file(source), io.BytesIO(json.dumps(overrides.given).encode()))
    else:
        destination.delete(options_file(source))


def check_same_options(request: Request, stored_options: Overrides, name: str) -> None:
    """Turning verification back on is no other option."""
    if stored_options.given != request.overrides.given:
        old, new = (
            request.config_of(name, each).model_dump(exclude=set(NOT_IN_RESULTS))
            for each in (stored_options, request.overrides)
        )
        if other := [key for key in new if new[key] != old[key] and (key, new[key]) != ("verify", True)]:
            differences = ", ".join(f"{key} = {json.dumps(old[key])}" for key in other)
            raise UsageError(f"{request.destination} holds results made with other options ({differences}); {REMEDY}")
