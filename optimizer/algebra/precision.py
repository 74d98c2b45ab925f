"""Where merging constants, which is exact in the reals, would cost digits that a model relies on."""

import numpy as np

from optimizer.algebra.affine import AFFINE_OPS
from optimizer.algebra.views import VIEWS
from optimizer.errors import NotKnown
from optimizer.ir import Array, Value, dtypes
from optimizer.ir.operators import COMPARISONS

_LARGEST_SHIFT = {dtypes.FLOAT16: 8, dtypes.FLOAT: 256, dtypes.DOUBLE: 1e6}
_PASS_ON = VIEWS | {*AFFINE_OPS, "Abs", "Clip", "Concat", "Expand", "Gather", "Max", "Min", "Relu", "Slice"}
_LOOKAHEAD = 16

ROUNDING = COMPARISONS | {"Cast", "Ceil", "Floor", "Mod", "Range", "Resize", "Round"}
"""These make a whole step of the last digit: n * 13 / 11 is 13 for n = 11, and n * 1.1818181 is not."""
SINGULAR = frozenset({"Div", "Log", "Pow", "Reciprocal", "Sqrt"})
"""These depend on an epsilon that vanishes beside another shift: (x - 1) + 1e-10 is never 0 for x >= 1."""


def require_small_shifts(dtype: int, *shifts: Array) -> None:
    """A shift that is moved cancels elsewhere than it did, which costs as many digits as it is large.

    That is so for a mean over a tiny deviation, and for (x + 12582912) - 12582912, which is a way to round.
    """
    if any(np.abs(shift).max() > _LARGEST_SHIFT[dtype] for shift in shifts):
        raise NotKnown


def reaches(value: Value, ops: frozenset[str]) -> bool:
    """Whether one of these operators soon gets the value, more or less as it is. For a Div, as its divisor."""
    found = [value]
    for source in found:
        for reader, index in sorted(source.uses, key=lambda use: (use[0].id, use[1])):
            if reader.op in ops and (reader.op, index) not in (("Div", 0), ("Resize", 0)):
                return True
            if reader.op in _PASS_ON and len(found) < _LOOKAHEAD:
                found.append(reader.output)
    return False
