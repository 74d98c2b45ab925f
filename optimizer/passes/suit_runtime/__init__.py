"""Last touches that steer ONNX Runtime's own optimizer, and that our other rules would undo."""

from optimizer.passes.suit_runtime import channels, layout, products

__all__ = ["channels", "layout", "products"]

TARGET = "ort-cpu"
