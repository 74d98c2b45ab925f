"""What the three functions have in common."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from zoosmith.errors import ZoosmithError
from zoosmith.infra.errors import UsageError
from zoosmith.infra.process.importing import import_folders_restored
from zoosmith.infra.redaction import redact_urls

StrPath = str | os.PathLike[str]
Progress = Callable[[str], None]
"""Is told in a few words what is being done."""

_SET_ON_IMPORT = ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY")
"""We set these for libraries that read them once, as they load."""


@contextmanager
def library_call() -> Iterator[None]:
    """Errors are our own and hold no password, and the environment and sys.path end as they began."""
    unset = [name for name in _SET_ON_IMPORT if name not in os.environ]
    try:
        with import_folders_restored():
            yield
    except ZoosmithError as error:
        error.args = tuple(redact_urls(each) if isinstance(each, str) else each for each in error.args)
        raise
    except OSError as error:
        raise ZoosmithError(f"{error.filename or 'a file'}: {error.strerror or error}") from error
    finally:
        for name in unset:
            os.environ.pop(name, None)


def path_text(path: object, argument: str) -> str:
    if not isinstance(path, (str, os.PathLike)):
        raise UsageError(f"{argument} should be a path, not {type(path).__name__}")
    if not (text := os.fsdecode(path)):  # as from a variable that is not set
        raise UsageError(f"{argument} is empty")
    return text
