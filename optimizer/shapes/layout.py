"""Shapes of the operators that broadcast, move or generate entries."""

from collections.abc import Iterable

from zoosmith.optimizer.errors import CannotRun, NotKnown
from zoosmith.optimizer.ir import Dim, Node, Shape, Value, dims
from zoosmith.optimizer.ir.operators import BROADCASTING, UNARY
from zoosmith.optimizer.ir.settings import UNBOUNDED, Cut, axes_of, pad_amounts, permutation, slice_cuts
from zoosmith.optimizer.shapes.facts import PartialShape, shape_of, shapes_of


def broadcast_shapes(shapes: Iterable[PartialShape]) -> list[Dim | None]:
    result: list[Dim | None] = []
    for shape in shapes:
        result[:0] = [1] * (len(shape) - len(result))
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            result[axis] = _broadcast(result[axis], dim)
    return result


def _broadcast(a: Dim | None, b: Dim | None) -> Dim | None:
    if a is None or b is None:
        known = b if a is None else a
        return known if isinstance(known, int) and known != 1 else None
    if isinstance(a, int) and isinstance(b, int) and a != b and a != 1 and b != 1:
        raise CannotRun
    return dims.broadcast(a, b)


def _sizes(value: Value) -> list[Dim | None]:
    sizes = value.partial_entries
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise NotKnown
    return sizes


@shape_of(*UNARY, "CastLike", "CumSum", "Dropout", "PRelu", "ScatterElements", "ScatterND", "Trilu")
@shape_of(*(f"ai.onnx.ml::{op}" for op in ("Binarizer", "Imputer", "Normalizer", "Scaler")))
def _same_as_first_input(node: Node) -> PartialShape:
    return node[0].shape


@shape_of(*BROADCASTING)
def _broadcast_inputs(node: Node) -> PartialShape:
    if node.opset < 7 and node.attrs.get("broadcast"):
        return node[0].shape
    return broadcast_shapes([value.shape for value in node])


@shape_of("Expand")
def _expand(node: Node) -> PartialShape:
    return broadcast_shapes([node[0].shape, _sizes(node[1])])


@shape_of("ConstantOfShape")
def _constant_of_shape(node: Node) -> PartialShape:
    return _sizes(node[0])


@shape_of("Shape")
def _shape(node: Node) -> PartialShape:
    return [None if node[0].dims is None else len(node[0].shape[node.get("start") : node.get("end")])]


@shape_of("Size")
def _size(_: Node) -> PartialShape:
    return []


@shape_of("Range")
def _range(node: Node) -> PartialShape:
    (start,), (limit,), (delta,) = (value.partial_entries for value in node)
    start, limit, delta = (int(n) if isinstance(n, float) and n.is_integer() else n for n in (start, limit, delta))
    if not isinstance(delta, int) or not isinstance(start, Dim) or not isinstance(limit, Dim):
        return [None]
    return [dims.maximum(dims.ceil_divide(limit - start if delta > 0 else start - limit, abs(delta)), 0)]


@shape_of("Reshape")
def _reshape(node: Node) -> PartialShape:
    # A computed entry that may be negative may be the -1.
    target = [dim if dim is None or dim == -1 or dims.at_most(0, dim) else None for dim in node[1].partial_entries]
    source = node[0].dims
    if not node.get("allowzero"):
        target = [copied_if_zero(target, axis, source) for axis in range(len(target))]
    open_axes = [axis for axis, dim in enumerate(target) if dim is None or dim == -1]
    given = [dim for dim in target if dim is not None and dim != -1]
    for axis in open_axes:
        target[axis] = None
    if source is None or len(open_axes) > 1:
        return target
    total, rest = dims.product(source), dims.product(given)
    if open_axes:
        target[open_axes[0]] = dims.quotient(total, rest)
    elif isinstance(total, int) and isinstance(rest, int) and total != rest:
        raise CannotRun
    return target


def copied_if_zero(target: PartialShape, axis: int, source: Shape | None) -> Dim | None:
    """A 0 in a Reshape's target copies the input's dimension, and so does a computed size that turns out to be 0."""
    size = target[axis]
    if size is None or (isinstance(size, int) and size) or dims.is_positive(size):
        return size
    if source is None:
        return None
    if size == 0:
        return source[axis]
    if axis >= len(source):
        return size  # there is nothing to copy, so a 0 fails
    others = (*target[:axis], *target[axis + 1 :])
    stays_empty = any(other in (None, -1) or (other and _share_a_factor(other, size)) for other in others)
    if not stays_empty and dims.is_zero_with(dims.product(source), size):
        return size  # the copy would ask for entries that the empty input lacks
    return dims.unless_zero(size, source[axis])


def _share_a_factor(a: Dim, b: Dim) -> bool:
    return not set(dims.factors(a)).isdisjoint(dims.factors(b))


@shape_of("Flatten")
def _flatten(node: Node) -> PartialShape:
    shape, axis = node[0].dims, node.get("axis")
    return [None, None] if shape is None else [dims.product(shape[:axis]), dims.product(shape[axis:])]


@shape_of("Squeeze")
def _squeeze(node: Node) -> PartialShape:
    shape = node[0].shape
    if node.get("axes") is None:
        return [size for size in node[0].static_shape if size != 1]
    axes = axes_of(node, len(shape))
    if not axes:
        raise NotKnown  # runtimes disagree on what an empty list of axes means
    if any(isinstance(shape[axis], int) and shape[axis] != 1 for axis in axes):
        raise CannotRun
    return [dim for axis, dim in enumerate(shape) if axis not in axes]


@shape_of("Unsqueeze")
def _unsqueeze(node: Node) -> PartialShape:
    shape, listed = list(node[0].shape), node.get("axes")
    for axis in axes_of(node, len(shape) + (1 if isinstance(listed, int) else len(listed))):
        shape.insert(axis, 1)
    return shape


@shape_of("Transpose")
def _transpose(node: Node) -> PartialShape:
    shape, perm = node[0].dims, permutation(node)
    if sorted(perm) != list(range(len(perm if shape is None else shape))):
        raise CannotRun
    return [None if shape is None else shape[axis] for axis in perm]


@shape_of("Concat")
def _concat(node: Node) -> PartialShape:
    known = [value for value in node if value.dims is not None]
    axis = known[0].axis(node.get("axis"))
    columns = list(zip(*(value.shape for value in known), strict=True))
    is_whole = len(known) == len(node.inputs)
    # ONNX Runtime does not look at the other sizes of an empty part, such as a cache that has no tokens yet.
    filled = [value.shape for value in known if all(map(dims.is_positive, value.shape))]
    result: list[Dim | None] = []
    for position, column in enumerate(columns):
        static = {size for shape in filled if isinstance(size := shape[position], int)}
        if position == axis:
            result.append(sum(column) if is_whole else None)
        elif len(static) > 1:
            raise CannotRun
        elif filled:
            result.append(static.pop() if static else filled[0][position])
        elif is_whole and _is_first_empty_only_with_all(columns):
            result.append(column[0])
        else:
            result.append(dims.one_of(column) if is_whole else None)
    return result


def _is_first_empty_only_with_all(columns: list[tuple[Dim, ...]]) -> bool:
    return all(dims.is_positive(column[0]) or len(set(column)) == 1 for column in columns)


@shapes_of("Split")
def _split(node: Node) -> list[PartialShape]:
    shape, count = node[0].shape, len(node.outputs)
    axis = node[0].axis(node.get("axis"))
    listed = node.input("split")
    sizes: list[Dim | None] = _sizes(listed) if listed else list(node.get("split", ()))
    if not sizes:
        part = dims.ceil_divide(shape[axis], count)
        last = shape[axis] - part * (count - 1) if node.get("num_outputs") else part
        sizes = [*[part] * (count - 1), last]
    return [[*shape[:axis], size, *shape[axis + 1 :]] for size, _ in zip(sizes, node.outputs, strict=True)]


@shape_of("Slice")
def _slice(node: Node) -> PartialShape:
    source = node[0].shape
    try:
        cuts = slice_cuts(node)
    except NotKnown:
        return [None] * len(source)
    shape: list[Dim | None] = list(source)
    for axis, cut in cuts.items():
        shape[axis] = _cut_length(cut, source[axis])
    return shape


def _cut_length(cut: Cut, size: Dim) -> Dim | None:
    start, end, step = cut
    if start is None or end is None:
        return None
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        return len(cut.indices(size))
    if step < 0:
        is_reversal = (start == -1 or dims.at_most(UNBOUNDED, start)) and dims.at_most(end, -UNBOUNDED)
        return dims.ceil_divide(size, -step) if is_reversal else None
    if step == 1 and start == 0 and dims.at_most(UNBOUNDED, end):
        return size
    if step == 1 and dims.at_most(start, -1) and dims.at_most(UNBOUNDED, end):
        return dims.minimum(-start, size)
    if dims.at_most(0, start):
        first: Dim | None = start
    else:
        first = dims.maximum(size + start, 0) if dims.at_most(start, -1) else None
    if dims.at_most(0, end):
        last = size if dims.at_most(UNBOUNDED, end) else dims.minimum(end, size)
    else:
        last = size + end if dims.at_most(end, -1) else None
    length = None if first is None or last is None else dims.maximum(last - first, 0)
    return None if length is None else dims.ceil_divide(length, step)


@shape_of("Gather")
def _gather(node: Node) -> PartialShape:
    shape, axis = node[0].shape, node[0].axis(node.get("axis"))
    return (*shape[:axis], *node[1].shape, *shape[axis + 1 :])


@shape_of("GatherElements")
def _gather_elements(node: Node) -> PartialShape:
    return node[1].shape


@shape_of("GatherND")
def _gather_nd(node: Node) -> PartialShape:
    return (*node[1].shape[:-1], *node[0].shape[node.get("batch_dims", 0) + node[1].size(-1) :])


@shape_of("NonZero")
def _non_zero(node: Node) -> PartialShape:
    return [(node[0].dims and node[0].rank) or None, None]  # for a scalar, ONNX says 0 rows and the runtime gives 1


@shape_of("Pad")
def _pad(node: Node) -> PartialShape:
    shape = node[0].shape
    try:
        before, after = pad_amounts(node)
    except NotKnown:
        return [None] * len(shape)
    return [None if a is None or b is None else dim + a + b for dim, a, b in zip(shape, before, after, strict=True)]


@shape_of("Tile")
def _tile(node: Node) -> PartialShape:
    return [None if times is None else dim * times for dim, times in zip(node[0].shape, _sizes(node[1]), strict=True)]
