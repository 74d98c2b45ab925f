"""Sessions, and their outputs in one form."""

import math
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np

from zoosmith.optimizer.ir import Array
from zoosmith.optimizer.report.outcome import NAMES_TAKEN_FOR_EQUAL
from zoosmith.optimizer.runtime.sessions import Session, open_message, open_session, ort
from zoosmith.optimizer.verify.isolation import Isolated
from zoosmith.optimizer.verify.probe import Probe
from zoosmith.optimizer.verify.refusals import TOO_LARGE, Overrun, Refusal
from zoosmith.optimizer.verify.transposed_weights import without_weight_transposes

__all__ = ["Feed", "OpenModel", "Outputs", "Overrun", "Refusal", "Runs", "Runtime", "cpu_seconds", "refusing", "run"]

OpenModel = Session | Isolated
Feed = dict[str, Any]
Outputs = dict[str, dict[str, Array]]
"""By output, its tensors by their place in it: one for a tensor, any number for a sequence, a map or an optional."""
Runs = Sequence[Outputs]
"""What one model gave for each feed."""

# The status code, and the places in the runtime's source that it names.
_CLUTTER = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |"
    r"\S+\.(?:cc|h|cpp):\d+ (?:[^()]*\([^()]*\)(?: const)?(?: \[with [^]]*\])?|\w+) "
)
_MAX_MESSAGE = 300
_ROOM = 4
_WATCH_SECONDS = 0.25


@dataclass(frozen=True)
class Runtime:
    threads: int
    custom_op_libraries: Sequence[str]
    memory: int | None = None
    must_optimize: bool = False
    """The original loads only with the runtime's optimizations on."""
    is_isolated: bool = False
    """Whether each session gets a process of its own."""
    packs_weights: bool = True
    """With the optimizations on."""

    def with_room(self) -> "Runtime":
        """For a model that stands in for the original, and may take somewhat more."""
        return replace(self, memory=self.memory and _ROOM * self.memory)

    def open(self, model: Probe | Path, *, optimize: bool = False) -> OpenModel:
        if not self.is_isolated or not hasattr(os, "fork"):
            return self.open_here(model, optimize=optimize)

        def start() -> Callable[[Feed], Outputs]:
            return partial(run, self.open_here(model, optimize=optimize))

        return Isolated(start, self.memory and 2 * self.memory)  # the outputs are copied to be sent

    def open_here(self, model: Probe | Path, *, optimize: bool) -> Session:
        """In this process."""
        config = {"session.intra_op.allow_spinning": "0"}  # idle threads would take the cores from our comparing
        if not (optimize and self.packs_weights):
            config["session.disable_prepacking"] = "1"  # it copies every weight, to speed up runs that never come
        with refusing():
            if isinstance(model, Probe):
                proto = model.proto if optimize or self.must_optimize else without_weight_transposes(model)
                open_ = partial(open_message, proto.SerializeToString(), model.folder, model.locations)
            else:
                open_ = partial(open_session, model)
            return open_(
                optimize=optimize or self.must_optimize,
                threads=self.threads,
                custom_op_libraries=self.custom_op_libraries,
                config=config,
                memory=self.memory,
                in_order=not optimize,
            )


def cpu_seconds(session: OpenModel) -> float:
    """A clock for the runs of this session."""
    return session.seconds if isinstance(session, Isolated) else process_time()


def run(session: OpenModel, feed: Feed, seconds: float = math.inf) -> Outputs:
    """`seconds` are of CPU time, which stands still while the process is stopped or has to wait."""
    if isinstance(session, Isolated):
        outputs: Outputs = session.ask(feed, seconds)
        return outputs
    options, has_ended, deadline = ort.RunOptions(), threading.Event(), process_time() + seconds

    def watch() -> None:
        while not has_ended.wait(_WATCH_SECONDS):
            options.terminate = process_time() > deadline

    threading.Thread(target=watch, daemon=True).start()
    try:
        with refusing():
            results = session.run(None, feed, options)
    except Refusal:
        if options.terminate:
            raise Overrun(seconds) from None
        raise
    finally:
        has_ended.set()
    return {output.name: dict(_tensors(result, "")) for output, result in zip(session.get_outputs(), results)}


def _tensors(result: Any, place: str) -> Iterator[tuple[str, Array]]:
    if isinstance(result, list) and _is_table(result):  # a classifier gives a map for each row
        yield f"{place}.keys", np.array(list(result[0]), object)
        yield f"{place}.values", np.array([list(row.values()) for row in result], np.float32)
    elif isinstance(result, list):
        for index, item in enumerate(result):
            yield from _tensors(item, f"{place}[{index}]")
    elif isinstance(result, Mapping):
        keys = sorted(result)
        yield f"{place}.keys", np.array(keys, object)
        values = np.array([result[key] for key in keys])
        yield f"{place}.values", values.astype(np.float32) if values.dtype.kind == "f" else values
    elif result is not None:
        yield place, np.array(result)  # a copy, or it would keep all of its session's arena in memory


def _is_table(rows: list[Any]) -> bool:
    keys = list(rows[0]) if rows and isinstance(rows[0], dict) else None
    return bool(keys) and isinstance(rows[0][next(iter(rows[0]))], float) and all(list(row) == keys for row in rows)


@contextmanager
def refusing() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # the runtime's exceptions share no base class
        message = _CLUTTER.sub("", " ".join(str(error).split()))
        if "Available memory of" in message:
            message = TOO_LARGE
        elif "attempting to re-use buffer" in message:
            message = NAMES_TAKEN_FOR_EQUAL
        raise Refusal(message[:_MAX_MESSAGE].rstrip(". ")) from None
