"""Put one operator in the place of an activation that is spelled out."""

from zoosmith.optimizer.algebra.broadcasting import scalar_beside
from zoosmith.optimizer.algebra.idioms import GELU, TANH_GELU
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.ir.dtypes import FLOAT, FLOATS, SINGLE_OR_HALF
from zoosmith.optimizer.ir.settings import reduced_axes
from zoosmith.optimizer.rewrite import Builder, constants, op, rule, variables
from zoosmith.optimizer.rewrite.pattern import is_close

(x,) = variables("x")
alpha, beta, inverse = constants("alpha beta inverse")


@rule(GELU, since_opset=20, dtypes=SINGLE_OR_HALF)
def fuse_gelu(build: Builder, x: Value) -> Value:
    """x / 2 * (1 + erf(x / sqrt 2)) is Gelu(x)."""
    return build.Gelu(x)


@rule(TANH_GELU, since_opset=20, dtypes=SINGLE_OR_HALF)
def fuse_tanh_gelu(build: Builder, x: Value) -> Value:
    """x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x³))) is Gelu's approximation."""
    return build.Gelu(x, approximate="tanh")


_RAMP = op.Clip(x + 3, min=0, max=6)


@rule(x * _RAMP / 6, dtypes=SINGLE_OR_HALF)
def fuse_gated_hard_sigmoid(build: Builder, x: Value) -> Value:
    """x * clip(x + 3, 0, 6) / 6 is x * HardSigmoid(x)."""
    return build.Mul(x, build.HardSigmoid(x, alpha=1 / 6, beta=0.5))


@rule(_RAMP / 6 | op.Clip(x * alpha + beta, min=0, max=1), dtypes=SINGLE_OR_HALF)
def fuse_hard_sigmoid(build: Builder, x: Value, alpha: Value | None = None, beta: Value | None = None) -> Value:
    """clip(a x + b, 0, 1) and clip(x + 3, 0, 6) / 6 are HardSigmoid(x)."""
    return build.HardSigmoid(
        x, alpha=scalar_beside(alpha, x) if alpha else 1 / 6, beta=scalar_beside(beta, x) if beta else 0.5
    )


@rule(x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5), since_opset=14, dtypes=SINGLE_OR_HALF)
def fuse_hard_swish(build: Builder, x: Value) -> Value:
    """x * HardSigmoid(x) is HardSwish(x)."""
    return build.HardSwish(x)


@rule(op.Log(1 + op.Exp(x)), dtypes=SINGLE_OR_HALF, default=False)
def fuse_softplus(build: Builder, x: Value) -> Value:
    """log(1 + exp x) is Softplus(x), which ONNX Runtime computes five times slower."""
    return build.Softplus(x)


@rule(x * op.Tanh(op.Softplus(x)), since_opset=18, dtypes=SINGLE_OR_HALF)
def fuse_mish(build: Builder, x: Value) -> Value:
    """x * tanh(Softplus(x)) is Mish(x)."""
    return build.Mish(x)


@rule(alpha * op.Elu(x / alpha | x * inverse, alpha=1), since_opset=12, dtypes={FLOAT})
def fuse_celu(build: Builder, x: Value, alpha: Value, inverse: Value | None = None) -> Value | None:
    """a * Elu(x / a) is Celu(x), for a positive a."""
    factor = scalar_beside(alpha, x)
    if factor <= 0 or (inverse and not is_close(scalar_beside(inverse, x), 1 / factor, FLOAT)):
        return None
    return build.Celu(x, alpha=factor)


@rule(
    op.Max(x, alpha * x) | op.Where(op.Greater(x, 0) | op.GreaterOrEqual(x, 0), x, alpha * x),
    dtypes=SINGLE_OR_HALF,
    exact=True,
)
def fuse_leaky_relu(build: Builder, x: Value, alpha: Value) -> Value | None:
    """max(x, a x) is LeakyRelu(x), for a between 0 and 1."""
    return build.LeakyRelu(x, alpha=slope) if 0 < (slope := scalar_beside(alpha, x)) < 1 else None


_EXP = op.Exp(x)
_SUM_OF_EXP = op.ReduceSum(_EXP, keepdims=1).named("total")


@rule(_EXP / _SUM_OF_EXP | _EXP * op.Reciprocal(_SUM_OF_EXP), dtypes=FLOATS)
def fuse_softmax(build: Builder, x: Value, total: Node) -> Value:
    """exp x / sum(exp x) is Softmax(x)."""
    return build.Softmax(x, axis=_softmax_axis(total))


@rule(x - (op.Log(_SUM_OF_EXP) | op.ReduceLogSumExp(x, keepdims=1).named("total")), dtypes=FLOATS)
def fuse_log_softmax(build: Builder, x: Value, total: Node) -> Value:
    """x - log(sum(exp x)) is LogSoftmax(x)."""
    return build.LogSoftmax(x, axis=_softmax_axis(total))


_BELOW_PEAK = x - op.ReduceMax(x, keepdims=1).named("peak")


@rule(op.Softmax(_BELOW_PEAK) | op.LogSoftmax(_BELOW_PEAK))
def remove_softmax_shift(build: Builder, node: Node, x: Value, peak: Node) -> Value | None:
    """Softmax subtracts the maximum itself."""
    axes = _softmax_axis(peak), node.get("axis")
    return build.like(node, x) if axes[0] == axes[1] or x.axis(axes[0]) == x.axis(axes[1]) else None


def _softmax_axis(reduction: Node) -> int:
    """Before opset 13 a Softmax covers all axes from its own on, and from then that one alone."""
    if reduction.get("axes") == (-1,) and reduction.opset >= 11:
        return -1
    axes, rank = reduced_axes(reduction), reduction[0].rank
    if not axes or axes != list(range(axes[0], rank if reduction.opset < 13 else axes[0] + 1)):
        raise NotKnown("the reduction is over other axes than Softmax takes")
    return axes[0]
