"""Raise the model to the opset that the user asks for, keeping what each node computes."""

from zoosmith.optimizer.options import Options
from zoosmith.optimizer.passes.upgrade_opset import upgrade

__all__ = ["upgrade"]

EXACT = True
READS = ("opset",)


def applies(options: Options) -> bool:
    return options.opset is not None
