"""ONNX Runtime on the CPU, quiet and without telemetry. Import this late: most optimizations never need it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, as the library loads

import onnxruntime as ort

__all__ = ["Session", "open_session", "ort"]

Session: TypeAlias = ort.InferenceSession
_FATAL_ONLY = 4  # its errors reach us as exceptions
ort.set_default_logger_severity(_FATAL_ONLY)


def open_session(
    model: Path | bytes,
    *,
    optimize: bool,
    threads: int = 1,
    custom_op_libraries: Sequence[Path | str] = (),
    config: Mapping[str, str] = {},
    profile_into: str | None = None,
) -> Session:
    """With `optimize`, the runtime's own graph optimizations are on, as they are for users. 0 threads is all cores."""
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = threads
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    for library in custom_op_libraries:
        options.register_custom_ops_library(os.path.abspath(library))
    for key, setting in config.items():
        options.add_session_config_entry(key, setting)
    if profile_into is not None:
        options.enable_profiling, options.profile_file_prefix = True, os.path.join(profile_into, "profile")
    return Session(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
