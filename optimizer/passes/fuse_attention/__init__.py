"""Put Attention and RotaryEmbedding in the place of the operators that they are spelled out with."""

from zoosmith.optimizer.passes.fuse_attention import heads, rotary, scores

__all__ = ["heads", "rotary", "scores"]
