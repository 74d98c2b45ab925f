"""What a run takes at given sizes, going by the graph. No clock is asked, so the same inputs are chosen every time."""

import math
from collections import defaultdict
from collections.abc import Iterator

from zoosmith.optimizer.ir import Dim, Model, Node, Shape, Value, dims, dtypes
from zoosmith.optimizer.ir.graph import RETURN
from zoosmith.optimizer.ir.operators import ELEMENTWISE, family
from zoosmith.optimizer.verify.inputs.solver import Sizes, Solver

_SECONDS_A_NODE, _SECONDS_AN_ENTRY, _SECONDS_A_PRODUCT, _SECONDS_A_WEIGHT_BYTE = 2e-6, 5e-10, 2e-11, 1e-10
_UNKNOWN_SIZE = 32
_POOLS = family("AveragePool LpPool MaxPool")
_SAFE_WHEN_EMPTY = (
    family("Cast Concat Gather Identity Pad Shape Size Slice Transpose Unsqueeze") | ELEMENTWISE | {RETURN}
)


class Cost:
    def __init__(self, model: Model, solver: Solver) -> None:
        self._solver = solver
        self._model = model
        self._fixed_seconds = len(model.order) * _SECONDS_A_NODE
        self._seconds_an_entry = defaultdict[Shape, float](float)
        self._entry_bytes: dict[Shape, int] = {}
        for value in self._values():
            if value.dims is not None:
                self._seconds_an_entry[value.dims] += _SECONDS_AN_ENTRY + _products(value) * _SECONDS_A_PRODUCT
                width = dtypes.byte_size(value.dtype or dtypes.FLOAT, 1)
                self._entry_bytes[value.dims] = max(width, self._entry_bytes.get(value.dims, 0))
        weights = (value for value in model.constants() if any(reader.op != "Gather" for reader, _ in value.uses))
        self._fixed_seconds += sum(value.data.nbytes for value in weights) * _SECONDS_A_WEIGHT_BYTE

    def seconds(self, sizes: Sizes) -> float:
        shapes = self._seconds_an_entry.items()
        return self._fixed_seconds + sum(self.entries(shape, sizes) * seconds for shape, seconds in shapes)

    def largest_bytes(self, sizes: Sizes) -> int:
        """Of any one tensor."""
        return max((self.entries(shape, sizes) * width for shape, width in self._entry_bytes.items()), default=0)

    def may_crash(self, sizes: Sizes) -> bool:
        """Several of the runtime's kernels end the process on an empty tensor, or on an image that is too small."""
        pooled = (node[0] for node in self._model.order if node.op in _POOLS)
        if any(image.dims is None or None in self._sizes(image.dims[2:], sizes) for image in pooled):
            return True
        dynamic = {dim for shape in self._entry_bytes for dim in shape if not isinstance(dim, int)}
        zeros = {dim for dim in dynamic if self._solver.size_of(dim, sizes) == 0}
        empty = (value for value in self._values() if not zeros.isdisjoint(value.dims or ())) if zeros else ()
        return not all(_is_safe_when_empty(reader) for value in empty for reader, _ in value.uses)

    def _values(self) -> Iterator[Value]:
        yield from (value for value in self._model.graph.inputs if value.tensor is None)
        yield from (value for node in self._model.order for value in node.outputs if value.tensor is None)

    def _sizes(self, shape: Shape, sizes: Sizes) -> list[int | None]:
        return [self._solver.size_of(dim, sizes) for dim in shape]

    def entries(self, shape: Shape | None, sizes: Sizes) -> int:
        known = [None] if shape is None else self._sizes(shape, sizes)
        return math.prod(size for size in known if size is not None) * (_UNKNOWN_SIZE if None in known else 1)


def _products(value: Value) -> int:
    """How many go into each of its entries."""
    node, inner = value.producer, list[Dim]()
    if node is not None and len(node.inputs) > 1 and node.inputs[1] is not None:
        if node.op.startswith("Conv"):
            inner = list(node[1].dims or ())[1:]
        elif node.op in ("Gemm", "MatMul", "MatMulInteger"):
            inner = list(node[0].dims or ())[-1:]
    count = dims.product(inner) if inner else 0
    return count if isinstance(count, int) else _UNKNOWN_SIZE


def _is_safe_when_empty(node: Node) -> bool:
    return node.op in _SAFE_WHEN_EMPTY and all(value.dims is not None for value in node.outputs)
