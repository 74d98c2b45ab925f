"""Whether two tensors are the same, up to rounding."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from zoosmith.optimizer.ir import Array
from zoosmith.optimizer.verify.tolerance import Tolerance, rms, typical

MAX_ALLOWANCE = 0.1
"""Of the range of the original's values."""
MAX_TIPPED = 0.02
"""The share of entries that may differ by more, because a tie went the other way."""
_MARGIN = 3  # a few disturbed runs do not find the worst that rounding can do


@dataclass(frozen=True)
class Comparison:
    fault: str = ""
    """What differs. Empty if nothing does."""
    max_error: float = 0.0
    share: float = 0.0
    allowance: float = 0.0
    is_in_doubt: bool = False
    """Whether rounding may be behind the fault, but moves the original too far to tell."""


def is_blank(tensors: Mapping[str, Array]) -> bool:
    return not any(np.isfinite(data).any() if _is_float(data) else data.size for data in tensors.values())


def is_finite(tensors: Mapping[str, Array]) -> bool:
    return all(np.isfinite(data).all() for data in tensors.values() if _is_float(data))


def peak(tensors: Iterable[Array]) -> float:
    """The largest finite float. What stands for minus infinity does not count."""
    return max((float(data.max(initial=0, where=np.isfinite(data))) for data in tensors if _is_float(data)), default=0)


def distance(expected: Mapping[str, Array], actual: Mapping[str, Array]) -> float:
    """For floats, the root mean square of the differences over that of the entries. Else the share that differ."""
    if expected.keys() != actual.keys() or any(expected[at].shape != actual[at].shape for at in expected):
        return math.inf
    distances = [0.0]
    for a, b in ((expected[at], actual[at]) for at in expected if expected[at].size):
        if not _is_float(a):
            distances.append(float(np.mean(a != b)))
        elif not np.array_equal(finite := np.isfinite(a), np.isfinite(b)):
            return math.inf
        else:
            a, b = a[finite].astype(float), b[finite].astype(float)
            errors = np.where(np.abs(a) < 1e30, np.abs(a - b), 0)
            distances.append(rms(errors) / (typical(np.abs(a)) or 1))
    return max(distances)


def relative_error(expected: Array, actual: Array) -> float:
    """The largest difference over the largest entry. For other than floats, any difference is 1."""
    if expected.shape != actual.shape or not _is_float(expected):
        return float(not np.array_equal(expected, actual))
    a, b = (np.nan_to_num(each.astype(float)).clip(-1e30, 1e30) for each in (expected, actual))
    return float(np.abs(a - b).max(initial=0) / (max(np.abs(a).max(initial=0), np.abs(b).max(initial=0)) or 1))


def compare(expected: Array, actual: Array, tolerance: Tolerance, disturbed: Sequence[Array] = ()) -> Comparison:
    """`disturbed` is what the original gave under other rounding. Where that moved, the result may too."""
    if expected.dtype != actual.dtype:
        return Comparison(f"was {expected.dtype} and is {actual.dtype}")
    if expected.shape != actual.shape:
        fault = f"had the shape {list(expected.shape)} and has {list(actual.shape)}"
        return Comparison(fault, is_in_doubt=any(other.shape == actual.shape for other in disturbed))
    if np.array_equal(expected, actual):
        return Comparison()
    others = [other.ravel() for other in disturbed if other.shape == expected.shape]
    if _is_float(expected):
        with np.errstate(all="ignore"):
            return _compare_floats(expected, actual.ravel(), tolerance, others)
    wrong = (expected != actual).ravel()
    first = int(wrong.argmax())
    fault = (
        f"differs in {wrong.sum():,} of {wrong.size:,} entries ({actual.item(first)!r} for {expected.item(first)!r})"
    )
    error = float(np.abs(expected.astype(float) - actual).max()) if expected.dtype.kind in "biu" else 1.0
    tipped = np.any([np.zeros_like(wrong), *(other != expected.ravel() for other in others)], axis=0)
    if unexplained := (wrong & ~tipped).sum():
        # Among very many ties, a few stay put by chance.
        return Comparison(fault, error, is_in_doubt=not _are_few(tipped) and unexplained < tipped.sum() / 10)
    return Comparison("", error, 1.0, error) if _are_few(wrong) else Comparison(fault, error, is_in_doubt=True)


def _compare_floats(expected: Array, actual: Array, tolerance: Tolerance, others: list[Array]) -> Comparison:
    dtype = expected.dtype
    working = np.float64 if dtype == np.float64 else np.float32
    expected, actual = expected.astype(working, copy=False), actual.astype(working, copy=False)
    finite = np.isfinite(expected)
    is_all_finite = finite.all()
    bound, scale = tolerance.bounds(expected if is_all_finite else np.where(finite, expected, 0), dtype)
    scale = np.broadcast_to(scale, bound.shape) if others else bound  # spelling it out takes a copy
    bound, scale = bound.ravel(), scale.ravel()
    expected, finite = expected.ravel(), finite.ravel()
    if not (is_all_finite and np.isfinite(actual).all()):
        if (finite != np.isfinite(actual)).any() or not np.array_equal(expected[~finite], actual[~finite], True):
            return Comparison("has NaN or infinity in other places")
        expected, actual, bound, scale, *others = (each[finite] for each in (expected, actual, bound, scale, *others))
    if not expected.size:
        return Comparison()

    shares = actual - expected  # in place from here on, as logits take many megabytes
    max_error = float(np.abs(shares, out=shares).max())
    worst = int(np.divide(shares, bound, out=shares).argmax())
    if shares[worst] <= 1:
        return Comparison("", max_error, float(shares[worst]))
    error = np.abs(actual - expected)
    fault = f"differs by {error[worst]:.3g} where {bound[worst]:.2g} is allowed"
    fault += f" ({actual[worst]:.6g} for {expected[worst]:.6g})"
    failure = Comparison(fault, max_error, float(shares[worst]))
    if not others:
        return failure

    moved = np.nan_to_num(np.fmax.reduce([np.abs(other - expected) for other in others]), posinf=0)
    # Where noise is all over, an entry may have stayed put by chance. A few ties that tipped excuse no other entry.
    allowance = _MARGIN * (moved + scale * np.quantile(moved / scale, 1 - 2 * MAX_TIPPED, method="lower"))
    if (error > bound + allowance).any() or rms(error / scale) > rms(bound / scale) + _MARGIN / 2 * rms(moved / scale):
        return failure
    cap = MAX_ALLOWANCE * float(np.ptp(expected) or np.abs(expected).max())
    if not _are_few(error > bound + cap):
        return Comparison(fault, max_error, failure.share, is_in_doubt=True)
    return Comparison(
        "", max_error, float((error / (bound + allowance)).max()), min(float(allowance.max()), max(cap, max_error))
    )


def _are_few(entries: Array) -> bool:
    return bool(entries.sum() <= max(2, MAX_TIPPED * entries.size))


def _is_float(data: Array) -> bool:
    return data.dtype.kind == "f"
