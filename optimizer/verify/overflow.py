"""Generated inputs may be too loud for half precision.

ONNX Runtime computes a run of float16 nodes in single precision, and rounds only at its end. So removing a node
changes where a value overflows, and such an input shows nothing.
"""

from collections.abc import Collection

import numpy as np

from zoosmith.optimizer.verify.branches import with_branches_inlined
from zoosmith.optimizer.verify.cases import Case
from zoosmith.optimizer.verify.probe import PREFIX, Probe
from zoosmith.optimizer.verify.running import Refusal, Runtime, run


def overflows(original: Probe, halves: Collection[str], case: Case, runtime: Runtime) -> bool:
    """`halves` are the names of the float16 values."""
    probe = with_branches_inlined(original, case.entered)
    graph = probe.proto.graph
    peaks = {f"{PREFIX}peak of {name}": name for node in graph.node for name in node.output if name in halves}
    for peak, name in peaks.items():
        graph.node.add(op_type="ReduceMax", input=[name], output=[peak])
        graph.output.add(name=peak)
    try:
        outputs = run(runtime.open(probe), case.unforced_feed, case.allowed_seconds)
    except Refusal:
        return False
    return any(np.isposinf(outputs[peak][""]).any() for peak in peaks)
