"""How our processes import."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collecting() -> Iterator[None]:
    """Importing Prefect makes millions of objects and no garbage, so the collector would only waste its time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def use_import_path(folders: list[str]) -> None:
    """For a child that has to find the modules that its parent finds, such as those beside a script."""
    sys.path[:] = folders
