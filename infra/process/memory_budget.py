"""Shares a machine's memory among the models of a run."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class MemoryBudget:
    def __init__(self) -> None:
        self._reserved = 0
        self._freed = threading.Condition()

    @contextmanager
    def reserve(self, wanted: int, total: int) -> Iterator[None]:
        """Wait until enough memory is free. A request larger than the whole budget runs alone."""
        with self._freed:
            self._freed.wait_for(lambda: not self._reserved or self._reserved + wanted <= total)
            self._reserved += wanted
        try:
            yield
        finally:
            with self._freed:
                self._reserved -= wanted
                self._freed.notify_all()
