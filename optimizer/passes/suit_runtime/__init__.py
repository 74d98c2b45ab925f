"""Last touches that steer ONNX Runtime's own optimizer, and that our other rules would undo."""

from zoosmith.optimizer.passes.suit_runtime import channels, layout, products, residuals

__all__ = ["channels", "layout", "products", "residuals"]

TARGET = "ort-cpu"
