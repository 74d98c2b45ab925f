"""Make one node of several of a kind in a row."""

from zoosmith.optimizer.passes.merge_chains import casts_and_clips, expansions, pieces, reductions, views

__all__ = ["casts_and_clips", "expansions", "pieces", "reductions", "views"]
