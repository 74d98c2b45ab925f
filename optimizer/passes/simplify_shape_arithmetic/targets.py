"""Computed operands that need not be computed."""

from zoosmith.optimizer.algebra.counting import counting_axis
from zoosmith.optimizer.algebra.reshaping import constant_target, never_zero, reshape
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.rewrite import Builder, op, rule, variables

(x,) = variables("x")


@rule("Reshape")
def make_reshape_target_constant(build: Builder, node: Node) -> Value | None:
    """A computed target is a constant if each dynamic dimension is copied from the input, or is the one left over."""
    if node[1].tensor is not None:
        return None
    target = constant_target(node[0].dims, node.output.shape, never_zero([node]))
    return None if target is None else build.Reshape(node[0], target)


@rule("Expand")
def make_expand_target_constant(build: Builder, node: Node) -> Value | None:
    """Expand needs no telling of the dimensions that it keeps."""
    if node[1].tensor is not None:
        return None
    result = node.output.shape
    source = (1,) * (len(result) - node[0].rank) + node[0].shape
    target = [1 if old == new else new for old, new in zip(source, result)]
    return build.Expand(node[0], target) if all(isinstance(dim, int) for dim in target) else None


@rule(op.GatherND(x, op.Concat().named("coordinates"), batch_dims=lambda count: not count))
def remove_gather_of_own_grid(build: Builder, node: Node, x: Value, coordinates: Node) -> Value | None:
    """Indexing a tensor with the grid of its own coordinates, as `x[rows, columns]` does, only reshapes it."""
    grid = coordinates.output
    if grid.axis(coordinates.get("axis")) != grid.rank - 1 or grid.shape[-1] != len(coordinates.inputs):
        return None
    axes = [counting_axis(part) for part in coordinates]
    sizes = dict(zip(axes, x.shape))
    is_own_grid = axes == sorted(sizes) and grid.shape == (*(sizes.get(a, 1) for a in range(grid.rank - 1)), len(sizes))
    return reshape(build, x, node.output.shape) if is_own_grid else None


@rule("Range")
def make_range_bounds_scalars(build: Builder, node: Node) -> Value | None:
    """ONNX Runtime runs a Range on vectors of one entry, but refuses to load it once all three are constants."""
    if any(value.tensor is None for value in node) or all(value.rank == 0 for value in node):
        return None
    return build.Range(*(build.Reshape(value, []) for value in node))
