"""Fold scales, biases, BatchNormalization and padding into the linear operators beside them."""

from zoosmith.optimizer.passes.fuse_linear import composing, following, lookups, padding, preceding, products

__all__ = ["composing", "following", "lookups", "padding", "preceding", "products"]
