"""How many planted faults verification finds without samples, and whether it blames a sound rule.

    python benchmarks/strength.py ZOO [NAME ...]            each ZOO/NAME/model.onnx that has samples beside it
    python benchmarks/strength.py ZOO [NAME ...] --sound    each model optimized as it is, in float16 and in int8

A fault counts if the model still runs on its samples, and an output then differs by more than the tolerance.
"""

import argparse
import gc
import shutil
import tempfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from faults import FAULTS, Site

from zoosmith.optimizer.driver.standalone import optimize_file
from zoosmith.optimizer.options import Checks, Options
from zoosmith.optimizer.verify import verify
from zoosmith.optimizer.verify.interface import inputs_of
from zoosmith.optimizer.verify.probe import Probe
from zoosmith.optimizer.verify.randomness import pin_randomness
from zoosmith.optimizer.verify.running import Refusal, Runtime, run
from zoosmith.optimizer.verify.samples import read_samples, samples_beside

TOLERANCE = 1e-4


def answers(path: Path, feeds: list[dict]) -> list[np.ndarray]:
    probe = Probe(path)
    pin_randomness(probe, probe.copy())
    session = Runtime(0, (), memory=4 << 30).open(probe)
    return [data for feed in feeds for tensors in run(session, feed, 30).values() for data in tensors.values()]


def differ(a: np.ndarray, b: np.ndarray) -> bool:
    if a.shape != b.shape or a.dtype.kind != "f":
        return not np.array_equal(a, b)
    return not np.allclose(b, a, TOLERANCE, TOLERANCE * np.sqrt(np.mean(np.square(a))) + 5e-7, equal_nan=True)


def verdicts(source: Path, folder: Path, rounds: int, seed: int) -> Iterator[tuple[str, str, str]]:
    """For each fault that counts: its kind, its place and the verdict."""
    original, faulty = folder / "original.onnx", folder / "faulty.onnx"
    onnx.save(onnx.load(source), original, save_as_external_data=True, location="weights", size_threshold=1 << 16)
    skeleton = onnx.load(original, load_external_data=False)
    feeds = list(read_samples(samples_beside(source), inputs_of(skeleton))[0].values())
    right = answers(original, feeds)
    for kind, plant in [*FAULTS.items()] * rounds:
        model, seed = onnx.ModelProto.FromString(skeleton.SerializeToString()), seed + 1
        site = Site(model, folder, np.random.default_rng([seed, zlib.crc32(source.parent.name.encode())]))
        if not plant(site):
            continue
        faulty.write_bytes(model.SerializeToString())
        try:
            counts = any(map(differ, right, answers(faulty, feeds)))
        except Refusal:
            continue
        if counts:
            yield kind, site.place, verify(original, faulty, samples={}).status
            gc.collect()


def find_faults(sources: list[Path], seed: int) -> None:
    tallies = defaultdict[str, Counter](Counter)
    for source in sources:
        size = sum(file.stat().st_size for file in source.parent.glob("model.onnx*"))
        rounds = 1 if size > 10e6 else 2 if size > 1e6 else 5
        with tempfile.TemporaryDirectory() as folder:
            for kind, place, status in verdicts(source, Path(folder), rounds, seed):
                for key in (source.parent.name, "All"):
                    tallies[key][status] += 1
                tallies["kinds"][kind] += 1
                if status != "mismatch":
                    print(f"{source.parent.name}: {kind} at {place} is {status}", flush=True)
    kinds, tallies["All"] = tallies.pop("kinds"), tallies.pop("All")
    print(
        f"\n{len(kinds)} kinds of fault\n\n| Model | Faults | Mismatch | Unverified | Passed |\n|---" + "|--:" * 4 + "|"
    )
    for name, tally in tallies.items():
        print(f"| {name} | {tally.total()} | {tally['mismatch']} | {tally['unverified']} | {tally['verified']} |")


def variants(source: Path, folder: Path) -> Iterator[Path]:
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.float16 import convert_float_to_float16

    yield Path(shutil.copyfile(source, folder / "plain.onnx"))
    model = onnx.load(source)
    if "ai.onnx.ml" not in {node.domain for node in model.graph.node} and "int8" not in source.parent.name:
        onnx.save(convert_float_to_float16(model, keep_io_types=True), folder / "float16.onnx")
        yield folder / "float16.onnx"
        quantize_dynamic(source, folder / "int8.onnx", ["Gather", "MatMul"], extra_options={"EnableSubgraph": True})
        yield folder / "int8.onnx"


def blame_nothing(sources: list[Path]) -> None:
    tally = Counter[str]()
    for source in sources:
        with tempfile.TemporaryDirectory() as folder:
            for variant in variants(source, Path(folder)):
                try:
                    Runtime(0, (), memory=4 << 30).open(variant)
                except Refusal:  # the converters break some models
                    tally["not loadable"] += 1
                    continue
                outcome, _ = optimize_file(variant, Path(folder, "result.onnx"), Options(), Checks())
                status = f"{outcome.verdict.status}{', repaired' * bool(outcome.repairs)}"
                tally[status] += 1
                if status != "verified":
                    reason = outcome.repairs[0].reason if outcome.repairs else outcome.verdict.reason
                    print(f"{source.parent.name} {variant.stem}: {status}: {reason}", flush=True)
    print(dict(tally))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--sound", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    found = [path for path in sorted(args.zoo.glob("*/model.onnx")) if path.parent.name in args.names or not args.names]
    blame_nothing(found) if args.sound else find_faults(
        [path for path in found if samples_beside(path)], args.seed * 10**6
    )
