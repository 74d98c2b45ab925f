"""The data of Constant nodes."""

import numpy as np

from zoosmith.optimizer.ir.graph import Node
from zoosmith.optimizer.ir.tensor import ArrayTensor, Tensor

_ELEMENT_TYPES = {
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_string": object,
    "value_strings": object,
}


def constant_data(node: Node) -> Tensor | None:
    """None for a sparse constant, and for one that refers to its function's attribute."""
    for name, setting in node.attrs.items():
        if isinstance(setting, Tensor):
            return setting
        if name in _ELEMENT_TYPES and isinstance(setting, int | float | str | tuple):
            return ArrayTensor(np.array(setting, _ELEMENT_TYPES[name]))
    return None
