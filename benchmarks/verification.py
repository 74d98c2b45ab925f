"""What verification costs beyond ONNX Runtime's own work.

    python benchmarks/verification.py ZOO    each ZOO/NAME/model.onnx against its optimized result

"In the runtime" is the part of verification spent loading, running and closing sessions. "Plain" is a script that
opens the two files as verification has to (both unoptimized, and the result optimized), and runs the same inputs.
Times are CPU time on one thread, the median of five rounds.
"""

import gc
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from time import process_time
from unittest.mock import patch

from zoosmith.optimizer.driver.standalone import optimize_file
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.runtime import sessions as runtime
from zoosmith.optimizer.verify import verify

ROUNDS = 5


class Watched(runtime.Session):
    seconds = 0.0
    feeds: list[list[dict]] = []  # noqa: RUF012
    """For each session so far, what it ran on."""

    def __init__(self, *args, **kwargs) -> None:
        self.feeds.append([])
        with self.timed():
            super().__init__(*args, **kwargs)

    def run(self, names, feed, options=None):
        with self.timed():
            outputs = super().run(names, feed, options)
        self.feeds[-1].append(feed)
        return outputs

    def __del__(self) -> None:
        with self.timed():
            vars(self).clear()

    @staticmethod
    @contextmanager
    def timed() -> Iterator[None]:
        started = process_time()
        try:
            yield
        finally:
            Watched.seconds += process_time() - started


def one_round(source: Path, result: Path) -> tuple[float, float, float]:
    Watched.seconds, Watched.feeds = 0.0, []
    with patch.object(runtime, "Session", Watched):
        started = process_time()
        verdict = verify(source, result, threads=1, keeps_names=True)
        whole = process_time() - started
    if verdict.status != "verified":
        sys.exit(f"{source}: {verdict.reason}")
    started = process_time()
    for model, optimize in ((source, False), (result, False), (result, True)):
        session = runtime.open_session(model, optimize=optimize)
        for feed in Watched.feeds[0]:
            session.run(None, feed)
        del session
    return whole, Watched.seconds, process_time() - started


def main() -> None:
    gc.disable()  # as the command line has it
    print("| Model | Sessions | Verification | In the runtime | Ratio | Plain | Ratio |\n|---" + "|--:" * 6 + "|")
    for source in sorted(Path(sys.argv[1]).glob("*/model.onnx")):
        with tempfile.TemporaryDirectory() as folder:
            optimize_file(source, result := Path(folder, "model.onnx"), Options(), None)
            rounds = [one_round(source, result) for _ in range(ROUNDS)]
        whole, *bare = map(median, zip(*rounds))
        cells = " | ".join(f"{seconds * 1e3:.0f} ms | {whole / seconds:.2f}x" for seconds in bare)
        print(f"| {source.parent.name} | {len(Watched.feeds)} | {whole * 1e3:.0f} ms | {cells} |", flush=True)


if __name__ == "__main__":
    main()
