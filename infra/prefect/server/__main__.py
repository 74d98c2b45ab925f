"""The embedded Prefect server's process."""

import asyncio
import gc
import os
import socket
from contextlib import suppress
from pathlib import Path

from zoosmith.infra.prefect import internals
from zoosmith.infra.prefect.server.database import migrate
from zoosmith.infra.prefect.server.middleware import RecordToTheEnd, RetryWhileBusy
from zoosmith.infra.process.importing import resume_collecting
from zoosmith.infra.process.spawning import exit_with_parent

_PRUNING_SECONDS = 10


async def serve(listener: socket.socket) -> None:
    import uvicorn
    from sqlalchemy.exc import DatabaseError
    from starlette.types import ASGIApp

    is_ephemeral = os.environ["PREFECT_SERVER_UI_ENABLED"] != "true"
    await migrate(Path.cwd())
    app: ASGIApp = RecordToTheEnd(RetryWhileBusy(internals.server_app(is_ephemeral=is_ephemeral)))
    if is_ephemeral:
        with suppress(TimeoutError, DatabaseError):  # the next run goes on with it
            await asyncio.wait_for(internals.delete_old_runs(), _PRUNING_SECONDS)
    else:
        from zoosmith.infra.guard import Guard

        # With a credential, Prefect asks for it itself, in a header that no browser adds of its own accord.
        app = Guard(app, exempt=[""] if "PREFECT_SERVER_API_AUTH_STRING" in os.environ else [])
    resume_collecting()
    config = uvicorn.Config(
        app,
        log_level="warning",
        lifespan="on",
        timeout_keep_alive=600,
        timeout_graceful_shutdown=2,
        ws_per_message_deflate=False,
    )
    await uvicorn.Server(config).serve([listener])


if __name__ == "__main__":
    descriptor = exit_with_parent()
    os.chdir(os.environ["PREFECT_HOME"])  # away from the user's own prefect.toml and .env
    gc.disable()  # importing makes millions of objects and no garbage
    asyncio.run(serve(socket.socket(fileno=descriptor)))
