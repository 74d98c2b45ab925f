"""Folders for unfinished files, which only their owner can read and which do not outlast their process."""

import faulthandler
import fcntl
import os
import re
import shutil
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_NAME = re.compile(r"\.[0-9a-f]{16}\.draft")
_ENDINGS = (signal.SIGTERM, signal.SIGHUP)

# Python runs no handler during a native call, so a shell stands by. Its input ends when we die, and gets a line when
# we are told to stop. If we are still there a second after that, it stops us.
_WATCHER = """
trap '' HUP INT TERM
if read -r line; then
    rm -rf -- "$1"
    (sleep 1; kill -KILL "$2") &
    while read -r line; do :; done
    kill -KILL $!
fi
rm -rf -- "$1"
"""


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """A new hidden folder in `parent`. Those that dead processes left there are removed first."""
    _remove_abandoned(parent)
    while True:
        folder = parent / f".{os.urandom(8).hex()}.draft"
        with _removed_at_the_end(folder):
            folder.mkdir(0o700)
            lock = _claim(folder)
            if lock is None:  # another process took it for abandoned before it was locked
                continue
            with _closing(lock):
                yield folder
                return


def is_draft(path: str | Path) -> bool:
    return any(map(_NAME.fullmatch, Path(path).parts))


def _claim(folder: Path) -> int | None:
    """Where the file system has no locks, nobody can take the folder for abandoned either."""
    try:
        lock = _open_lock(folder)
    except FileNotFoundError:
        return None
    with suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_EX)
    if folder.is_dir():
        return lock
    os.close(lock)
    return None


def _remove_abandoned(parent: Path) -> None:
    with suppress(OSError):
        for folder in (parent / name for name in os.listdir(parent) if _NAME.fullmatch(name)):
            with suppress(OSError):
                if not folder.is_symlink() and folder.stat().st_uid == os.geteuid() and _can_be_judged(folder):
                    with _closing(_open_lock(folder)) as lock:
                        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        shutil.rmtree(folder)


def _can_be_judged(folder: Path) -> bool:
    """One without a lock is about to get it, or is an older release's, which took none."""
    return (folder / f"{folder.name}.lock").exists() or time.time() - folder.stat().st_mtime > 24 * 3600


def _open_lock(folder: Path) -> int:
    """A file, since a lock on a folder does not reach the other machines of a network file system."""
    return os.open(folder / f"{folder.name}.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)


@contextmanager
def _removed_at_the_end(folder: Path) -> Iterator[None]:
    """Signals that the program ignores, as under nohup, or handles by itself are left to it."""

    def stop(number: int, _: object) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        os._exit(128 + number)  # the first process of a container outlives that

    is_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as stack:
        pipe = stack.enter_context(_watcher(folder))
        for number in (each for each in _ENDINGS if is_main and signal.getsignal(each) == signal.SIG_DFL):
            stack.callback(signal.signal, number, signal.signal(number, stop))
            if pipe is not None:  # this handler is in C and writes at once; that it writes a traceback does not matter
                faulthandler.register(number, pipe, all_threads=False, chain=True)
                stack.callback(faulthandler.unregister, number)
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield


@contextmanager
def _watcher(folder: Path) -> Iterator[int | None]:
    """The pipe to its input, or None on a machine without a shell."""
    theirs, ours = os.pipe()
    command = ["sh", "-c", _WATCHER, "zoosmith-drafts", os.path.abspath(folder), str(os.getpid())]
    silence = [(os.POSIX_SPAWN_OPEN, output, os.devnull, os.O_WRONLY, 0) for output in (1, 2)]
    streams = [(os.POSIX_SPAWN_DUP2, theirs, 0), *silence]
    process = None
    with _closing(ours):
        with _closing(theirs), suppress(OSError):
            # In a group of its own, it outlives a signal to ours.
            process = os.posix_spawn("/bin/sh", command, {"PATH": os.defpath}, file_actions=streams, setpgroup=0)
        try:
            yield None if process is None else ours
        finally:
            if process is not None:
                with suppress(OSError):
                    os.killpg(process, signal.SIGKILL)
                    os.waitpid(process, 0)


@contextmanager
def _closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)
