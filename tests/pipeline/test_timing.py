import json

import numpy as np
import onnx
import pytest

from tests.models import parse
from tests.nights import MARKUP
from tests.pipeline.zoos import write_model
from zoosmith.optimizer.options import Checks
from zoosmith.optimizer.runtime.subject import Subject
from zoosmith.optimizer.verify import verify
from zoosmith.optimizer.verify.samples import samples_beside
from zoosmith.tasks.worker.timing import verified_sample

LOOP = """(float[4] x) => (float[4] y) <int64 turns = {3}, bool yes = {1}> {
    same = Identity(x)
    y = Loop(turns, yes, same) <body = turn (int64 i, bool go, float[4] a) => (bool on, float[4] b) {
        on = Identity(go)  b = Sin(a)
    }>
}"""


def profiles(site):
    query = """SELECT m.name, l.profile
        FROM results r JOIN latencies l ON l.id = r.latency_id JOIN outcomes o ON o.result_id = r.id
            JOIN models m ON m.id = o.model_id"""
    return {name: profile and json.loads(profile) for name, profile in site.rows(query)}


def test_a_timed_model_is_profiled_in_the_originals_names(site, prefect):
    write_model(site.zoo / "apart.onnx", op="Sin", data_file="weights")
    named = onnx.load(site.zoo / "apart.onnx")
    named.graph.node[-1].name = MARKUP
    onnx.save(named, site.zoo / "named.onnx")
    onnx.save(parse(LOOP), site.zoo / "loop.onnx")
    onnx.save(parse("(float[4] x) => (float[4] y) { y = Neg(w) }", w=(4,)), site.zoo / "constant.onnx")

    site.run(measure_latency=True)

    found = profiles(site)
    assert found["loop.onnx"] is None, "it is timed, and not profiled"
    assert found["constant.onnx"] is None, "it runs no kernel"
    for model, sine in (("apart.onnx", "y"), ("named.onnx", MARKUP)):
        operators, nodes = (
            {row["name"]: row["kernels"] for row in found[model][key]} for key in ("operators", "nodes")
        )
        assert operators["Sin"] == nodes[sine] == [1, 1]
        assert operators["All"] == nodes["All"] == [2, 2]
        (latency,) = site.rows(f"SELECT latency_before, latency_after FROM v_outcomes WHERE model = '{model}'")
        assert found[model]["nodes"][-1]["seconds"] == pytest.approx(list(latency))


@pytest.mark.parametrize(("index", "is_used"), [(1, True), (9, False)])
def test_only_a_sample_that_the_model_accepts_is_timed(tmp_path, index, is_used):
    onnx.save(parse("(int64[n] x) => (float[n] y) { y = Gather(w, x) }", w=(4,)), model := tmp_path / "m.onnx")
    (tmp_path / "samples").mkdir()
    np.savez(tmp_path / "samples/a.npz", x=np.array([index]))
    sample = verified_sample(Subject(model, Checks(), samples_beside(model)), verify(model, model).inputs)
    assert sample == ({"x": index} if is_used else None)
