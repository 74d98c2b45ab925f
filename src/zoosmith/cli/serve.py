"""`zoosmith serve`: the schedule, the Prefect UI, the dashboard and the webhooks."""

import logging
import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from zoosmith.cli.display import printable, say
from zoosmith.cli.errors import outside_errors, prefect_errors
from zoosmith.cli.options import NumberParameter, config_option
from zoosmith.infra.errors import UsageError
from zoosmith.infra.redaction import redact

if TYPE_CHECKING:
    from zoosmith.flows.deployments import Deployment
    from zoosmith.tasks.zoo.config import Config

_PORT = NumberParameter(0, 65535)
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@click.command()
@click.option("--port", type=_PORT, default=8000, show_default=True, help="Of the dashboard and the webhooks.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but loopback needs ZOOSMITH_CREDENTIAL.")
@click.option("--prefect-port", type=_PORT, help="Of the Prefect UI.  [default: 4200 if it is free]")
@click.option("--work-pool", metavar="NAME", help="Leave the runs to this pool's workers. Needs PREFECT_API_URL.")
@config_option
def serve(port: int, host: str, prefect_port: int | None, work_pool: str | None) -> None:
    """Run each zoo of zoosmith.toml every night, and serve the Prefect UI, the dashboard and the webhooks."""
    from zoosmith.infra.settings import Settings
    from zoosmith.service.lifetime import service

    for number in _STOP_SIGNALS:
        signal.signal(number, _stop)
    with suppress(KeyboardInterrupt), outside_errors(), prefect_errors():
        zoos = read_config()
        if work_pool:
            require_server("--work-pool")
        _log_to_stderr()
        with service(zoos, host, port, prefect_port, work_pool) as running:
            has_webhooks, url = Settings.read().webhook_secret is not None, running.dashboard_url
            webhooks = f"{url}/webhooks/{{mlflow,huggingface,s3}}" if has_webhooks else None
            say(f"Dashboard   {url}")
            say(f"Prefect UI  {running.prefect_ui_url}")
            say(f"Webhooks    {webhooks or 'off, since ZOOSMITH_WEBHOOK_SECRET is not set'}")
            print_schedules(running.deployments)
            if not work_pool:
                _point_out_missing_folders(zoos)
            say("Ready. Ctrl-C stops the service.")
            while True:
                time.sleep(2)
                running.check()


def read_config() -> "Config":
    """Checks all that can be checked without the zoos, and leads the runs to the same file."""
    from zoosmith.infra.settings import Settings
    from zoosmith.tasks.zoo.config import FILE_NAME, Config
    from zoosmith.tasks.zoo.option_models import Overrides
    from zoosmith.tasks.zoo.request import check_opsets

    if Settings.read().config is None and Path(FILE_NAME).exists():
        os.environ["ZOOSMITH_CONFIG"] = os.path.abspath(FILE_NAME)
    settings = Settings.read()
    settings.check_cluster()
    config = Config.read(settings.config)
    config.check_rule_names()
    check_opsets(config, Overrides())
    return config


def require_server(who: str) -> None:
    if not os.environ.get("PREFECT_API_URL"):
        raise UsageError(f"{who} needs PREFECT_API_URL, the address of the server that the pool's workers use")


def print_schedules(deployments: Sequence["Deployment"]) -> None:
    nightlies = [deployment for deployment in deployments if deployment.zoo]
    for nightly in nightlies:
        cron = nightly.schedule
        say(f"Zoo         {nightly.zoo}: {f'{cron.cron} ({cron.timezone})' if cron else 'no schedule'}")
    if not nightlies:
        say("Nothing is scheduled, since no zoosmith.toml names a zoo.")


def _point_out_missing_folders(config: "Config") -> None:
    """It may yet be mounted, and the other zoos should run meanwhile."""
    from zoosmith.tasks.zoo.config import FILE_NAME, dotted

    for name, zoo in config.zoos.items():
        if "://" not in zoo.source and not os.path.isdir(zoo.source):
            say(f"Warning     {FILE_NAME}: {dotted(('zoos', name, 'source'))}: there is no folder {zoo.source}")


def _stop(*_: object) -> None:
    """A second signal does not wait. The children hang on their lifelines, and end too."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    raise KeyboardInterrupt


class _Line(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(redact(super().formatMessage(record))).rstrip()


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Line("%(asctime)s  %(message)s", "%Y-%m-%d %H:%M:%S"))
    for name, level in (("zoosmith", logging.INFO), ("uvicorn.error", logging.ERROR)):
        logger = logging.getLogger(name)
        logger.addHandler(handler)
        logger.setLevel(level)
        logger.propagate = False
