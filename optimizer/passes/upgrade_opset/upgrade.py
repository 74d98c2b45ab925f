"""Take every node through the versions of its operator, or say why that cannot be done."""

from functools import cache, partial
from typing import TYPE_CHECKING

from onnx import FunctionProto, ModelProto, TensorProto

from zoosmith.optimizer.errors import ModelError, NotKnown
from zoosmith.optimizer.ir import Function, Node, Value
from zoosmith.optimizer.ir.signature import signature
from zoosmith.optimizer.passes.upgrade_opset.adapters import ADAPTERS
from zoosmith.optimizer.passes.upgrade_opset.draft import Draft, Unconvertible
from zoosmith.optimizer.passes.upgrade_opset.steps import is_reviewed, versions_between
from zoosmith.optimizer.rewrite import Builder, Rewriter, sweep
from zoosmith.optimizer.rewrite.rules import OLDEST_OPSET
from zoosmith.optimizer.runtime import requirements

if TYPE_CHECKING:
    from zoosmith.optimizer.passes.upgrade_opset.support import Support

_RUNTIMES_OWN = frozenset({"LayerNormalization", "SimplifiedLayerNormalization"})
"""ONNX Runtime puts these into the standard domain at every opset. ONNX adopted the first as it was."""


@sweep
def upgrade_opset(rewriter: Rewriter) -> None:
    """Adapt each node whose operator has changed since the model's opset, in bodies and functions too."""
    model, target = rewriter.model, rewriter.options.opset
    if target is None or target == model.opset:
        return
    if target < max(model.opset, OLDEST_OPSET):
        raise ModelError(f"opset {target} is too low: the model has opset {model.opset}, and can only be upgraded")
    if 0 < model.opset < OLDEST_OPSET:
        raise ModelError(f"the model has opset {model.opset}, and upgrading starts at opset {OLDEST_OPSET}")
    if model.runtime:
        requirements.check([requirements.of_opset(target)], model.runtime, "--opset asks for")
    from zoosmith.optimizer.passes.upgrade_opset.support import Support, least_ir_version, newest_opset, runs_opset

    if not runs_opset(target):
        raise ModelError(f"opset {target} is too high: the installed ONNX Runtime runs up to opset {newest_opset()}")
    _import_opset(model.shell, target)
    for local in model.functions:
        _import_opset(local.shell, target)
    model.shell.ir_version = max(model.shell.ir_version, least_ir_version(target))
    rewriter.build.opset = target
    support = Support()
    for function in (None, *model.functions):
        for node in list((function.body if function else model.graph).walk()):
            if node.is_live and "::" not in node.op:
                try:
                    _upgrade(rewriter, support, function, node)
                except Unconvertible as reason:
                    place = f" in function {function.shell.name!r}" if function else ""
                    raise ModelError(f"{node.label}{place} cannot be upgraded to opset {target}: {reason}") from None
    rewriter.record()


def _import_opset(shell: ModelProto | FunctionProto, opset: int) -> None:
    entries = [entry for entry in shell.opset_import if entry.domain in ("", "ai.onnx")]
    for entry in entries or [shell.opset_import.add(domain="")]:
        entry.version = opset


def _upgrade(rewriter: Rewriter, support: "Support", function: Function | None, node: Node) -> None:
    target = rewriter.build.opset
    if _needs_adapting(node.op, node.opset, target):
        rewriter.rewrite(node, partial(_adapt, support, function, node))
    else:
        _check(support, node, node, target)
        node.opset = target


def _needs_adapting(op: str, old: int, new: int) -> bool:
    if signature(op, old) is None:
        if op in _RUNTIMES_OWN:
            return False
        raise Unconvertible(f"ONNX does not define the operator at opset {old}")
    return _next_adapted_version(op, old, new) is not None


@cache
def _next_adapted_version(op: str, old: int, new: int) -> int | None:
    for version in versions_between(op, old, new):
        if not is_reviewed(op, version):
            raise Unconvertible(f"the operator changed at opset {version}, in a way that zoosmith does not know yet")
        if (op, version) in ADAPTERS:
            return version
    return None


def _adapt(support: "Support", function: Function | None, node: Node, build: Builder) -> dict[Value, Value]:
    draft, reached = Draft(node, build, function), node.opset
    try:
        while version := _next_adapted_version(draft.op, reached, build.opset):
            ADAPTERS[draft.op, version](draft)
            reached = version
        replacements = draft.realize()
    except NotKnown:  # the driver would take this for declining, and the node would be left behind
        raise Unconvertible("it lacks an input, or names an axis that its input does not have") from None
    for made in build.made:
        _check(support, node, made, build.opset)
    return replacements


def _check(support: "Support", old: Node, new: Node, opset: int) -> None:
    """That ONNX still allows the element type, and that the runtime runs the new node if it ran the old."""
    dtype = next((value.dtype for value in (*new, *new.outputs)), 0)
    if dtype and new.op == old.op and _accepts(old.op, old.opset, dtype) and not _accepts(new.op, opset, dtype):
        raise Unconvertible(f"the operator no longer takes {_type_name(dtype)}")
    if not support.runs(new, opset) and support.runs(old, old.opset):
        raise Unconvertible(f"ONNX Runtime cannot run {new.op}{f' on {_type_name(dtype)}' if dtype else ''} there")


@cache
def _accepts(op: str, opset: int, dtype: int) -> bool:
    known = signature(op, opset)
    return known is None or not known.input_types or known.accepts(dtype)


def _type_name(dtype: int) -> str:
    return str(TensorProto.DataType.Name(dtype)).lower()
