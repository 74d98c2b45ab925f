"""Compute the same thing with other operators, whose kernels in ONNX Runtime are faster."""

from zoosmith.optimizer.passes.choose_kernels import narrow, operators, siblings, winograd

__all__ = ["narrow", "operators", "siblings", "winograd"]

TARGET = "ort-cpu"
