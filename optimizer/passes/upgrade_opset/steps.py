"""The versions that an operator passes through between two opsets, and why most of them need no adapter."""

from collections.abc import Sequence
from functools import cache

from onnx.defs import OpSchema

from zoosmith.optimizer.ir.operators import REDUCTIONS
from zoosmith.optimizer.ir.signature import Signature, signature
from zoosmith.optimizer.passes.upgrade_opset.adapters import ADAPTERS

_ALL_REDUCTIONS = " ".join(sorted(REDUCTIONS))

HARMLESS: dict[str, dict[int, str]] = {
    "The text is reworded, or spells out what was left open; element types may be added.": {
        9: "Cast",
        11: "AveragePool Conv Loop LpPool MaxPool MaxUnpool NonMaxSuppression",
        12: "MaxPool ReduceMax ReduceMin",
        13: "Abs ArgMax ArgMin Cast Ceil Clip DepthToSpace Floor Gather GatherElements GatherND Gemm Loop LRN "
        "Mod NegativeLogLikelihoodLoss Pad Pow Slice SoftmaxCrossEntropyLoss "
        + " ".join(sorted(REDUCTIONS - {"ReduceSum"})),
        14: "Add Div Mul Sub",
        15: "BatchNormalization",
        16: "Loop",
        19: "DequantizeLinear",
        20: "ReduceMax ReduceMin",
        21: "Transpose",
        22: "Dropout EyeLike LSTM",
        23: "Squeeze Unsqueeze",
        24: "QuantizeLinear",
        25: "QuantizeLinear Transpose",
        28: "BitShift QuantizeLinear",
        29: "GatherND",
    },
    "What was an error has a meaning now: a negative axis or index, broadcasting, a new mode, an input left out.": {
        8: "Max Mean Min Sum",
        11: "ArgMax ArgMin Compress Concat Flatten Gather Gemm Hardmax If LogSoftmax Scan Slice Softmax Split "
        f"Squeeze Unsqueeze {_ALL_REDUCTIONS}",
        18: "OptionalGetElement OptionalHasElement ScatterElements ScatterND",
        19: "Pad Resize",
        28: "Mod",
        29: "Gemm ScatterElements ScatterND",
    },
    "There is a new attribute, input or output, and without it the operator does as before.": {
        8: "MaxPool",
        10: "AveragePool MaxPool",
        11: "Constant DepthToSpace TopK",
        12: "ArgMax ArgMin Constant GatherND",
        13: "DequantizeLinear QuantizeLinear",
        14: "GRU LSTM Reshape RNN",
        15: "Shape",
        16: "ScatterElements ScatterND",
        18: "LpPool Pad Resize",
        19: "AveragePool Cast CastLike QuantizeLinear",
        21: "DequantizeLinear QuantizeLinear",
        23: "DequantizeLinear QuantizeLinear",
        24: "Attention",
        25: "Attention",
        27: "Range",
        28: "SpaceToDepth",
        29: "CausalConvWithState LinearAttention MeanVarianceNormalization",
    },
    "The text is corrected to what ONNX Runtime does in the old opset too.": {
        11: "ConvTranspose OneHot",  # which side takes odd padding; negative indices count from the back
        22: "AveragePool MaxPool",  # with `ceil_mode`, no window starts in the padding
        24: "Cast CastLike",  # infinity saturates in the float8 types that have no negative zero
    },
    "Integers are no longer allowed, and a node that has them is refused.": {
        13: "Erf",
        28: "ReduceLogSum ReduceLogSumExp",
    },
}
"""By reason and opset, the operators whose change needs no adapter, where the schemas alone do not prove it."""

_LISTED = {(op, opset) for group in HARMLESS.values() for opset, ops in group.items() for op in ops.split()}


@cache
def versions_between(op: str, old: int, new: int) -> tuple[int, ...]:
    """The opsets after `old`, up to `new`, at which the operator changed."""
    known = signature(op, new)
    if known is None or known.since <= old:
        return ()
    return (*versions_between(op, old, known.since - 1), known.since)


def is_reviewed(op: str, opset: int) -> bool:
    """Whether we know what to do about the change at this opset. A new release of onnx may bring ones we do not."""
    return (op, opset) in ADAPTERS or (op, opset) in _LISTED or only_adds_types(op, opset)


def only_adds_types(op: str, opset: int) -> bool:
    """Whether the two schemas agree word for word, but for more element types.

    A new optional attribute proves nothing: RoiAlign's and Resize's came with defaults that change the result.
    """
    old, new = signature(op, opset - 1), signature(op, opset)
    if old is None or new is None or not new.schema.doc or _contract(old) != _contract(new):
        return False
    formals = zip([*old.input_types, *old.output_types], [*new.input_types, *new.output_types])
    return all({*old.allowed_types.get(a, [a])} <= {*new.allowed_types.get(b, [b])} for a, b in formals)


def _contract(known: Signature) -> object:
    schema = known.schema
    attributes = {name: (a.type, a.required, a.description.split()) for name, a in schema.attributes.items()}
    parameters = _described(schema.inputs), _described(schema.outputs)
    return (schema.doc or "").split(), schema.deprecated, attributes, known.defaults, parameters


def _described(formals: Sequence[OpSchema.FormalParameter]) -> object:
    return [(formal.name, formal.option, formal.description.split()) for formal in formals]
