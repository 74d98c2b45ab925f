"""An original model, and how a result compares with it. Agreement is judged here, and not by zoosmith's verifier."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from tools import Failure

from zoosmith.optimizer.files.reading import load
from zoosmith.optimizer.runtime import latency
from zoosmith.optimizer.runtime.profiles import profile
from zoosmith.optimizer.runtime.sessions import open_session, ort

Feed = dict[str, np.ndarray]

# As shares of an output's largest value. Quantized activations amplify a change in rounding to several percent.
TOLERANCE, QUANTIZED_TOLERANCE = 1e-3, 0.1


class Graph(NamedTuple):
    nodes: int
    executed: int
    """The nodes that ONNX Runtime runs on the first input, after its own optimization."""


class Original:
    def __init__(self, path: Path, feeds: list[Feed]) -> None:
        self.path, self.feeds = path, feeds
        self.graph = self.graph_of(path)
        self._outputs = self._outputs_of(path)
        self._tolerance = QUANTIZED_TOLERANCE if "DynamicQuantizeLinear" in load(path).operators else TOLERANCE

    def graph_of(self, model: Path) -> Graph:
        return Graph(load(model).operators.total(), len(profile(model, self.feeds[0], runs=1, threads=0)))

    def check(self, result: Path) -> None:
        try:
            outputs = self._outputs_of(result)
        except Exception as error:  # the runtime's errors have no narrower base
            raise Failure("does not run") from error
        if len(outputs) != len(self._outputs) or not all(map(self._agree, self._outputs, outputs)):
            raise Failure("disagrees")

    def _outputs_of(self, model: Path) -> list[object]:
        ort.set_seed(0)
        session = open_session(model, optimize=False, threads=0)
        return [output for feed in self.feeds for output in session.run(None, feed)]

    def _agree(self, expected: object, actual: object) -> bool:
        if isinstance(expected, dict):
            return expected.keys() == actual.keys() and self._agree(list(expected.values()), list(actual.values()))
        if isinstance(expected, list):
            return len(expected) == len(actual) and all(map(self._agree, expected, actual))
        expected, actual = np.asarray(expected), np.asarray(actual)
        if expected.dtype.kind != "f" or expected.shape != actual.shape:
            return np.array_equal(expected, actual)
        largest = np.abs(expected).max(initial=0, where=np.isfinite(expected))
        return np.allclose(actual, expected, rtol=0, atol=1e-6 + self._tolerance * largest, equal_nan=True)


def speed_up(source: Path, result: Path, feed: Feed) -> float:
    return 1 / latency.slowdown(latency.measure(source, result, feed))
