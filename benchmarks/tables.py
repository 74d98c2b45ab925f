"""Prints the tables and figures that the manual quotes, as Markdown. Keep the machine otherwise idle.

Without --zoo, each table builds the models that it needs, once, in ~/.cache/zoosmith-benchmarks.
"""

import argparse
import compileall
import os
import platform
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import cost
import decoding
import fidelity
import graphs
import growth
import headroom
import history_year
import speed
import strength
import tuning
import zoos
from alarms import print_alarms
from printing import naming, paragraph
from race import Race
from tools import PEERS, Failure, Tool

import flows
import zoosmith
from zoosmith.machine import usable_cores, usable_memory
from zoosmith.optimizer.runtime.latency import cpu_name

NO_TELEMETRY = dict.fromkeys(("DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY"), "1")


@dataclass
class Table:
    title: str
    print: Callable[[list[Race], argparse.Namespace], object]
    zoo: zoos.Zoo = field(default_factory=dict)
    suits: Callable[[Path], bool] = lambda _: True
    """Which models of the user's own zoo it can use."""
    timed: dict[Tool, int] = field(default_factory=dict)


def sources(races: list[Race]) -> list[Path]:
    return [race.source for race in races]


TABLES = {
    "time": Table("Time and memory", lambda races, given: cost.print_table(races, given.repeat), zoos.REFERENCE),
    "graphs": Table("Graphs", lambda races, _: graphs.print_table(races), zoos.REFERENCE),
    "speed": Table("Speed of results", lambda races, _: speed.print_table(races), zoos.REFERENCE, timed=speed.TIMED),
    "tuning": Table("Tuning", lambda races, _: tuning.print_table(races), zoos.REFERENCE, timed=tuning.TIMED),
    "headroom": Table("Room for speed-ups", lambda races, _: headroom.print_table(races), zoos.REFERENCE),
    "flows": Table(
        "What a run costs", lambda races, given: flows.print_table(races, given.tiny_models), zoos.REFERENCE
    ),
    "large": Table(
        "A model of over 2 GB", lambda races, given: cost.print_table(races, given.repeat), zoos.LARGE, cost.is_large
    ),
    "decoding": Table(
        "One decoding step", lambda races, _: decoding.print_tables(sources(races)), zoos.DECODER, decoding.is_decoder
    ),
    "fidelity": Table(
        "Quantized models",
        lambda races, given: fidelity.print_table(races, given.floor),
        zoos.TRAINED,
        fidelity.has_metric,
    ),
    "strength": Table(
        "Faults that verification finds",
        lambda races, given: strength.print_faults(sources(races), given.seed),
        zoos.VARIED,
        strength.has_samples,
    ),
    "soundness": Table("Sound results", lambda races, _: strength.print_soundness(sources(races)), zoos.VARIED),
    "growth": Table("Growth", lambda _, given: growth.print_table(given.nodes)),
    "history": Table(
        "A year of runs", lambda _, given: history_year.print_table(given.database, given.history_models, given.nights)
    ),
    "alarms": Table(
        "Latency alarms", lambda races, given: print_alarms(races[0].source, given.comparisons), zoos.SMALL
    ),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("tables", nargs="*", metavar="TABLE", help=f"{', '.join(TABLES)}; by default all")
    add("--zoo", type=lambda text: Path(text).resolve(), metavar="DIR", help="use each DIR/NAME/model.onnx")
    add("--models", type=lambda text: text.split(","), metavar="A,B", help="only these")
    add("--repeat", type=int, default=1, help="time: runs of each tool, of which the median counts (%(default)s)")
    add("--tiny-models", type=int, default=1000, help="flows: in the last run; 0 leaves it out (%(default)s)")
    add("--floor", type=float, default=0.98, help="fidelity: the least that counts (%(default)s)")
    add("--seed", type=int, default=0, help="strength: chooses the faults' places (%(default)s)")
    add("--nodes", type=int, default=100_000, help="growth: in the largest graph (%(default)s)")
    add("--database", metavar="URL", help="history: a database to fill, in place of a temporary SQLite file")
    add("--history-models", type=int, default=500, help="history: at least 8 (%(default)s)")
    add("--nights", type=int, default=365, help="history: at least 3 (%(default)s)")
    add("--comparisons", type=int, default=100, help="alarms: of each kind (%(default)s)")
    given = parser.parse_args()
    given.tables = given.tables or list(TABLES)
    if unknown := naming("no such table", (name for name in given.tables if name not in TABLES)):
        parser.error(unknown)
    if given.zoo and not models_in(given.zoo):
        parser.error(f"there is no {given.zoo}/NAME/model.onnx.")
    known = models_in(given.zoo) if given.zoo else [name for table in given.tables for name in TABLES[table].zoo]
    if unknown := naming("no such model for these tables", (name for name in given.models or () if name not in known)):
        parser.error(unknown)
    return given


def models_in(zoo: Path) -> dict[str, Path]:
    return {path.parent.name: path for path in sorted(zoo.glob("[!.]*/model.onnx"))}


def models_for(table: Table, given: argparse.Namespace) -> list[Path]:
    def is_wanted(name: str) -> bool:
        return not given.models or name in given.models

    if given.zoo and table.zoo:
        return [path for name, path in models_in(given.zoo).items() if is_wanted(name) and table.suits(path)]
    return [zoos.built(name, builder) for name, builder in sorted(table.zoo.items()) if is_wanted(name)]


def prepare_environment() -> None:
    """No run may reach the user's own history or server, and zoosmith's bytecode is compiled as the peers' is."""
    for name in [name for name in os.environ if name.startswith(("ZOOSMITH_", "PREFECT_"))]:
        del os.environ[name]
    os.environ.update(NO_TELEMETRY)
    package = Path(zoosmith.__file__).parent
    for folder in (package, *filter(Path.is_symlink, package.iterdir())):
        compileall.compile_dir(folder, quiet=2)


def print_machine() -> None:
    packages = ["zoosmith", "onnxruntime", "onnx", *(peer.package for peer in PEERS if peer.is_installed)]
    paragraph(
        f"Measured on {usable_cores()} cores of {cpu_name()}, with {usable_memory() / 1e9:.0f} GB of memory.",
        naming("Versions", [f"Python {platform.python_version()}", *(f"{each} {version(each)}" for each in packages)]),
        naming("Not installed, and so left out", (peer.package for peer in PEERS if not peer.is_installed)),
    )


def main() -> None:
    given = parse_arguments()
    prepare_environment()
    tables = [TABLES[name] for name in given.tables]
    models = [models_for(table, given) for table in tables]  # all first, so that no build fails an hour in
    timed = Counter[Tool]()
    for table in tables:
        timed |= Counter(table.timed)
    races = {source: Race(source, timed) for each in models for source in each}
    print_machine()
    for table, chosen in zip(tables, models):
        print(f"\n## {table.title}", flush=True)
        if chosen or not table.zoo:
            table.print([races[source] for source in chosen], given)
        else:
            paragraph("None of these models suits this table.")


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(f"Stopped: a run that the table needs {failure}.")
