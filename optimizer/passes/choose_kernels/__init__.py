"""Compute the same thing with other operators, whose kernels in ONNX Runtime are faster."""

from zoosmith.optimizer.passes.choose_kernels import narrow, operators, winograd

__all__ = ["narrow", "operators", "winograd"]

TARGET = "ort-cpu"
