"""Plain text for terminals. Importing rich's console would take as long as optimizing a small model."""

import json
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

import click

from zoosmith.optimizer.report.outcome import Verdict

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_MAX_NOTES = 3


def printable(text: str) -> str:
    """A name from a model must neither break the line nor command the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(line: str = "") -> None:
    click.echo(printable(line))


def print_json(content: object) -> None:
    click.echo(json.dumps(content, indent=2))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """A column of names, and then columns of figures."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    name_width, *widths = (max(map(len, column)) for column in zip(*lines))
    title, *body = (
        "  ".join([name.ljust(name_width), *map(str.rjust, rest, widths)]).rstrip() for name, *rest in lines
    )
    click.echo("\n".join([click.style(title, bold=True), *body]))


def print_verdict(verdict: Verdict) -> None:
    """What a successful verification covered. The reason for any other is an error message."""
    if verdict.status == "verified":
        sets = f"{len(verdict.inputs)} input set{'s' * (len(verdict.inputs) != 1)}"
        share = max((difference.share for difference in verdict.differences), default=0)
        largest = f"the largest difference is {verdict.max_error:.2g}"
        if any(difference.allowance for difference in verdict.differences):
            say(f"Verified on {sets}, piece by piece, using {share:.0%} of the tolerance.")
        else:
            say(f"Verified on {sets}; {largest}, using {share:.0%} of the tolerance.")
    for difference in verdict.differences:
        if difference.allowance:
            say(
                f"Note: the model amplifies rounding, so {difference.name} differs by up to {difference.allowance:.2g}."
            )
    for note in verdict.notes[:_MAX_NOTES]:
        say(f"Note: {note}.")
    if len(verdict.notes) > _MAX_NOTES:
        say(f"{len(verdict.notes) - _MAX_NOTES} more notes are in the report, and in the output of --json.")


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """One line on a terminal that says what is being done, and is gone afterwards."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    started, width = monotonic(), shutil.get_terminal_size().columns - 1

    def show(line: str) -> None:
        click.echo(f"\r\x1b[K{line[:width]}", err=True, nl=False)

    try:
        yield lambda step: show(f"{monotonic() - started:5.1f} s  {step}")
    finally:
        show("")
