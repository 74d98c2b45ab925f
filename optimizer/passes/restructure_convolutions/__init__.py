"""Turn convolutions into the plain two-dimensional kind, for which ONNX Runtime has its fastest kernels."""

from optimizer.passes.restructure_convolutions import lifting, upsampling

__all__ = ["lifting", "upsampling"]

TARGET = "ort-cpu"
