"""How many planted faults verification finds without samples, and whether it blames a sound rule.

A fault counts if the model still runs on its samples, and an output then differs by more than the tolerance.
"""

import gc
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from faults import FAULTS, Site
from printing import header, naming, paragraph, row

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
    if a.shape != b.shape or a.dtype.kind != "f" or not a.size:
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


def has_samples(source: Path) -> bool:
    return bool(samples_beside(source))


def print_faults(sources: list[Path], seed: int) -> None:
    def print_tally(title: str, tally: Counter[str]) -> None:
        row(title, tally.total(), tally["mismatch"], tally["unverified"], tally["verified"])

    header("Model", "Faults", "`mismatch`", "`unverified`", "Passed")
    total, kinds, misses = Counter[str](), set[str](), []
    for source in sources:
        name, size = source.parent.name, sum(file.stat().st_size for file in source.parent.glob("model.onnx*"))
        rounds = 1 if size > 10e6 else 2 if size > 1e6 else 5
        with tempfile.TemporaryDirectory() as folder:
            found = list(verdicts(source, Path(folder), rounds, seed * 10**6))
        print_tally(name, tally := Counter(status for *_, status in found))
        total += tally
        kinds |= {kind for kind, *_ in found}
        misses += [f"{kind} at `{place}` in {name} ({status})" for kind, place, status in found if status != "mismatch"]
    print_tally("All", total)
    paragraph(f"The faults are of {len(kinds)} kinds.", naming("Not found", misses))


def variants(source: Path, folder: Path) -> Iterator[Path]:
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(model := onnx.load(source), folder / "plain.onnx")
    yield folder / "plain.onnx"
    if "ai.onnx.ml" not in {node.domain for node in model.graph.node} and "int8" not in source.parent.name:
        onnx.save(convert_float_to_float16(model, keep_io_types=True), folder / "float16.onnx")
        yield folder / "float16.onnx"
        quantize_dynamic(source, folder / "int8.onnx", ["Gather", "MatMul"], extra_options={"EnableSubgraph": True})
        yield folder / "int8.onnx"


def optimize_variant(variant: Path) -> tuple[str, str]:
    """The status, and its reason."""
    try:
        Runtime(0, (), memory=4 << 30).open(variant)
    except Refusal:  # the converters break some models
        return "not loadable", ""
    outcome, _ = optimize_file(variant, variant.with_name("result.onnx"), Options(), Checks())
    if outcome.repairs:
        return "repaired", outcome.repairs[0].reason
    return outcome.verdict.status, outcome.verdict.reason


def print_soundness(sources: list[Path]) -> None:
    """Each model is optimized as it is, in float16 and in int8. A repair would mean that a rule was blamed."""
    header("Model", "As it is", "float16", "int8")
    tally, reasons = Counter[str](), []
    for source in sources:
        with tempfile.TemporaryDirectory() as folder:
            outcomes = list(map(optimize_variant, variants(source, Path(folder))))
        statuses = [status for status, _ in outcomes]
        row(source.parent.name, *statuses, *[""] * (3 - len(statuses)))
        tally.update(statuses)
        reasons += [
            f"{source.parent.name}: {reason}." for status, reason in outcomes if reason and status != "verified"
        ]
    paragraph(naming("Variants", (f"{count} {status}" for status, count in tally.most_common())), *reasons)
