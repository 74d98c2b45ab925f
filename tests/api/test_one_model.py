"""`zoosmith.optimize` and `zoosmith.verify`."""

import gc
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import zoosmith
from tests.models import parse
from tests.pipeline.zoos import write_model

pytestmark = pytest.mark.usefixtures("site")
MODEL = "zoo/model.onnx"


def test_a_proto_a_path_and_the_command_line_give_the_same_bytes(site):
    model = onnx.load(MODEL)
    result = zoosmith.optimize(model, opset=20)
    assert model == onnx.load(MODEL)
    assert (result.path, result.verdict.status, result.report["after"]["opset"]) == (None, "verified", 20)
    written = zoosmith.optimize(Path(MODEL), "a.onnx", opset=20)
    site.command("optimize", MODEL, "-o", "b.onnx", "--opset", 20)
    assert written.path.read_bytes() == Path("b.onnx").read_bytes()
    assert result.model == written.model == onnx.load("b.onnx")


def test_temporary_files_go_with_the_result_and_a_copy_keeps_the_weights(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    result = zoosmith.optimize(write_model(tmp_path / "big.onnx", data_file="weights"))
    copy = pickle.loads(pickle.dumps(result))
    del result
    gc.collect()
    assert zoosmith.verify("big.onnx", copy.model).status == "verified"
    assert os.listdir(scratch) == []
    with pytest.raises(zoosmith.ModelError, match="weights are still in 'weights'"):
        zoosmith.optimize(onnx.load("big.onnx", load_external_data=False))


def test_a_result_never_reads_the_model_that_replaced_it():
    first = zoosmith.optimize(MODEL, "out.onnx", verify=False)
    zoosmith.optimize(write_model(Path("other.onnx"), 2), "out.onnx", verify=False)
    with pytest.raises(zoosmith.ModelError, match="was changed"):
        _ = first.model


def test_feeds_are_samples():
    feeds = [{"x": np.ones((7, 32))}]
    assert "0.npz: x [7, 32]" in zoosmith.optimize(MODEL, samples=feeds).verdict.inputs
    assert zoosmith.verify(MODEL, write_model(Path("other.onnx"), 2), samples=feeds).status == "mismatch"
    with pytest.raises(zoosmith.ModelError, match="lacks the input x"):
        zoosmith.optimize(MODEL, samples=[{"image": np.ones(3)}])
    text = parse("(string[n] file) => (string[n] y) { y = Identity(file) }")
    assert "0.npz: file [2]" in zoosmith.verify(text, text, samples=[{"file": np.array(["a", "bc"], object)}]).inputs


def test_what_cannot_be_verified_raises_with_its_verdict():
    model = parse('<ir_version: 8, opset_import: ["" : 17, "my" : 1]> g (float[2] x) => (float[2] y) { y = my.Op(x) }')
    with pytest.raises(zoosmith.VerificationError, match="cannot be verified") as caught:
        zoosmith.optimize(model)
    assert pickle.loads(pickle.dumps(caught.value)).verdict.status == "unverified"
    assert zoosmith.optimize(model, verify=False).verdict is None


def test_keywords_go_on_top_of_the_configuration():
    Path("zoosmith.toml").write_text("opset = 19\nverify = false\nmodels.'*'.opset = 20")
    assert zoosmith.optimize(MODEL).report["after"]["opset"] == 20
    result = zoosmith.optimize(onnx.load(MODEL), verify=True, opset=None)
    assert (result.report["after"]["opset"], result.verdict.status) == (19, "verified")


@pytest.mark.parametrize(("keywords", "message"), [
    ({"opsett": 20}, "opsett: there is no such option; did you mean opset"),
    ({"measure_latency": False}, "an option of run"),
    ({"skip": ["fold_konstants"]}, "Did you mean 'fold_constants'"),
    ({"samples": {"x": 1}}, "put a single feed in a list"),
    ({"samples": [{"x": object()}]}, "'x' in feed 0 is no array"),
    ({"model": b"bytes"}, "a ModelProto or a path, not bytes"),
    ({"model": "absent.onnx"}, "no model file"),
    ({"out": "s3://bucket/m.onnx"}, "not a file on this machine"),
])  # fmt: skip
def test_mistakes(keywords, message):
    with pytest.raises(zoosmith.UsageError, match=message):
        zoosmith.optimize(**{"model": MODEL} | keywords)


def test_imports_are_late_and_the_environment_stays():
    script = """if True:
        import os, sys
        del os.environ["ORT_DISABLE_TELEMETRY"]
        modules, environment = set(sys.modules), dict(os.environ)
        import zoosmith
        assert set(sys.modules) - modules == {"zoosmith"}
        zoosmith.optimize("zoo/model.onnx").model
        assert not {"prefect", "pydantic", "click"} & set(sys.modules) and os.environ == environment
        assert all(getattr(zoosmith, name) for name in zoosmith.__all__)
    """
    subprocess.run([sys.executable, "-c", script], check=True)
