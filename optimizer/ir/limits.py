"""Bounds far above any real model, past which we refuse at once instead of working for hours."""

from zoosmith.optimizer.errors import ModelError

MAX_NODES = 1_000_000
MAX_NESTING = 30  # protobuf itself gives up at 100 nested messages, and a nested graph takes three


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise ModelError(f"the model has more than {MAX_NODES:,} nodes, which is the limit")


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ModelError(f"graphs are nested more than {MAX_NESTING} deep, which is the limit")
