"""Turn sequences and optionals whose structure is known into plain tensors."""

from contextlib import suppress

import numpy as np

from zoosmith.optimizer.algebra.reshaping import reshape
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.ir.dtypes import INT64
from zoosmith.optimizer.rewrite import Builder, op, rule, variables

EXACT = True

sequence, position, x = variables("sequence position x")
_MAX_ITEMS = 1024  # each insertion copies the list of items
_READERS = ("ConcatFromSequence", "SequenceAt", "SequenceErase", "SequenceLength")


def _items(sequence: Value) -> list[Value]:
    node = sequence.made_by("SequenceConstruct", "SequenceEmpty")
    if node is None or len(node.inputs) > _MAX_ITEMS:
        raise NotKnown("the sequence is not built from a short list of tensors")
    return list(node)


def _index(position: int, count: int) -> int:
    if not -count <= position < count:
        raise NotKnown("the position is out of range")
    return position % count


@rule("SequenceInsert", "SequenceErase")
def edit_known_sequence(build: Builder, node: Node) -> Value | None:
    """Inserting into or erasing from a list of known tensors gives another."""
    items, at = _items(node[0]), node.input("position")
    if node.op == "SequenceErase":
        del items[_index(at.scalar if at else -1, len(items))]
    else:
        items.insert(len(items) if not at or at.scalar == len(items) else _index(at.scalar, len(items)), node[1])
    return build.SequenceConstruct(*items) if items else None


@rule("SplitToSequence", may_add_nodes=True)
def split_without_sequence(build: Builder, node: Node) -> Value | None:
    """Splitting into a known number of parts is a Split."""
    readers = node.output.readers()
    if not all(reader.op in _READERS and all(v.tensor for v in list(reader)[1:]) for reader in readers):
        return None
    x, split = node[0], node.input("split")
    axis = x.axis(node.get("axis"))
    if split is None and not node.get("keepdims"):
        if any(reader.op == "ConcatFromSequence" for reader in readers) or x.size(axis) > _MAX_ITEMS:
            return None  # only the Gathers of the items that are read are to stay
        parts = [build.Gather(x, np.int64(index), axis=axis) for index in range(x.size(axis))]
    elif split is not None and split.rank == 1:
        sizes = split if split.dtype == INT64 else split.array.tolist()
        parts = build.node("Split", x, split=sizes, axis=axis, outputs=split.size(0)).outputs
    else:
        size, step = x.size(axis), split.scalar if split else 1
        if step <= 0 or not 0 < size <= step * _MAX_ITEMS:
            return None
        sizes = [min(step, size - start) for start in range(0, size, step)]
        parts = build.node("Split", x, split=sizes, axis=axis, outputs=len(sizes)).outputs
    return build.SequenceConstruct(*parts) if parts else None


@rule(op.SequenceAt(sequence, position))
def read_known_item(sequence: Value, position: Value) -> Value:
    """An item of a list of known tensors."""
    items = _items(sequence)
    return items[_index(position.scalar, len(items))]


@rule(op.SequenceLength(sequence))
def count_known_items(build: Builder, sequence: Value) -> Value:
    """The length of a list of known tensors."""
    return build.constant(np.array(len(_items(sequence)), np.int64))


@rule(op.ConcatFromSequence(sequence))
def concat_known_items(build: Builder, node: Node, sequence: Value) -> Value | None:
    """Joining or stacking a list of known tensors is a Concat."""
    items, axis = _items(sequence), node.get("axis")
    if not items or not node.get("new_axis"):
        return build.Concat(*items, axis=axis) if items else None
    with suppress(NotKnown):
        shape = items[0].shape
        if (before := axis % (len(shape) + 1)) < len(shape):
            return reshape(build, build.Concat(*items, axis=before), (*shape[:before], len(items), *shape[before:]))
    return build.Concat(*(build.Unsqueeze(item, axes=[axis]) for item in items), axis=axis)


@rule("OptionalGetElement", "OptionalHasElement")
def read_known_optional(build: Builder, node: Node) -> Value | None:
    """An optional that was made here, or is a plain tensor, holds what it is known to hold."""
    held = node.input("input")
    if held is not None and (made := held.made_by("Optional")):
        held = made.input("input")
    elif held is not None and not held.dtype:
        return None
    return build.constant(np.array(held is not None)) if node.op == "OptionalHasElement" else held
