"""The answer to "is last night fine?"."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import median
from typing import Literal

from infra.history.database import Database
from infra.history.filters import Filter
from infra.history.overview import Zoo, find_zoos
from infra.history.regressions import count_regressions
from infra.history.schema import now
from infra.history.timeline import Entry, current_models

GRACE = timedelta(minutes=15)
_CLOCK_SKEW = timedelta(minutes=1)


@dataclass(frozen=True)
class Due:
    """When a zoo's scheduled runs are due. The times have a time zone."""

    zoo: str
    last: datetime | None
    """None if none was due since the schedule was set up."""
    next: datetime | None


@dataclass(frozen=True)
class Totals:
    """Over the models whose last result is published."""

    models: int
    nodes_before: int
    nodes_after: int
    bytes_before: int
    bytes_after: int
    measured: int
    median_speedup: float | None


@dataclass(frozen=True)
class Status:
    verdict: Literal["empty", "fine", "attention"]
    problems: list[str]
    open_regressions: int
    """Nobody has acknowledged these."""
    acknowledged_regressions: int
    failing: list[Entry]
    totals: Totals
    zoos: list[Zoo]
    schedule: list[Due]
    overdue: list[Due]


def current_status(database: Database, schedule: Iterable[Due]) -> Status:
    zoos, models, dues = find_zoos(database), current_models(database, Filter()), list(schedule)
    opened = count_regressions(database, Filter(states=["open"]))
    acknowledged = count_regressions(database, Filter(states=["acknowledged"]))
    overdue = [due for due in dues if _is_overdue(due, zoos, models)]
    problems = [f"{opened:,} open regression{'s' * (opened != 1)}"] if opened else []
    problems += [f"{due.zoo} is overdue" for due in overdue]
    endings = {"crashed": "crashed", "killed": "was killed"}
    problems += [f"the last run of {zoo.name} {end}" for zoo in zoos if (end := endings.get(zoo.last_run.state))]
    return Status(
        "attention" if problems else "fine" if models else "empty",
        problems,
        opened,
        acknowledged,
        [model for model in models if model.error],
        _totals([model for model in models if model.publication == "published"]),
        zoos,
        dues,
        overdue,
    )


def _is_overdue(due: Due, zoos: list[Zoo], models: list[Entry]) -> bool:
    """Other runs make up for a missed one only if they took every model."""
    if due.last is None or now() < due.last + GRACE:
        return False
    starts = [zoo.last_scheduled_at for zoo in zoos if zoo.name == due.zoo]
    starts.append(
        min((one.started_at for one in models if one.zoo == due.zoo and one.status != "removed"), default=None)
    )
    return not any(start and start >= due.last - _CLOCK_SKEW for start in starts)


def _totals(models: list[Entry]) -> Totals:
    speedups = [model.speedup for model in models if model.speedup]
    figures = ("nodes_before", "nodes_after", "bytes_before", "bytes_after")
    return Totals(
        models=len(models),
        **{figure: sum(getattr(model, figure) or 0 for model in models) for figure in figures},
        measured=len(speedups),
        median_speedup=median(speedups) if speedups else None,
    )
