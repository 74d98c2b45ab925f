"""`zoosmith profile`: where a model's time goes, before beside after."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from zoosmith import units
from zoosmith.cli.display import print_json, print_table, progress, say
from zoosmith.cli.errors import outside_errors
from zoosmith.cli.options import MODEL_FILE, NumberParameter, flags_of, json_option

if TYPE_CHECKING:
    from zoosmith.optimizer.profiling.comparison import Row


@click.command()
@click.argument("model", type=MODEL_FILE)
@click.argument("other", type=MODEL_FILE, required=False)
@click.option("--top", type=NumberParameter(1), default=12, show_default=True, help="The rows of each table.")
@flags_of("profile")
@json_option
def profile(model: Path, other: Path | None, top: int, as_json: bool, **options: Any) -> None:
    """Show where a model's time goes in ONNX Runtime.

    It is counted by operator, after the runtime's own fusions, and by MODEL's node names. OTHER, such as MODEL's
    result, is shown beside it. The input is MODEL's first sample, or else a generated one.
    """
    from zoosmith.api.profiling import profile_models
    from zoosmith.optimizer.profiling.comparison import abridged

    with outside_errors(), progress() as show:
        show("profiling")
        found = profile_models(model, other, options)
    if as_json:
        print_json(asdict(found))
        return
    _print_rows("Operator", abridged(found.operators, top))
    _print_rows("Node", abridged(found.nodes, top))
    first, *second = found.seconds
    beside = "".join(f" before and {units.duration(each)} after, {first / each:.2f}x as fast" for each in second)
    inputs = ", ".join(f"{name} {shape}" for name, shape in list(found.inputs.items())[:3])
    more = " and more" * (len(found.inputs) > 3)
    say(f"A run takes {units.duration(first)}{beside}, on {inputs or 'no inputs'}{more}.")


def _print_rows(title: str, rows: Sequence["Row"]) -> None:
    def cells(row: "Row") -> list[str]:
        pairs = ((f"{kernels:,}", units.duration(seconds)) for kernels, seconds in zip(row.kernels, row.seconds))
        return [row.name, *(cell for pair in pairs for cell in pair)]

    if rows:
        columns = ("Kernels", "Time") if len(rows[0].seconds) == 1 else ("Kernels", "Before", "Kernels", "After")
        print_table((title, *columns), list(map(cells, rows)))
        say()
