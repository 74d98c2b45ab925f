"""Values that are not tensors."""

from zoosmith.optimizer.ir import Value


def is_optional(value: Value) -> bool:
    return value.container is not None and value.container.HasField("optional_type")


def fits_identity(value: Value, opset: int) -> bool:
    """Identity takes sequences from opset 14, and optionals from 16."""
    return value.container is None or opset >= (16 if is_optional(value) else 14)
