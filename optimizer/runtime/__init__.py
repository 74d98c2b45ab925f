"""Running models with ONNX Runtime, and timing them."""
