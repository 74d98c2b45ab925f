"""Turn the graph back into a model that keeps its contract."""

from optimizer.passes.finish import steps

__all__ = ["steps"]

READS = ("input_shapes",)
