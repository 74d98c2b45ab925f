"""Families of standard operators that share a property."""


def family(names: str) -> frozenset[str]:
    return frozenset(names.split())


UNARY = family(
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid "
    "HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin "
    "Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu Clip"
)
"""Each entry of the result depends on the same entry of the first input alone. Further inputs are scalars."""

BROADCASTING = family(
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean "
    "Min Mod Mul Or Pow Sub Sum Where Xor"
)
"""Entry by entry, over inputs that are broadcast against each other."""

ELEMENTWISE = UNARY | BROADCASTING

COMPARISONS = family("Equal Greater GreaterOrEqual Less LessOrEqual")
ASSOCIATIVE = family("Add And BitwiseAnd BitwiseOr BitwiseXor Max Min Mul Or Xor")
COMMUTATIVE = ASSOCIATIVE | {"Equal"}

REDUCTIONS = family(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
)

RESHAPING = family("Flatten Reshape Squeeze Unsqueeze")
"""The same entries in the same order."""

NORMALIZING = family("GroupNormalization InstanceNormalization LayerNormalization RMSNormalization")
SOFTMAXES = family("Hardmax LogSoftmax Softmax")
RESIZING = family("Resize Upsample")
QUANTIZING = family("DequantizeLinear DynamicQuantizeLinear QuantizeLinear")

RANDOM = family("Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
"""Two runs on equal inputs may differ. For Dropout that is so in training mode."""
