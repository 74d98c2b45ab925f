"""Taking tensors apart and putting them together: Slice, Split, Concat, Gather and Pad."""

from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import groupby, pairwise

import numpy as np

from zoosmith.optimizer.algebra.bert import is_position_count
from zoosmith.optimizer.algebra.slicing import build_slice, cut_of, effective_cuts, piece_of, single_cut
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Dim, Graph, Node, Value, dims
from zoosmith.optimizer.ir.settings import Cut, axes_of, pad_amounts, permutation
from zoosmith.optimizer.rewrite import Builder, Rewriter, constant, op, rule, sweep, variables

EXACT = True

(x,) = variables("x")
index = constant("index")
_MAX_CONCAT_INPUTS = 256  # merging a long chain into one ever wider node would be quadratic
_MAX_INDICES = 128
_MIN_GATHERED_BLOCK = 16  # entries; the runtime copies one block for each index


@rule(op.Slice(op.Slice(x).named("inner")))
def merge_slices(build: Builder, node: Node, inner: Node, x: Value) -> Value:
    """A Slice of a Slice is one."""
    cuts = effective_cuts(inner)
    for axis, cut in effective_cuts(node).items():
        cuts[axis] = _cut_of_cut(cuts[axis], cut, x.shape[axis]) if axis in cuts else cut
    return build_slice(build, x, cuts)


def _cut_of_cut(first: Cut, second: Cut, size: Dim) -> Cut:
    if isinstance(size, int):
        outer = first.indices(size)
        inner = second.indices(len(outer))
        start, step = outer.start + inner.start * outer.step, outer.step * inner.step
        return cut_of(range(start, start + len(inner) * step, step))
    bounds = [bound for bound in (*first[:2], *second[:2]) if isinstance(bound, int) and bound >= 0]
    if len(bounds) < 4 or not first.step == second.step == 1:
        raise NotKnown("the slices have steps, or bounds that depend on the size")
    offset, end, inner_start, inner_end = bounds
    return Cut(min(offset + inner_start, end), min(offset + inner_end, end), 1)


@rule(op.Split(op.Concat().named("concat")))
def remove_split_of_concat(node: Node, concat: Node) -> list[Value] | None:
    """Splitting where the parts were joined gives the parts."""
    is_undone = [part.shape for part in concat] == [part.shape for part in node.outputs]
    return list(concat) if is_undone and _on_same_axis(node, concat) else None


@rule(op.Slice(op.Concat().named("concat")))
def slice_one_part(build: Builder, node: Node, concat: Node) -> Value | None:
    """A Slice that lies within one part of a Concat needs only that part."""
    axis, kept = single_cut(node)
    if axis != concat.output.axis(concat.get("axis")) or not kept or len(concat.inputs) > _MAX_CONCAT_INPUTS:
        return None
    offset = 0
    for part in concat:
        size = part.size(axis)
        if all(offset <= index < offset + size for index in (kept[0], kept[-1])):
            return build_slice(build, part, {axis: cut_of(range(kept.start - offset, kept.stop - offset, kept.step))})
        offset += size
    return None


@rule("Concat")
def merge_concats(build: Builder, node: Node) -> Value | None:
    """A Concat takes in the parts of those it reads on the same axis, and joins neighbouring constants."""
    if len(node.inputs) > _MAX_CONCAT_INPUTS:
        return None
    parts = []
    for part in node:
        inner = part.made_by("Concat")
        is_nested = inner is not None and part.sole_reader is not None and _on_same_axis(inner, node)
        parts += list(inner) if inner and is_nested and len(inner.inputs) < _MAX_CONCAT_INPUTS else [part]
    runs = [(small, list(run)) for small, run in groupby(parts, lambda v: v.tensor is not None and not v.data.is_large)]
    has_constants_to_join = any(small and len(run) > 1 for small, run in runs)
    if node.output.is_fixed or (parts == node.inputs and not has_constants_to_join):
        return None
    axis = node.get("axis")
    joined = [[build.Concat(*run, axis=axis)] if small and len(run) > 1 else run for small, run in runs]
    return build.Concat(*(part for run in joined for part in run), axis=axis)


def _on_same_axis(a: Node, b: Node) -> bool:
    first, second, shape = a.get("axis"), b.get("axis"), b.output.dims
    return bool(first == second or (shape and (first - second) % len(shape) == 0))


@rule("Concat")
def rejoin_pieces(build: Builder, node: Node) -> Value | None:
    """Pieces of one tensor, put together along the axis that they were cut on, are that tensor, a Slice or a Gather."""
    first = node[0].made_by("Slice", "Split")
    if first is None:
        return None
    x, axis = first[0], node.output.axis(node.get("axis"))
    if first.op == "Split" and first.outputs == node.inputs and _on_same_axis(first, node):
        return x
    pieces = [piece_of(part, x, axis) for part in node]
    if all(a.step == b.step == 1 and a.stop == b.start for a, b in pairwise(pieces)) and all(pieces):
        return build_slice(build, x, {axis: cut_of(range(pieces[0].start, pieces[-1].stop, pieces[0].step))})
    is_quick = dims.at_most(_MIN_GATHERED_BLOCK, dims.product(x.shape[axis + 1 :]))
    if not is_quick or sum(map(len, pieces)) > _MAX_INDICES or not all(part.sole_reader for part in node):
        return None
    return build.Gather(x, np.array([index for piece in pieces for index in piece], np.int32), axis=axis)


@rule(op.Gather(op.Transpose(x).named("transpose"), index))
def pick_before_transpose(build: Builder, node: Node, transpose: Node, x: Value, index: Value) -> Value | None:
    """A Transpose that only brings an axis forward to pick one index of it is not needed."""
    perm = list(permutation(transpose))
    axis = perm.pop(x.axis(node.get("axis")))
    return build.Gather(x, index, axis=axis) if index.rank == 0 and perm == sorted(perm) else None


@rule(op.Unsqueeze(op.Gather(x, index).exclusive("gather")))
def pick_with_axis(build: Builder, node: Node, gather: Node, x: Value, index: Value) -> Value | None:
    """Picking one index and putting its axis back is picking a list of one."""
    axis = x.axis(gather.get("axis"))
    is_put_back = index.rank == 0 and axes_of(node, node.output.rank) == [axis]
    return build.Gather(x, index.array.reshape(1), axis=axis) if is_put_back and not is_position_count(node) else None


@rule(op.Gather(op.Reshape(x).named("splitting"), index))
def pick_as_slice(build: Builder, node: Node, splitting: Node, x: Value, index: Value) -> Value | None:
    """Splitting an axis in two, only to pick one index of the outer half, is slicing that axis."""
    axis, shape = splitting.output.axis(node.get("axis")), splitting.output.shape
    if index.rank or axis + 1 == len(shape) or any(reader.op != "Gather" for reader, _ in node[0].uses):
        return None
    count, size = node[0].size(axis), node[0].size(axis + 1)
    if x.shape != (*shape[:axis], count * size, *shape[axis + 2 :]) or not -count <= index.scalar < count:
        return None
    start = index.scalar % count * size
    return build_slice(build, x, {axis: cut_of(range(start, start + size))})


@rule(op.Pad(op.Pad(x, mode="constant").exclusive("inner"), mode="constant"))
def merge_pads(build: Builder, node: Node, inner: Node, x: Value) -> Value | None:
    """Padding twice with one value is padding once."""
    fill = node.get("constant_value", 0)
    amounts = [[*before, *after] for before, after in (pad_amounts(inner), pad_amounts(node))]
    if fill != inner.get("constant_value", 0) or not all(isinstance(n, int) and n >= 0 for a in amounts for n in a):
        return None
    return build.Pad(x, pads=np.sum(np.array(amounts), axis=0), constant_value=fill or None)


@sweep(needs=["Slice"])
def merge_slices_into_split(rewriter: Rewriter) -> None:
    """Slices that between them take each entry of an axis once are one Split."""
    groups: dict[tuple[Value, int, Graph], list[tuple[range, Node]]] = defaultdict(list)
    for node in rewriter.model.order:
        if node.op == "Slice" and len(node[0].uses) > 1 and not node.output.is_fixed and node[0].content is None:
            with suppress(NotKnown):
                axis, kept = single_cut(node)
                if kept and kept.step == 1:
                    groups[node[0], axis, node.graph].append((kept, node))
    for (_, axis, _), slices in groups.items():
        first = slices[0][1]
        slices.sort(key=lambda piece: piece[0].start)
        edges: list[Dim] = [0, *(edge for kept, _ in slices for edge in (kept.start, kept.stop)), first[0].shape[axis]]
        if edges[0::2] == edges[1::2] and len(slices) > 1:
            rewriter.rewrite(first, partial(_split, axis=axis, slices=slices))


def _split(build: Builder, axis: int, slices: list[tuple[range, Node]]) -> dict[Value, Value]:
    nodes = [node for _, node in slices]
    split = build.node("Split", nodes[0][0], split=[len(kept) for kept, _ in slices], axis=axis, outputs=len(nodes))
    return {node.output: part for node, part in zip(nodes, split.outputs)}
