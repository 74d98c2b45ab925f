"""Put the nodes of local functions, decided Ifs and short Loops in their place, so that other rules see them."""

from zoosmith.optimizer.passes.inline_bodies import branches, functions, loops

__all__ = ["branches", "functions", "loops"]

EXACT = True
