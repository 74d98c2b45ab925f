"""Where a model's time goes, by the runtime's own profile."""

import json
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from zoosmith.optimizer.runtime.sessions import Session, open_session

_SUFFIX = "_kernel_time"
_WITH_BODIES = ("If", "Loop", "Scan", "SequenceMap")
_NAME = re.compile(r'(?<="name" :)"(.*?)"(?=,"args" : )', re.DOTALL)


class Kernel(NamedTuple):
    """A node as the runtime runs it, after its own fusions."""

    name: str
    op: str
    seconds: float


def profile(
    model: Path, feed: Mapping[str, Any], *, runs: int = 5, threads: int = 1, libraries: Sequence[str] = ()
) -> list[Kernel]:
    with tempfile.TemporaryDirectory() as scratch:
        prefix = Path(scratch, "profile")
        session = open_session(model, optimize=True, threads=threads, custom_op_libraries=libraries, profile=prefix)
        for _ in range(runs):
            session.run(None, feed)
        return end_profiling(session)


def end_profiling(session: Session) -> list[Kernel]:
    """Each node has the time of its quickest run, since other programs only ever add to it."""
    events = _events(Path(session.end_profiling()).read_text(errors="replace"))
    times = defaultdict[tuple[str, str], list[int]](list)
    current = Counter[tuple[str, str]]()  # a node in a loop runs many times
    for event in events:
        if event["name"] == "model_run":
            for node, microseconds in current.items():
                times[node].append(microseconds)
            current.clear()
        elif event["name"].endswith(_SUFFIX) and event["args"]["op_name"] not in _WITH_BODIES:
            current[event["name"].removesuffix(_SUFFIX), event["args"]["op_name"]] += event["dur"]
    return [Kernel(*node, min(microseconds) / 1e6) for node, microseconds in times.items()]


def by_operator(kernels: Iterable[Kernel]) -> dict[str, float]:
    """The seconds, most first."""
    totals = defaultdict[str, float](float)
    for kernel in kernels:
        totals[kernel.op] += kernel.seconds
    return dict(sorted(totals.items(), key=lambda item: -item[1]))


def _events(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError:  # older releases write a node's name as it is, quotes and all
        return json.loads(_NAME.sub(lambda name: json.dumps(name[1]), text), strict=False)
