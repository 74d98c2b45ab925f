"""Patterns for composite functions, as exporters decompose them."""

import math

from zoosmith.optimizer.ir import Value
from zoosmith.optimizer.rewrite import ANY, Pattern, constant, op, variables

x, epsilon = variables("x epsilon")


def square(base: Pattern) -> Pattern:
    return base**2 | base * base


def inverse_root(radicand: Pattern) -> Pattern:
    return op.Reciprocal(root := op.Sqrt(radicand)) | 1 / root | radicand**-0.5


def over_root(numerator: Pattern, radicand: Pattern) -> Pattern:
    return numerator / op.Sqrt(radicand) | numerator * inverse_root(radicand)


def mean(of: Pattern, name: str) -> Pattern:
    return (op.ReduceMean(of, keepdims=1) | op.GlobalAveragePool(of)).named(name)


def _gate(sigmoidal: Pattern) -> Pattern:
    return x * 0.5 * (1 + sigmoidal) | x * (0.5 + 0.5 * sigmoidal)


GELU = _gate(op.Erf(x / math.sqrt(2))) | x * 0.5 * (1 - op.Erf(x / -math.sqrt(2) | -x / math.sqrt(2)))

_TANH_SCALE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715
TANH_GELU = _gate(
    op.Tanh(
        _TANH_SCALE * (x + _TANH_CUBIC * (x**3 | x * x * x))
        | _TANH_SCALE * x * (1 + _TANH_CUBIC * square(x))
        | x * (_TANH_SCALE + _TANH_SCALE * _TANH_CUBIC * square(x))
    )
)

MEAN = mean(x, "mean")
CENTRED = x - MEAN
_DIFFERENCE_OF_MEANS = mean(square(x), "spread") - square(MEAN)
VARIANCE = (mean(square(CENTRED), "spread") | _DIFFERENCE_OF_MEANS | op.Max(_DIFFERENCE_OF_MEANS, 0)) + epsilon
MEAN_SQUARE = mean(square(x), "spread") + epsilon

_SCALED = (over_root(CENTRED, VARIANCE) | over_root(x, MEAN_SQUARE)) * constant()
_FUSED_BY_RUNTIMES = GELU | TANH_GELU | _SCALED | _SCALED + ANY


def is_fused_by_runtimes(value: Value) -> bool:
    """Whether the value ends a pattern that runtimes fuse into one kernel, even where the opset has no operator for it.

    Folding its last factor or term would save a node but prevent that fusion.
    """
    return _FUSED_BY_RUNTIMES.find(value) is not None
