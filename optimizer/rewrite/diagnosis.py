"""Why a rule leaves a node alone, in words."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from onnx import TensorProto

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.rewrite.pattern import Alternatives, Chain, Number, Operation, Pattern, Variable, Wrapper
from zoosmith.optimizer.rewrite.rewriter import Rewriter, moves_of
from zoosmith.optimizer.rewrite.rules import Rule


def why_declined(rewriter: Rewriter, rule: Rule, node: Node) -> str | None:
    """None if the rule applies."""
    if rule.roots and node.op not in rule.roots:
        return f"it only looks at {_either(rule.roots)}"
    if rewriter.model.opset < rule.since_opset:
        return f"it needs opset {rule.since_opset}, and the model has {rewriter.model.opset}; see --opset"
    if rule.dtypes is not None and node.output.dtype not in rule.dtypes:
        return f"it does not apply to the type {TensorProto.DataType.Name(node.output.dtype).lower()}"
    if rule.when is not None and not rule.when(node):
        return "the node fails its test `when`"
    rewriter.build.begin(node)
    reasons: list[str | None] = []
    with _noting_returns(rule) as places:
        for proposal in rule.proposals(rewriter.build, node):
            if isinstance(proposal, NotKnown):
                frames = traceback.extract_tb(proposal.__traceback__)
                reasons.append(f"{str(proposal) or 'it declined'} ({_place(frames[1].filename, frames[1].lineno)})")
            elif proposal is None:
                reasons.append(f"it returned None ({places[-1]})")
            else:
                reasons.append(rewriter.objection(rule, moves_of(node, proposal)))
    if not reasons and rule.pattern is not None:
        return f"its pattern {_mismatch(rule.pattern, node.output)[1]}"
    return None if None in reasons else reasons[0]


@contextmanager
def _noting_returns(rule: Rule) -> Iterator[list[str]]:
    places, former = list[str](), sys.getprofile()

    def note(frame: FrameType, event: str, _: object) -> None:
        if event == "return" and frame.f_code is rule.function.__code__:
            places.append(_place(frame.f_code.co_filename, frame.f_lineno))

    sys.setprofile(note)
    try:
        yield places
    finally:
        sys.setprofile(former)


def _mismatch(pattern: Pattern, value: Value) -> tuple[int, str]:
    """The deepest place at which a pattern that does not match goes wrong, and how deep that is."""
    node = value.producer
    if isinstance(pattern, Number):
        return 0, f"needs the number {pattern.number:g} in place of {value.name!r}"
    if isinstance(pattern, Variable):
        return 0, f"needs {value.name!r} to be constant"
    if pattern.roots and (node is None or node.op not in pattern.roots):
        found = f"comes from {node.op}" if node else "is a constant" if value.tensor is not None else "is an input"
        return 0, f"needs {_either(pattern.roots)}, but {value.name!r} {found}"
    if isinstance(pattern, Alternatives):
        return max((_mismatch(option, value) for option in pattern.options), key=lambda found: found[0])
    if isinstance(pattern, Wrapper):
        is_shared = _matches(pattern.inner, value)
        return (1, f"needs {value.name!r} to have only one reader") if is_shared else _mismatch(pattern.inner, value)
    assert node is not None and isinstance(pattern, Operation | Chain)
    for part, candidates in _parts(pattern, node):
        if not any(_matches(part, each) for each in candidates):
            depth, reason = max((_mismatch(part, each) for each in candidates), key=lambda found: found[0])
            return depth + 1, reason
    for name, wanted in pattern.settings if isinstance(pattern, Operation) else ():
        if not _matches(Operation(node.op, (), {name: wanted}), value):
            setting = f"another {name}" if callable(wanted) or isinstance(wanted, Pattern) else f"{name}={wanted!r}"
            return 1, f"needs {setting} in the {node.op} that makes {value.name!r}"
    return 1, f"needs other operands for the {node.op} that makes {value.name!r}, such as one value in two places"


def _parts(pattern: Operation | Chain, node: Node) -> Iterator[tuple[Pattern, list[Value]]]:
    """Each operand of the pattern, with the values that it could stand for."""
    if isinstance(pattern, Operation):
        return ((part, [value]) for part, value in zip(pattern.inputs, node.inputs) if value is not None)
    operands = list(node)
    for value in operands:
        if len(operands) < 4 * len(pattern.operands) and (inner := value.made_by(*pattern.roots)):
            operands += inner
    constants = [value for value in operands if value.tensor is not None] or operands
    divides = any(each and each.op == "Div" for each in (node, *(value.producer for value in operands)))
    parts = (part for part in pattern.operands if not (divides and isinstance(part, Number)))  # it may be a divisor
    return ((part, constants if isinstance(part, Number) else operands) for part in parts)


def _matches(pattern: Pattern, value: Value) -> bool:
    return next((True for _ in pattern.match(value, {})), False)


def _either(operators: frozenset[str]) -> str:
    return " or ".join(sorted(operators))


def _place(file: str, line: int | None) -> str:
    return f"{os.path.basename(file)}, line {line}"
