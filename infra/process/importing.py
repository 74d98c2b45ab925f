"""How our processes import."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_YOUNG_OBJECTS = 50_000

_added: set[str] = set()


@contextmanager
def without_collecting() -> Iterator[None]:
    """Importing Prefect makes millions of objects and no garbage, so the collector would only waste its time."""
    gc.disable()
    try:
        yield
    finally:
        resume_collecting()


def resume_collecting() -> None:
    """Of what is made from now on, and seldom: most of a task's objects are gone before the collector sees them."""
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    gc.enable()


def add_import_folder(folder: str) -> None:
    """It comes last, so that its files hide no installed module."""
    if folder not in sys.path:
        sys.path.append(folder)
        _added.add(folder)


@contextmanager
def import_folders_restored() -> Iterator[None]:
    """Takes out only what `add_import_folder` put in meanwhile."""
    before = set(sys.path)
    try:
        yield
    finally:
        for folder in _added.intersection(sys.path) - before:
            sys.path.remove(folder)


def use_import_path(folders: list[str]) -> None:
    """For a child that has to find the modules that its parent finds, such as those beside a script."""
    sys.path[:] = folders
