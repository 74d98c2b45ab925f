"""Samples in folders of their own, on the command line and in the flows, and options that older records lack."""

import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from tests.models import parse
from tests.pipeline.zoos import cached, statuses, write_model
from zoosmith.cli import main
from zoosmith.infra.cache import Cache, Lease, key_of
from zoosmith.tasks.worker import ModelWorker
from zoosmith.tasks.worker.publishing import origin_of
from zoosmith.tasks.zoo.job import FetchedModel, Job
from zoosmith.tasks.zoo.option_models import ModelConfig

pytestmark = pytest.mark.xdist_group("prefect")


def write_sample(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    np.savez(file, np.ones((rows, 32)))


def zoosmith(line, status=0):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_one_model_takes_samples_from_any_store(site, bucket, tmp_path):
    write_model(site.zoo / "m.onnx")
    write_sample(site.zoo / "samples/beside.npz", 6)
    write_sample(tmp_path / "real/a.npz", 7)
    (tmp_path / "real/b.npy").touch()
    bucket.upload(tmp_path / "real", "real")
    for folder in ("real", f"{bucket.url}/real"):
        line = f"optimize zoo/m.onnx -o o.onnx --json --samples {folder} --target ort-cpu --tuning-seconds 0"
        verdict = json.loads(zoosmith(line))["verification"]
        assert verdict["inputs"][0] == "a.npz: x [7, 32]"
        assert verdict["notes"][0].startswith("b.npy was not used")
    assert "samples/beside.npz: x [6, 32]" in zoosmith("verify zoo/m.onnx o.onnx")
    (tmp_path / "zoosmith.toml").write_text("samples = 'real'")
    assert "a.npz: x [7, 32]" in zoosmith("verify zoo/m.onnx o.onnx")
    assert "beside.npz: x [6, 32]" in zoosmith("verify zoo/m.onnx o.onnx --samples zoo/samples")


@pytest.mark.parametrize("command", ["optimize zoo/m.onnx -o o.onnx", "verify zoo/m.onnx zoo/m.onnx", "run zoo -o out"])
def test_a_named_folder_without_samples_is_an_error(site, tmp_path, command):
    write_model(site.zoo / "m.onnx")
    assert "is missing or empty" in zoosmith(f"{command} --samples real", 2)
    assert "an address is empty" in zoosmith(f"{command} --samples ''", 2)
    (tmp_path / "real").mkdir()
    (tmp_path / "real/a.npy").touch()
    assert "only files such as a.npy" in zoosmith(f"{command} --samples real", 2)


def test_a_named_folder_is_not_passed_over(site, tmp_path):
    write_model(site.zoo / "m.onnx")
    (tmp_path / "real").mkdir()
    np.savez("real/a.npz", image=[1])
    assert "its arrays are image" in zoosmith("optimize zoo/m.onnx -o o.onnx --samples real", 1)
    assert "has no effect" in zoosmith("optimize zoo/m.onnx -o o.onnx --samples real --no-verify", 2)


def test_a_run_notices_every_change_of_samples(site, prefect, bucket, tmp_path):
    def verified_on(name):
        return site.report(name)["verification"]["inputs"][0]

    def upload(rows):
        write_sample(tmp_path / "real/a.npz", rows)
        bucket.upload(tmp_path / "real", "real")

    for name in ("beside/m.onnx", "named.onnx", "lost.onnx"):
        write_model(site.zoo / name)
    write_sample(site.zoo / "beside/samples/a.npz", 6)
    upload(7)
    (tmp_path / "zoosmith.toml").write_text(
        f"models.'named.onnx'.samples = '{bucket.url}/real'\nmodels.'lost.onnx'.samples = 'absent'"
    )
    first = site.run()
    assert statuses(first) == {"beside/m.onnx": "optimized", "named.onnx": "optimized", "lost.onnx": "failed"}
    assert "there are no samples in" in first["models"]["lost.onnx"]["error"]
    assert (verified_on("beside/m.onnx"), verified_on("named.onnx")) == ("samples/a.npz: x [6, 32]", "a.npz: x [7, 32]")
    (site.zoo / "lost.onnx").unlink()
    assert cached(site.run()) == {"beside/m.onnx", "named.onnx"}

    upload(8)
    (site.zoo / "beside/samples/b.npy").touch()
    assert not cached(site.run())
    assert verified_on("named.onnx") == "a.npz: x [8, 32]"
    assert site.report("beside/m.onnx")["verification"]["notes"][0].startswith("samples/b.npy was not used")

    site.run(samples="real")
    assert verified_on("beside/m.onnx") == "a.npz: x [8, 32]"


def test_other_samples_are_timed_anew(site, prefect):
    write_model(site.zoo / "m.onnx")
    for rows in (6, 7):
        write_sample(site.zoo / "samples/a.npz", rows)
        site.run(measure_latency=True)
    assert site.rows("SELECT count(*) FROM latencies") == [(2,)]


def test_a_model_is_timed_at_a_typical_size_until_it_gets_a_sample(site, prefect):
    onnx.save(
        parse("(float[n, 3, h, w] x) => (float[n, 3, h, w] y) { i = Identity(x) y = Erf(i) }"), site.zoo / "m.onnx"
    )
    job = Job(source=str(site.zoo), destination="out", source_name="m.onnx", samples=[], config=ModelConfig())
    with Lease.on(Cache(site.home / "cache")) as lease:
        (worker := ModelWorker(job, lease)).fetch()
        assert worker._feed()["x"].shape[2:] == (256, 256)

    site.run(measure_latency=True)
    (site.zoo / "test_data_set_0").mkdir()
    sample = onnx.numpy_helper.from_array(np.ones((1, 3, 9, 9), np.float32), "x")
    onnx.save_tensor(sample, site.zoo / "test_data_set_0/input_0.pb")
    site.run(measure_latency=True)
    assert site.rows("SELECT count(*) FROM latencies") == [(2,)]


def test_equal_dims_are_an_option_of_the_results(site, prefect):
    write_model(site.zoo / "m.onnx")
    site.run()
    assert not cached(site.run(equal_dims=["n"]))
    assert site.report("m.onnx")["options"]["equal_dims"] == ["n"]


def test_records_do_not_change_with_options_that_are_not_used():
    job = Job(source="zoo", destination="out", source_name="m.onnx", samples=[], config=ModelConfig())
    source = FetchedModel("digest", {}, {}, 0, {})
    origin = {"target": None, "opset": None, "input_shapes": {}, "verify": True}
    assert origin_of(job, source) == key_of(source.digest, origin)
    others = {"skip", "enable", "threads", "tuning_seconds", "tolerance", "sizes", "custom_op_libraries"}
    assert job.config.dump_for_records().keys() == origin.keys() | others
