"""The process of one flow run. It imports all that it will need, and only then is told which run is its own."""

import os
import sys
from contextlib import suppress
from uuid import UUID

from zoosmith.infra.prefect.internals import execute
from zoosmith.infra.process.importing import without_collecting
from zoosmith.infra.process.spawning import exit_with_parent


def main(descriptor: int) -> None:
    with without_collecting():
        from prefect import get_client
        from prefect.exceptions import Abort, Pause, TerminationSignal

        from zoosmith.flows.deployments import FLOWS
        from zoosmith.flows.warm_up import warm_up
        from zoosmith.infra.settings import Settings
        from zoosmith.tasks.fingerprint import installed_code

        code = installed_code()
        warm_up(Settings.read(), children=1)

    with os.fdopen(descriptor) as pipe, get_client(sync_client=True) as client:
        flow, run_id = order = sys.argv[2:] or pipe.read().split()
        if not sys.argv[2:] and installed_code.__wrapped__() != code:  # upgraded while it stood by
            os.execv(sys.executable, [*sys.orig_argv, *order])
        run = client.read_flow_run(UUID(run_id))
    if run.state and run.state.is_pending():  # else it was cancelled while this process started
        with suppress(Abort, Pause, TerminationSignal):  # the run's state says so
            execute(FLOWS[flow], run)


if __name__ == "__main__":
    main(exit_with_parent())
