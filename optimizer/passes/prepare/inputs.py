"""What a model's inputs declare, and what `--input-shape` pins."""

from collections import Counter
from collections.abc import Mapping

from onnx import ValueInfoProto

from optimizer.errors import ModelError
from optimizer.ir import Dim, Graph, Model, dims
from optimizer.shapes.facts import declared, learn


def shape_inputs(model: Model, pinned: Mapping[str, tuple[int, ...]]) -> None:
    _pin_inputs(model.graph, pinned)
    for value, declaration in zip(model.graph.inputs, model.graph.shell.input):
        learn(value, declared(declaration.type, _named_dims(declaration).get), model)


def _pin_inputs(graph: Graph, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """A dimension that has a name is pinned wherever that name occurs."""
    declarations = {declaration.name: declaration for declaration in graph.shell.input}
    sizes_by_name: dict[str, int] = {}
    for name, sizes in shapes.items():
        if name not in declarations:
            raise ModelError(f"the model has no input {name!r} to pin; its inputs are {', '.join(declarations)}")
        declaration = declarations[name]
        if not declaration.type.HasField("tensor_type"):
            raise ModelError(f"input {name!r} is not a tensor, so it has no shape to pin")
        tensor = declaration.type.tensor_type
        if not tensor.HasField("shape"):
            tensor.shape.SetInParent()
            for _ in sizes:
                tensor.shape.dim.add()
        if len(sizes) != len(tensor.shape.dim):
            raise ModelError(f"input {name!r} has {len(tensor.shape.dim)} dimensions, and {len(sizes)} were given")
        names = _named_dims(declaration)
        for axis, (dim, size) in enumerate(zip(tensor.shape.dim, sizes)):
            if dim.dim_value > 0 and dim.dim_value != size:
                raise ModelError(f"axis {axis} of input {name!r} is fixed at {dim.dim_value}, so it cannot be {size}")
            if dim.dim_param in names and (other := sizes_by_name.setdefault(dim.dim_param, size)) != size:
                raise ModelError(f"dimension {dim.dim_param!r} is pinned to both {other} and {size}")
            dim.dim_value = size
    for declaration in graph.shell.input if sizes_by_name else ():
        for dim in declaration.type.tensor_type.shape.dim:
            if dim.dim_param in sizes_by_name:
                dim.dim_value = sizes_by_name[dim.dim_param]


def _named_dims(declaration: ValueInfoProto) -> dict[str, Dim]:
    """Dimensions of one name are equal. A name that fills two axes of one input is likelier just a placeholder."""
    counts = Counter(dim.dim_param for dim in declaration.type.tensor_type.shape.dim)
    return {name: dims.named(name) for name, n in counts.items() if n == 1 and not dims.is_placeholder(name)}
