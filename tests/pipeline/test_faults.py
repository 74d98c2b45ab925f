"""Each test really causes its fault."""

import itertools
import resource
import signal
import sqlite3
import threading

import psutil
import pytest

from tests.pipeline.zoos import finish, models_in, settled_runs, statuses, value_of, write_model
from tests.services import wait_for_the_end_of, wait_until
from zoosmith.infra.errors import StorageError

pytestmark = [pytest.mark.xdist_group("prefect"), pytest.mark.usefixtures("prefect")]


def has_crashed(prefect, run, name):
    """Tasks that Prefect records late are ended as any later run ends them."""
    from zoosmith.infra.prefect.runs import end_late_tasks

    return settled_runs(prefect, run, (name, "Crashed"), meanwhile=lambda: end_late_tasks(prefect, [run]))


def test_one_bad_model_costs_only_itself(site, prefect, faulty_rules, monkeypatch):
    write_model(site.zoo / "crash.onnx", 7)
    site.run_command()
    for name, op in {"crash": "Sin", "devour": "Sinh", "miscompute": "Cos", "misweigh": "Atan", "good": "Relu"}.items():
        write_model(site.zoo / f"{name}.onnx", op=op)
    (site.zoo / "corrupt.onnx").write_bytes((site.zoo / "good.onnx").read_bytes()[:-2000])
    write_model(site.zoo / "orphan.onnx", data_file="lost.data")
    (site.zoo / "lost.data").unlink()
    monkeypatch.setenv("ZOOSMITH_MODEL_MEMORY", "700MiB")

    result = site.run_command(status=1)

    models = result["models"]
    causes = {"crash": "Segmentation fault", "devour": "700 MiB", "corrupt": "truncated", "orphan": "'lost.data'"}
    for name, cause in causes.items():
        assert models[f"{name}.onnx"]["status"] == "failed" and cause in models[f"{name}.onnx"]["error"]
    assert models["crash.onnx"]["publication"] == "stale" and value_of(site.out / "crash.onnx") == 7
    assert models_in(site.out).keys() == {"crash.onnx", "good.onnx", "miscompute.onnx", "misweigh.onnx"}
    for rule in ("miscompute", "misweigh"):
        assert (models[f"{rule}.onnx"]["status"], models[f"{rule}.onnx"]["left_out"]) == ("optimized", [rule])
    blamed = {(each["model"], each["kind"], each["pass_name"]) for each in result["regressions"]}
    assert {("crash.onnx", "failure", "faulty_rules"), ("miscompute.onnx", "correctness", "faulty_rules")} <= blamed
    assert settled_runs(
        prefect,
        site.last_flow_run,
        ("faulty_rules", "Failed"),
        ("crash.onnx", "Failed"),
        ("misweigh.onnx", "Completed"),
    )


def test_a_hang_in_native_code_ends_at_the_time_limit(site, prefect, faulty_rules, monkeypatch):
    write_model(site.zoo / "hang.onnx", op="Tan")
    monkeypatch.setenv("ZOOSMITH_MODEL_SECONDS", "3")

    assert "more than 3 s" in site.run_command(status=1)["models"]["hang.onnx"]["error"]
    assert settled_runs(prefect, site.last_flow_run, ("hang.onnx", "Failed"))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_leaves_no_child(site, prefect, faulty_rules, stop):
    for name in "abc":
        write_model(site.zoo / f"{name}.onnx", op="Tan")
    run = site.start("run", "zoo", "-o", "out", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_until(lambda: len(list(site.home.glob("cache/blobs/*"))) >= 2, "the first pass")
    children = psutil.Process(run.pid).children(recursive=True)

    run.send_signal(stop)

    assert finish(run, status=1).strip() == "Aborted!"
    wait_for_the_end_of(children)
    assert site.rows("SELECT state FROM runs") == [("crashed",)]
    assert site.rows("SELECT count(*) FROM regressions") == [(0,)]
    assert has_crashed(prefect, site.last_flow_run, "zoo")


def test_after_kill_9_at_any_stage_the_next_run_finishes_the_job(site, prefect, bucket, relay, tmp_path):
    places = f"{bucket.url}/zoo", f"{bucket.url}/out"
    write_model(site.zoo / "m.onnx", 1, data_file="m.bin")
    bucket.upload(site.zoo, "zoo")
    site.run(*places)
    write_model(site.zoo / "m.onnx", 2, data_file="m.bin")
    bucket.upload(site.zoo, "zoo")

    for stage in (("GET", "m.bin"), ("PUT", ".data"), ("PUT", ".json"), ("PUT", "m.onnx")):
        run, children = site.start("run", places[0], "-o", places[1], "--no-latency"), []

        def kill(method, path, stage=stage, run=run, children=children):
            if method == stage[0] and path.endswith(stage[1]):
                children += psutil.Process(run.pid).children(recursive=True)
                run.kill()
                wait_for_the_end_of(children)

        relay.meddle = kill
        finish(run, status=-signal.SIGKILL)
        wait_for_the_end_of(children)
        assert value_of(bucket.download("out", tmp_path / stage[1]) / "m.onnx") in (1, 2)

    relay.meddle = lambda method, path: None
    assert statuses(site.run(*places)) == {"m.onnx": "optimized"}
    assert value_of(bucket.download("out", site.out) / "m.onnx") == 2
    assert site.rows("SELECT count(*) FROM outcomes") == [(2,)]
    assert not list(site.home.glob("cache/leases/*"))
    killed = [run for (run,) in site.rows("SELECT prefect_run_id FROM runs WHERE state = 'killed'")]
    assert len(killed) == 4
    assert all(has_crashed(prefect, run, places[0]) for run in killed)


def test_a_full_disk_fails_the_model_that_does_not_fit(site):
    write_model(site.zoo / "large.onnx", 1)
    site.run()
    write_model(site.zoo / "large.onnx", 2, width=1024)
    write_model(site.zoo / "small.onnx")

    result = site.run_command(status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20,) * 2))

    assert statuses(result) == {"large.onnx": "failed", "small.onnx": "optimized"}
    assert "File too large" in result["models"]["large.onnx"]["error"]
    assert value_of(site.out / "large.onnx") == 1
    assert [each["kind"] for each in site.run()["regressions"]] == ["source"], "it has another width"
    assert value_of(site.out / "large.onnx") == 2


@pytest.mark.parametrize("part", ["blobs", "records"])
def test_damaged_and_deleted_cache_entries_are_made_again(site, tmp_path, part):
    write_model(site.zoo / "m.onnx", 3, data_file="m.data")
    site.run()
    for index, entry in enumerate((site.home / "cache" / part).iterdir()):
        content = bytearray(entry.read_bytes())
        content[len(content) // 2] ^= 1
        entry.write_bytes(content) if index % 3 else entry.unlink()

    assert statuses(site.run(out="again")) == {"m.onnx": "optimized"}
    assert models_in(tmp_path / "again") == models_in(site.out)


def test_a_model_replaced_during_its_download_is_fetched_again(site, bucket, relay):
    write_model(site.zoo / "m.onnx", 1, data_file="m.bin")
    bucket.upload(site.zoo, "zoo")
    write_model(site.zoo / "m.onnx", -2, op="Abs", data_file="m.bin")
    relay.meddle = lambda method, path: bucket.upload(site.zoo, "zoo") if path.endswith("m.bin") else None

    assert statuses(site.run(f"{bucket.url}/zoo")) == {"m.onnx": "optimized"}
    assert value_of(site.out / "m.onnx") == 2


def test_throttling_is_waited_out_and_a_refusal_fails_only_its_model(site, bucket, relay, monkeypatch):
    for name in ("throttled", "forbidden"):
        write_model(site.zoo / f"{name}.onnx")
    bucket.upload(site.zoo, "zoo")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    answers = {"GET": iter([503, 500, None]), "PUT": iter([503])}  # more than boto3 bears, and less

    def meddle(method, path):
        if path.endswith("throttled.onnx"):
            return next(answers.get(method, itertools.repeat(None)), None)
        return 403 if path.endswith("out/forbidden.onnx") and method == "PUT" else None

    relay.meddle = meddle
    result = site.run(f"{bucket.url}/zoo", f"{bucket.url}/out")

    assert statuses(result) == {"throttled.onnx": "optimized", "forbidden.onnx": "failed"}
    assert "AccessDenied" in result["models"]["forbidden.onnx"]["error"]


def test_a_database_that_is_briefly_away_loses_nothing(site, bucket, relay):
    write_model(site.zoo / "m.onnx")

    def lock_database(method, path):
        if method == "PUT" and path.endswith("m.onnx"):
            other = sqlite3.connect(site.home / "history.db", check_same_thread=False)
            other.execute("BEGIN EXCLUSIVE")
            threading.Timer(2, other.close).start()

    relay.meddle = lock_database
    assert statuses(site.run(out=f"{bucket.url}/out")) == {"m.onnx": "optimized"}
    assert site.rows("SELECT state, (SELECT count(*) FROM outcomes) FROM runs") == [("finished", 1)]


def test_the_cache_keeps_to_its_limit_by_itself(site, monkeypatch):
    for value in range(1, 5):
        write_model(site.zoo / f"{value}.onnx", value, width=256)
    monkeypatch.setenv("ZOOSMITH_CACHE_LIMIT", "600kB")

    (site.home / "tuning").mkdir(parents=True)
    for name in ("0f" * 16, "notes"):
        (site.home / "tuning" / f"{name}.json").touch()

    assert set(statuses(site.run()).values()) == {"optimized"}

    assert [path.name for path in (site.home / "tuning").iterdir()] == ["notes.json"]
    assert 0 < sum(path.stat().st_size for path in site.home.glob("cache/*/*")) <= 600_000
    assert all(model["cached"] for model in site.run()["models"].values())
    assert " 0 bytes" in site.command("cache", "--limit", "0")


def test_a_store_without_conditional_writes_is_refused_before_any_work(site, bucket, relay):
    write_model(site.zoo / "m.onnx")
    puts = itertools.count()
    relay.meddle = lambda method, path: method == "PUT" and "zoosmith-probe" in path and next(puts) and 501

    with pytest.raises(StorageError, match="does not support If-"):
        site.run(out=f"{bucket.url}/out")
    assert not list(site.home.glob("cache/blobs/*"))
    assert statuses(site.run(out=f"{bucket.url}/out", dry_run=True)) == {"m.onnx": "optimized"}
