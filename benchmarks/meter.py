"""Runs a command, and prints what it used as JSON: `meter.py timed|watched COMMAND...`.

This is a small process of its own because a child starts with its parent's peak memory. Watching takes CPU time and
locks the command's memory map, so the time of a watched run means nothing.
"""

import ctypes
import json
import os
import resource
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

PR_SET_CHILD_SUBREAPER = 36
INTERVAL_SECONDS, GRACE_SECONDS = 0.002, 5


def descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def memory_together() -> int:
    """The sum of the proportional set sizes, in which a shared page counts once.

    Other programs take a share of the libraries too, so files count as at least what one process has of them.
    """
    anonymous = files = most_files = 0
    for process in descendants():
        with suppress(OSError, KeyError):  # it has just ended
            _, *lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines() or [""]
            size = {key: int(kibibytes) * 1024 for key, kibibytes, _ in map(str.split, lines)}
            anonymous += size["Pss_Anon:"]
            files += size["Pss:"] - size["Pss_Anon:"]
            most_files = max(most_files, size["Rss:"] - size["Anonymous:"])
    return anonymous + max(files, most_files)


def had_children(pid: int) -> bool:
    """Of a process that has ended and is not reaped yet: the children that it waited for left their page faults."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[8]) > 0


def reap_orphans() -> bool:
    """Only then does their peak count as a child's. Says whether there were any."""
    orphans = descendants()
    for straggler in psutil.wait_procs(orphans, GRACE_SECONDS)[1]:
        straggler.kill()
    return bool(orphans)


def main(mode: str, *command: str) -> None:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans come to us, and so stay in sight
    together, started = 0, time.perf_counter()
    child = subprocess.Popen(command, stdout=sys.stderr)
    while not os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT | (os.WNOHANG if mode == "watched" else 0)):
        together = max(together, memory_together())
        time.sleep(INTERVAL_SECONDS)
    seconds, has_waited = time.perf_counter() - started, had_children(child.pid)
    status, has_orphans = child.wait(), reap_orphans()
    largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    usage = {"seconds": seconds, "megabytes": max(largest, together) / 1e6, "had_children": has_waited or has_orphans}
    print(json.dumps(usage))
    sys.exit(bool(status))


if __name__ == "__main__":
    main(*sys.argv[1:])
