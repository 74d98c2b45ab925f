"""Sharing one machine: its memory among the models of a run, and its quiet and a roll among the runs of one home."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from infra.locks import is_locked, locked


class MemoryBudget:
    def __init__(self) -> None:
        self._reserved = 0
        self._freed = threading.Condition()

    @contextmanager
    def reserve(self, wanted: int, total: int) -> Iterator[None]:
        """Wait until there is room. Whatever is larger than the whole budget runs alone."""
        with self._freed:
            self._freed.wait_for(lambda: not self._reserved or self._reserved + wanted <= total)
            self._reserved += wanted
        try:
            yield
        finally:
            with self._freed:
                self._reserved -= wanted
                self._freed.notify_all()


class Floor:
    """Many may work on it at once, or one alone. Whoever wants it alone holds the door, so nobody else comes in."""

    def __init__(self, home: Path) -> None:
        self._door, self._room = home / "locks" / "door", home / "locks" / "room"
        for lock in (self._door, self._room):
            lock.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def together(self) -> Iterator[None]:
        with ExitStack() as stack:
            with locked(self._door, shared=True):
                stack.enter_context(locked(self._room, shared=True))
            yield

    @contextmanager
    def alone(self) -> Iterator[None]:
        with locked(self._door), locked(self._room):
            yield

    @property
    def is_wanted(self) -> bool:
        return is_locked(self._door)


class Roll:
    """Who is at work. Each holds a lock in its own name, so a name without one is of a process that was killed."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "locks" / "runs"
        self._folder.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def present(self, name: str) -> Iterator[None]:
        with ExitStack() as stack:
            with locked(self._folder):
                (self._folder / name).touch()
                stack.enter_context(locked(self._folder / name))
            stack.callback(self.strike, name)
            yield

    def missing(self) -> list[str]:
        with locked(self._folder):
            return [entry.name for entry in self._folder.iterdir() if not is_locked(entry)]

    def strike(self, name: str) -> None:
        with locked(self._folder):
            (self._folder / name).unlink(missing_ok=True)
