"""What came of optimizing a model, as plain data. Cheap to import."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Size:
    nodes: int
    """In all graphs and functions, but for Constant nodes."""
    weight_bytes: int


@dataclass(frozen=True)
class PassStats:
    name: str
    seconds: float
    before: Size
    after: Size
    changed: bool
    """If not, the model is in just the state that it was in."""
    rule_counts: dict[str, int] = field(default_factory=dict)
    rule_seconds: dict[str, float] = field(default_factory=dict)
    cached: bool = False
