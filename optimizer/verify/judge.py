"""The ways in: verify a result, or find inputs that a model runs on."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from time import perf_counter

from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.options import Checks
from zoosmith.optimizer.report.outcome import Verdict
from zoosmith.optimizer.verify.cases import GENERATED
from zoosmith.optimizer.verify.inputs.generate import Generator
from zoosmith.optimizer.verify.inputs.guide import Guide
from zoosmith.optimizer.verify.inputs.search import Search
from zoosmith.optimizer.verify.interface import interface_change
from zoosmith.optimizer.verify.original import Original
from zoosmith.optimizer.verify.pair import Pair
from zoosmith.optimizer.verify.probe import Probe
from zoosmith.optimizer.verify.running import Feed
from zoosmith.optimizer.verify.samples import Samples, samples_beside
from zoosmith.optimizer.verify.trial import Trial
from zoosmith.optimizer.verify.validity import new_invalidity

_DEFAULT_CHECKS = Checks()
_QUICK_SECONDS = 0.05


def verify(
    original: Path,
    result: Path,
    checks: Checks = _DEFAULT_CHECKS,
    *,
    input_shapes: Mapping[str, tuple[int, ...]] = {},
    equal_dims: Collection[str] = (),
    samples: Samples | None = None,
    data_files: Mapping[str, Path] | None = None,
    threads: int = 0,
    keeps_names: bool = False,
) -> Verdict:
    """`samples` and `data_files` say where the original's files are, if not beside it. 0 threads is all cores.

    With `keeps_names`, each value of the result has to be the original's of the same name, as it is after our rules.
    Raises a ModelError if the original cannot even be read.
    """
    started = perf_counter()
    source = Probe(original, data_files)
    try:
        target = Probe(result)
    except ModelError as error:
        return Verdict("mismatch", f"the result cannot be read: {error}")
    if change := interface_change(source.proto, target.proto, input_shapes, equal_dims):
        return Verdict("mismatch", change)
    invalidity = new_invalidity(source, target)
    pair = Pair(source, target, checks, input_shapes, equal_dims, keeps_names=keeps_names)
    verdict = Trial(pair).judge(samples_beside(original) if samples is None else samples, threads)
    if invalidity and verdict.status != "mismatch":
        verdict = replace(verdict, status="mismatch", reason=invalidity)
    return replace(verdict, seconds=perf_counter() - started)


def accepted_feeds(
    model: Path,
    checks: Checks = _DEFAULT_CHECKS,
    *,
    input_shapes: Mapping[str, tuple[int, ...]] = {},
    equal_dims: Collection[str] = (),
    samples: Samples | None = None,
    data_files: Mapping[str, Path] | None = None,
    may_enlarge: bool = False,
) -> list[Feed]:
    """Inputs that a model runs on, its samples first. Raises a ModelError that says what to supply if there is none.

    Generated ones are small. With `may_enlarge`, one of a typical size comes first if the model is quick enough for it.
    """
    probe, samples = Probe(model, data_files), samples_beside(model) if samples is None else samples
    probe.normalize()
    guide = Guide(probe, None, input_shapes, equal_dims, checks.sizes)
    search, larger = (Search(guide, Generator(guide.inputs, guide.hints, {})) for _ in range(2))
    original = Original(probe, [], checks, 0, search.memory, has_samples=bool(samples), is_risky=guide.is_risky)
    cases = search.find(original.run, samples)
    if may_enlarge and cases[0].origin == GENERATED and cases[0].seconds < _QUICK_SECONDS:
        cases = larger.find_typical(original.run) + cases
    return [case.feed for case in cases]
