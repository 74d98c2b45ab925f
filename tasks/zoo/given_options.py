"""Check the options that a user gives, wherever that is. Needs no pydantic."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoosmith.infra.errors import OptionError, UsageError
from zoosmith.optimizer import option_kinds as kinds
from zoosmith.optimizer.options import OPTIONS, Command


def check_keywords(given: Mapping[str, object], command: Command) -> dict[str, Any]:
    """None stands for an option that is not given."""
    checked = {}
    for name, value in given.items():
        if name not in OPTIONS:
            from difflib import get_close_matches

            known = [each for each, option in OPTIONS.items() if command in option.commands]
            near = get_close_matches(name.lower(), known, 1)
            hint = f"did you mean {near[0]}?" if near else f"those of {command} are {', '.join(known)}"
            raise OptionError(name, f"there is no such option; {hint}")
        if command not in (commands := OPTIONS[name].commands):
            raise OptionError(
                name, f"this is an option of {' and '.join(commands)} and of zoosmith.toml, not of {command}"
            )
        try:
            if value is not None:
                checked[name] = check_value(OPTIONS[name].kind, value, Path())
        except ValueError as error:
            raise OptionError(name, str(error)) from None
    return checked


def check_value(kind: kinds.Kind, value: object, base: Path) -> Any:
    """Relative paths start at `base`. Raises a ValueError."""
    return _with_absolute_paths(kind, kind.check(value), base)


def _with_absolute_paths(kind: kinds.Kind, value: Any, base: Path) -> Any:
    if isinstance(kind, kinds.ListOf):
        return [_with_absolute_paths(kind.item, each, base) for each in value]
    if not isinstance(kind, kinds.Address):
        return value
    from zoosmith.infra.storage import absolute_address

    try:
        address = absolute_address(value, base)
    except UsageError as error:
        raise ValueError(error) from None
    if isinstance(kind, kinds.File) and not Path(address).is_file():
        raise ValueError(f"there is no file {address}")
    return address
