"""The benchmarks still run, and print well-formed tables. Nothing here depends on a time, or on a peer."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"

DENSE = """(float[n, 8] x) => (float[n, 8] y) {
    product = MatMul(x, w)
    same = Identity(product)
    y = Relu(same)
}"""
DECODER = """(int64[b, s] input_ids, int64[b, t] attention_mask, int64[b, s] position_ids, float[b, 1, p, 8] "past_key_values.0.key") => (float[b, 1, p, 8] y) {
    y = MatMul("past_key_values.0.key", w)
}"""


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    zoo, random = tmp_path_factory.mktemp("zoo"), np.random.default_rng(0)
    for name, graph in {"dense": DENSE, "decoder": DECODER}.items():
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> tiny {graph}')
        model.graph.initializer.append(numpy_helper.from_array(random.standard_normal((8, 8), np.float32), "w"))
        (zoo / name).mkdir()
        onnx.save(model, zoo / name / "model.onnx")
    for folder in ("samples", "unseen"):
        (zoo / "dense" / folder).mkdir()
        for number in range(24):
            np.savez(zoo / "dense" / folder / f"{number}.npz", x=random.standard_normal((4, 8), np.float32))
    (zoo / "dense" / "metric").write_text("cosine")
    return zoo


def run(script, *arguments):
    return subprocess.run([sys.executable, BENCHMARKS / script, *arguments], capture_output=True, text=True)


def tables(zoo, line):
    """By title, the cells of each row by its first."""
    done = run("tables.py", "--zoo", zoo, *line.split())
    assert done.returncode == 0, done.stderr
    machine, *sections = done.stdout.split("\n## ")
    assert "onnxruntime" in machine
    found = {}
    for title, *lines in map(str.splitlines, sections):
        rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("|")]
        assert len(rows) > 2 and len(set(map(len, rows))) == 1, lines
        found[title] = {first: cells for first, *cells in rows[2:]}
    return found


def test_the_quick_tables(zoo):
    found = tables(zoo, "time graphs speed tuning headroom soundness growth --models dense --nodes 200")
    assert len(found) == 7
    assert found["Graphs"]["dense"][:3] == ["3", "2", "2"]
    assert "none" not in found["Time and memory"]["dense"][:2] + found["Speed of results"]["dense"]


def test_each_table_picks_the_models_that_suit_it(zoo):
    decoding, fidelity, strength = tables(zoo, "decoding fidelity strength").values()
    assert list(decoding) == ["128 tokens cached", "2,048 tokens cached"]
    assert "none" not in decoding["128 tokens cached"][:2]
    assert list(fidelity) == ["dense", "Geometric mean"]
    assert list(strength) == ["dense", "All"]


@pytest.mark.skipif(not os.environ.get("CI"), reason="it starts Prefect four times")
def test_the_long_benchmarks_at_a_small_size(zoo):
    sizes = "--tiny-models 2 --history-models 8 --nights 3 --comparisons 1"
    found = tables(zoo, f"flows history alarms --models dense {sizes}")
    assert len(found) == 3
    assert "First run of 2 tiny models" in found["What a run costs"]


@pytest.mark.parametrize("line", ["timing", "time --models absent"])
def test_an_unknown_name_is_refused(zoo, line):
    done = run("tables.py", "--zoo", zoo, *line.split())
    assert done.returncode == 2 and "no such" in done.stderr


def test_memory_is_that_of_all_processes_with_shared_pages_once():
    family = """if True:
        import os, time
        shared = b"s" * 100_000_000
        child = os.fork()
        own = b"o" * 100_000_000
        if child:
            os.wait()
        else:
            time.sleep(1)
    """
    timed, watched = (
        json.loads(run("meter.py", how, sys.executable, "-c", family).stdout) for how in ("timed", "watched")
    )
    assert timed["had_children"] and 200 < timed["megabytes"] < 250
    assert 300 < watched["megabytes"] < 350
