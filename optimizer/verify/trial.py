"""Run the original and the result, one at a time, and give the verdict."""

import math
from dataclasses import replace

from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.ir import dtypes
from zoosmith.optimizer.report.outcome import Difference, Verdict
from zoosmith.optimizer.verify.agreement import Agreement, Conclusion, Findings, refused
from zoosmith.optimizer.verify.bodies import cut_out
from zoosmith.optimizer.verify.branches import BranchKey, entered_in, instrument
from zoosmith.optimizer.verify.cases import Case, in_running_order
from zoosmith.optimizer.verify.checkpoints import INNER, exposing, stride_for
from zoosmith.optimizer.verify.compare import is_blank
from zoosmith.optimizer.verify.coverage import Coverage
from zoosmith.optimizer.verify.inputs.corners import Corners
from zoosmith.optimizer.verify.inputs.generate import Generator
from zoosmith.optimizer.verify.inputs.search import Search
from zoosmith.optimizer.verify.optimized import check_optimized
from zoosmith.optimizer.verify.original import Original
from zoosmith.optimizer.verify.overflow import overflows
from zoosmith.optimizer.verify.pair import Pair
from zoosmith.optimizer.verify.pieces import check_pieces
from zoosmith.optimizer.verify.probe import PREFIX, Probe
from zoosmith.optimizer.verify.running import Outputs, Refusal, Runs, Runtime, run
from zoosmith.optimizer.verify.samples import Samples
from zoosmith.optimizer.verify.selections import differing_side


class Trial:
    runtime: Runtime
    """For all sessions after the original's first."""

    def __init__(self, pair: Pair) -> None:
        self.pair, self.changes, self.guide = pair, pair.changes, pair.guide
        self.coverage = Coverage(pair.original, pair.result, self.changes, self.guide, keeps_names=pair.keeps_names)
        # Our rules treat all rows alike when they work on a table.
        rows = self.changes.changed_rows(self.guide.indexed_tables).items()
        changed = {table: found for table, found in rows if found is not None or not pair.keeps_names}
        generator = Generator(self.guide.inputs, self.guide.hints, changed, bool(self.changes.altered_constants))
        self.search = Search(self.guide, generator)
        self.strides = self._sampled_values()
        self.cases: list[Case] = []
        self.notes = pair.logits.notes

    def judge(self, samples: Samples, threads: int) -> Verdict:
        verdict, worst = Verdict("verified"), {}
        try:
            original = self._run_original(samples, threads)
            feeds = [case.feed for case in self.cases]
            agreement = self.pair.agreement(self.cases, self.runtime, lambda: original, feeds)
            worst = agreement.worst
            doubt, gap = self._emptiness(), self._check_result(agreement)
            real = [case for case in self.cases if not case.is_forced]
            self.notes += check_optimized(self.pair, self.runtime, real, agreement)
            if doubt or gap:
                raise self._unverified(doubt or gap)
        except Conclusion as conclusion:
            verdict = Verdict(conclusion.status, conclusion.reason)
        outputs = ((name.removeprefix(PREFIX), each) for name, each in worst.items() if not name.startswith(INNER))
        differences = [Difference(name, each.max_error, each.share, each.allowance) for name, each in outputs]
        return replace(verdict, inputs=list(map(str, self.search.cases)), differences=differences, notes=self.notes)

    def _sampled_values(self) -> dict[str, int]:
        """Those inside the models that are looked at, each with how many entries there are to one that is."""
        outputs, strides = {value.name for value in self.pair.original.proto.graph.output}, {}
        for name in self.changes.checkpoints:
            value = self.guide.values.get(name)
            if value is not None and value.dtype in dtypes.FLOATS and not value.is_fixed and name not in outputs:
                strides[name] = stride_for(self.guide.cost.entries(value.dims, self.search.small_sizes))
        strides |= {bound.operand: 1 for bound in self.coverage.bounds if bound.operand in strides}
        return strides | dict.fromkeys(filter(self.pair.is_tensor, self.changes.altered_constants), 1)

    def _run_original(self, samples: Samples, threads: int) -> Probe:
        """Find the cases. Returns the model as it ran."""
        search, coverage = self.search, self.coverage
        strides = self.strides | {bound.operand: 1 for bound in coverage.bounds}
        probe = exposing(self.pair.original, {name: name for name in strides}, strides)
        if self.pair.keeps_names:  # our rules hold wherever the graph runs, however the runtime plans its buffers
            probe.forget_dimension_names()
        branches = instrument(probe, coverage.switches, len(coverage.switches), coverage.sides)
        # A branch that is forced runs past its own guard.
        is_risky = self.guide.is_risky or bool(coverage.switches.keys() & coverage.on_data)
        try:
            original = Original(
                probe, branches, self.pair.checks, threads, search.memory, has_samples=bool(samples), is_risky=is_risky
            )
            search.find(original.run, samples, is_random=self.pair.is_random)
        except ModelError as error:
            raise Conclusion("unverified", f"the original cannot be run: {error}") from None
        corners = Corners(search)
        corners.try_other_defaults(self.pair.original)
        corners.try_branches(coverage.changed, coverage.switches)
        corners.try_branches_of_result(coverage.new)
        corners.try_shapes_of_serving()
        corners.try_whole_windows()
        corners.try_last_positions(bool(self.changes.changed_rows(self.guide.position_tables)))
        corners.try_more_data()
        corners.try_names_apart()
        self.runtime = original.runtime.with_room()
        self.notes += search.notes + search.size_notes
        # The smallest first, as it is often the only one that has to be run disturbed.
        self.cases = sorted(search.cases, key=lambda case: (case.is_forced, case.size))
        if self.pair.is_random:  # each run uses up random numbers
            original.reopen()
            self.cases = [original.run(case.origin, case.feed, math.inf) for case in self.cases]
        search.end()
        return probe

    def _emptiness(self) -> str:
        """Why the cases show nothing, if so."""
        blank, is_generated = self.search.blank_outputs(self.cases), not self.search.has_samples
        outputs = (item for case in self.cases for item in case.expected.items())
        answers = [tensors for name, tensors in outputs if not name.startswith(INNER) and not is_blank(tensors)]
        if blank and (is_generated or not answers):
            return f"the output {blank[0]} is empty or NaN on every input, which shows nothing"
        if not any(data.any() for tensors in answers for data in tensors.values()):
            # That is how a detector with outputs of a fixed size answers noise, and it leaves its weights untested.
            if is_generated and self.pair.original.has_weights:
                return "every output is zero on every input, which shows nothing"
            self.notes.append("every output is zero on every input")
        self.notes += [f"the output {name} is empty or NaN on every input" for name in blank]
        return ""

    def _check_result(self, agreement: Agreement) -> str:
        """Returns a change that no case has exercised, if there is one."""
        probe = exposing(self.pair.result, {name: self.changes.in_result[name] for name in self.strides}, self.strides)
        branches = instrument(probe, self.coverage.switches_of_result, len(self.coverage.switches))
        actual = self._run_result(probe, has_flips=bool(branches))
        entered = [entered_in(outputs, branches) for outputs in actual]
        found = agreement.compare(actual)
        self._drop_overflows(agreement, found)
        if failing := [(self.cases[index], entered[index]) for index in found.failing]:
            if label := self.coverage.lost_branch_behind([case for case, _ in failing]):
                raise self._unverified(f"the result lacks {label}, which no input reached")
            if agreement.is_like_rounding(found):
                agreement.excuse(found, check_pieces(self.pair, self.runtime, failing))
            else:
                agreement.require(found)
        return (
            next(self.coverage.gaps(self.cases, actual, set[BranchKey]().union(*entered)), "")
            or self._check_unreached()
        )

    def _check_unreached(self) -> str:
        """Returns a change that no case has reached, and on which the models do not agree by itself either."""
        for key in self.coverage.unentered(self.cases):
            bodies, label = self.coverage.bodies.get(key), self.coverage.changed[key]
            alone = bodies and cut_out(self.pair, key, *bodies)
            # A difference blames no rule, as the body may never get such values.
            if not alone or Trial(alone).judge({}, self.runtime.threads).status != "verified":
                return f"no input reached {label}, which has changed"
            self.notes.append(f"no input reached {label}, so it was checked by itself")
        if side := differing_side(self.pair, self.runtime, self.coverage.unselected(self.cases), self.cases):
            return f"no input selected the operand {side[-1][1]} of Where {side[-1][0]!r}, which has changed"
        return ""

    def _run_result(self, probe: Probe, *, has_flips: bool) -> Runs:
        case, runs = None, dict[int, Outputs]()
        try:
            session = self.runtime.open(probe)
            for index, case in in_running_order(self.cases, is_random=self.pair.is_random):
                runs[index] = run(session, case.feed if has_flips else case.unforced_feed, case.allowed_seconds)
        except Refusal as refusal:
            raise refused(refusal, case) from None
        return [runs[index] for index in sorted(runs)]

    def _drop_overflows(self, agreement: Agreement, found: Findings) -> None:
        halves = {name for name, value in self.guide.values.items() if value.dtype == dtypes.FLOAT16}
        suspects = found.failing if halves and not self.search.has_samples else []
        loud = [index for index in suspects if overflows(self.pair.original, halves, self.cases[index], self.runtime)]
        if len(loud) == len(self.cases):
            raise self._unverified("every generated input overflows half precision")
        agreement.drop(found, loud)
        self.notes += [f"half precision overflows on {self.cases[index]}, which was left out" for index in loud]

    def _unverified(self, reason: str) -> Conclusion:
        return Conclusion("unverified", f"{reason}; {self.search.remedy}")
