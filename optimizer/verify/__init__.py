"""Do two model files compute the same thing? Import this late: it loads ONNX Runtime."""

from zoosmith.optimizer.verify.judge import accepted_feeds, verify

__all__ = ["accepted_feeds", "verify"]
