"""What each release of ONNX Runtime loads on the CPU, as read from the installed releases. Cheap to import."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from zoosmith.optimizer.errors import ModelError


class ReleaseLimits(NamedTuple):
    opset: int
    ml_opset: int
    ir_version: int


OLDEST, NEWEST = "1.16", "1.32"
_LIMITS = {  # each holds until the next
    "1.16": ReleaseLimits(19, 3, 9),
    "1.17": ReleaseLimits(20, 4, 9),
    "1.18": ReleaseLimits(21, 5, 10),
    "1.21": ReleaseLimits(22, 5, 10),
    "1.23": ReleaseLimits(23, 5, 11),
    "1.24": ReleaseLimits(25, 5, 13),
    "1.25": ReleaseLimits(26, 5, 13),
    "1.32": ReleaseLimits(28, 5, 14),
}
_CONTRIB = {
    "1.16": "Attention AttnLSTM BeamSearch BiasGelu BifurcationDetector CDist ConvTransposeWithDynamicPads "
    "CropAndResize DequantizeLinear DynamicQuantizeLSTM DynamicQuantizeMatMul EmbedLayerNormalization "
    "ExpandDims FastGelu FusedConv FusedGemm FusedMatMul GatherND Gelu GreedySearch GridSample Inverse "
    "MatMulFpQ4 MatMulInteger16 MatMulIntegerToFloat MaxpoolWithMask MultiHeadAttention MurmurHash3 "
    "NGramRepeatBlock NhwcMaxPool Pad QAttention QEmbedLayerNormalization QGemm QLinearAdd QLinearAveragePool "
    "QLinearConcat QLinearConv QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul QLinearSigmoid "
    "QLinearSoftmax QLinearWhere QuantizeLinear QuickGelu Range SampleOp Sampling SkipLayerNormalization "
    "SparseToDenseMatMul Tokenizer TransposeMatMul Trilu Unique WordConvEmbedding",
    "1.17": "MatMulBnb4 MatMulNBits RotaryEmbedding SkipSimplifiedLayerNormalization WhisperBeamSearch",
    "1.18": "GroupQueryAttention",
    "1.19": "SparseAttention",
    "1.20": "DecoderMaskedMultiHeadAttention DynamicTimeWarping GatherBlockQuantized UnfoldTensor",
    "1.23": "QMoE",
    "1.24": "MoE",
    "1.26": "CausalConvWithState LinearAttention",
    "1.29": "MRotaryEmbedding",
    "1.30": "EngramGate GatedAdd GatedRMSNorm LinearAttentionGate NGramHashMapping",
    "1.31": "BranchwiseRMSNorm HyperConnectionPostMix HyperConnectionPreMix ScaledSiLU VarlenNGramHashMapping",
    "1.32": "GatedDeltaNet GatherPacked MoEGroupRouter VarlenCausalConvWithState",
}
_CONTRIB_SINCE = {f"com.microsoft::{op}": release for release, ops in _CONTRIB.items() for op in ops.split()}

# Operators whose kernel came later than their opset: that opset, and the release.
_LATE_KERNELS = {
    "QLinearMatMul": (21, "1.20"),
    "DeformConv": (19, "1.25"),
    "LpNormalization": (22, "1.25"),
    "TensorScatter": (24, "1.25"),
}

# Element types that kernels gained. Half precision is rarely here, as the runtime casts to single and back.
_ARITHMETIC = "Add Sub Mul Div Equal Greater GreaterOrEqual Less LessOrEqual"
_LATE_TYPES = (
    ("1.17", "SplitToSequence", "float16"),
    ("1.19", "Trilu", "bool"),
    ("1.20", "ArgMax ArgMin ReduceMean", "int64"),
    ("1.20", "ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceProd", "double"),
    ("1.20", "ArgMin", "int8 uint8"),
    ("1.21", _ARITHMETIC, "int8 int16 uint8 uint16 uint32 uint64"),
    ("1.21", "DepthToSpace", "uint8"),
    ("1.21", "Neg", "int16"),
    ("1.23", "SplitToSequence", "bool"),
    ("1.24", "ConvInteger", "int8"),
    ("1.24", "Max Min", "int8 uint8"),
    ("1.26", "TopK", "int8 int16 uint8"),
    ("1.28", "DepthToSpace", "int8"),
    ("1.28", "SpaceToDepth", "int8 uint8"),
    ("1.29", "Cos", "double"),
    ("1.29", "Trilu", "int32"),
    ("1.31", "Where", "int8 uint32"),
    ("1.32", "BitShift", "uint16"),
)
_TYPE_SINCE = {
    (op, dtype): release for release, ops, dtypes in _LATE_TYPES for op in ops.split() for dtype in dtypes.split()
}


def number(release: str) -> tuple[int, ...]:
    return tuple(map(int, release.split(".")))


def limits_of(release: str) -> ReleaseLimits:
    """A release after the newest that we know is held to that one's limits, as releases only add to them."""
    if number(release) < number(OLDEST) or number(release)[0] != number(NEWEST)[0]:
        raise ModelError(f"nothing is known of ONNX Runtime {release}: zoosmith knows {OLDEST} to {NEWEST}")
    return next(limits for since, limits in reversed(_LIMITS.items()) if number(since) <= number(release))


def first_with(limit: str, version: int) -> str | None:
    """The first release that takes this version of one of the `ReleaseLimits`. None if none that we know does."""
    return next((release for release, limits in _LIMITS.items() if getattr(limits, limit) >= version), None)


def first_with_kernel(op: str, opset: int, operand_types: Sequence[str] = ()) -> str | None:
    """`OLDEST` if the operator asks for no more than its opset does, and None for an unknown one of com.microsoft."""
    if op.startswith("com.microsoft::"):
        return _CONTRIB_SINCE.get(op)
    data_types = operand_types[: 1 if op.startswith("Reduce") else 2]  # the rest are axes and the like
    releases = [_TYPE_SINCE.get((op, dtype), OLDEST) for dtype in data_types]
    since_opset, release = _LATE_KERNELS.get(op, (0, OLDEST))
    return max([*releases, release if opset >= since_opset else OLDEST], key=number)


def newer_runtime_note(report: Mapping[str, Any]) -> str | None:
    """What to tell the user if the result needs a newer runtime than its original, and they have named none."""
    before, after = report["before"].get("runtime"), report["after"].get("runtime")
    if report["options"].get("runtime") or before is None or (after and number(after) <= number(before)):
        return None
    needs = f"needs ONNX Runtime {after} or newer" if after else f"may not load in ONNX Runtime {NEWEST} or older"
    return f"the result {needs}, but the original loads in {before}; use --runtime to name the oldest that you run"
