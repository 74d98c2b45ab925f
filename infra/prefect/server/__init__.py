"""The Prefect server that a command talks to: the one that PREFECT_API_URL names, or else one of its own.

Prefect reads the environment as it is imported, so nothing here imports it early, and callers must not either.
"""

import os
import secrets
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from zoosmith.infra.errors import ServiceError
from zoosmith.infra.prefect.internals import send_last_events
from zoosmith.infra.prefect.server.database import set_aside_if_damaged
from zoosmith.infra.process.spawning import spawn

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}
BATCHED_RECORDING = {
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "1000",  # as it stops, it writes only one more batch
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
}
"""One at a time, as by default, recording a task costs the server more than most passes take."""

_QUIET_CLIENT = {
    "PREFECT_LOGGING_LEVEL": "WARNING",
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_LOGGERS_PREFECT_FLOW_RUNS_LEVEL": "INFO",  # a line for each model, but not for each task
}
_ONLY_WHAT_A_RUN_NEEDS = {
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",  # or it imports every integration, such as Dask
    "PREFECT_SERVER_EVENTS_STREAM_OUT_ENABLED": "false",
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_DB_VACUUM_BATCH_SIZE": "5",  # runs, each of which may have thousands of tasks
}
_FOR_THE_SERVICE = {
    "PREFECT_SERVER_UI_ENABLED": "true",
    "PREFECT_SERVER_UI_API_URL": "/api",
    "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": "",
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
    "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",
    "PREFECT_SERVER_SERVICES_DB_VACUUM_RETENTION_PERIOD": "P14D",
}
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_TIMEOUT_SECONDS = 300


class Listener(NamedTuple):
    """Where people reach the server of `zoosmith serve`."""

    listener: socket.socket
    credential: str | None


def log_name(public: Listener | None) -> str:
    return "service.log" if public else "server.log"


@contextmanager
def prefect_server(home: Path, public: Listener | None = None) -> Iterator[Callable[[], None]]:
    """Yields a function that waits until the server answers, so that the caller can do its imports meanwhile."""
    for name, setting in (NO_TELEMETRY | _QUIET_CLIENT).items():
        os.environ.setdefault(name, setting)
    if os.environ.get("PREFECT_API_URL"):
        yield lambda: _check_server("check PREFECT_API_URL and PREFECT_API_AUTH_STRING")
        return
    with embedded_server(home / "prefect", public) as environment:
        os.environ.update(environment)
        yield lambda: _check_server(f"see {home / 'prefect' / log_name(public)}")


@contextmanager
def embedded_server(folder: Path, public: Listener | None = None) -> Iterator[dict[str, str]]:
    """Yields the environment for its clients. Their first request waits in the socket's queue until it is up."""
    folder.mkdir(parents=True, exist_ok=True)
    last_log = folder / log_name(public)  # empty, unless that server met a fault
    set_aside_if_damaged(folder, is_suspect=last_log.exists() and last_log.stat().st_size > 0)
    # Loopback is open to other users, and to any page in a browser.
    listener, password = public or (socket.create_server(("127.0.0.1", 0)), f"zoosmith:{secrets.token_hex()}")
    with listener, open(last_log, "wb") as log:
        bound, port = listener.getsockname()[:2]
        host = _WILDCARDS.get(bound, bound)
        environment = {
            "PREFECT_HOME": str(folder),
            "PREFECT_API_URL": f"http://{f'[{host}]' if ':' in host else host}:{port}/api",
            "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": "false",
            "no_proxy": ",".join(filter(None, (host, os.environ.get("no_proxy", os.environ.get("NO_PROXY"))))),
        }
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        own = NO_TELEMETRY | BATCHED_RECORDING | _server_settings(folder, public)
        if password:
            own["PREFECT_SERVER_API_AUTH_STRING"] = environment["PREFECT_API_AUTH_STRING"] = password
        server = spawn(__name__, listener.fileno(), log, own | inherited | environment)
    try:
        yield environment
    finally:
        try:
            send_last_events()
            server.terminate()
            server.wait(_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            pass
        finally:
            server.kill()
            server.communicate()


def _server_settings(folder: Path, public: Listener | None) -> dict[str, str]:
    """The UI's files are copied at the first start, by default into Prefect's package, which may be read-only."""
    ours = _FOR_THE_SERVICE | {"PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui")}
    adjustable = "PREFECT_SERVER_SERVICES_" if public else "PREFECT_SERVER_SERVICES_DB_VACUUM_"
    theirs = {name: value for name, value in os.environ.items() if name.startswith(adjustable)}
    return (ours if public else _ONLY_WHAT_A_RUN_NEEDS) | theirs


def _check_server(remedy: str) -> None:
    import httpx
    from prefect.client.orchestration import get_client

    try:
        with get_client({"timeout": httpx.Timeout(_TIMEOUT_SECONDS, connect=10)}, sync_client=True) as client:
            client.hello()
    except (httpx.HTTPError, httpx.InvalidURL, RuntimeError) as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise ServiceError(f"the Prefect server does not answer ({cause}); {remedy}") from error
