"""One operator for another."""

from zoosmith.optimizer.ir import Node, Value, dims
from zoosmith.optimizer.ir.dtypes import FLOAT
from zoosmith.optimizer.rewrite import Builder, rule, variables

(x,) = variables("x")


@rule("Attention", dtypes={FLOAT}, default=False)
def attend_in_blocks(build: Builder, node: Node) -> Value | None:
    """Without a mask, the runtime's MultiHeadAttention works in blocks and never stores the matrix of scores."""
    heads, settings = node.get("q_num_heads"), node.attrs.keys() - {"q_num_heads", "kv_num_heads", "scale"}
    is_plain = len(node.inputs) == 3 and len(node.outputs) == 1 and not settings
    if not is_plain or node[0].rank != 3 or node.get("kv_num_heads") != heads:
        return None
    return build.value("com.microsoft::MultiHeadAttention", *node, num_heads=heads, scale=node.get("scale"))


@rule("Attention", dtypes={FLOAT}, default=False)
def attend_by_group(build: Builder, node: Node) -> Value | None:
    """Query heads that share a key head are more rows of one head, so a decoding step reads each cached key once."""
    query, key, value, *masks = node
    is_plain = len(node.inputs) <= 4 and len(node.outputs) == 1 and node.attrs.keys() <= {"scale"}
    if not is_plain or query.rank != 4 or query.size(1) <= key.size(1):
        return None
    heads, groups = query.size(1), key.size(1)
    for mask in masks:
        has_rows = mask.rank >= 2 and query.shape[2] in dims.broadcast_members(mask.shape[-2])
        if not has_rows or (mask.rank > 2 and mask.shape[-3] != 1):
            return None
    repeated = (_repeat_rows(build, mask, heads // groups) for mask in masks)
    grouped = build.like(node, build.Reshape(query, [0, groups, -1, query.size(3)]), key, value, *repeated)
    return build.Reshape(grouped, [0, heads, -1, value.size(3)])


def _repeat_rows(build: Builder, mask: Value, times: int) -> Value:
    """Layers that each fit one mask to the length of their own keys can share its repetition."""
    node = mask.made_by("Expand", "Slice")
    if node and node[0].rank == mask.rank and not node[0].is_fixed:
        fits_keys = node[1].dims == (1,) if node.op == "Expand" else node.get("axes") in ((-1,), (mask.rank - 1,))
        if fits_keys:
            return build.like(node, _repeat_rows(build, node[0], times))
    return build.Concat(*[mask] * times, axis=-2)


@rule(x**2, dtypes={FLOAT}, default=False)
def square_by_multiplying(build: Builder, x: Value) -> Value:
    """Mul takes whole vectors and Pow one entry at a time, but the runtime knows normalizations by their Pow."""
    return build.Mul(x, x)


@rule("Mish", "Softplus", dtypes={FLOAT}, default=False)
def spell_out_softplus(build: Builder, node: Node) -> Value:
    """The runtime's Softplus takes one entry at a time, and its Exp and Log take whole vectors."""
    x = node[0]
    small = build.Exp(build.Neg(build.Abs(x)))
    rounded = build.Add(small, 1.0)
    lost = build.Add(small, build.Sub(1.0, rounded))  # without it, all below -17 would give 0, and its logarithm -inf
    softplus = build.Add(build.Relu(x), build.Add(build.Log(rounded), lost))
    return build.Mul(x, build.Tanh(softplus)) if node.op == "Mish" else softplus
