import hashlib

import onnx
import pytest

from tests.models import parse
from tests.optimizer.random_graphs import random_model
from tests.optimizer.test_random_graphs import options_for
from zoosmith.optimizer.driver.pipeline import Pipeline, run_pass
from zoosmith.optimizer.files import snapshot
from zoosmith.optimizer.files.reading import load
from zoosmith.optimizer.files.writing import save
from zoosmith.optimizer.report.lineage import lineage

LARGE_WEIGHTS = """(float[N,96] x) => (float[N,96] y) {
    t = Transpose(w)  a = MatMul(x, t)  s = Mul(a, k)  r = Relu(s)  b = MatMul(r, v)  y = Mul(b, k) }"""


class Folder:
    def __init__(self, path):
        self.path = path.joinpath

    def put(self, chunks):
        data = b"".join(chunks)
        self.path(digest := hashlib.sha256(data).hexdigest()).write_bytes(data)
        return digest


@pytest.mark.parametrize("seed", range(30))
def test_a_restored_model_has_the_same_future_as_the_live_one(tmp_path, seed):
    proto = random_model(seed) if seed else parse(LARGE_WEIGHTS, w=(96, 96), v=(96, 96), k=(96,))
    blobs, options = Folder(tmp_path), options_for(seed)
    source = blobs.path(blobs.put([proto.SerializeToString()]))
    untouched, live, restored = load(source), load(source), load(source)

    def run_on_all(pass_):
        nonlocal restored
        run_pass(live, pass_, options)
        run_pass(restored, pass_, options)
        stats = run_pass(untouched, pass_, options)
        if stats.changed:
            digest = snapshot.store(restored, blobs)
            assert snapshot.store(live, blobs) == digest, pass_.name
            restored = snapshot.restore(digest, blobs)
        return stats

    Pipeline.of().run(run_on_all, options)

    save(untouched, tmp_path / "a.onnx")
    save(restored, tmp_path / "b.onnx")
    assert onnx.load(tmp_path / "a.onnx") == onnx.load(tmp_path / "b.onnx")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    assert lineage(untouched) == lineage(restored)
