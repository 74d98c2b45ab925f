"""What a user can ask of the optimizer. Cheap to import."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Target = Literal["portable", "ort-cpu"]


@dataclass(frozen=True)
class Options:
    target: Target = "portable"
    opset: int | None = None
    skip: frozenset[str] = frozenset()
    """Names of passes and rules."""
    input_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
