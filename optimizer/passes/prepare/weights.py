"""Duplicates among the weights that are too large for the pool of constants."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

import xxhash

from zoosmith.optimizer.ir import Tensor, Value
from zoosmith.optimizer.ir.tensor import StoredTensor
from zoosmith.optimizer.rewrite import Rewriter, sweep

_SAMPLE_BYTES = 256


@sweep
def merge_duplicate_weights(rewriter: Rewriter) -> None:
    """Equal weights are stored once. Only those that begin alike are read in full."""
    groups = [[value for value in rewriter.model.constants() if not value.data.is_pooled]]
    for test in (_layout, _beginning, _digest):
        groups = [same for group in groups for same in _alike(group, test)]
    for first, *copies in groups:
        for copy in copies:
            rewriter.redirect(copy, first)


def _alike(values: Iterable[Value], test: Callable[[Tensor], Hashable]) -> list[list[Value]]:
    groups = defaultdict(list)
    for value in values:
        groups[test(value.data)].append(value)
    return [group for group in groups.values() if len(group) > 1]


def _layout(tensor: Tensor) -> Hashable:
    return tensor.dtype, tensor.shape, isinstance(tensor, StoredTensor)


def _beginning(tensor: Tensor) -> Hashable:
    return bytes(tensor.read(0, _SAMPLE_BYTES)) if isinstance(tensor, StoredTensor) else tensor.identity()


def _digest(tensor: Tensor) -> Hashable:
    if not isinstance(tensor, StoredTensor):
        return None  # compared in full already
    digest = xxhash.xxh3_128()
    for chunk in tensor.chunks():
        digest.update(chunk)
    return digest.digest()
