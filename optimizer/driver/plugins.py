"""A user's module of rules, as a pass."""

import sys
import threading
import traceback
from dataclasses import replace
from importlib import import_module, invalidate_caches
from pathlib import Path

from zoosmith.optimizer.driver.sources import digest_of_sources, plugin_sources
from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.rewrite.passes import Pass

_READS = ("target", "opset", "runtime", "input_shapes", "equal_dims", "threads")
"""A plugin need not say which options it looks at."""

_loading = threading.Lock()
_digests: dict[str, str] = {}


def load_plugin(name: str) -> Pass:
    """One that was edited is imported anew, so that a long-lived worker runs the code that its cache keys name."""
    with _loading:
        invalidate_caches()
        files = plugin_sources(name)
        digest = digest_of_sources(files)
        if _digests.get(name, digest) != digest:
            _unload(files)
        _digests[name] = digest
        try:
            pass_ = Pass.of(import_module(name))
        except Exception as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) in files]
            place = "".join(f" ({Path(frame.filename).name}, line {frame.lineno})" for frame in frames[-1:])
            raise ModelError(f"cannot import the plugin {name}{place}: {type(error).__name__}: {error}") from error
    if not pass_.steps:
        raise ModelError(f"the plugin {name} has no rule; a rule is a function below @rule(...)")
    return replace(pass_, name=name, reads=_READS)


def _unload(files: set[Path]) -> None:
    paths = set(map(str, files))
    for name, module in list(sys.modules.items()):
        if name != "__main__" and getattr(module, "__dict__", {}).get("__file__") in paths:
            del sys.modules[name]
