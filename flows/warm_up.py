"""Do ahead of a run what its first models would otherwise wait for."""

import math
import sys
from contextlib import ExitStack, suppress
from importlib import import_module

from zoosmith.infra.errors import ChildFailure
from zoosmith.infra.process.benchmark_lock import BenchmarkLock
from zoosmith.infra.process.pool import borrow
from zoosmith.infra.process.supervisor import Limits, Remote
from zoosmith.infra.settings import Settings
from zoosmith.tasks import worker


def warm_up(settings: Settings, children: int) -> None:
    """Imports the passes, here and in as many idle child processes."""
    import_module("zoosmith.flows.dispatch")
    with suppress(ChildFailure), ExitStack() as stack:  # a model then starts a child of its own
        for _ in range(children):
            child = stack.enter_context(borrow(__name__))
            Remote[None](child, Limits(math.inf, sys.maxsize), BenchmarkLock(settings.home), ()).create(worker.warm_up)
