"""How often is a latency regression raised falsely, and how often is a real one caught?

    python benchmarks/latency_alarms.py [MODEL.onnx] [--noise 2]

Compares a model with itself, and a chain of 20 convolutions with one of 23, which is 15% more of the same work. Each
measurement is judged both ways that the history judges it: against its reference, and against an earlier measurement.
All baselines are first measurements, which may be short, and so is half of the rest. One that leaves doubt is repeated
as in a run, but the noise goes on.
"""

import multiprocessing
import random
import tempfile
import time
from pathlib import Path
from statistics import median

import click
import numpy as np
import onnx
from onnx import helper, numpy_helper

from zoosmith.optimizer.runtime.latency import cpu_name, is_slower, measure
from zoosmith.optimizer.verify import accepted_feeds


def convolutions(count: int, side: int, folder: Path) -> Path:
    rng = np.random.default_rng(0)
    weights = [rng.normal(0, 1 / 17, (32, 32, 3, 3)).astype(np.float32) for _ in range(count)]
    ends = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (1, 32, side, side)) for name in ("x", "y")]
    names = ["x", *(f"t{at}" for at in range(1, count)), "y"]
    nodes = [helper.make_node("Conv", [names[at], f"w{at}"], [names[at + 1]], pads=[1] * 4) for at in range(count)]
    initializers = [numpy_helper.from_array(weight, f"w{at}") for at, weight in enumerate(weights)]
    graph = helper.make_graph(nodes, "chain", ends[:1], ends[1:], initializers)
    path = folder / f"{count}.onnx"
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def make_noise() -> None:
    """Bursts of work that take a core, and flush the caches that it shares."""
    memory = np.ones(2**23)
    while True:
        until = time.monotonic() + random.expovariate(10)
        while time.monotonic() < until:
            memory += 1
        time.sleep(random.expovariate(30))


def alarms(title: str, reference: Path, candidate: Path, comparisons: int, threads: int) -> tuple[int, int]:
    feeds = accepted_feeds(reference)[0]
    baselines = [measure(reference, reference, feeds, threads=threads, is_first=True) for _ in range(5)]
    started = time.perf_counter()
    measurements = [
        measure(reference, candidate, feeds, threads=threads, is_first=at % 2 == 0) for at in range(comparisons)
    ]
    seconds = (time.perf_counter() - started) / comparisons
    alone = sum(map(is_slower, measurements))
    against_baseline = sum(map(is_slower, measurements, baselines * comparisons))
    ratios = [median(np.divide(after, before)) for trials in measurements for before, after in trials]
    print(
        f"{title}: of {comparisons} comparisons, {alone} slower than the reference and {against_baseline} than a"
        f" baseline; ratio {median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f}); {seconds:.2f} s each"
    )
    return alone, against_baseline


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path), required=False)
@click.option("--noise", default=2, help="Processes that disturb the measurement.")
@click.option("--comparisons", default=100)
@click.option("--threads", default=1)
@click.option("--side", default=28, help="Of the convolutions' image. A large one makes a slow model.")
def main(model: Path | None, noise: int, comparisons: int, threads: int, side: int) -> None:
    for _ in range(noise):
        multiprocessing.Process(target=make_noise, daemon=True).start()
    print(f"{cpu_name()}, {noise} noisy neighbours")
    with tempfile.TemporaryDirectory() as folder:
        short, long = (convolutions(count, side, Path(folder)) for count in (20, 23))
        false = alarms("itself", model or short, model or short, comparisons, threads)
        caught = alarms("15% more work", short, long, comparisons, threads)
    if any(false) or min(caught) < 0.9 * comparisons:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
