"""Put the nodes of local functions and of decided Ifs where they are used, so that other rules see through them."""

from zoosmith.optimizer.passes.inline_bodies import branches, functions

__all__ = ["branches", "functions"]

EXACT = True
