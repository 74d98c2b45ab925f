"""Where the time goes, in the original's terms. Import this late: it loads ONNX Runtime."""
