"""The runs of one home that are going on."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from zoosmith.infra.process.locks import is_locked, locked


class RunRegistry:
    """Each run holds a lock in its own name, so a name without one is of a process that was killed."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "locks" / "runs"
        self._folder.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def registered(self, name: str) -> Iterator[None]:
        with ExitStack() as stack:
            with locked(self._folder):
                (self._folder / name).touch()
                stack.enter_context(locked(self._folder / name))
            stack.callback(self.remove, name)
            yield

    def killed(self) -> list[str]:
        with locked(self._folder):
            return [entry.name for entry in self._folder.iterdir() if not is_locked(entry)]

    def remove(self, name: str) -> None:
        with locked(self._folder):
            (self._folder / name).unlink(missing_ok=True)
