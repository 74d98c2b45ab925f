"""Where merging constants, which is exact in the reals, would cost digits that a model relies on."""

import numpy as np

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Array, dtypes

_LARGEST_SHIFT = {dtypes.FLOAT16: 8, dtypes.FLOAT: 256, dtypes.DOUBLE: 1e6}


def require_small_shifts(dtype: int, *shifts: Array) -> None:
    """A shift that is moved cancels elsewhere than it did, which costs as many digits as it is large.

    That is so for a mean over a tiny deviation, and for (x + 12582912) - 12582912, which is a way to round.
    """
    if any(np.abs(shift).max() > _LARGEST_SHIFT[dtype] for shift in shifts):
        raise NotKnown("the shift is so large that folding it would lose digits")
