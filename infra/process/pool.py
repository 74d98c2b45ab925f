"""Child processes are reused: one takes 0.5 s to start, and a small model only 0.1 s to optimize."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from zoosmith.infra.process.supervisor import Cancelled, Child

_IDLE_MEMORY = 512 << 20

_lock = threading.Lock()
_idle: list[Child] = []
_busy: dict[Child, str] = {}
_cancelled: set[str] = set()


@contextmanager
def borrow(owner: str) -> Iterator[Child]:
    with _lock:
        if owner in _cancelled:
            raise Cancelled
        while _idle and _idle[-1].process.poll() is not None:
            _idle.pop().end()
        child = _idle.pop() if _idle else Child()
        _busy[child] = owner
    try:
        yield child
    except BaseException:
        child.is_reusable = False  # it may be in the middle of a call
        raise
    finally:
        with _lock:
            del _busy[child]
            if child.is_reusable and not child.is_cancelled and child.memory < _IDLE_MEMORY:
                _idle.append(child)
            else:
                child.end()


def cancel(owner: str) -> None:
    """Kill the idle children and this owner's, and refuse the owner's later requests."""
    with _lock:
        _cancelled.add(owner)
        for child in (child for child, borrower in _busy.items() if borrower == owner):
            child.is_cancelled = True
            child.process.kill()
        while _idle:
            _idle.pop().end()
