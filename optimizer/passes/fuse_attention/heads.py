"""What Attention does by itself: sharing key heads among queries, and splitting and joining heads."""

from zoosmith.optimizer.algebra.reshaping import reshape
from zoosmith.optimizer.algebra.slicing import build_slice
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Value, dims
from zoosmith.optimizer.ir.dtypes import FLOAT, SINGLE_OR_HALF
from zoosmith.optimizer.ir.settings import Cut, permutation
from zoosmith.optimizer.rewrite import Builder, constant, op, rule, variables

query, key, value, stacked = variables("query key value stacked")

_SWAP_HEADS_AND_POSITIONS = (0, 2, 1, 3)
_PLAIN_ATTENTION = op.Attention(query, key, value).exclusive("attention")

# Queries, keys and values from one projection, as [3, batch, heads, positions, size].
_STACK = op.Transpose(stacked, perm=(2, 0, 3, 1, 4))
_PICKED = op.Gather(_STACK, constant("index"), axis=0)
_REPEATING = op.Attention(query, op.Reshape(op.Expand(key).named("keys")), op.Reshape(op.Expand(value).named("values")))


# Both rules leave doubles alone: ONNX Runtime 1.23 gets those wrong once heads are shared or joined.
@rule(_REPEATING, dtypes=SINGLE_OR_HALF)
def share_key_heads(build: Builder, node: Node, query: Value, keys: Node, values: Node) -> Value | None:
    """Keys and values that are repeated for each query head of a group are grouped-query attention."""
    if query.rank != 4 or len(node.inputs) > 4 or len(node.outputs) > 1 or keys[0].shape[:3] != values[0].shape[:3]:
        return None
    return build.like(node, query, _unrepeated(build, keys, node[1]), _unrepeated(build, values, node[2]))


def _unrepeated(build: Builder, expand: Node, repeated: Value) -> Value:
    if expand[0].rank != 5 or expand.output.rank != 5:
        raise NotKnown("the heads are not repeated along a fifth axis")
    batch, heads, one, *rest = expand[0].shape
    copies = expand.output.shape[2]
    if (
        one != 1
        or expand.output.shape != (batch, heads, copies, *rest)
        or repeated.shape != (batch, heads * copies, *rest)
    ):
        raise NotKnown("the heads are not repeated in groups")
    return reshape(build, expand[0], (batch, heads, *rest))


@rule(op.Transpose(_PLAIN_ATTENTION, perm=_SWAP_HEADS_AND_POSITIONS), dtypes=SINGLE_OR_HALF, may_add_nodes=True)
def join_heads(build: Builder, node: Node, attention: Node, query: Value, key: Value, value: Value) -> Value | None:
    """Attention splits [batch, positions, width] into heads, and joins them again, by itself."""
    if len(attention.inputs) > 4 or len(attention.outputs) > 1:
        return None
    operands = (query, key, value)
    if sum(map(_joins_for_free, operands)) < 2:
        return None
    if not isinstance(value.shape[-1], int):
        return None  # ONNX would infer a width of 0
    if query.dtype != FLOAT and query.size(1) != key.size(1):
        return None  # ONNX Runtime 1.23 gets halves wrong where heads are both shared and joined
    joined = [_joined(build, operand) for operand in operands]
    result = build.like(attention, *joined, q_num_heads=query.size(1), kv_num_heads=key.size(1))
    return reshape(build, result, node.output.shape)


def _joins_for_free(heads: Value) -> bool:
    if rotary := heads.made_by("RotaryEmbedding"):
        heads = rotary[0]
    transpose = heads.made_by("Transpose")
    return bool(transpose and permutation(transpose) == _SWAP_HEADS_AND_POSITIONS) or _part_of_stack(heads) is not None


def _joined(build: Builder, heads: Value) -> Value:
    """[batch, heads, positions, size] as [batch, positions, width]. Other rules cancel the views that this adds."""
    batch, count, positions, size = heads.shape
    if (rotary := heads.made_by("RotaryEmbedding")) and heads.sole_reader:
        return build.like(rotary, _joined(build, rotary[0]), num_heads=heads.size(1))
    if part := _part_of_stack(heads):
        stacked, index = part
        width = heads.size(1) * heads.size(3)
        flat = reshape(build, stacked, (batch, positions, dims.product(stacked.shape[2:])))
        return build_slice(build, flat, {2: Cut(index * width, (index + 1) * width, 1)})
    return reshape(build, build.Transpose(heads, perm=_SWAP_HEADS_AND_POSITIONS), (batch, positions, count * size))


def _part_of_stack(heads: Value) -> tuple[Value, int] | None:
    if (found := _PICKED.find(heads)) and found["index"].rank == 0:
        return found["stacked"], found["index"].scalar % found["stacked"].size(2)
    squeeze = heads.made_by("Reshape", "Squeeze")
    split = squeeze and squeeze[0].made_by("Split")
    if not squeeze or not split or not (found := _STACK.find(split[0])):
        return None
    is_unstacking = split[0].axis(split.get("axis")) == 0 and all(p.shape == (1, *heads.shape) for p in split.outputs)
    return (found["stacked"], split.outputs.index(squeeze[0])) if is_unstacking else None
