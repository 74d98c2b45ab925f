"""The embedded Prefect server's process."""

import asyncio
import gc
import os
import socket
import time
from pathlib import Path

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from zoosmith.infra.process.locks import locked
from zoosmith.infra.process.spawning import exit_with_parent

_LAST_SECONDS = 20


async def serve(listener: socket.socket) -> None:
    import uvicorn
    from prefect.server.api.server import create_app

    from zoosmith.infra.prefect.server.served import served_app

    await _migrate()
    app = served_app() if os.environ["PREFECT_SERVER_UI_ENABLED"] == "true" else create_app(ephemeral=True)
    app = _recording_to_the_end(app)
    gc.freeze()
    gc.enable()
    config = uvicorn.Config(
        app, log_level="warning", lifespan="on", timeout_keep_alive=600, timeout_graceful_shutdown=2
    )
    await uvicorn.Server(config).serve([listener])


def _recording_to_the_end(app: ASGIApp) -> ASGIApp:
    """Prefect stops its recorder at once, which would lose the task runs that are still queued for it."""
    from prefect.server.utilities.messaging.memory import METRICS

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_once_recorded() -> Message:
            message, events, deadline = await receive(), METRICS["events"], time.monotonic() + _LAST_SECONDS
            while events["consumed"] < events["published"] and time.monotonic() < deadline:
                await asyncio.sleep(0.02)
            return message

        await app(scope, receive_once_recorded if scope["type"] == "lifespan" else receive, send)

    return wrapped


async def _migrate() -> None:
    """Even with nothing to do Alembic takes a second, so it runs once for each version of Prefect."""
    import prefect
    from prefect.server.database import provide_database_interface

    home = Path(os.environ["PREFECT_HOME"])
    database, unfinished, done = home / "prefect.db", home / "unfinished", home / f"migrated-{prefect.__version__}"
    with locked(home):
        if unfinished.exists() or not database.exists():  # a half-made database cannot be migrated further
            unfinished.touch()
            for file in (*home.glob("prefect.db*"), done):
                file.unlink(missing_ok=True)
        if not done.exists():
            await provide_database_interface().create_db()
            unfinished.unlink(missing_ok=True)
            done.touch()


if __name__ == "__main__":
    descriptor = exit_with_parent()
    os.chdir(os.environ["PREFECT_HOME"])  # away from the user's own prefect.toml and .env
    gc.disable()  # importing makes millions of objects and no garbage
    asyncio.run(serve(socket.socket(fileno=descriptor)))
