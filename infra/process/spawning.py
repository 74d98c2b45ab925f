"""Child processes that exit with their parent, even if it is killed while they are stuck in native code."""

import fcntl
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from typing import IO


def spawn(
    module: str, descriptor: int, output: IO[bytes], environment: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """Run a module that calls `exit_with_parent`, and hand it an open file descriptor.

    -P keeps the user's own `tasks.py` or `flows/` off its import path. In a session of its own it does not receive
    Ctrl-C, so the parent decides how it ends.
    """
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, str(descriptor)],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        pass_fds=[descriptor],
        env=environment,
        start_new_session=True,
    )


def exit_with_parent() -> int:
    """Exit when standard input closes, as it does when the parent ends. Returns the descriptor passed to `spawn`."""
    if sys.platform == "linux":  # the kernel sends the signal, so this works even if Python is blocked
        fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(0, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
    threading.Thread(target=_exit_at_end_of_input, daemon=True).start()
    return int(sys.argv[1])


def _exit_at_end_of_input() -> None:
    select.select([0], [], [])
    os._exit(1)
