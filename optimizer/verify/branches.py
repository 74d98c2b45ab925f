"""Which If branches ran, as the runtime's profiler tells."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from optimizer.runtime import Session
from optimizer.verify.probe import PREFIX, Probe, bodies, is_standard

_MARK = f"{PREFIX}branch_"
_ZERO = helper.make_attribute("value", numpy_helper.from_array(np.zeros((), np.float32)))


class Branch(NamedTuple):
    label: str
    within: int | None
    """The number of the branch around it."""


def mark_branches(probe: Probe) -> list[Branch]:
    """Put a node into each branch, which the profile will name if it ran."""
    branches: list[Branch] = []

    def visit(nodes: Iterable[NodeProto], within: int | None) -> None:
        for node in nodes:
            if node.op_type != "If" or not is_standard(node):
                for body in bodies(node):
                    visit(body.node, within)
                continue
            for branch in node.attribute:
                number = len(branches)
                branches.append(Branch(f"the {branch.name} of If {node.name or ', '.join(node.output)!r}", within))
                visit(branch.g.node, number)
                branch.g.node.extend(_marker(f"{_MARK}{number}_"))

    if any(node.op_type == "If" for node in probe.nodes):
        visit(probe.proto.graph.node, None)
        visit((node for function in probe.proto.functions for node in function.node), None)
    return branches


def unreached(session: Session, branches: list[Branch]) -> list[str]:
    """The outermost ones only."""
    with Path(session.end_profiling()).open(errors="replace") as events:
        marked = (event for event in events if _MARK in event)
        reached = {None, *(int(number) for event in marked for number in re.findall(rf"{_MARK}(\d+)_", event))}
    return [label for number, (label, within) in enumerate(branches) if number not in reached and within in reached]


def _marker(name: str) -> list[NodeProto]:
    zero = NodeProto(op_type="Constant", output=[f"{name}zero"], attribute=[_ZERO])
    return [zero, NodeProto(op_type="Identity", input=zero.output, output=[name], name=name)]
