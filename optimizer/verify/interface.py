"""What a model takes and gives, and whether the result still does."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx import GraphProto, ModelProto, TensorProto, TypeProto, ValueInfoProto

from zoosmith.optimizer.ir.dims import is_placeholder
from zoosmith.optimizer.shapes.inputs import Pins, pin_inputs, place_of

Dims = tuple[int | str, ...]
"""A dynamic dimension is its name or, if it has none worth the name, `INPUT:AXIS`."""


@dataclass(frozen=True)
class Input:
    name: str
    type: TypeProto
    dims: Dims | None
    """Of the tensor, or of the tensors that it holds. None if not even the rank is declared."""
    has_default: bool

    @property
    def dtype(self) -> int:
        return _tensor_type(self.type).elem_type

    @property
    def is_tensor(self) -> bool:
        return self.type.HasField("tensor_type")

    @cached_property
    def dynamic_axes(self) -> list[tuple[int, str]]:
        return [(axis, dim) for axis, dim in enumerate(self.dims or ()) if isinstance(dim, str)]

    @cached_property
    def is_mask(self) -> bool:
        return re.search("mask", self.name, re.IGNORECASE) is not None

    @property
    def is_required(self) -> bool:
        return not self.has_default and not self.type.HasField("optional_type")

    def __str__(self) -> str:
        dims = "of any shape" if self.dims is None else f"[{', '.join(map(str, self.dims))}]"
        return f"{self.name} {_type_name(self.type)} {dims}"


def inputs_of(
    model: ModelProto, pinned: Mapping[str, tuple[int, ...]] = {}, equal: Collection[str] = ()
) -> list[Input]:
    defaults = {tensor.name for tensor in model.graph.initializer}
    # Before IR version 4, every initializer had to be listed.
    listed = GraphProto(
        input=[each for each in model.graph.input if model.ir_version >= 4 or each.name not in defaults]
    )
    pin_inputs(listed.input, pinned, equal)
    return [Input(value.name, value.type, _dims(value), value.name in defaults) for value in listed.input]


def interface_change(original: ModelProto, result: ModelProto, pinned: Pins, equal: Collection[str]) -> str | None:
    """The first way in which callers of the original could not use the result."""
    before, after = inputs_of(original, pinned, equal), inputs_of(result)
    if change := _renaming("inputs", before, after) or _renaming("outputs", original.graph.output, result.graph.output):
        return change
    for old, new, unpinned in zip(before, after, inputs_of(original)):
        if _type_name(old.type) != _type_name(new.type) or _fixed(new) not in (_fixed(old), _fixed(unpinned)):
            return f"the input {old} has become {new}"
        if old.has_default != new.has_default:
            return f"the input {old.name} has {'lost its' if old.has_default else 'gained a'} default value"
    for was, now in zip(original.graph.output, result.graph.output):
        if was.HasField("type") and _type_name(was.type) != _type_name(now.type):
            return f"the output {was.name} was {_type_name(was.type)} and is {_type_name(now.type)}"
    return None


def is_declared_empty(output: ValueInfoProto) -> bool:
    return 0 in (_dims(output) or ())


def _renaming(what: str, *sides: Sequence[Input] | Sequence[ValueInfoProto]) -> str | None:
    before, after = ([value.name for value in side] for side in sides)
    return None if before == after else f"the {what} were ({', '.join(before)}) and are ({', '.join(after)})"


def _fixed(value: Input) -> list[int | None] | None:
    return None if value.dims is None else [dim if isinstance(dim, int) else None for dim in value.dims]


def _dims(value: ValueInfoProto) -> Dims | None:
    tensor = _tensor_type(value.type)
    if not tensor.HasField("shape"):
        return None
    dims: list[int | str] = []
    for axis, dim in enumerate(tensor.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            dims.append(dim.dim_value)
        else:
            dims.append(place_of(value.name, axis) if is_placeholder(dim.dim_param) else dim.dim_param)
    return tuple(dims)


def held_type(container: TypeProto) -> TypeProto | None:
    match container.WhichOneof("value"):
        case "sequence_type":
            return container.sequence_type.elem_type
        case "optional_type":
            return container.optional_type.elem_type
        case "map_type":
            return container.map_type.value_type
    return None


def _tensor_type(type: TypeProto) -> TypeProto.Tensor:
    held = held_type(type)
    return type.tensor_type if held is None else _tensor_type(held)


def _type_name(type: TypeProto) -> str:
    held = held_type(type)
    if held is None:
        return TensorProto.DataType.Name(type.tensor_type.elem_type).lower()
    return f"{str(type.WhichOneof('value')).removesuffix('_type')} of {_type_name(held)}"
