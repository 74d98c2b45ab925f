"""A model as our own graph, with its shapes inferred and nothing rewritten. It only guides the choice of inputs."""

import copy
from collections.abc import Collection, Mapping
from contextlib import suppress

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.evaluate import evaluate
from zoosmith.optimizer.evaluate.cones import output_bytes
from zoosmith.optimizer.evaluate.kernels import ARITHMETIC, MOVING
from zoosmith.optimizer.files.decode import decode
from zoosmith.optimizer.ir import Graph, Model, Node
from zoosmith.optimizer.ir.tensor import LARGE_BYTES
from zoosmith.optimizer.shapes import infer
from zoosmith.optimizer.shapes.facts import MALFORMED
from zoosmith.optimizer.shapes.inputs import Pins, pin_inputs, shape_inputs
from zoosmith.optimizer.verify.probe import Probe

_FOLDED = {*MOVING, *ARITHMETIC}


def analyze(probe: Probe, pinned: Pins, equal: Collection[str], ties: Mapping[str, str]) -> Model:
    """An input that has a default counts as that constant."""
    model = decode(copy.deepcopy(probe.proto), probe.folder.joinpath)
    pin_inputs(model.graph.shell.input, pinned, equal)
    shape_inputs(model, ties)
    for value, tensor in model.graph.initializers.items():
        value.become_constant(tensor)
    _infer_all(model.graph, model)
    return model


def _infer_all(graph: Graph, model: Model) -> None:
    annotated = {each.name: each.type.tensor_type.elem_type for each in graph.shell.value_info}
    for node in graph.nodes:
        with suppress(NotKnown, KeyError, *MALFORMED):
            if node.bodies:
                infer(node, model)  # which tells of the bodies' inputs
            for body in node.bodies:
                _infer_all(body, model)
            if node.op != "Constant":
                infer(node, model)
            if node.op == "Constant" or _is_small_constant(node):
                node.output.become_constant(evaluate(node)[0])
        for value in node.outputs:
            value.dtype = value.dtype or annotated.get(value.name, 0)


def _is_small_constant(node: Node) -> bool:
    is_plain = node.op in _FOLDED and all(value.tensor is not None for value in node)
    return is_plain and (node.op == "Identity" or output_bytes(node) < LARGE_BYTES)
