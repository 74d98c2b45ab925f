"""Markdown, printed row by row as the figures come in."""

import textwrap
from collections.abc import Iterable
from statistics import geometric_mean


def header(*titles: str) -> None:
    print()
    row(*titles)
    print(f"|---{'|--:' * (len(titles) - 1)}|", flush=True)


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def paragraph(*sentences: str) -> None:
    """Empty sentences are left out."""
    if text := " ".join(filter(None, sentences)):
        print(f"\n{textwrap.fill(text, 120, break_on_hyphens=False, break_long_words=False)}", flush=True)


def naming(opening: str, names: Iterable[str]) -> str:
    """A sentence, if there is anything to name."""
    listed = ", ".join(names)
    return f"{opening}: {listed}." if listed else ""


def mean(ratios: Iterable[float]) -> str:
    ratios = list(ratios)
    return f"{geometric_mean(ratios):.2f}x" if ratios else ""
