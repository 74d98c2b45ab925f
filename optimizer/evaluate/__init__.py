"""Compute a node whose inputs are constants."""

from optimizer.evaluate.evaluator import evaluate

__all__ = ["evaluate"]
