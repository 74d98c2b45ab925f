"""ONNX Runtime on the CPU, quiet and without telemetry. Import this late: most optimizations never need it."""

import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, as the library loads

import onnxruntime as ort

__all__ = ["Session", "open_session", "ort"]

Session: TypeAlias = ort.InferenceSession
_FATAL_ONLY = 4  # its errors reach us as exceptions
ort.set_default_logger_severity(_FATAL_ONLY)
_arena_lock = threading.Lock()


def open_session(
    model: Path | bytes,
    *,
    optimize: bool,
    threads: int = 1,
    custom_op_libraries: Sequence[Path | str] = (),
    config: Mapping[str, str] = {},
    memory: int | None = None,
    in_order: bool = False,
) -> Session:
    """With `optimize`, the runtime's own graph optimizations are on, as they are for users. 0 threads is all cores.

    A run that needs more than `memory` bytes fails. With `in_order`, nodes run as they are listed.
    """
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = threads
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    for library in custom_op_libraries:
        options.register_custom_ops_library(os.path.abspath(library))
    for key, setting in config.items():
        options.add_session_config_entry(key, setting)
    if in_order:
        options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    if memory is None:
        return Session(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
    options.add_session_config_entry("session.use_env_allocators", "1")
    with _arena_lock:
        _share_arena(memory)
        try:
            return Session(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
        finally:
            _share_arena(0)  # so that the session's arena goes when the session does


def _share_arena(limit: int) -> None:
    """Only an arena that the runtime offers to all new sessions can be given a limit. 0 is none."""
    place = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(place, ort.OrtArenaCfg({"max_mem": limit}))
