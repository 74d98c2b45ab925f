"""A decoder's cache of keys and values."""

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Value, dims
from zoosmith.optimizer.ir.dtypes import FLOAT
from zoosmith.optimizer.rewrite import ANY, Builder, op, rule

_POSITIONS = 2


@rule(op.Attention(ANY, op.Concat().named("keys"), op.Concat().named("values")), dtypes={FLOAT}, default=False)
def extend_cache_in_attention(build: Builder, node: Node, keys: Node, values: Node) -> dict[Value, Value] | None:
    """Attention appends to past keys and values itself, and reads each head while it is still in the CPU's cache."""
    is_plain = len(node.inputs) <= 4 and len(node.outputs) == 1 and node.attrs.keys() <= {"scale"}
    if not is_plain or keys is values or not all(_appends_positions(concat, node) for concat in (keys, values)):
        return None
    added = keys[1].shape[_POSITIONS]
    if added != values[1].shape[_POSITIONS]:
        return None
    if not dims.is_positive(added) and not dims.is_zero_with(dims.product(node[0].shape), added):
        return None  # the kernel refuses to append nothing, so that must have failed before, for lack of queries
    pasts = (_past(build, concat) for concat in (keys, values))
    operands = node[0], keys[1], values[1], node.input("attn_mask"), *pasts
    fused = build.node("Attention", *operands, outputs=3, scale=node.get("scale"))
    lengths = _lengths(build, keys, node) | _lengths(build, values, node)
    return lengths | dict(zip((node.output, keys.output, values.output), fused.outputs))


def _appends_positions(concat: Node, attention: Node) -> bool:
    whole = concat.output
    is_pair = len(concat.inputs) == 2 and concat.graph is attention.graph
    return is_pair and whole.rank == 4 and whole.axis(concat.get("axis")) == _POSITIONS


def _past(build: Builder, concat: Node) -> Value:
    """Concat takes an empty past of any batch size, and Attention does not."""
    past, new = concat
    if past.shape[:2] == new.shape[:2] and past.shape[3] == new.shape[3]:
        return past
    return build.Reshape(past, build.Concat(build.Shape(new, end=1), [new.size(1), -1, new.size(3)], axis=0))


def _lengths(build: Builder, concat: Node, attention: Node) -> dict[Value, Value]:
    """The mask may be cut to the length of the keys, which is then needed before they are joined."""
    lengths = {}
    for reader, index in concat.output.uses:
        if reader is attention.graph.returns or (reader is attention and index in (1, 2)):
            continue
        if reader.op != "Shape" or range(4)[reader.get("start") : reader.get("end")] != range(_POSITIONS, 3):
            raise NotKnown("another node reads the joined cache, and may have to run before the Attention")
        lengths[reader.output] = build.Add(*(build.like(reader, part) for part in concat))
    return lengths
