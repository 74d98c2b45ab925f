"""A session in a child process, for models whose runs may crash the runtime or exceed its own limits.

The runtime ends a run only between two kernels, and its limit on memory misses strings and a kernel's own buffers.
"""

import faulthandler
import os
import signal
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

from zoosmith.optimizer.verify.refusals import TOO_LARGE, Overrun, Refusal

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

_WATCH_SECONDS = 0.02
_ORPHAN_SECONDS = 0.5


class Isolated:
    def __init__(self, start: Callable[[], Callable[[Any], Any]], memory: int | None) -> None:
        """The child calls `start`, and then what that returns on each request. It may grow by `memory` bytes.

        Thread pools do not survive a fork, so `start` has to open a session of its own.
        """
        self.seconds = 0.0
        """Of CPU time, that all requests have taken."""
        self._start, self._memory = start, memory
        self._fork()

    def ask(self, request: Any, seconds: float) -> Any:
        """A child that crashes or exceeds a limit is a Refusal, and the next request gets a new one."""
        if not self._end.alive:
            self._fork()
        try:
            started = self._cpu_seconds()
            with suppress(OSError):  # the answer tells why
                self._pipe.send(request)
            while not self._pipe.poll(_WATCH_SECONDS):
                if self._cpu_seconds() - started > seconds:
                    raise Overrun(seconds)
                if self._memory and self._child.memory_info().rss - self._loaded_bytes > self._memory:
                    raise Refusal(TOO_LARGE)
        except BaseException:
            self._end()
            raise
        self.seconds += self._cpu_seconds() - started
        return self._answer()

    def _fork(self) -> None:
        from multiprocessing.connection import Pipe  # most models need no child, nor the time that these take to load

        import psutil

        self._pipe, theirs = Pipe()
        parent = os.getpid()
        if not (child := os.fork()):
            _serve(self._start, theirs, parent)
        theirs.close()
        self._end = weakref.finalize(self, _end, child, parent)
        self._child = psutil.Process(child)
        self._answer()
        self._loaded_bytes = self._child.memory_info().rss

    def _answer(self) -> Any:
        try:
            answer = self._pipe.recv()
        except (EOFError, OSError):
            cause = signal.strsignal(self._end() or signal.SIGKILL)
            raise Refusal(f"it crashes ONNX Runtime ({cause})") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _cpu_seconds(self) -> float:
        times = self._child.cpu_times()
        return float(times.user + times.system)


def _end(child: int, parent: int) -> int:
    """Returns the signal that ended it."""
    if os.getpid() != parent:  # a later child has a copy of each session
        return 0
    os.kill(child, signal.SIGKILL)
    return os.WTERMSIG(os.waitpid(child, 0)[1])


def _serve(start: Callable[[], Callable[[Any], Any]], pipe: "Connection", parent: int) -> NoReturn:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(_ORPHAN_SECONDS)
        os._exit(0)

    def outcome(function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            return error

    try:
        faulthandler.disable()  # the parent reports a crash, in one line
        threading.Thread(target=end_with_parent, daemon=True).start()
        answer = outcome(start)
        pipe.send(answer if isinstance(answer, Exception) else None)
        while True:
            pipe.send(outcome(answer, pipe.recv()))
    finally:
        os._exit(0)
