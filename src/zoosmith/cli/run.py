"""`zoosmith run`: the Prefect flow over a zoo."""

import signal
import sys
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

import zoosmith
from zoosmith import units
from zoosmith.cli.display import print_json, print_table, progress, say
from zoosmith.cli.errors import outside_errors
from zoosmith.cli.options import config_option, flags_of, json_option

if TYPE_CHECKING:
    from zoosmith.flows.reporting.summary import ModelSummary, Summary

_MOST_UNCHANGED_ROWS = 50


@click.command()
@click.argument("zoo")
@click.option("-o", "--out", metavar="DEST", help="A folder or s3://bucket/prefix.  [default: from zoosmith.toml]")
@click.option("--model", "models", multiple=True, metavar="GLOB", help="Only this model or folder. Repeatable.")
@flags_of("run")
@click.option("--replace", is_flag=True, help="Replace results that were made with other options.")
@config_option
@json_option
def run(zoo: str, out: str | None, models: tuple[str, ...], replace: bool, as_json: bool, **options: Any) -> None:
    """Optimize, verify and publish every model of a zoo.

    ZOO is a folder, s3://bucket/prefix, hf://owner/repo, or the name of a zoo in zoosmith.toml.
    """
    # Prefect passes SIGTERM on to the handler before its own. The default one would end us with tasks still Running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with outside_errors(), progress() as show:
        summary = zoosmith.run(zoo, out, models=models, replace=replace, progress=show, **options)
    if as_json:
        print_json(summary.as_json())
    else:
        _print_summary(summary)
    sys.exit(1 if summary.needs_attention else 0)


def _print_summary(summary: "Summary") -> None:
    from zoosmith.cli.regressions import print_regressions

    unchanged = [model for model in summary.models if model.cached and not model.error]
    hidden = {model.name for model in unchanged} if len(unchanged) > _MOST_UNCHANGED_ROWS else set()
    if rows := [_row(model) for model in summary.models if model.name not in hidden]:
        print_table(("model", "status", "nodes", "size", "time"), rows)
        say()
    for model in summary.models:
        for remark in _remarks(model):
            say(f"{model.name}: {remark}")
    for name in summary.removed:
        say(f"{name}: the source was removed; its result is kept")
    for warning in summary.warnings:
        say(f"Warning: {warning}")
    counts = [f"{count} {status}" for status, count in Counter(model.status for model in summary.models).items()]
    from_cache = f" ({len(unchanged)} from the cache)" if unchanged else ""
    say(f"{', '.join(counts) or 'No models'}{from_cache}. The results are in {summary.destination}")
    if summary.regressions:
        say()
        print_regressions(summary.regressions)


def _row(model: "ModelSummary") -> tuple[str, ...]:
    nodes = size = ""
    if model.bytes_before is not None and model.bytes_after is not None:
        nodes = f"{model.nodes_before} -> {model.nodes_after}"
        size = f"{units.size(model.bytes_before)} -> {units.size(model.bytes_after)}"
    return model.name, model.status, nodes, size, "cached" if model.cached else f"{model.seconds:.1f} s"


def _remarks(model: "ModelSummary") -> Iterator[str]:
    if model.error:
        yield model.error + (" (the earlier result stays, and is stale)" if model.publication == "stale" else "")
    elif model.publication == "stale":
        yield "the result is slower than the original, so the last good one or the original stands in"
    if model.left_out:
        yield f"optimized without {', '.join(model.left_out)}, which broke it"
    yield from model.warnings
