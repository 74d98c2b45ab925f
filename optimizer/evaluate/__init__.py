"""Compute a node whose inputs are constants."""

from zoosmith.optimizer.evaluate.evaluator import evaluate

__all__ = ["evaluate"]
