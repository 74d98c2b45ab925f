"""Rotary position embeddings."""

import numpy as np

from zoosmith.optimizer.algebra.broadcasting import shape_fits
from zoosmith.optimizer.algebra.reshaping import reshape
from zoosmith.optimizer.algebra.slicing import build_slice, piece_of
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.ir.dtypes import FLOAT
from zoosmith.optimizer.ir.operators import RESHAPING, UNARY
from zoosmith.optimizer.ir.settings import Cut
from zoosmith.optimizer.rewrite import Builder, op, rule, variables

x, first, second, cos, sin = variables("x first second cos sin")
_DEPTH = 8
_TURNED_PAIRS = op.Concat(*(op.Unsqueeze(half) | op.Reshape(half) for half in (-second, first))).named("concat")


@rule(x * cos + op.Concat(-second, first).named("concat") * sin, since_opset=23, dtypes={FLOAT}, may_add_nodes=True)
def fuse_rotary_embedding(
    build: Builder, x: Value, first: Value, second: Value, concat: Node, cos: Value, sin: Value
) -> Value | None:
    """x * cos + [-x₂, x₁] * sin, with the same angles for both halves of each head, is RotaryEmbedding."""
    if not _are_halves(x, first, second, concat) or not _has_angles_twice(x, cos, sin, interleaved=False):
        return None
    return _rotate(build, x, cos, sin)


@rule(x * cos + op.Reshape(_TURNED_PAIRS).named("flat") * sin, since_opset=23, dtypes={FLOAT}, may_add_nodes=True)
def fuse_interleaved_rotary_embedding(
    build: Builder, x: Value, first: Value, second: Value, concat: Node, flat: Node, cos: Value, sin: Value
) -> Value | None:
    """A rotation that pairs each even entry with the odd one after it is an interleaved RotaryEmbedding."""
    if x.rank != 4 or x.size(3) % 2 or flat.output.shape != x.shape or concat.output.axis(concat.get("axis")) != 4:
        return None
    size = x.size(3)
    if [part.shape for part in concat] != [(*x.shape[:3], size // 2, 1)] * 2:
        return None
    if (piece_of(first, x, 3), piece_of(second, x, 3)) != (range(0, size, 2), range(1, size, 2)):
        return None
    return _rotate(build, x, cos, sin, interleaved=True) if _has_angles_twice(x, cos, sin, interleaved=True) else None


@rule(
    op.Concat(first * cos - second * sin, first * sin + second * cos).named("concat"),
    since_opset=23,
    dtypes={FLOAT},
    may_add_nodes=True,
)
def fuse_rotation_of_halves(
    build: Builder, first: Value, second: Value, concat: Node, cos: Value, sin: Value
) -> Value | None:
    """[x₁ cos - x₂ sin, x₁ sin + x₂ cos] is RotaryEmbedding."""
    cut = first.made_by("Slice", "Split")
    if cut is None or not _are_halves(cut[0], first, second, concat) or cos.shape[-1:] != first.shape[-1:]:
        return None
    return _rotate(build, cut[0], cos, sin)


def _are_halves(x: Value, first: Value, second: Value, concat: Node) -> bool:
    if x.rank != 4 or len(concat.inputs) != 2 or x.axis(concat.get("axis")) != 3:
        return False
    size = x.size(3)
    return size % 2 == 0 and (piece_of(first, x, 3), piece_of(second, x, 3)) == (
        range(size // 2),
        range(size // 2, size),
    )


def _has_angles_twice(x: Value, cos: Value, sin: Value, interleaved: bool) -> bool:
    return cos.shape[-1:] == x.shape[-1:] and _repeats(cos, interleaved) and _repeats(sin, interleaved)


def _repeats(table: Value, interleaved: bool, depth: int = _DEPTH) -> bool:
    """Whether the last axis has two equal halves or, if interleaved, consists of equal pairs."""
    if table.tensor is not None:
        entries = table.array
        copies = (
            (entries[..., ::2], entries[..., 1::2]) if interleaved else np.split(entries, [table.size(-1) // 2], -1)
        )
        return np.array_equal(*copies)
    node = table.producer
    if node is None or not depth:
        return False
    if node.op == "Concat":
        is_doubled = node.inputs == [node[0], node[0]] and table.axis(node.get("axis")) == table.rank - 1
        return is_doubled and (not interleaved or table.shape[-1] == 2)
    if interleaved and node.op in ("Expand", "Tile") and (node[0].shape[-1:], table.shape[-1]) == ((1,), 2):
        return True
    if interleaved and node.op in RESHAPING and node[0].shape[-1:] == (2,):
        return _repeats(node[0], interleaved, depth - 1)
    if node.op == "Mul":
        return all(operand.shape[-1:] in ((), (1,)) or _repeats(operand, interleaved, depth - 1) for operand in node)
    if node.op == "Gather":
        picks_rows = node[0].axis(node.get("axis")) < node[0].rank - 1
        return (picks_rows or node[1].rank > 0) and _repeats(node[0 if picks_rows else 1], interleaved, depth - 1)
    if node.op == "Slice" and min(node.get("steps") or [1]) < 0:
        return False
    keeps_last_axis = node.op in {*UNARY, *RESHAPING, "Expand", "Slice"} and node[0].shape[-1:] == table.shape[-1:]
    return keeps_last_axis and _repeats(node[0], interleaved, depth - 1)


def _rotate(build: Builder, x: Value, cos: Value, sin: Value, interleaved: bool = False) -> Value:
    """Heads may come before positions or after. The operator needs one row of angles for each batch and position."""
    shape = (1,) * (4 - cos.rank) + cos.shape
    if cos.shape != sin.shape or len(shape) != 4 or not shape_fits(shape[:3], x.shape[:3]):
        raise NotKnown("the tables do not fit the input")
    position_axis = 2 if shape[1] == 1 else 1
    if shape[3 - position_axis] != 1:
        raise NotKnown("the tables differ between heads")
    rows = (x.shape[0], x.shape[position_axis])
    tables = [reshape(build, table, (shape[0], shape[position_axis], shape[3])) for table in (cos, sin)]
    if shape[3] == x.shape[3]:
        once = Cut(0, x.size(3), 2) if interleaved else Cut(0, x.size(3) // 2, 1)
        tables = [build_slice(build, table, {2: once}) for table in tables]
    if tables[0].shape[:2] != rows:
        sizes = build.Shape(x, end=1), build.Shape(x, start=position_axis, end=position_axis + 1)
        tables = [build.Expand(table, build.Concat(*sizes, [1], axis=0)) for table in tables]
    if position_axis == 2:
        return build.RotaryEmbedding(x, *tables, interleaved=interleaved or None)
    flat = reshape(build, x, (*rows, x.size(2) * x.size(3)))
    rotated = build.RotaryEmbedding(flat, *tables, num_heads=x.size(2), interleaved=interleaved or None)
    return reshape(build, rotated, x.shape)
