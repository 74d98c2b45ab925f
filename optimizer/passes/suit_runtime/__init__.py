"""Last touches that steer ONNX Runtime's own optimizer, and that our other rules would undo."""

from zoosmith.optimizer.passes.suit_runtime import caches, channels, layout, products, residuals

__all__ = ["caches", "channels", "layout", "products", "residuals"]

TARGET = "ort-cpu"
