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
    equal_dims: frozenset[str] = frozenset()
    """The user's word that input dimensions are equal: each is a name that they share, or several joined by `=`."""
    enable: frozenset[str] = frozenset()
    """Names of rules that are off by default."""
    threads: int = 1
    """What `ort-cpu` tunes for."""
    tuning_seconds: int = 60
    runtime: str | None = None
    """The oldest ONNX Runtime that has to load the result, such as "1.18"."""
    plugins: tuple[str, ...] = ()
    """Modules of rules, by their import names."""


@dataclass(frozen=True)
class Checks:
    """How a result is verified. None of this changes what the passes do."""

    tolerance: float | None = None
    """`t` in `t * (|expected| + rms(expected))`, for every float type. By default it depends on the type."""
    sizes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """What generated inputs use for a dynamic dimension, by its name or as `INPUT:AXIS`."""
    custom_op_libraries: tuple[str, ...] = ()
