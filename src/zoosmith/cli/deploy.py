"""`zoosmith deploy`: the service's deployments, on a work pool."""

import click

from zoosmith.cli.display import print_json, say
from zoosmith.cli.errors import outside_errors, prefect_errors
from zoosmith.cli.options import config_option, json_option
from zoosmith.cli.serve import print_schedules, read_config, require_server


@click.command()
@click.option("--work-pool", metavar="NAME", default="zoosmith", show_default=True, help="Created if it is missing.")
@config_option
@json_option
def deploy(work_pool: str, as_json: bool) -> None:
    """Register the nightlies and the forms on a work pool of the server that PREFECT_API_URL names."""
    from zoosmith.infra.prefect.server import prefect_server
    from zoosmith.infra.settings import Settings

    zoos, settings = read_config(), Settings.read()
    require_server("zoosmith deploy")
    with outside_errors(), prefect_errors(), prefect_server(settings.home) as wait_for_server:
        from prefect import get_client

        from zoosmith.flows.deployments import plan, register

        planned = plan(zoos)
        wait_for_server()
        with get_client(sync_client=True) as client:
            registered = register(client, planned, settings, work_pool)
    if as_json:
        ids = {deployment.full_name: str(id_) for id_, deployment in registered.items()}
        print_json({"work_pool": work_pool, "deployments": ids})
    else:
        print_schedules(planned)
        say(f"{len(planned)} deployments are on the work pool {work_pool}. Its workers will start the runs.")
