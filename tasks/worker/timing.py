"""What a result is timed on, and the sessions that are timed. Import this late: it loads ONNX Runtime."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

from zoosmith.infra.history.records import StoredProfile
from zoosmith.optimizer.profiling.comparison import abridged, side_by_side
from zoosmith.optimizer.profiling.profiler import Profiler, WarmUp
from zoosmith.optimizer.report.lineage import Lineage
from zoosmith.optimizer.runtime.latency import Runner
from zoosmith.optimizer.runtime.sessions import open_message
from zoosmith.optimizer.runtime.subject import Subject
from zoosmith.optimizer.verify.cases import Case
from zoosmith.optimizer.verify.interface import inputs_of
from zoosmith.optimizer.verify.probe import Probe
from zoosmith.optimizer.verify.running import Refusal, refusing
from zoosmith.optimizer.verify.samples import SampleReader

_WARM_UP = WarmUp(0.02, 1, 3)
_STORED_ROWS = 12
_MOST_SAVED_BYTES = 128 << 20

# The profiler keeps a kilobyte for each kernel that runs, and a loop's have no bound.
_MOST_NODES = 50_000
_LOOPS = ("Loop", "Scan", "SequenceMap")


def verified_sample(subject: Subject, verified_inputs: Sequence[str]) -> Mapping[str, Any] | None:
    """The first sample, if verification ran it as it is. That saves the session that would find an accepted input."""
    if subject.samples:
        inputs = inputs_of(Probe(subject.path, subject.data_files).proto)
        for name, feed in SampleReader(subject.samples, inputs, len(subject.samples), most_used=1):
            if str(Case(name, feed, {})) in verified_inputs:
                return feed
    return None


class TimedModel:
    """Its sessions are profiled as they warm up. A model that cannot be profiled is timed all the same."""

    def __init__(self, model: Probe, feed: Mapping[str, Any], threads: int, libraries: Sequence[str]) -> None:
        self._feed = feed
        self._open_plainly = partial(  # with the message as it is, before the profiler names its nodes
            open_message,
            model.proto.SerializeToString(),
            model.folder,
            model.locations,
            config={},
            optimize=True,
            threads=threads,
            custom_op_libraries=libraries,
        )
        is_cheap = len(model.nodes) <= _MOST_NODES and not any(node.op_type in _LOOPS for node in model.nodes)
        is_small = model.file_bytes <= _MOST_SAVED_BYTES
        self.profiler = Profiler(model, feed, threads, libraries, saves_graph=is_small) if is_cheap else None

    def open(self) -> Runner:
        if self.profiler:
            with suppress(Refusal), refusing():
                return self.profiler.open(_WARM_UP)
            self.profiler = None
        run = partial(self._open_plainly().run, None, self._feed)
        run()
        return run


def stored_profile(
    models: Sequence[TimedModel], feed: Mapping[str, Any], lineage: Lineage, seconds: Sequence[float]
) -> StoredProfile | None:
    """None unless both were profiled, and either runs a kernel."""
    profilers = [model.profiler for model in models if model.profiler]
    if len(profilers) < len(models):
        return None
    profile = side_by_side(profilers, feed, list(seconds), lineage)
    operators, nodes = (list(map(asdict, abridged(rows, _STORED_ROWS))) for rows in (profile.operators, profile.nodes))
    return {"inputs": profile.inputs, "operators": operators, "nodes": nodes} if operators else None
