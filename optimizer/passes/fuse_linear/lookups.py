"""Products that are table lookups, and work that can be done on a table instead of on its rows."""

import numpy as np

from zoosmith.optimizer.algebra.counting import counting_axis
from zoosmith.optimizer.algebra.reshaping import reshape
from zoosmith.optimizer.algebra.weights import own_weight
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Value, dtypes
from zoosmith.optimizer.ir.operators import ELEMENTWISE
from zoosmith.optimizer.rewrite import Builder, constants, op, rule, variables

EXACT = True

(indices,) = variables("indices")
classes, depth, table, off_and_on = constants("classes depth table off_and_on")

_INDEX_TYPES = (dtypes.INT32, dtypes.INT64)
_LARGEST_TABLE_BYTES = 4 << 20
_LARGEST_REGION = 32
_ONE_HOT = op.OneHot(indices, depth, off_and_on, axis=-1)


@rule(op.MatMul(op.Cast(op.Equal(indices, classes)).exclusive(), table), since_opset=12, dtypes=dtypes.FLOATS)
def fuse_compared_one_hot(build: Builder, node: Node, indices: Value, classes: Value) -> Value | None:
    """(index == [0, 1, 2, ...]) times a matrix is a row of the matrix, or zeros if the index is out of range."""
    rows = node[1].size(0)
    is_row_of_classes = classes.shape[-1:] == (rows,) and classes.array.size == rows and classes.rank <= indices.rank
    if not is_row_of_classes or counting_axis(classes) != classes.rank - 1 or indices.shape[-1] != 1:
        return None
    flat = reshape(build, indices, indices.shape[:-1])
    return build.Gather(_with_zero_row(build, node, indices), build.Clip(flat, min=-1, max=rows))


@rule(op.MatMul((_ONE_HOT | op.Cast(_ONE_HOT)).exclusive(), table), since_opset=12, may_add_nodes=True)
def fuse_one_hot(build: Builder, node: Node, indices: Value, depth: Value, off_and_on: Value) -> Value | None:
    """OneHot times a matrix is a row of the matrix, which is worth a node to allow for negative indices."""
    rows = node[1].size(0)
    if depth.scalar != rows or off_and_on.array.tolist() != [0, 1]:
        return None
    extended = _with_zero_row(build, node, indices)
    row_numbers = np.concatenate([np.arange(rows + 1), np.arange(rows)]).astype(np.int32)
    return build.Gather(extended, build.Gather(row_numbers, build.Clip(indices, min=-rows - 1, max=rows)))


def _with_zero_row(build: Builder, product: Node, indices: Value) -> Value:
    matrix = own_weight(product)
    if indices.dtype not in _INDEX_TYPES or matrix.rank != 2 or not np.isfinite(matrix.array).all():
        raise NotKnown("the table is not a finite matrix, or the indices are of another type")
    return build.Concat(matrix, np.zeros((1, matrix.size(1))), axis=0)


@rule(op.Gather(table, indices, axis=0), dtypes=dtypes.FLOATS, may_add_nodes=True)
def fold_into_table(build: Builder, node: Node, table: Value, indices: Value) -> dict[Value, Value] | None:
    """Entrywise work on the rows that a Gather picks from a table is done once, on the table."""
    if own_weight(node, 0).data.nbytes > _LARGEST_TABLE_BYTES or indices.is_fixed:
        return None
    # `live` is what nodes outside the region read. The region can only end where that is one value.
    region, live, best = [node.output], {node.output}, 0
    while len(region) < _LARGEST_REGION and (step := _next_step(region, live, table)):
        region.append(step.output)
        live = {value for value in region if any(not r.outputs or r.output not in region for r, _ in value.uses)}
        best = len(region) if len(live) == 1 and step.output in live else best
    if not best:
        return None
    on_table = {node.output: table}
    for value in region[1:best]:
        assert value.producer is not None
        operands = (v and (on_table.get(v) or _as_row(build, v, table)) for v in value.producer.inputs)
        on_table[value] = build.like(value.producer, *operands)
    return {region[best - 1]: build.Gather(on_table[region[best - 1]], indices)}


def _next_step(region: list[Value], live: set[Value], table: Value) -> Node | None:
    first = region[0]
    assert first.producer is not None
    for reader in (reader for value in region if value in live for reader in value.readers()):
        if reader.op not in ELEMENTWISE or reader.output in region or reader.graph is not first.producer.graph:
            continue
        keeps_layout = reader.output.dims == first.shape and reader.output.dtype == first.dtype
        if keeps_layout and all(value in region or _is_row(value, table) for value in reader):
            return reader
    return None


def _is_row(value: Value, table: Value) -> bool:
    """Whether it is a constant that treats all rows of the table alike."""
    return value.tensor is not None and all(dim == 1 for dim in value.shape[: max(0, value.rank - table.rank + 1)])


def _as_row(build: Builder, value: Value, table: Value) -> Value:
    return build.constant(value.array.reshape(value.static_shape[max(0, value.rank - table.rank + 1) :]))
