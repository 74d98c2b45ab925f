"""Note on each upgraded node what it was."""

from zoosmith.optimizer.files.encode import encode_alone
from zoosmith.optimizer.ir import Model, Node
from zoosmith.optimizer.ir.signature import signature

_IR_WITH_NODE_METADATA = 10


def mark_upgraded_nodes(model: Model) -> None:
    """An older file is not given a newer IR version for this, as older runtimes would then refuse it."""
    if model.shell.ir_version < _IR_WITH_NODE_METADATA:
        return
    opset = model.opset
    if all(original.opset == opset or "::" in original.op for original in model.provenance.originals):
        return
    origins = model.provenance.first_origins()
    for node in (node for graph in model.graphs() for node in graph.nodes):
        origin = origins.get(node.id)
        if origin is not None and _version(origin.op, origin.opset) != _version(origin.op, opset):
            _annotate(node, {"zoosmith.former_op": origin.op, "zoosmith.former_opset": str(origin.opset)})


def _version(op: str, opset: int) -> int | None:
    known = None if "::" in op else signature(op, opset)
    return known.since if known else None


def _annotate(node: Node, entries: dict[str, str]) -> None:
    node.proto = node.proto or encode_alone(node)
    present = {entry.key for entry in node.proto.metadata_props}
    for key, text in entries.items():
        if key not in present:  # a model upgraded twice remembers where it began
            node.proto.metadata_props.add(key=key, value=text)
