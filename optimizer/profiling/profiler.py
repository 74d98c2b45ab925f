"""Open a model's sessions with the runtime's profiler on for their warm-up runs, and off for all later ones."""

import tempfile
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from zoosmith.optimizer.files.skeleton import read_skeleton
from zoosmith.optimizer.profiling.attribution import Attributed, attribute
from zoosmith.optimizer.runtime.latency import Runner
from zoosmith.optimizer.runtime.profiles import Kernel, end_profiling
from zoosmith.optimizer.runtime.sessions import open_message
from zoosmith.optimizer.verify.probe import Probe, walk

_WEIGHTS_APART = {"session.optimized_model_external_initializers_file_name": "weights"}
_INTERRUPTED = 1.1


class WarmUp(NamedTuple):
    """As many runs as fit into the seconds, within these limits."""

    seconds: float
    least_runs: int
    most_runs: int


class Profiler:
    def __init__(
        self, model: Probe, feed: Mapping[str, Any], threads: int, libraries: Sequence[str], *, saves_graph: bool = True
    ) -> None:
        """Some fused kernels are known only by their outputs in the runtime's graph. Saving it writes every weight."""
        _name_nodes(model)
        self._model, self._feed, self._threads, self._libraries = model, feed, threads, libraries
        self._quickest: dict[tuple[str, str], Kernel] = {}
        self._outputs: dict[str, list[str]] = {}
        self._saves_graph = saves_graph
        self._were_interrupted: list[bool] = []

    def open(self, warm_up: WarmUp) -> Runner:
        """A fresh session. Its profile is merged with those of earlier ones."""
        model = self._model
        with tempfile.TemporaryDirectory() as scratch:
            fused = Path(scratch, "fused.onnx") if self._saves_graph and not self._outputs else None
            session = open_message(
                model.proto.SerializeToString(),
                model.folder,
                model.locations,
                config=_WEIGHTS_APART,
                optimize=True,
                threads=self._threads,
                custom_op_libraries=self._libraries,
                profile=Path(scratch, "profile"),
                save_as=fused,
            )
            self._warm_up(run := partial(session.run, None, self._feed), warm_up)
            for kernel in end_profiling(session):
                key = kernel.name, kernel.op
                self._quickest[key] = min(kernel, self._quickest.get(key, kernel), key=lambda each: each.seconds)
            if fused:
                self._outputs = {node.name: node.output[:] for node in walk(read_skeleton(fused).graph.node)}
        return run

    def kernels(self) -> list[Attributed]:
        return attribute(list(self._quickest.values()), self._model.nodes, self._outputs)

    def _warm_up(self, run: Runner, warm_up: WarmUp) -> None:
        """The profiler reads the wall clock. Two interrupted runs may both overstate a kernel, so they get a third."""
        deadline = time.perf_counter() + warm_up.seconds
        for runs in range(1, warm_up.most_runs + 1):
            wall, cpu = time.perf_counter(), time.process_time()
            run()
            self._were_interrupted.append(time.perf_counter() - wall > _INTERRUPTED * (time.process_time() - cpu))
            if runs >= warm_up.least_runs and time.perf_counter() > deadline and self._were_interrupted != [True, True]:
                break


def _name_nodes(model: Probe) -> None:
    """As `Node.known_as` does, unless another node has that name, which the runtime would refuse."""
    taken = {node.name for node in model.nodes}
    for node in model.nodes:
        if not node.name and node.output and node.output[0] not in taken:
            node.name = node.output[0]
