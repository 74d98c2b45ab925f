"""`zoosmith.run`: the Prefect flow over a zoo."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from zoosmith.api.calls import Progress, StrPath, library_call, path_text
from zoosmith.infra.errors import OptionError, UsageError
from zoosmith.infra.process import program
from zoosmith.infra.process.importing import without_collecting
from zoosmith.optimizer.options import OPTIONS
from zoosmith.tasks.zoo.given_options import check_keywords

if TYPE_CHECKING:
    from zoosmith.flows.reporting.summary import Summary

_WARM_CHILDREN = 2


def run(
    zoo: StrPath,
    out: StrPath | None = None,
    *,
    models: Iterable[str] = (),
    replace: bool = False,
    dry_run: bool = False,
    against: StrPath | None = None,
    progress: Progress = lambda _: None,
    **options: Any,
) -> "Summary":
    """Optimize, verify and publish the models of a zoo. Within a Prefect flow, this is a subflow.

    `zoo` is a folder, an address or a name in zoosmith.toml, and `models` are globs. The options go on top of that
    file's. With `dry_run` or `against`, or a configured zoo with other options or another `out`, the run is a trial.
    A model that fails raises no error: see the summary's `needs_attention`.
    """
    from zoosmith.infra.cache import Cache
    from zoosmith.infra.prefect.connection import server_for_run
    from zoosmith.infra.settings import Settings
    from zoosmith.tasks.zoo.listing import list_zoo
    from zoosmith.tasks.zoo.option_models import Overrides
    from zoosmith.tasks.zoo.request import Request

    with library_call():
        zoo, out = path_text(zoo, "the zoo's address"), None if out is None else path_text(out, "out")
        against = None if against is None else path_text(against, "against")
        mode: dict[str, Any] = {"replace": replace, "dry_run": dry_run, "against": against}
        globs = [models] if isinstance(models, str) else list(models)
        if not all(isinstance(glob, str) for glob in globs):
            raise UsageError("models should be a list of globs, each a string")
        if isinstance(options.get("samples"), (list, tuple, dict)):
            raise OptionError(
                "samples", "a zoo's workers read them from a folder; save each feed there as an .npz file"
            )
        given = check_keywords(options, "run")
        code = {name: given.pop(name) for name in list(given) if OPTIONS[name].imports_code}
        overrides, settings = Overrides(**given), Settings.read()

        progress("listing the zoo")  # mistakes are refused here, before the seconds that Prefect takes to start
        request = Request.of(zoo, out, globs, overrides, settings, code=code, **mode)
        found = list_zoo(request, Cache.of(settings))
        if settings.database_url:
            from zoosmith.infra.history.database import connect

            connect(settings.history_url)

        progress("starting Prefect")
        with server_for_run(settings.home) as wait_for_server:
            with without_collecting() if program.is_ours else nullcontext():
                from zoosmith.flows.handover import Handover, handed_over
                from zoosmith.flows.reporting.summary import Summary
                from zoosmith.flows.zoo import optimize_zoo

                # With no results yet there is work to come, and the server takes longer to start than we do.
                if program.is_ours and not (found.results or settings.dask_scheduler):
                    from zoosmith.flows.warm_up import warm_up

                    warm_up(settings, children=min(settings.workers, len(found.jobs), _WARM_CHILDREN))

            wait_for_server()
            with handed_over(
                Handover(request, found, lambda done, total: progress(f"{done} of {total} models are done"))
            ):
                state = optimize_zoo(zoo, out, globs, overrides, **mode, return_state=True)
            return Summary.of(state)
