"""The options that a destination was filled with, to which later runs are held."""

import io
import json

from pydantic import ValidationError

from infra.config import Overrides
from infra.errors import UsageError
from infra.storage import WritableStore
from tasks.ownership import REMEDY
from tasks.request import Request

OPTIONS_FILE = ".zoosmith-options.json"
"""In a destination that was filled with options of the run's own, and not just those of the configuration."""


def read_standing(destination: WritableStore) -> Overrides:
    try:
        return Overrides.model_validate_json(destination.read(OPTIONS_FILE) or b"{}")
    except ValidationError:
        raise UsageError(f"{destination.address}/{OPTIONS_FILE} is damaged; delete it") from None


def write_standing(destination: WritableStore, overrides: Overrides) -> None:
    if overrides.given:
        destination.write(OPTIONS_FILE, io.BytesIO(json.dumps(overrides.given).encode()))
    else:
        destination.delete(OPTIONS_FILE)


def check_same_options(request: Request, standing: Overrides, name: str) -> None:
    """Turning verification back on is no other option."""
    if standing.given != request.overrides.given:
        old, new = (
            request.config_of(name, each).model_dump(exclude={"measure_latency"})
            for each in (standing, request.overrides)
        )
        if other := [key for key in new if new[key] != old[key] and (key, new[key]) != ("verify", True)]:
            differences = ", ".join(f"{key} = {json.dumps(old[key])}" for key in other)
            raise UsageError(f"{request.destination} holds results made with other options ({differences}); {REMEDY}")
