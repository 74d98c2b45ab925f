"""Who may read what `optimize` writes, and what is left when it is stopped."""

import os
import signal
import stat
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.pipeline.zoos import write_model
from tests.services import PATIENCE, wait_until
from zoosmith.optimizer.driver.standalone import optimize_file
from zoosmith.optimizer.files.drafts import draft_folder
from zoosmith.optimizer.options import Options

STOPPABLE = """
import itertools, signal, sys, time
from pathlib import Path
from zoosmith.optimizer.options import Checks, Options
from zoosmith.optimizer.driver.standalone import optimize_file

def progress(step):
    if step == "verifying":
        print(flush=True)
        exec(sys.argv[2])

signal.signal(signal.SIGHUP, getattr(signal, sys.argv[3]))
optimize_file(Path(sys.argv[1], "in.onnx"), Path(sys.argv[1], "out.onnx"), Options(), Checks(), progress)
"""
IN_PYTHON = "sys.stdin.read()"
IN_NATIVE_CODE = "sum(itertools.repeat(0))"  # it holds the interpreter's lock, and never looks for signals


def mode(file):
    return stat.S_IMODE(file.stat().st_mode)


def drafts(folder):
    return list(folder.glob(".*.draft"))


@contextmanager
def verifying(folder, work, on_hangup="SIG_DFL"):
    write_model(folder / "in.onnx")
    command = [sys.executable, "-c", STOPPABLE, folder, work, on_hangup]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0) as process:
        try:
            process.stdout.readline()
            assert drafts(folder)
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("wanted", [0o600, 0o640, 0o664])
def test_optimizing_in_place_keeps_the_mode(tmp_path, wanted):
    model = write_model(tmp_path / "m.onnx", data_file="weights")
    for file in tmp_path.iterdir():
        file.chmod(wanted)
    seen = set()
    optimize_file(model, model, Options(), None, lambda _: seen.update(map(mode, drafts(tmp_path))))
    assert seen == {0o700}
    assert [mode(file) for file in tmp_path.iterdir()] == [wanted] * 4


def test_private_weights_stay_private_beside_a_public_model(tmp_path):
    model = write_model(tmp_path / "m.onnx", data_file="weights")
    model.chmod(0o644)
    (tmp_path / "weights").chmod(0o600)
    optimize_file(model, model, Options(), None)
    assert [mode(file) for file in (model, *tmp_path.glob("*.data"))] == [0o644, 0o600]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may give a file away")
def test_the_owner_and_the_group_stay(tmp_path):
    os.chown(model := write_model(tmp_path / "m.onnx"), 1234, 5678)
    optimize_file(model, model, Options(), None)
    assert {(file.stat().st_uid, file.stat().st_gid) for file in tmp_path.iterdir()} == {(1234, 5678)}


@pytest.mark.parametrize("work", [IN_PYTHON, IN_NATIVE_CODE])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_nothing(tmp_path, number, work):
    with verifying(tmp_path, work) as process:
        os.killpg(process.pid, number)
        assert -process.wait(PATIENCE) in ({number} if work == IN_PYTHON else {number, signal.SIGKILL})
    assert os.listdir(tmp_path) == ["in.onnx"]


def test_nor_does_a_kill(tmp_path):
    with verifying(tmp_path, IN_NATIVE_CODE) as process:
        os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: not drafts(tmp_path), "the drafts to go")


def test_a_hangup_that_is_ignored_stays_so(tmp_path):
    with verifying(tmp_path, IN_PYTHON, "SIG_IGN") as process:
        process.send_signal(signal.SIGHUP)
        process.stdin.close()
        assert process.wait(PATIENCE) == 0


def test_a_later_run_removes_only_what_is_abandoned(tmp_path):
    with verifying(tmp_path, IN_PYTHON) as process:
        live = drafts(tmp_path)
        old, recent = (write_model(tmp_path / f".{digit * 16}.draft/out.onnx").parent for digit in "01")
        os.utime(old, (0, 0))
        mine = write_model(tmp_path / ".my.draft/m.onnx").parent
        optimize_file(tmp_path / "in.onnx", tmp_path / "other.onnx", Options(), None)
        assert set(drafts(tmp_path)) == {*live, mine, recent}
        process.stdin.close()
        assert process.wait(PATIENCE) == 0


def test_handlers_are_put_back(tmp_path):
    before = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with draft_folder(tmp_path), draft_folder(tmp_path):
        assert len(drafts(tmp_path)) == 2
    assert signal.signal(signal.SIGTERM, before) == signal.SIG_DFL
