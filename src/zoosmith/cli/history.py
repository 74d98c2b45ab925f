"""`zoosmith history`: one model, run by run."""

import difflib
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from zoosmith import units
from zoosmith.cli.listing import listing_options, opened_history, print_listing, print_rows

if TYPE_CHECKING:
    from zoosmith.infra.history.timeline import HistoryEntry


@click.command()
@click.argument("model")
@listing_options
def history(limit: int | None, as_json: bool, as_csv: bool, **narrowed: Any) -> None:
    """Show a model's results, run by run.

    MODEL is its path below the zoo, its folder, or a pattern with *. --kind and --state keep the runs that opened such
    a regression.
    """
    from zoosmith.infra.history.filters import Filter
    from zoosmith.infra.history.timeline import HistoryEntry, model_history, model_names

    only = Filter(**narrowed)
    with opened_history() as database:
        if not model_names(database, only):
            raise click.ClickException(
                _unknown(only.model or "", only.zoo, model_names(database, Filter(zoo=only.zoo)))
            )
        print_listing(partial(model_history, database, only), HistoryEntry, _print_entries, limit, as_json, as_csv)


def _unknown(model: str, zoo: str | None, names: list[str]) -> str:
    if not names:
        return f"no zoo called {zoo!r} has been run" if zoo else "the history is empty; `zoosmith run` fills it"
    near = [name for name in names if model.lower() in name.lower()] or difflib.get_close_matches(model, names, 1, 0.4)
    return f"the history has no model called {model!r}." + "".join(f" Did you mean {name!r}?" for name in near[:1])


def _print_entries(entries: Sequence["HistoryEntry"]) -> None:
    if not entries:
        click.echo("No run matches.")
        return
    several_zoos, several_models = (len({getattr(entry, key) for entry in entries}) > 1 for key in ("zoo", "model"))
    rows = [
        (
            str(entry.run_id),
            f"{entry.started_at:%Y-%m-%d %H:%M}",
            entry.zoo if several_zoos else "",
            entry.model if several_models else "",
            entry.status,
            _change(entry.nodes_before, entry.nodes_after, units.count),
            _change(entry.bytes_before, entry.bytes_after, units.size),
            _change(entry.latency_before, entry.latency_after, units.duration),
            "cached" if entry.cached else units.duration(entry.optimizer_seconds or None),
            _notes(entry),
        )
        for entry in entries
    ]
    headers = ("run", "started (UTC)", "zoo", "model", "status", "nodes", "size", "latency", "passes", "notes")
    print_rows(headers, rows, numeric=("run", "nodes", "size", "latency", "passes"))


def _notes(entry: "HistoryEntry") -> str:
    notes = [
        entry.publication != "published" and entry.publication,
        *(f"{kind} regression" for kind in entry.regressions),
    ]
    return "; ".join(note for note in (*notes, entry.error) if note)


def _change(before: float | None, after: float | None, unit: Callable[[float | None], str]) -> str:
    return "" if after is None else f"{unit(before)} → {unit(after)}"
