"""Do two model files compute the same thing? Import this late: it loads ONNX Runtime."""
