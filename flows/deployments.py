"""The deployments: a nightly one for each zoo, two forms, and one for webhooks."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate
from prefect.client.schemas.filters import DeploymentFilter
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectAlreadyExists
from pydantic import ValidationError

from zoosmith.flows.nightly import nightly_name
from zoosmith.flows.one_model import optimize_one_model
from zoosmith.flows.zoo import optimize_zoo
from zoosmith.infra.errors import UsageError
from zoosmith.infra.prefect.internals import ever_comes
from zoosmith.infra.settings import Settings
from zoosmith.infra.storage import open_store, open_writable
from zoosmith.tasks.zoo.config import FILE_NAME, Config, ZooConfig, dotted

FLOWS: dict[str, Flow[..., Any]] = {each.name: each for each in (optimize_zoo, optimize_one_model)}
WEBHOOKS = "webhooks"

_TAG = "zoosmith"
_NOT_IN_NAMES = "/%&><"


@dataclass(frozen=True)
class Deployment:
    flow: Flow[..., Any]
    name: str
    description: str
    zoo: str | None = None
    """The zoo whose nightly this is."""
    schedule: CronSchedule | None = None

    @property
    def full_name(self) -> str:
        return f"{self.flow.name}/{self.name}"


def plan(config: Config) -> list[Deployment]:
    return [
        *(_nightly(name, config) for name in config.zoos),
        Deployment(optimize_zoo, "any-zoo", "Run any zoo now."),
        Deployment(optimize_one_model, "one-model", "Run one model of a zoo now."),
        Deployment(optimize_zoo, WEBHOOKS, "Runs for the models that a registry or a bucket says have changed."),
    ]


def register(
    client: SyncPrefectClient, planned: list[Deployment], settings: Settings, pool: str | None
) -> dict[UUID, Deployment]:
    """Also removes ours of zoos that are no longer configured. Without a pool, the caller has to start the runs."""
    names = {each.name for each in planned}
    for old in client.read_deployments(deployment_filter=DeploymentFilter.model_validate({"tags": {"all_": [_TAG]}})):
        if old.work_pool_name and not pool:
            raise UsageError(
                f"this Prefect server runs zoosmith's deployments on the work pool {old.work_pool_name};"
                " name it with --work-pool, or delete them first"
            )
        if old.name not in names and old.work_pool_name == pool:
            client.delete_deployment(old.id)
    if pool:
        _provide_pool(client, pool)
    flow_ids = {name: client.create_flow_from_name(name) for name in FLOWS}
    zoos = [each.zoo for each in planned if each.zoo]
    return {_register(client, flow_ids[each.flow.name], each, zoos, settings, pool): each for each in planned}


def _provide_pool(client: SyncPrefectClient, pool: str) -> None:
    from prefect.workers.process import ProcessWorker

    template = ProcessWorker.get_default_base_job_template()
    try:
        with suppress(ObjectAlreadyExists):
            client.create_work_pool(WorkPoolCreate(name=pool, type=ProcessWorker.type, base_job_template=template))
    except ValidationError:
        raise UsageError(f"{pool!r} cannot be a work pool's name") from None


def _register(
    client: SyncPrefectClient,
    flow_id: UUID,
    deployment: Deployment,
    zoos: list[str],
    settings: Settings,
    pool: str | None,
) -> UUID:
    flow, cron = deployment.flow, deployment.schedule
    nightly = (
        DeploymentScheduleCreate(schedule=cron, slug="nightly", parameters={"trigger": "schedule"}) if cron else None
    )
    return client.create_deployment(
        flow_id,
        deployment.name,
        description=deployment.description,
        tags=[_TAG],
        entrypoint=f"{flow.fn.__module__}.{flow.fn.__name__}",
        parameter_openapi_schema=_form(flow, zoos),
        enforce_parameter_schema=True,
        parameters={"zoo": deployment.zoo} if deployment.zoo else {},
        schedules=[nightly] if nightly else [],
        # A run dies with the lease on its slot, so our own runner, which needs no such limit, gets none.
        concurrency_limit=1 if deployment.zoo and pool else None,
        work_pool_name=pool,
        job_variables={"env": _worker_environment(settings)} if pool else None,
    )


def _form(flow: Flow[..., Any], zoos: list[str]) -> dict[str, Any]:
    """The zoos are named, but are no closed choice, since the field takes addresses too."""
    schema = deepcopy(flow.parameters.model_dump_for_openapi())
    if zoos:
        schema["properties"]["zoo"]["description"] += f" The zoos are {', '.join(zoos)}."
    return schema


def _worker_environment(settings: Settings) -> dict[str, str]:
    """It is stored on the server, so it holds no secret."""
    given = {
        "PYTHONSAFEPATH": "1",
        "ZOOSMITH_CONFIG": settings.config,
        "ZOOSMITH_DASHBOARD_URL": settings.dashboard_url,
    }
    return {name: str(value) for name, value in given.items() if value}


def _nightly(name: str, config: Config) -> Deployment:
    """Mistakes are found now, and not at two in the morning."""
    if not name or not set(name).isdisjoint(_NOT_IN_NAMES):
        raise _mistake(name, "", f"Prefect needs a name, and one without any of {' '.join(_NOT_IN_NAMES)}")
    _check_places(name, config)
    cron = _schedule(name, config.zoos[name])
    return Deployment(optimize_zoo, nightly_name(name), "Every model of the zoo, one run at a time.", name, cron)


def _check_places(name: str, config: Config) -> None:
    zoo = config.zoos[name]
    if zoo.destination is None:
        raise _mistake(name, "destination", "a zoo needs one to be served")
    if zoo.destination == zoo.source:
        raise _mistake(name, "destination", "this is the zoo itself, and sources are never overwritten")
    if others := [
        other for other, each in config.zoos.items() if other != name and each.destination == zoo.destination
    ]:
        raise _mistake(name, "destination", f"the zoo {others[0]} has the same; each needs its own")
    for key, address, open_ in (("source", zoo.source, open_store), ("destination", zoo.destination, open_writable)):
        try:
            if not address.startswith("s3://"):  # opening a bucket takes credentials, which only a run needs
                open_(address)
        except UsageError as error:
            raise _mistake(name, key, str(error)) from None


def _schedule(name: str, zoo: ZooConfig) -> CronSchedule | None:
    if not zoo.schedule:
        return None
    not_cron = f'{zoo.schedule!r} is not five cron fields, such as "0 2 * * *" for 02:00 each day'
    if len(zoo.schedule.split()) > 5:  # tools disagree on where the seconds go
        raise _mistake(name, "schedule", not_cron)
    try:
        cron = CronSchedule(cron=zoo.schedule, timezone=zoo.timezone)
    except ValidationError as error:
        if error.errors()[0]["loc"][0] == "cron":
            raise _mistake(name, "schedule", not_cron) from None
        raise _mistake(name, "timezone", f'{zoo.timezone!r} is not a time zone, such as "Europe/Paris"') from None
    if not ever_comes(zoo.schedule):
        raise _mistake(name, "schedule", f'the day of {zoo.schedule!r} never comes; "" is no schedule')
    return cron


def _mistake(zoo: str, key: str, cause: str) -> UsageError:
    return UsageError(f"{FILE_NAME}: {dotted(('zoos', zoo, key)).removesuffix('.')}: {cause}")
