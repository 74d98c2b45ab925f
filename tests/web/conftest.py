from dataclasses import replace

import pytest

from tests.nights import MARKUP, failed, night, optimized, timed
from zoosmith.infra.history.records import Check, ModelRecord, RepairRecord


@pytest.fixture
def eventful(database):
    """A history with every sort of outcome. Model 1 has regressed, and model 2 has markup wherever text goes."""
    night(database, timed(database, optimized(), 0.7), zoo=MARKUP)
    night(database, optimized(MARKUP), zoo=MARKUP)
    plain = optimized(MARKUP)
    marked_up = optimized(
        MARKUP,
        passes=[replace(step, name=f"{MARKUP}{step.name}") for step in plain.passes],
        checks=[Check(MARKUP, True)],
        repairs=[RepairRecord("fuse", MARKUP, MARKUP, MARKUP)],
    )
    others = [
        failed("bad.onnx", MARKUP, checks=[Check("y", False, float("nan"), float("inf"))]),
        ModelRecord("gone.onnx", "removed", "stale"),
        optimized("once.onnx", publication="withheld"),
        optimized("unchecked.onnx", status="unverified", checks=[], passes=[]),
    ]
    rows = [{"name": name, "seconds": [0.004, 0.003], "kernels": [5, 2]} for name in (MARKUP, "All")]
    profile = {"inputs": {MARKUP: [1, 3]}, "operators": rows, "nodes": rows}
    regressed = timed(database, optimized(fuse=15), 0.7, cpu="another")
    night(
        database,
        regressed,
        timed(database, marked_up, 0.9, cpu=MARKUP, profile=profile),
        *others,
        edited=["fuse"],
        zoo=MARKUP,
    )
    return database
