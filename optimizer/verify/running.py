"""Sessions, and their outputs in one form."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from optimizer.ir import Array
from optimizer.runtime import Session, open_session
from optimizer.verify.probe import Probe

Feed = dict[str, Any]
Outputs = dict[str, dict[str, Array]]
"""By output, its tensors by their place in it: one for a tensor, any number for a sequence, a map or an optional."""
Runs = list[Outputs]
"""What one model gave for each feed."""

# The status code, and the places in the runtime's source that it names.
_CLUTTER = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |"
    r"\S+\.(?:cc|h|cpp):\d+ (?:[^()]*\([^()]*\)(?: const)?(?: \[with [^]]*\])?|\w+) "
)
_MAX_MESSAGE = 300


class Refusal(Exception):
    """The runtime would not load a model, or not run it on some input."""


@dataclass(frozen=True)
class Runtime:
    threads: int
    custom_op_libraries: Sequence[str]

    def open(self, model: Probe | Path, *, optimize: bool, profile_into: str | None = None) -> Session:
        config = {"session.intra_op.allow_spinning": "0"}  # idle threads would take the cores from our comparing
        if isinstance(model, Probe):
            config["session.model_external_initializers_file_folder_path"] = str(model.folder)
        if not optimize:
            config["session.disable_prepacking"] = "1"  # it copies every weight, to speed up runs that never come
        with _refusing():
            return open_session(
                model.proto.SerializeToString() if isinstance(model, Probe) else model,
                optimize=optimize,
                threads=self.threads,
                custom_op_libraries=self.custom_op_libraries,
                config=config,
                profile_into=profile_into,
            )

    def run_all(self, model: Probe | Path, feeds: Sequence[Feed], *, optimize: bool) -> Runs:
        session = self.open(model, optimize=optimize)
        return [run(session, feed) for feed in feeds]


def run(session: Session, feed: Feed) -> Outputs:
    with _refusing():
        results = session.run(None, feed)
    return {output.name: dict(_tensors(result, "")) for output, result in zip(session.get_outputs(), results)}


def _tensors(result: Any, place: str) -> Iterator[tuple[str, Array]]:
    if isinstance(result, list):
        for index, item in enumerate(result):
            yield from _tensors(item, f"{place}[{index}]")
    elif isinstance(result, Mapping):
        keys = sorted(result)
        yield f"{place}.keys", np.array(keys, object)
        values = np.array([result[key] for key in keys])
        yield f"{place}.values", values.astype(np.float32) if values.dtype.kind == "f" else values
    elif result is not None:
        yield place, np.asarray(result)


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # the runtime's exceptions share no base class
        message = _CLUTTER.sub("", " ".join(str(error).split()))
        raise Refusal(message[:_MAX_MESSAGE].rstrip(". ")) from None
