"""Collapse the nodes with which exporters compute shapes, while the model stays as dynamic as it was."""

from zoosmith.optimizer.passes.simplify_shape_arithmetic import numbering, targets

__all__ = ["numbering", "targets"]

EXACT = True
