"""Give a value a symbolic shape with one node."""

from collections.abc import Collection, Sequence
from enum import IntEnum, auto

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Dim, Node, Shape, Value, dims
from zoosmith.optimizer.ir.dims import Atom, Expr
from zoosmith.optimizer.rewrite import Builder
from zoosmith.optimizer.shapes.layout import copied_if_zero


class Target(IntEnum):
    """How far `reshape` may go for a target. Each allows those before it."""

    CONSTANT = auto()
    REUSED = auto()
    """The computed target of a node being replaced, or its parts."""
    GATHERED = auto()
    """Entries picked from such a target, which takes one more node."""


def reshape(build: Builder, x: Value, shape: Sequence[Dim], *formers: Node, up_to: Target = Target.REUSED) -> Value:
    """`formers` are the nodes being replaced. Besides their targets, they show which dimensions are never 0."""
    shape = tuple(shape)
    if x.dims == shape:
        return x
    reshapes = [node for node in formers if node.op == "Reshape" and node[1].dims is not None]
    if (target := constant_target(x.dims, shape, never_zero(reshapes))) is not None:
        return build.Reshape(x, target)
    if x.dims is not None:
        if axes := _inserted_ones(x.dims, shape):
            return build.Unsqueeze(x, axes=axes)
        if axes := _inserted_ones(shape, x.dims):
            return build.Squeeze(x, axes=axes)
        for axis in range(len(x.dims) + 1) if len(shape) == 2 else ():
            if (dims.product(x.dims[:axis]), dims.product(x.dims[axis:])) == shape:
                return build.Flatten(x, axis=axis)
    if up_to == Target.CONSTANT:
        raise NotKnown("the shape cannot be written as a constant")
    for former in reshapes:
        listed = zip(former[1].partial_entries, shape)
        if former.output.dims == shape and all(entry != 0 and entry in (dim, -1) for entry, dim in listed):
            return _with_target(build, x, former[1])
    for former in reshapes:
        concat = former[1].made_by("Concat")
        if concat is not None and former[1].sole_reader is not None:
            parts = {part.entries[0]: part for part in concat if part.dims == (1,) and part.content is not None}
            if all(dim != 0 and (isinstance(dim, int) or dim in parts) for dim in shape):
                return _with_target(build, x, build.Concat(*(parts.get(dim, [dim]) for dim in shape), axis=0))
    for former in reshapes if up_to == Target.GATHERED else ():
        entries = former[1].partial_entries
        if all(dim != 0 and dim in entries for dim in shape):
            return _with_target(build, x, build.Gather(former[1], [entries.index(dim) for dim in shape]))
    raise NotKnown("the shape cannot be computed cheaply")


def constant_target(source: Shape | None, shape: Shape, positive: Collection[Atom] = ()) -> list[int] | None:
    """A shape as Reshape's constant operand, in which 0 copies a dimension and -1 takes what is left."""
    if 0 in shape:
        return None
    # A lone dynamic dimension is -1 even where it could be copied: knowing it for the batch, ONNX Runtime fuses an Add
    # into a slower normalization, and runs a speech encoder 4% slower.
    copied = source if source and sum(not isinstance(dim, int) for dim in shape) > 1 else ()
    target = [
        dim if isinstance(dim, int) else 0 if copied[axis : axis + 1] == (dim,) else -1
        for axis, dim in enumerate(shape)
    ]
    if -1 not in target:
        return target
    # Beside a dimension that is 0, what is left has no one size, and the run would fail.
    is_solvable = all(_is_positive(dim, positive) for dim, entry in zip(shape, target) if entry == 0)
    return target if is_solvable and target.count(-1) == 1 else None


def never_zero(reshapes: Sequence[Node]) -> set[Atom]:
    """The factors of the dimensions that stand beside a -1, so that the model cannot run when they are 0."""
    return {
        atom
        for node in reshapes
        if node.output.dims and -1 in (entries := node[1].partial_entries)
        for dim, entry in zip(node.output.dims, entries)
        if entry != -1 and isinstance(dim, Expr) and len(dim.terms) == 1 and not node.get("allowzero")
        for atom in dims.atoms(dim)
    }


def _is_positive(dim: Dim, positive: Collection[Atom]) -> bool:
    return dims.at_most(1, dim) or (dims.at_most(0, dim) and all(atom in positive for atom in dims.atoms(dim)))


def _with_target(build: Builder, x: Value, target: Value) -> Value:
    # A computed 0 must not copy a dimension of what is now another input.
    entries = target.entries
    can_say_so = build.opset >= 14 and all(dims.at_most(0, entry) for entry in entries)
    if not can_say_so and any(copied_if_zero(entries, axis, x.dims) != entry for axis, entry in enumerate(entries)):
        raise NotKnown("a size may be 0, which Reshape would read as a copy")
    return build.Reshape(x, target, allowzero=can_say_so or None)


def _inserted_ones(short: Shape, long: Shape) -> list[int]:
    axes, matched = [], 0
    for axis, dim in enumerate(long):
        if short[matched : matched + 1] == (dim,):
            matched += 1
        elif dim == 1:
            axes.append(axis)
        else:
            return []
    return axes if matched == len(short) else []
