"""Work that is done again and again, in a thread of its own, whatever is out of order meanwhile."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context

from zoosmith.infra.redaction import redact

_log = logging.getLogger(__name__)
_LAST_SECONDS = 5


@contextmanager
def repeating(
    what: str, step: Callable[[], object], seconds: float, wake_up: threading.Event | None = None
) -> Iterator[None]:
    """`wake_up` brings the next step forward. A fault is logged once, however long it lasts."""
    over, wake = threading.Event(), wake_up or threading.Event()

    def repeat() -> None:
        last_fault = None
        while not over.is_set():
            wake.clear()
            try:
                step()
                last_fault = None
            except Exception as error:
                fault = redact(str(error).partition("\n")[0]) or type(error).__name__
                if fault != last_fault and not over.is_set():
                    _log.warning("cannot %s for now: %s", what, fault)
                last_fault = fault
            wake.wait(0 if over.is_set() else seconds)

    thread = threading.Thread(target=copy_context().run, args=[repeat], name=what, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        wake.set()
        thread.join(_LAST_SECONDS)
