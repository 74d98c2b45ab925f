"""`--min-fidelity` against ONNX Runtime's quantizers. Each gets a model's `samples`, and is judged on its `unseen`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import tools
from original import speed_up
from race import Race, optimized, print_failures
from scores import Column, Scores, columns

import zoosmith

RIVALS = [tools.scripted("onnxruntime", "ort-quantizer", kind) for kind in ("dynamic", "static", "nbits")]


class Figures(NamedTuple):
    seconds: float
    fidelity: float
    speed_up: float
    shrinking: float


ORIGINAL = Figures(seconds=0, fidelity=1, speed_up=1, shrinking=1)  # it stands in where no peer does better


def has_metric(source: Path) -> bool:
    return source.with_name("metric").exists()


def score(tool: tools.Tool, source: Path, metric: str, floor: float) -> Figures:
    unseen = source.with_name("unseen")
    with optimized(tool, source) as (result, usage):
        fidelity = zoosmith.verify(source, result, min_fidelity=floor, metric=metric, samples=unseen).fidelity
        if not fidelity or fidelity.mean < floor:
            raise tools.Failure("is below the floor" if fidelity else "cannot be judged")
        gain = speed_up(source, result, dict(np.load(min(unseen.iterdir()))))
        return Figures(usage.seconds, fidelity.mean, gain, source.stat().st_size / result.stat().st_size)


def print_table(races: list[Race], floor: float) -> None:
    ratios = columns("{:.2f}x", "Speed-up", "Best peer", "Smaller", "Best peer")
    scores = Scores(Column("Takes", "{:.0f} s"), Column("Fidelity", "{:.3f}"), *ratios)
    for race in races:
        metric, peers = race.source.with_name("metric").read_text(), [ORIGINAL]
        tool = tools.zoosmith("--target", "ort-cpu", "--min-fidelity", floor, "--metric", metric)
        ours = score(tool, race.source, metric, floor)
        for rival in RIVALS:
            with race.noting_failure(rival):
                peers.append(score(rival, race.source, metric, floor))
        fastest, smallest = max(each.speed_up for each in peers), max(each.shrinking for each in peers)
        scores.add(race.name, ours.seconds, ours.fidelity, ours.speed_up, fastest, ours.shrinking, smallest)
    scores.add_means("Geometric mean", {column: column.figures for column in ratios})
    print_failures(races, RIVALS)
