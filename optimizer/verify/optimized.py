"""The result's own file as users will run it, with ONNX Runtime's optimizations on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from zoosmith.optimizer.ir import dtypes
from zoosmith.optimizer.report.outcome import NAMES_TAKEN_FOR_EQUAL
from zoosmith.optimizer.verify.agreement import Agreement, refused
from zoosmith.optimizer.verify.cases import Case, in_running_order
from zoosmith.optimizer.verify.pair import Pair
from zoosmith.optimizer.verify.probe import Probe, byte_size
from zoosmith.optimizer.verify.running import Outputs, Refusal, Runs, Runtime, run

_SETTING = "with ONNX Runtime's optimizations on, "
_SLOW_TO_PACK_BYTES = 16 << 20
_NEVER_PACKED = (dtypes.BOOL, dtypes.INT64)


def check_optimized(pair: Pair, runtime: Runtime, cases: Sequence[Case], agreement: Agreement) -> list[str]:
    """Returns notes. Where the optimizations move or break the original too, the result is held to no more."""
    runtime = replace(runtime, packs_weights=not _packing_only_copies(pair.result))
    # Only the instrumented result draws the original's random numbers.
    result = pair.result if pair.is_random or not pair.is_whole else pair.result_as_written
    actual, refusals = _run(runtime, result, cases, pair.is_random)
    if refusals and result not in (pair.result, pair.result.path):  # only the file itself can be blamed
        actual, refusals = _run(runtime, pair.result.path, cases, pair.is_random)
    found = agreement.compare(actual)
    if not refusals and (not found.failing or (agreement.took_allowance and agreement.is_like_rounding(found))):
        agreement.excuse(found, 0)
        return []
    peer, excused = _run(runtime, pair.original, cases, pair.is_random)
    for index, refusal in refusals.items():
        if not _is_excused(refusal, excused.get(index)):
            raise refused(refusal, cases[index], _SETTING)
    if len(refusals) == len(cases):
        return [f"{_SETTING}neither model runs: {refusals[0]}"]
    if found.failing and {*excused, *agreement.compare(actual, peer).failing}.isdisjoint(found.failing):
        return [f"{_SETTING}both models give other results than without, and agree with each other"]
    if found.failing and agreement.is_like_rounding(found, peer):
        agreement.excuse(found, 0)
    else:
        agreement.require(found, _SETTING, peer)
    return []


def _packing_only_copies(model: Probe) -> bool:
    """Packed or not, float32 weights go through the same kernels. Other types get kernels of their own."""
    matrices = (tensor for tensor in model.constants.values() if len(tensor.dims) > 1)
    weights = [tensor for tensor in matrices if tensor.data_type not in _NEVER_PACKED]
    is_float32 = all(tensor.data_type == dtypes.FLOAT for tensor in weights)
    return is_float32 and sum(map(byte_size, weights)) > _SLOW_TO_PACK_BYTES


def _is_excused(result: Refusal, original: Refusal | None) -> bool:
    """Buffers are planned with the optimizations off too, so no other failure of the original excuses a wrong plan."""
    return original is not None and (str(result) != NAMES_TAKEN_FOR_EQUAL or str(original) == NAMES_TAKEN_FOR_EQUAL)


def _run(
    runtime: Runtime, model: Probe | Path, cases: Sequence[Case], is_random: bool
) -> tuple[Runs, dict[int, Refusal]]:
    """A case that is refused has no outputs."""
    runs: list[Outputs] = [{} for _ in cases]
    try:
        session = runtime.open(model, optimize=True)
    except Refusal as refusal:
        return runs, dict.fromkeys(range(len(cases)), refusal)
    refusals = {}
    for index, case in in_running_order(cases, is_random=is_random):
        try:
            runs[index] = run(session, case.feed, case.allowed_seconds)
        except Refusal as refusal:
            refusals[index] = refusal
    return runs, dict(sorted(refusals.items()))
