"""Element types, symbolic shapes and the content of shape tensors, inferred node by node."""

from zoosmith.optimizer.shapes.inference import cannot_run, infer

__all__ = ["cannot_run", "infer"]
