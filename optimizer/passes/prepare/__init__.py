"""Bring a model into the form that rules rely on."""

from zoosmith.optimizer.passes.prepare import normal_form, weights

__all__ = ["normal_form", "weights"]

EXACT = True
READS = ("input_shapes", "equal_dims", "runtime")
