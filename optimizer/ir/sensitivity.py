"""Where a model depends on the last digit of a float, so that a rewrite which rounds otherwise would be wrong.

n * 13 / 11 is 13 for n = 11, and n * 1.1818181 is not: a Floor makes a whole step of that. And (x - 1) + 1e-10 is
never 0 for x >= 1, which a Log relies on. Each list here names the harmless operators, so any other is the safe case.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from zoosmith.optimizer.ir import dtypes
from zoosmith.optimizer.ir.graph import RETURN, Node, Value
from zoosmith.optimizer.ir.operators import NORMALIZING, REDUCTIONS, RESHAPING, family
from zoosmith.optimizer.ir.tensor import Tensor

_MOVING = RESHAPING | family(
    "Concat DepthToSpace Dropout Expand Gather GatherElements GatherND Identity Slice SpaceToDepth Split Tile Transpose"
)
_AVERAGING = family("AveragePool GlobalAveragePool ReduceMean ReduceSum")
_MIXING = family("Conv ConvInteger ConvTranspose Einsum GRU Gemm LSTM MatMul MatMulInteger RNN")
_BIASED = family("BatchNormalization Conv ConvTranspose Gemm")
_FLATTENING = NORMALIZING | family("Attention Exp LogSoftmax Sigmoid Softmax Softplus")
"""However near to 0 their input is, it leaves their result clear of any pole."""
_CONTINUOUS = (_MOVING | _MIXING | _FLATTENING | _AVERAGING | REDUCTIONS) | family(
    "Abs Add Asinh Atan BatchNormalization Celu Clip Compress ConcatFromSequence Cos Cosh CumSum DFT Div Elu Erf Gelu "
    "GlobalMaxPool GridSample HardSigmoid HardSwish If LRN LeakyRelu Log Loop LpNormalization LpPool Max MaxPool Mean "
    "Min Mish Mul Neg PRelu Pad Pow Reciprocal Relu RotaryEmbedding STFT Scan ScatterElements ScatterND Selu "
    "SequenceAt SequenceConstruct SequenceInsert Sin Sinh Softsign SplitToSequence Sqrt Sub Sum Swish Tanh Trilu Where "
    "com.microsoft::FusedConv com.microsoft::MultiHeadAttention"
)
_CONTINUOUS_IN_FIRST_INPUT = family("Resize RoiAlign Upsample")
_KEEPING_ROUNDING = (_MOVING | _MIXING | _AVERAGING | NORMALIZING) | family(
    "Add Attention BatchNormalization Cast Div LeakyRelu Mul Neg Resize RotaryEmbedding Sub Sum"
)
"""A Relu or a Sigmoid is not among these, as it makes an exact 0 or 1 of many inputs."""
_QUANTIZED_PRODUCTS = frozenset(
    f"com.microsoft::{op}" for op in ("DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "MatMulNBits")
)

_LOOKBACK_NODES = 64
_STEEPEST_SCALE = 1024
"""A larger factor takes one unit in the last place past the tolerance."""
_SAMPLED_ENTRIES, _FEWEST_MAGNITUDES = 256, 12


class Sensitivity:
    """Remembers its answers, so it should not outlive a pass."""

    def __init__(self) -> None:
        self._steps: dict[Value, bool] = {}
        self._poles: dict[Value, bool] = {}

    def needs_last_digit(self, value: Value) -> bool:
        if is_rounded(value):
            return False
        return self.reaches_step(value) or (not _is_never_negative(value) and self.reaches_pole(value))

    def reaches_step(self, value: Value) -> bool:
        return _search(value, self._steps, _is_step, _is_trained)

    def reaches_pole(self, value: Value) -> bool:
        return _search(value, self._poles, _is_pole, _clears_poles)


def is_rounded(value: Value) -> bool:
    """Whether trained weights have gone into every entry. Its last digits then differ from one CPU to the next."""
    waiting = [value]
    for source in waiting:
        node = source.producer
        if node is None or len(waiting) > _LOOKBACK_NODES:
            continue
        if _adds_round_numbers(node):  # which is all that a row of padding gives
            continue
        if _is_trained(node) or (node.op == "Gather" and _is_trained_weight(node[0])):
            return True
        variables = [operand for operand in node if operand.tensor is None]
        is_gated = node.op == "Mul" and sum(each.dims is None or each.rank > 1 for each in variables) > 1
        if node.op in _KEEPING_ROUNDING and node.op != "Concat" and not is_gated:  # else some entries may be exact
            waiting += variables if node.op in _MIXING or node.op in ("Add", "Mul", "Sub", "Sum") else [node[0]]
    return False


def _search(
    start: Value, known: dict[Value, bool], hits: Callable[[Node, int], bool], stops: Callable[[Node], bool]
) -> bool:
    """Depth first, so that a hit answers for the whole path to it."""
    if start in known:
        return known[start]
    known[start], path, visited = False, [(start, _onward(start, hits, stops))], [start]
    while path:
        found = next(path[-1][1], None)
        if found is None:
            path.pop()
        elif isinstance(found, Node) or known.get(found):
            for value in visited:  # in a Loop, one that was done with may lead back to the path
                del known[value]
            known.update((value, True) for value, _ in path)
            return True
        elif found not in known:
            known[found] = False
            visited.append(found)
            path.append((found, _onward(found, hits, stops)))
    return False


def _onward(value: Value, hits: Callable[[Node, int], bool], stops: Callable[[Node], bool]) -> Iterator[Value | Node]:
    """The floats that are computed from a value, and the readers that are hits."""
    for reader, index in value.uses:
        node = reader.graph.owner if reader.op == RETURN else reader
        if node is None or node.op in ("Shape", "Size") or (node.op, index) == ("CastLike", 1):
            continue
        if hits(node, index):
            yield node
        elif not stops(node):
            successors = (*node.outputs, *(inner for body in node.bodies for inner in body.inputs))
            yield from (each for each in successors if each.dtype in dtypes.FLOATS or not each.dtype)


def _is_step(node: Node, index: int) -> bool:
    if node.op in ("Cast", "CastLike"):
        return node.output.dtype not in dtypes.FLOATS
    if (
        (node.op == "Mul" or (node.op, index) == ("Div", 0))
        and (factor := node[1 - index].tensor) is not None
        and factor.is_pooled
    ):
        sizes = np.abs(factor.array().astype(np.float64))
        return bool(np.any(sizes > _STEEPEST_SCALE if node.op == "Mul" else sizes * _STEEPEST_SCALE < 1))
    if node.op == "MaxPool":
        return any(indices.uses for indices in node.outputs[1:])
    return node.op not in _CONTINUOUS and (node.op not in _CONTINUOUS_IN_FIRST_INPUT or index > 0)


def _is_pole(node: Node, index: int) -> bool:
    if node.op == "Pow":
        exponent = node[1].tensor
        return index == 0 and not (exponent and np.all((exponent.array() >= 0) & (exponent.array() % 1 == 0)))
    return node.op in ("Log", "LpNormalization", "Reciprocal", "Sqrt") or (node.op, index) == ("Div", 1)


def _clears_poles(node: Node) -> bool:
    if node.op == "Add":
        return any(_is_above_zero(a) and _is_never_negative(b) for a, b in (node, reversed(list(node))))
    if node.op in ("Clip", "Max"):
        return any(bound and _is_above_zero(bound) for bound in node.inputs[:2]) or node.attrs.get("min", 0) > 0
    return node.op in _FLATTENING or _is_trained(node)


def _is_above_zero(value: Value) -> bool:
    return value.tensor is not None and value.tensor.is_pooled and bool(np.all(value.array > 0))


def _is_never_negative(value: Value) -> bool:
    while node := value.made_by(*_AVERAGING, *RESHAPING):
        value = node[0]
    if node := value.made_by("Mul"):
        return node[0] is node[1]
    if node := value.made_by("Max"):
        return any(bound.tensor is not None and bool(np.all(bound.array >= 0)) for bound in node)
    if node := value.made_by("Pow"):
        return node[1].tensor is not None and not np.any(node[1].array % 2)
    return (
        value.made_by("Abs", "Exp", "ReduceL2", "ReduceSumSquare", "Sigmoid", "Softmax", "Softplus", "Sqrt") is not None
    )


def _is_trained(node: Node) -> bool:
    return node.op in _QUANTIZED_PRODUCTS or (node.op in _MIXING and any(map(_is_trained_weight, node.inputs[:2])))


def _is_trained_weight(value: Value | None) -> bool:
    for _ in range(_LOOKBACK_NODES):
        if value is None or not (node := value.made_by("Cast", "DequantizeLinear", "Identity", "Transpose")):
            break
        value = node[0]
    return value is not None and value.tensor is not None and _is_irregular(value.tensor)


def _adds_round_numbers(node: Node) -> bool:
    addends = node.inputs if node.op in ("Add", "Sub", "Sum") else node.inputs[2:3] if node.op in _BIASED else ()
    return any(each is not None and each.tensor is not None and _is_round(each.tensor) for each in addends)


@lru_cache(maxsize=1024)
def _is_round(constant: Tensor) -> bool:
    """Whether most of its entries, but for the zeros, are numbers that somebody could have typed."""
    if constant.dtype not in dtypes.NATIVE:
        return False
    entries = constant.sample(_SAMPLED_ENTRIES)
    entries = entries[np.isfinite(entries) & (entries != 0)]
    wide = entries.astype(np.float64)
    is_short = (wide.round(2 if entries.itemsize < 4 else 4).astype(entries.dtype) == entries) | (wide * 16 % 1 == 0)
    return bool(np.count_nonzero(is_short) > len(entries) / 2)


@lru_cache(maxsize=1024)
def _is_irregular(weight: Tensor) -> bool:
    """Trained numbers have both signs, and are neither round nor repeated, as those of a filter or a price list are.

    Whole numbers of one byte are taken for quantized.
    """
    if weight.dtype not in dtypes.NATIVE:
        return weight.is_large
    entries = weight.sample(_SAMPLED_ENTRIES).astype(np.float64)
    magnitudes = len(set(np.abs(entries[entries != 0]).tolist()))  # np.unique would import numpy.ma
    if weight.dtype in dtypes.INTEGERS:
        return dtypes.bits(weight.dtype) == 8 and magnitudes >= _FEWEST_MAGNITUDES
    is_varied = magnitudes >= max(_FEWEST_MAGNITUDES, np.count_nonzero(entries) * 0.55)
    return is_varied and entries.min() < 0 < entries.max() and not _is_round(weight)
