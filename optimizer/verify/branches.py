"""Which If branches ran, as the runtime's profiler tells."""

import re
from pathlib import Path

import numpy as np
from onnx import helper, numpy_helper

from optimizer.runtime import Session
from optimizer.verify.probe import PREFIX, Probe, is_standard

_MARK = f"{PREFIX}branch_"


def mark_branches(probe: Probe) -> list[str]:
    """Put a node into each branch that the profile will name. Returns how to name each branch to a user."""
    labels: list[str] = []
    for node in probe.nodes:
        for branch in node.attribute if node.op_type == "If" and is_standard(node) else ():
            mark = f"{_MARK}{len(labels)}_"
            zero = numpy_helper.from_array(np.zeros((), np.float32))
            branch.g.node.append(helper.make_node("Constant", [], [f"{mark}zero"], value=zero))
            branch.g.node.append(helper.make_node("Identity", [f"{mark}zero"], [mark], name=mark))
            labels.append(f"the {branch.name} of If {node.name or next(iter(node.output), '')!r}")
    return labels


def unreached(session: Session, labels: list[str]) -> list[str]:
    with Path(session.end_profiling()).open(errors="replace") as events:
        reached = {int(number) for event in events for number in re.findall(rf"{_MARK}(\d+)_", event)}
    return [label for number, label in enumerate(labels) if number not in reached]
