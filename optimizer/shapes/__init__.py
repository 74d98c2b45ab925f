"""Element types, symbolic shapes and the content of shape tensors, inferred node by node."""

from optimizer.shapes.inference import infer

__all__ = ["infer"]
