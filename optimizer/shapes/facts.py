"""What inference finds out about a value, and how that joins what was known."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from onnx import TypeProto

from zoosmith.optimizer.ir import Dim, Model, Node, Value, dims

PartialShape = Sequence[Dim | None]
ShapeRule = Callable[[Node], PartialShape]
ShapesRule = Callable[[Node], Sequence[PartialShape | None]]

SHAPE_RULES: dict[str, ShapesRule] = {}
MALFORMED = (IndexError, TypeError, ValueError, ZeroDivisionError)
"""What comes of a node that makes no sense."""


class Facts(NamedTuple):
    dtype: int = 0
    shape: PartialShape | None = None
    container: TypeProto | None = None


def shapes_of(*ops: str) -> Callable[[ShapesRule], ShapesRule]:
    """Registers a function that gives the shape of each output."""

    def register(rule: ShapesRule) -> ShapesRule:
        SHAPE_RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def shape_of(*ops: str) -> Callable[[ShapeRule], ShapeRule]:
    """Registers a function that gives the shape that all outputs have."""

    def register(rule: ShapeRule) -> ShapeRule:
        shapes_of(*ops)(lambda node: [rule(node)] * len(node.outputs))
        return rule

    return register


def learn(value: Value, facts: Facts, model: Model) -> bool:
    """Add to what is known of a value; nothing is forgotten. Returns whether anything was new."""
    dtype, shape, container = facts
    is_new = False
    if dtype and dtype != value.dtype:
        value.dtype, is_new = dtype, True
    if container is not None and container != value.container:
        value.container, is_new = container, True
    if shape is None:
        return is_new
    old = value.dims if value.dims is not None and len(value.dims) == len(shape) else None
    merged = []
    for axis, dim in enumerate(shape):
        if old is not None and (dim is None or type(old[axis]) is int):
            dim = old[axis]
        elif dim is None or (type(dim) is int and dim < 0):
            dim = dims.anonymous(model.next_serial())
        merged.append(dim)
    value.dims = tuple(merged)
    return is_new or value.dims != old


def declared(proto: TypeProto, name_to_dim: Callable[[str], Dim | None] = lambda _: None) -> Facts:
    kind = proto.WhichOneof("value")
    if kind != "tensor_type":
        return Facts(container=_without_shapes(proto) if kind else None)
    tensor = proto.tensor_type
    if not tensor.HasField("shape"):
        return Facts(tensor.elem_type)
    shape = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else name_to_dim(dim.dim_param)
        for dim in tensor.shape.dim
    ]
    return Facts(tensor.elem_type, shape)


def type_proto(value: Value, dim_to_name: Callable[[Dim], str]) -> TypeProto:
    if value.container is not None:
        return value.container
    proto = TypeProto()
    proto.tensor_type.elem_type = value.dtype
    if value.dims is not None:
        shape = proto.tensor_type.shape
        shape.SetInParent()
        for dim in value.dims:
            if isinstance(dim, int):
                shape.dim.add(dim_value=dim)
            else:
                shape.dim.add(dim_param=dim_to_name(dim) or None)
    return proto


def _without_shapes(proto: TypeProto) -> TypeProto:
    """The items of a sequence may each have another shape, whatever its first had."""
    stripped = inner = TypeProto()
    stripped.CopyFrom(proto)
    while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, kind).elem_type
    if kind == "tensor_type":
        inner.tensor_type.ClearField("shape")
    return stripped
