"""The forms by which ONNX Runtime's transformer optimizer recognises a BERT's attention and embeddings.

Users run that tool on our results, and it matches operator by operator, so rules leave these nodes as they are.
"""

from zoosmith.optimizer.ir import Node
from zoosmith.optimizer.ir.dtypes import FLOATS
from zoosmith.optimizer.rewrite import ANY, constant, op

_QUERIES, _KEYS = (op.Transpose(op.Reshape(op.MatMul(ANY, constant()) + constant())) for _ in range(2))
_SCALED_SCORES = op.Div(op.MatMul(_QUERIES, _KEYS), constant())
_LENGTH = op.Unsqueeze(op.Gather(op.Shape(), constant()))


def is_score_scale(node: Node) -> bool:
    """The division of an attention's scores, which the runtime does within their product anyway."""
    if node.op != "Div" or _SCALED_SCORES.find(node.output) is None:
        return False
    return bool(_reached(node, "Softmax") or _reached(node, "Add", "Softmax"))


def is_mask_view(node: Node) -> bool:
    """The second of two Unsqueezes in (1 - mask[:, None, None]) * lowest."""
    if node.op != "Unsqueeze" or not node[0].made_by("Unsqueeze") or len(node.output.dims or ()) != 4:
        return False
    sums = _reached(node, "Sub", "Mul", "Add") or _reached(node, "Cast", "Sub", "Mul", "Add")
    return any(value.producer and is_score_scale(value.producer) for add in sums for value in add)


def is_position_count(node: Node) -> bool:
    """The end in table[positions[:, :length]]."""
    if node.op != "Unsqueeze" or _LENGTH.find(node.output) is None:
        return False
    cuts = (cut for cut, index in node.output.uses if cut.op == "Slice" and index == 2 and cut[0].tensor is not None)
    return any(
        lookup.op == "Gather" and index == 1 and lookup[0].tensor is not None and lookup[0].dtype in FLOATS
        for cut in cuts
        for lookup, index in cut.output.uses
    )


def _reached(start: Node, *ops: str) -> list[Node]:
    """The ends of the paths that lead on from a node through these operators."""
    nodes = [start]
    for name in ops:
        nodes = [reader for node in nodes for reader, _ in node.output.uses if reader.op == name]
    return nodes
