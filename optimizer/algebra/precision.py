"""Guards against losing floating-point precision when constants are merged."""

import numpy as np

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Array, dtypes

_LARGEST_SHIFT = {dtypes.FLOAT16: 8, dtypes.FLOAT: 256, dtypes.DOUBLE: 1e6}


def require_small_shifts(dtype: int, *shifts: Array) -> None:
    """Moving a shift changes where cancellation happens. The larger the shift, the more digits are lost.

    Examples are a mean divided by a tiny deviation, and (x + 12582912) - 12582912, which is a way to round.
    """
    if any(np.abs(shift).max() > _LARGEST_SHIFT[dtype] for shift in shifts):
        raise NotKnown("the shift is so large that folding it would lose digits")
