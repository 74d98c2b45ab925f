"""The optimizers that take part, and how to run one as a whole process, file to file."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

ZOOSMITH = Path(sys.executable).with_name("zoosmith")
METER = Path(__file__).with_name("meter.py")
PEER_SCRIPT = Path(__file__).with_name("peers.py")


class Tool(NamedTuple):
    name: str
    package: str
    command: tuple[object, ...]
    """With SOURCE and RESULT in place of the two files."""

    @property
    def is_installed(self) -> bool:
        return find_spec(self.package) is not None

    def on(self, source: Path, result: Path) -> list[object]:
        return [{"SOURCE": source, "RESULT": result}.get(word, word) for word in self.command]


def zoosmith(*flags: object) -> Tool:
    name = " ".join(map(str, ("zoosmith", *flags)))
    return Tool(name, "zoosmith", (ZOOSMITH, "optimize", "SOURCE", "-o", "RESULT", *flags))


def _module(package: str, *flags: str) -> Tool:
    return Tool(" ".join((package, *flags)), package, (sys.executable, "-m", package, "SOURCE", "RESULT", *flags))


def scripted(package: str, name: str, *options: str) -> Tool:
    """A peer that has no command line of its own."""
    return Tool(" ".join((name, *options)), package, (sys.executable, PEER_SCRIPT, name, "SOURCE", "RESULT", *options))


DEFAULT, UNVERIFIED = zoosmith(), zoosmith("--no-verify")
OPSET_23, ORT_CPU = zoosmith("--opset", 23), zoosmith("--target", "ort-cpu")
ONNXSLIM, ONNXSIM_23 = _module("onnxslim"), _module("onnxsim", "--target-opset", "23")
PEERS = (ONNXSLIM, _module("onnxsim"), scripted("onnxscript", "onnxscript"))
ORT_BASIC, ORT_TRANSFORMERS = scripted("onnxruntime", "ort-basic"), scripted("onnxruntime", "ort-transformers")


class Usage(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of the largest process or, in a watched run, of all together if that is more."""
    had_children: bool


class Failure(Exception):
    """Why a tool's result does not count."""


def metered(command: list[object], folder: Path, *, watched: bool = False) -> Usage:
    """Runs in `folder` with its home there, so that no configuration or cached decision from elsewhere counts."""
    line = [sys.executable, METER, "watched" if watched else "timed", *command]
    environment = os.environ | {"ZOOSMITH_HOME": str(folder / "home")}
    done = subprocess.run(list(map(str, line)), cwd=folder, env=environment, capture_output=True)
    if done.returncode:
        print(*command, "failed:", *done.stderr.decode(errors="replace").splitlines()[-1:], file=sys.stderr)
        raise Failure("fails")
    return Usage(**json.loads(done.stdout))
