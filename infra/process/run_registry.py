"""The active runs of one home."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from zoosmith.infra.process.locks import is_locked, locked


class RunRegistry:
    """Each run locks a file named after it, so an unlocked file belongs to a killed process."""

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
