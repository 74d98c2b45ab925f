"""Tune each ZOO/NAME/model.onnx for `ort-cpu`, and time the result on its first sample and on one that it never saw.

Keep the machine otherwise idle.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

from zoosmith.optimizer.runtime import latency
from zoosmith.optimizer.verify import accepted_feeds

ZOOSMITH = Path(sys.executable).with_name("zoosmith")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path)
    print("| Model | Tuning | Tuned on | Speed-up | Other input | Speed-up |\n|---|--:|---|--:|---|--:|")
    rows = []
    for source in sorted(parser.parse_args().zoo.glob("*/model.onnx")):
        with tempfile.TemporaryDirectory() as scratch:
            result, started = Path(scratch, "model.onnx"), time.perf_counter()
            command = [ZOOSMITH, "optimize", source, "-o", result, "--target", "ort-cpu"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            cells = [source.parent.name, f"{time.perf_counter() - started:.0f} s"]
            feeds = accepted_feeds(source)[:2]
            rows.append([1 / latency.slowdown(latency.measure(source, result, feed)) for feed in feeds])
        for feed, speed_up in zip(feeds, rows[-1]):
            cells += ["x".join(map(str, next(iter(feed.values())).shape)), f"{speed_up:.2f}x"]
        print(f"| {' | '.join(cells)} |", flush=True)
    print("\nGeometric mean:", " and ".join(f"{geometric_mean(column):.2f}x" for column in zip(*rows)))


if __name__ == "__main__":
    main()
