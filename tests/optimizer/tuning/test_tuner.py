"""The clock is scripted here: which model is faster is the one thing that a test must not leave to the machine."""

import json
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import zoosmith
from tests.models import parse
from zoosmith.cli import main
from zoosmith.infra.cache import Cache
from zoosmith.optimizer.driver.pipeline import Pipeline
from zoosmith.optimizer.options import Checks, Options
from zoosmith.optimizer.rewrite import rule
from zoosmith.optimizer.runtime import latency
from zoosmith.optimizer.tuning import Subject, tune, tuner
from zoosmith.tasks.worker.decisions import CachedDecisions

MODEL = "(float[N,4,S] x) => (float[N,4,S] y) { c = Conv(x, w)  y = Softplus(c) }"
TUNED = Options("ort-cpu")


@pytest.fixture
def subject(tmp_path):
    onnx.save(parse(MODEL, w=(4, 4, 1)), tmp_path / "in.onnx")
    return Subject(tmp_path / "in.onnx", Checks())


@pytest.fixture
def races(monkeypatch):
    """Softplus takes 2 ms and all else 1 ms. Returns the models that were timed."""
    timed = []

    def seconds(path):
        return 1e-3 * (1 + any(node.op_type == "Softplus" for node in onnx.load(path).graph.node))

    def trials(reference, candidate, *_):
        timed.append(reference)
        noise = np.random.default_rng(0).uniform(0.999, 1.001, (2, 20))
        return [(list(noise[0] * seconds(reference)), list(noise[1] * seconds(candidate)))] * 2

    monkeypatch.setattr(latency, "trials", trials)
    return timed


def decisions_in(folder):
    return CachedDecisions(Cache(folder))


def results(tuning):
    return {trial.candidate: trial.result for trial in tuning.trials}


def test_only_what_is_faster_is_kept(subject, tmp_path, races):
    tuning = tune(subject, TUNED, decisions_in(tmp_path))
    assert results(tuning) == {"lift_convolution": "no faster", "spell_out_softplus": "kept"}
    assert (tuning.rules, tuning.opset) == (["spell_out_softplus"], None)
    assert tuning.trials[-1].speed_up == pytest.approx(2, rel=0.01)


def test_a_decision_is_remembered_until_what_it_rests_on_changes(subject, tmp_path, races):
    first = tune(subject, TUNED, decisions_in(tmp_path))
    races.clear()
    assert tune(subject, TUNED, decisions_in(tmp_path)) == first
    assert not races
    tune(subject, Options("ort-cpu", threads=2), decisions_in(tmp_path))
    assert races


def test_other_checks_make_another_decision(subject, tmp_path, races):
    for sizes in ((3, 4), (3, 9)):  # timed at the same size, and verified at others
        tune(Subject(subject.path, Checks(sizes={"S": sizes})), TUNED, decisions_in(tmp_path))
    assert len(list((tmp_path / "records").iterdir())) == 2


def test_a_scalar_that_may_choose_a_branch_makes_another_decision(tmp_path, races):
    onnx.save(parse("(int64 rate) => (int64 y) { y = Neg(rate) }"), tmp_path / "in.onnx")
    (tmp_path / "test_data_set_0").mkdir()
    for rate in (8000, 16000):
        onnx.save_tensor(onnx.numpy_helper.from_array(np.array(rate), "rate"), tmp_path / "test_data_set_0/input_0.pb")
        tune(Subject(tmp_path / "in.onnx", Checks()), TUNED, decisions_in(tmp_path))
    assert len(list((tmp_path / "records").iterdir())) == 2


def test_an_unwritable_home_is_refused_before_any_timing(subject, races, monkeypatch):
    monkeypatch.setenv("ZOOSMITH_HOME", str(subject.path / "home"))
    with pytest.raises(zoosmith.ZoosmithError, match="home: Not a directory"):
        zoosmith.optimize(subject.path, target="ort-cpu")
    assert not races


def test_a_portable_rule_that_raises_is_left_to_the_repair_loop(subject, tmp_path, monkeypatch):
    @rule("Softplus")
    def stumble(build, node):
        raise ZeroDivisionError

    for pass_ in (
        pass_ for stage in Pipeline.of().stages for pass_ in stage.passes if pass_.name == "fuse_activations"
    ):
        monkeypatch.setitem(vars(pass_), "steps", (stumble,))
    done = CliRunner().invoke(
        main, ["optimize", str(subject.path), "-o", str(tmp_path / "out.onnx"), "--target", "ort-cpu"]
    )
    assert done.exit_code == 0, done.output
    assert "Left out stumble" in done.output


def test_a_damaged_decision_is_made_again(subject, tmp_path, races):
    first = tune(subject, TUNED, decisions_in(tmp_path))
    (stored,) = (tmp_path / "records").iterdir()
    stored.write_text('{"opset": ')
    assert tune(subject, TUNED, decisions_in(tmp_path)) == first


def test_without_time_nothing_is_tried(subject, tmp_path, races):
    tuning = tune(subject, Options("ort-cpu", tuning_seconds=0), decisions_in(tmp_path))
    assert set(results(tuning).values()) == {"out of time"}
    assert not tuning.rules


def test_a_faster_model_that_is_wrong_is_not_kept(subject, tmp_path, races, monkeypatch):
    @rule("Softplus", default=False)
    def spell_out_softplus(build, node):
        return build.Relu(node[0])

    for pass_ in (pass_ for stage in Pipeline.of().stages for pass_ in stage.passes if pass_.name == "choose_kernels"):
        monkeypatch.setitem(vars(pass_), "steps", (spell_out_softplus,))
    tuning = tune(subject, TUNED, decisions_in(tmp_path))
    assert results(tuning)["spell_out_softplus"] == "failed"
    assert not tuning.rules


def test_the_command_line_tunes_on_the_real_clock_and_repeats_itself(subject, tmp_path):
    for name in ("a.onnx", "b.onnx"):
        done = CliRunner().invoke(
            main, ["optimize", str(subject.path), "-o", str(tmp_path / name), "--target", "ort-cpu"]
        )
        assert done.exit_code == 0, done.output
        assert "spell_out_softplus" in done.output
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    report = json.loads((tmp_path / "a.onnx.report.json").read_text())
    assert report["status"] == "optimized"
    assert all(trial["speed_up"] > 0 for trial in report["tuning"]["trials"])


def test_gains_too_small_to_be_sure_of_are_tried_together(subject, tmp_path, monkeypatch):
    def trials(challenger, best, *_):
        def seconds(path):
            ops = {node.op_type for node in onnx.load(path).graph.node}
            return 1e-3 * (1 + 0.008 * ("Softplus" in ops) + 0.008 * ("Unsqueeze" not in ops))

        return [([seconds(challenger)] * 20, [seconds(best)] * 20)] * 2

    monkeypatch.setattr(latency, "trials", trials)
    tuning = tune(subject, TUNED, decisions_in(tmp_path))
    assert results(tuning) == {
        "lift_convolution": "no faster",
        "spell_out_softplus": "no faster",
        "lift_convolution + spell_out_softplus": "kept",
    }
    assert tuning.rules == ["lift_convolution", "sink_squeeze", "spell_out_softplus"]


def test_a_candidate_with_nothing_to_do_does_not_ride_along_in_the_last_trial(subject, tmp_path, races, monkeypatch):
    """The first trial takes 25 of the 60 seconds, so all the rest are tried together, some of which raise the opset."""
    monkeypatch.setattr(tuner, "time", SimpleNamespace(monotonic=lambda: 25 * bool(races)))
    tuning = tune(subject, TUNED, decisions_in(tmp_path))
    assert (tuning.rules, tuning.opset) == (["lift_convolution", "sink_squeeze", "spell_out_softplus"], None)


def test_no_time_goes_to_candidates_for_operators_that_the_model_lacks(subject, tmp_path, races):
    waiting = results(tune(subject, Options("ort-cpu", tuning_seconds=0), decisions_in(tmp_path)))
    assert "pad_channels" in waiting
    assert "attend_in_blocks" not in waiting
