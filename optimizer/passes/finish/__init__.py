"""Turn the graph back into a model that keeps its contract."""

from zoosmith.optimizer.passes.finish import dimension_names, steps

__all__ = ["steps", "dimension_names"]  # noqa: RUF022 (the order is that of the sweeps)

READS = ("input_shapes",)
