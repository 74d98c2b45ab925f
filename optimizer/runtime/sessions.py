"""ONNX Runtime on the CPU, quiet and without telemetry. Import this late: most optimizations never need it."""

import os
import tempfile
import threading
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, as the library loads

import onnxruntime as ort

from zoosmith.machine import usable_cores

__all__ = ["Session", "open_message", "open_session", "ort"]

Session: TypeAlias = ort.InferenceSession
_FATAL_ONLY = 4  # its errors reach us as exceptions
ort.set_default_logger_severity(_FATAL_ONLY)
_arena_lock = threading.Lock()
_RELEASE = tuple(map(int, ort.__version__.split(".")[:2]))


def open_session(
    model: Path | bytes,
    *,
    optimize: bool,
    threads: int = 1,
    custom_op_libraries: Sequence[Path | str] = (),
    config: Mapping[str, str] = {},
    memory: int | None = None,
    in_order: bool = False,
    profile: Path | None = None,
    save_as: Path | None = None,
) -> Session:
    """With `optimize`, the runtime's own graph optimizations are on, as they are for users. 0 threads is all cores.

    A run that needs more than `memory` bytes fails, from release 1.23. With `in_order`, nodes run as they are listed.
    `profile` is how the name of the profile's file begins. The graph after the runtime's fusions goes to `save_as`.
    """
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    if not threads and usable_cores() != os.cpu_count():  # the runtime would count the host's
        threads = usable_cores()
    options.intra_op_num_threads = threads
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    for library in custom_op_libraries:
        options.register_custom_ops_library(os.path.abspath(library))
    for key, setting in config.items():
        options.add_session_config_entry(key, setting)
    if save_as:
        options.optimized_model_filepath = str(save_as)
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, str(profile)
    if in_order:
        options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
        options.enable_mem_pattern = False  # a second run at the same shapes would take its memory anew
    if memory is None or _RELEASE < (1, 23):  # older releases share one arena for good, so its limit cannot change
        return Session(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
    options.add_session_config_entry("session.use_env_allocators", "1")
    with _arena_lock:
        _share_arena(memory)
        try:
            return Session(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
        finally:
            _share_arena(0)  # so that the session's arena goes when the session does


def open_message(
    message: bytes, folder: Path, locations: Collection[str], *, config: Mapping[str, str], **settings: Any
) -> Session:
    """`open_session` for a model in memory whose weights are in files, at these `locations` below `folder`."""
    if _RELEASE >= (1, 21) or not locations:
        config = {**config, "session.model_external_initializers_file_folder_path": str(folder)}
        return open_session(message, config=config, **settings)
    # Older releases look only beside a model's file. Newer ones refuse such links, so no one way serves both.
    with tempfile.TemporaryDirectory() as scratch:
        for name in {Path(location).parts[0] for location in locations}:
            Path(scratch, name).symlink_to(folder / name)
        model = Path(scratch, f"{os.urandom(8).hex()}.onnx")
        model.write_bytes(message)
        return open_session(model, config=config, **settings)


def _share_arena(limit: int) -> None:
    """Only an arena that the runtime offers to all new sessions can be given a limit. 0 is none."""
    place = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(place, ort.OrtArenaCfg({"max_mem": limit}))
