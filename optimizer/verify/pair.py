"""An original and its result, made ready to be run side by side."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from zoosmith.optimizer.files.writing import PROTOBUF_LIMIT
from zoosmith.optimizer.ir import dtypes
from zoosmith.optimizer.options import Checks
from zoosmith.optimizer.shapes.inputs import Pins
from zoosmith.optimizer.verify.agreement import Agreement, Jitter
from zoosmith.optimizer.verify.branches import branches_of
from zoosmith.optimizer.verify.cases import Case
from zoosmith.optimizer.verify.changes import Changes
from zoosmith.optimizer.verify.checkpoints import INNER
from zoosmith.optimizer.verify.inputs.guide import Guide
from zoosmith.optimizer.verify.jitter import jittered_runs
from zoosmith.optimizer.verify.probe import PREFIX, Probe
from zoosmith.optimizer.verify.randomness import pin_randomness
from zoosmith.optimizer.verify.running import Feed, Runs, Runtime
from zoosmith.optimizer.verify.saturation import Logits
from zoosmith.optimizer.verify.tolerance import Tolerance

_SLOW_TO_PARSE = range(16 << 20, PROTOBUF_LIMIT + 1)


class Pair:
    is_whole = True
    """Whether these are the models in the files, and not parts of them."""

    def __init__(
        self, original: Probe, result: Probe, checks: Checks, pinned: Pins, equal: Collection[str], *, keeps_names: bool
    ) -> None:
        self.result_as_written = _as_written(result)
        original.normalize()
        result.normalize()
        result.forget_dimension_names()
        self.original, self.result, self.checks, self.keeps_names = original, result, checks, keeps_names
        self.is_random = pin_randomness(original, result)
        self.logits = Logits(original, result)
        self.changes = Changes(original, result, keeps_names=keeps_names)
        adds_nothing = keeps_names and not branches_of(result)  # our rules bring in no threshold of their own
        self.guide = Guide(original, None if adds_nothing else result, pinned, equal, checks.sizes)
        self.logits.precisions = self.guide.precisions
        self._tolerances: dict[str, Tolerance] = {}

    def is_tensor(self, name: str) -> bool:
        value = self.guide.values.get(name)
        return value is not None and value.container is None and not value.made_by("ai.onnx.ml::ZipMap")

    def agreement(
        self,
        cases: Sequence[Case],
        runtime: Runtime,
        disturbed: Callable[[], Probe],
        feeds: Sequence[Feed],
        changed: Collection[str] | None = None,
    ) -> Agreement:
        """The model that is `disturbed`, should that be needed, gives what the cases expect on these `feeds`."""

        def jitter() -> Jitter:
            types = {name: value.dtype for name, value in self.guide.values.items()}
            seconds = 4 * max(case.allowed_seconds for case in cases)
            yield from jittered_runs(disturbed(), types, changed, runtime, feeds, seconds, is_random=self.is_random)

        only_watched = set(self.changes.altered_constants) - set(self.changes.checkpoints)
        return Agreement(cases, jitter(), self.logits, self._tolerance_of, {INNER + name for name in only_watched})

    def _tolerance_of(self, output: str, expected: Runs) -> Tolerance:
        """That of the first to ask, who has all the cases."""
        if output not in self._tolerances:
            self._tolerances[output] = self._new_tolerance(output, expected)
        return self._tolerances[output]

    def _new_tolerance(self, output: str, expected: Runs) -> Tolerance:
        precision = self.guide.precisions.get(output.removeprefix(INNER).removeprefix(Logits.PREFIX))
        is_plain = not output.startswith(PREFIX) and not self.logits.covers(output)
        seen = [
            data for each in expected for data in each.get(output, {}).values() if is_plain and data.dtype.kind == "f"
        ]
        return Tolerance(self.checks.tolerance, dtypes.to_numpy(precision) if precision else None, seen)


def _as_written(result: Probe) -> Probe | Path:
    """The file. If that holds many weights, its unchanged message, so that the runtime maps them where they lie."""
    is_one_file = result.file_bytes == result.path.stat().st_size
    is_mapped = is_one_file and result.file_bytes in _SLOW_TO_PARSE and result.has_true_lengths
    return result.copy() if is_mapped else result.path
