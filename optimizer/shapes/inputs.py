"""The dimensions of a model's inputs: what is declared, what `--input-shape` pins and what `--equal-dims` ties.

A name makes no two dimensions equal. Exporters give one name to the past and the new tokens, or to a query and its
documents, and ONNX Runtime accepts them at different sizes.
"""

from collections.abc import Collection, Iterable, Mapping

from onnx import ValueInfoProto

from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.ir import Dim, Model, dims
from zoosmith.optimizer.shapes.facts import declared, learn

Pins = Mapping[str, tuple[int, ...]]

_LONGEST_SIDE = 2**20


def shape_inputs(model: Model, ties: Mapping[str, str]) -> None:
    """`ties` are as `tied_axes` gives them."""
    declarations = model.graph.shell.input
    for value, declaration in zip(model.graph.inputs, declarations):
        facts = declared(declaration.type)
        if facts.shape is not None:
            places = (place_of(declaration.name, axis) for axis in range(len(facts.shape)))
            shape = [dims.named(ties.get(at, at)) if size is None else size for at, size in zip(places, facts.shape)]
            facts = facts._replace(shape=_with_sides_bounded(shape))
        learn(value, facts, model)


def _with_sides_bounded(shape: list[Dim]) -> list[Dim]:
    """Exporters compute the sides of images in single precision, which is exact only up to a size."""
    if len(shape) < 4 or sum(not isinstance(size, int) for size in shape[1:]) < 2:
        return shape
    sides = (dims.bounded(dims.atoms(size)[0], most=_LONGEST_SIDE) if dims.atoms(size) else size for size in shape[1:])
    return [shape[0], *sides]


def place_of(input_name: str, axis: int) -> str:
    """How users name one axis of one input."""
    return f"{input_name}:{axis}"


def _dynamic_axes(declarations: Iterable[ValueInfoProto]) -> dict[str, str]:
    """By its place, the name of each, or the place again if it has none worth the name."""
    found = {}
    for declaration in declarations:
        for axis, dim in enumerate(declaration.type.tensor_type.shape.dim):
            if not dim.HasField("dim_value") or dim.dim_value < 0:
                place = place_of(declaration.name, axis)
                found[place] = place if dims.is_placeholder(dim.dim_param) else dim.dim_param
    return found


def tied_axes(declarations: Iterable[ValueInfoProto], equal_dims: Collection[str]) -> dict[str, str]:
    """For each place that the user has tied to others, the one that stands for them all."""
    axes, ties = _dynamic_axes(declarations), dict[str, str]()
    for entry in sorted(equal_dims):
        keys = {entry, *map(str.strip, entry.split("="))}
        places = {place for place, name in axes.items() if place in keys or name in keys}
        earlier = {ties[place] for place in places & ties.keys()}
        places |= {place for place, first in ties.items() if first in earlier}
        ties |= dict.fromkeys(places, min(places, default=""))
    return ties


def unknown_axes(declarations: Iterable[ValueInfoProto], equal_dims: Collection[str]) -> list[str]:
    """What `equal_dims` names that is no dynamic axis here, as it may be in another model of the zoo."""
    known = {key for pair in _dynamic_axes(declarations).items() for key in pair}
    return sorted({key.strip() for entry in equal_dims if entry not in known for key in entry.split("=")} - known)


def pin_inputs(declarations: Iterable[ValueInfoProto], shapes: Pins, equal_dims: Collection[str]) -> None:
    """An axis that is tied to a pinned one is pinned too."""
    by_name = {declaration.name: declaration for declaration in declarations}
    ties, tied_sizes = tied_axes(by_name.values(), equal_dims), dict[str, int]()
    for name, sizes in shapes.items():
        if name not in by_name:
            raise ModelError(f"the model has no input {name!r} to pin; its inputs are {', '.join(by_name)}")
        declaration = by_name[name]
        if not declaration.type.HasField("tensor_type"):
            raise ModelError(f"input {name!r} is not a tensor, so it has no shape to pin")
        tensor = declaration.type.tensor_type
        if not tensor.HasField("shape"):
            tensor.shape.SetInParent()
            for _ in sizes:
                tensor.shape.dim.add()
        if len(sizes) != len(tensor.shape.dim):
            raise ModelError(f"input {name!r} has {len(tensor.shape.dim)} dimensions, and {len(sizes)} were given")
        for axis, (dim, size) in enumerate(zip(tensor.shape.dim, sizes)):
            if dim.dim_value > 0 and dim.dim_value != size:
                raise ModelError(f"axis {axis} of input {name!r} is fixed at {dim.dim_value}, so it cannot be {size}")
            if (tie := ties.get(place_of(name, axis))) and tied_sizes.setdefault(tie, size) != size:
                raise ModelError(f"axis {axis} of input {name!r} is said to equal one that is pinned to another size")
            dim.dim_value = size
    for name, declaration in by_name.items() if tied_sizes else ():
        for axis, dim in enumerate(declaration.type.tensor_type.shape.dim):
            if (tie := ties.get(place_of(name, axis), "")) in tied_sizes:
                dim.dim_value = tied_sizes[tie]
