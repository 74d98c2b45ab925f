"""Turn convolutions into the plain two-dimensional kind, for which ONNX Runtime has its fastest kernels."""

from zoosmith.optimizer.passes.restructure_convolutions import gating, lifting, upsampling

__all__ = ["gating", "lifting", "upsampling"]

TARGET = "ort-cpu"
