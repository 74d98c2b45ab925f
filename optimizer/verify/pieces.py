"""See through a model that amplifies rounding, as quantized activations, ties and long phases do.

Each changed piece of the result is fed the very values that it gets in the original. No step can tip then, so each
piece answers to the ordinary tolerance.
"""

from collections.abc import Sequence
from dataclasses import replace

from onnx import helper

from zoosmith.optimizer.ir import Array, dtypes
from zoosmith.optimizer.verify.agreement import Agreement, Conclusion, Findings
from zoosmith.optimizer.verify.branches import BranchKey, with_branches_inlined
from zoosmith.optimizer.verify.cases import Case
from zoosmith.optimizer.verify.changes import Changes
from zoosmith.optimizer.verify.checkpoints import INNER, Names, exposing
from zoosmith.optimizer.verify.pair import Pair
from zoosmith.optimizer.verify.probe import PREFIX, Probe, walk
from zoosmith.optimizer.verify.running import Feed, OpenModel, Refusal, Runtime, run

Entered = frozenset[BranchKey]

_HELD = f"{PREFIX}held "
_SETTING = "with each piece fed as in the original, "


def check_pieces(pair: Pair, runtime: Runtime, cases: Sequence[tuple[Case, Entered]]) -> float:
    """Each case comes with the branches that the result entered. Returns the largest share of a tolerance used."""
    # Both models have survived these cases, and sending every inner value to a child would take long.
    runtime, shares = replace(runtime, is_isolated=False), [0.0]
    for ways in dict.fromkeys((case.entered, entered) for case, entered in cases):
        pieces = _Pieces(pair, runtime, *ways)
        for case in (case for case, entered in cases if (case.entered, entered) == ways):
            agreement, found = pieces.compare(case)
            if found.failing and pair.is_random:  # the disturbed original draws its numbers from the start
                agreement, found = _Pieces(pair, runtime, *ways).compare(case)
            agreement.require(found, _SETTING)
            shares += [each.share for each in agreement.worst.values()]
    return max(shares)


class _Pieces:
    def __init__(self, pair: Pair, runtime: Runtime, in_original: Entered, in_result: Entered) -> None:
        self._pair, self._runtime = pair, runtime
        self._original = with_branches_inlined(pair.original, in_original)
        self._result = with_branches_inlined(pair.result, in_result)
        self._changes = pair.changes
        if in_original or in_result:
            self._changes = Changes(self._original, self._result, keeps_names=pair.keeps_names)
        self._names = {name: name for name in self._changes.checkpoints if pair.is_tensor(name) and PREFIX not in name}
        self._before: OpenModel | None = None
        self._after: OpenModel | None = None

    def compare(self, case: Case) -> tuple[Agreement, Findings]:
        feed, theirs = case.unforced_feed, {name: self._changes.in_result[name] for name in self._names}
        try:
            self._before = self._before or self._runtime.open(exposing(self._original, self._names))
            expected = run(self._before, feed, case.allowed_seconds)
            values = ((name, expected[INNER + name].get("")) for name in self._names)
            held = {_HELD + name: data for name, data in values if data is not None and data.dtype.kind == "f"}
            self._after = self._after or self._runtime.open(self._holding(self._result, theirs, held))
            actual = run(self._after, feed | held, case.allowed_seconds)
        except Refusal as refusal:
            raise Conclusion("unverified", f"the model amplifies rounding, and {_SETTING}{refusal}") from None
        agreement = self._pair.agreement(
            [replace(case, expected=expected)],
            self._runtime,
            lambda: self._holding(self._original, self._names, held),
            [feed | held],
            self._changes.replaced,
        )
        return agreement, agreement.compare([actual])

    def _holding(self, probe: Probe, names: Names, values: Feed) -> Probe:
        """An `exposing` copy, in which the readers of those values read further inputs instead."""
        probe = exposing(probe, names)
        held = {own: _HELD + name for name, own in names.items() if _HELD + name in values}
        for node in walk(probe.proto.graph.node):
            if not any(name.startswith(INNER) for name in node.output):
                node.input[:] = [held.get(name, name) for name in node.input]
        for name, data in values.items():
            shape = self._static_sizes(name.removeprefix(_HELD), data)
            probe.proto.graph.input.append(helper.make_tensor_value_info(name, dtypes.from_numpy(data.dtype), shape))
        return probe

    def _static_sizes(self, name: str, data: Array) -> list[int | None]:
        """ONNX's inference for Attention takes a width that is not declared for 0."""
        known = self._pair.guide.values[name].dims or ()
        return [size if known[axis : axis + 1] == (size,) else None for axis, size in enumerate(data.shape)]
