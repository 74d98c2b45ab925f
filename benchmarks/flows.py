"""What `zoosmith run` costs, the start of its embedded Prefect server included."""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx.parser
from onnx import numpy_helper
from printing import header, row
from race import Race
from tools import ONNXSLIM, ZOOSMITH, Usage, metered

TINY = """<ir_version: 8, opset_import: ["" : 17]> tiny (float[n, 32] x) => (float[n, 32] y) {
    product = MatMul(x, w)
    same = Identity(product)
    y = Relu(same)
}"""


def write_tiny_zoo(zoo: Path, count: int) -> None:
    """Each has its own weights, so that none is served from another's cache."""
    zoo.mkdir()
    random = np.random.default_rng(0)
    for number in range(count):
        model = onnx.parser.parse_model(TINY)
        model.graph.initializer.append(numpy_helper.from_array(random.standard_normal((32, 32), np.float32), "w"))
        onnx.save(model, zoo / f"{number}.onnx")


def gather(zoo: Path, races: list[Race]) -> None:
    """Puts just these models into one folder."""
    for race in races:
        shutil.copytree(race.source.parent, zoo / race.name)
    os.sync()  # or the copies would be written out during the run


def run(zoo: Path, folder: Path, *flags: str) -> Usage:
    return metered([ZOOSMITH, "run", zoo, "--out", folder / "out", *flags], folder)


def loop_of_onnxslim(races: list[Race]) -> Usage | None:
    usages = [race.usage(ONNXSLIM) for race in races]
    if not all(usages):
        return None
    return Usage(sum(each.seconds for each in usages), max(each.megabytes for each in usages), had_children=True)


def print_row(title: str, usage: Usage, loop: Usage | None = None) -> None:
    lead = f"{loop.seconds / usage.seconds:.2f}x" if loop else ""
    row(title, f"{usage.seconds:.1f} s", f"{usage.megabytes:.0f} MB", lead)


def print_table(races: list[Race], tiny_models: int) -> None:
    header("Run", "Time", "Largest process", "Lead over the loop")
    loop = loop_of_onnxslim(races)
    if loop:
        print_row("A loop of onnxslim", loop)
    with tempfile.TemporaryDirectory() as scratch:
        zoo, tiny_zoo = Path(scratch, "zoo"), Path(scratch, "tiny")
        gather(zoo, races)
        gigabytes = sum(file.stat().st_size for file in zoo.rglob("*")) / 1e9
        with tempfile.TemporaryDirectory() as folder:
            print_row(f"First run of {len(races)} models, {gigabytes:.1f} GB", run(zoo, Path(folder)), loop)
            print_row("Nothing changed", run(zoo, Path(folder)))
        with tempfile.TemporaryDirectory() as folder:
            print_row("First run with `--no-latency`", run(zoo, Path(folder), "--no-latency"), loop)
        if tiny_models:
            write_tiny_zoo(tiny_zoo, tiny_models)
            print_row(f"First run of {tiny_models:,} tiny models", run(tiny_zoo, Path(scratch)))
