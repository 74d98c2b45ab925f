"""Whether the entries of the inputs, and not their shapes alone, decide if a run is safe and what it takes."""

from zoosmith.optimizer.ir import Graph, Node, Value, dtypes
from zoosmith.optimizer.ir.operators import family

_SIZED_BY_ENTRIES = family("Compress ImageDecoder NonMaxSuppression NonZero StringSplit Unique")
_SIZED_BY_ANY_OPERAND = family("AffineGrid BlackmanWindow ConstantOfShape HammingWindow HannWindow Range")
_SIZED_BY_LATER_OPERANDS = family(
    "CenterCropPad Col2Im DFT Expand MaxUnpool OneHot Pad Reshape Resize STFT Slice Split SplitToSequence Tile TopK "
    "Upsample"
)


def values_from_data(main: Graph) -> set[Value]:
    """Those that depend on the inputs' entries, or on the turn of a loop."""
    found = {value for value in main.inputs if value.tensor is None}

    def visit(graph: Graph) -> None:
        for node in graph.nodes:
            for body in node.bodies:
                found.update(body.inputs)
                visit(body)
            sources = (*node, *(value for body in node.bodies for value in body.returns))
            if node.op not in ("Shape", "Size") and not found.isdisjoint(sources):
                found.update(node.outputs)

    visit(main)
    return found


def is_risky(node: Node, from_data: set[Value]) -> bool:
    if node.op in ("Loop", "Scan"):
        return True
    if node.op in ("Div", "Mod"):  # by zero
        return node[1] in from_data and node[1].dtype not in dtypes.FLOATS
    if node.op in _SIZED_BY_LATER_OPERANDS:
        return not from_data.isdisjoint(node.inputs[1:])
    return (node.op in _SIZED_BY_ENTRIES or node.op in _SIZED_BY_ANY_OPERAND) and not from_data.isdisjoint(node)
