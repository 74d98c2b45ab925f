"""Pauses the other runs that share a home while one of them times a model."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from zoosmith.infra.process.locks import is_locked, locked


class BenchmarkLock:
    """Shared for ordinary work, exclusive for timing. A second lock prevents starvation of exclusive waiters."""

    def __init__(self, home: Path) -> None:
        # Older releases may share this home, so the folders keep their names.
        self._queue, self._work = home / "locks" / "door", home / "locks" / "room"
        for lock in (self._queue, self._work):
            lock.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def shared(self) -> Iterator[None]:
        with ExitStack() as stack:
            with locked(self._queue, shared=True):
                stack.enter_context(locked(self._work, shared=True))
            yield

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with locked(self._queue), locked(self._work):
            yield

    @property
    def is_wanted(self) -> bool:
        return is_locked(self._queue)
