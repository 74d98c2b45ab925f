"""Infer the facts on one node's outputs from those on its inputs."""

from contextlib import suppress
from functools import cache

from zoosmith.optimizer.errors import CannotRun, NotKnown
from zoosmith.optimizer.ir import Model, Node, Value, dtypes
from zoosmith.optimizer.ir.operators import QUANTIZING, RANDOM
from zoosmith.optimizer.ir.signature import Signature, signature
from zoosmith.optimizer.shapes import layout, neural, resize  # noqa: F401 (they register their rules)
from zoosmith.optimizer.shapes.content import infer_content
from zoosmith.optimizer.shapes.contrib import CONTRIB_RULES
from zoosmith.optimizer.shapes.control_flow import infer_control_flow
from zoosmith.optimizer.shapes.facts import MALFORMED, SHAPE_RULES, Facts, learn
from zoosmith.optimizer.shapes.fallback import ask_onnx

_DTYPES_BY_NAME = {dtypes.schema_name(dtype): dtype for dtype in dtypes.NATIVE}
_NEVER_FIXED = RANDOM | QUANTIZING  # a quantized weight has to stay quantized


def infer(node: Node, model: Model) -> list[Value]:
    """Returns the values of which something new was learnt."""
    node.is_stale = False
    known = signature(node.op, node.opset)
    if known is None:
        return [value for value, facts in zip(node.outputs, _contrib_facts(node)) if learn(value, facts, model)]
    if node.bodies:
        return [value for value, facts in infer_control_flow(node) if learn(value, facts, model)]
    is_fixed = node.op not in _NEVER_FIXED and all(value is None or value.is_fixed for value in node.inputs)
    changed = []
    for value, facts in zip(node.outputs, _facts(node, known)):
        if learn(value, facts, model) or value.is_fixed != is_fixed:
            value.is_fixed = is_fixed
            changed.append(value)
    if not is_fixed and infer_content(node) and node.output not in changed:
        changed.append(node.output)
    return changed


def cannot_run(node: Node) -> bool:
    """Whether the shapes of its inputs prove that the node fails."""
    try:
        if rule := SHAPE_RULES.get(node.op):
            rule(node)
    except (NotKnown, *MALFORMED) as error:
        return isinstance(error, CannotRun)
    return False


def _contrib_facts(node: Node) -> list[Facts]:
    with suppress(NotKnown, KeyError, *MALFORMED):
        return CONTRIB_RULES[node.op](node)
    return []


def _facts(node: Node, known: Signature) -> list[Facts]:
    rule = SHAPE_RULES.get(node.op)
    if rule is None:
        return ask_onnx(node)
    try:
        shapes = rule(node)
    except (NotKnown, *MALFORMED):
        shapes = [None] * len(node.outputs)
    element_types = [_element_type(node, known, index) for index in range(len(node.outputs))]
    if not all(element_types):
        return [Facts(facts.dtype, shape, facts.container) for facts, shape in zip(ask_onnx(node), shapes)]
    return list(map(Facts, element_types, shapes))


def _element_type(node: Node, known: Signature, index: int) -> int:
    if node.op == "Cast":
        return to if isinstance(to := node.attrs.get("to"), int) else 0
    fixed, sources = _type_source(known, min(index, len(known.output_types) - 1))
    for source in sources:
        value = node.inputs[source] if source < len(node.inputs) else None
        if value is not None and value.dtype:
            return value.dtype
    return fixed


@cache
def _type_source(known: Signature, index: int) -> tuple[int, list[int]]:
    """The one type that an output can have, if so, and the inputs that share its type."""
    formal = known.output_types[index]
    allowed = known.allowed_types.get(formal, [formal])
    fixed = _DTYPES_BY_NAME.get(allowed[0], 0) if len(allowed) == 1 else 0
    return fixed, [position for position, other in enumerate(known.input_types) if other == formal]
