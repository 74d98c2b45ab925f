"""Whether every changed part of the graph was exercised."""

from collections.abc import Iterator, Mapping, Sequence

from zoosmith.optimizer.ir import Array, Graph, Node, Value
from zoosmith.optimizer.verify.bounds import dropped_bounds
from zoosmith.optimizer.verify.branches import BranchKey, branches_of, choice_of, label_of, paired_choices
from zoosmith.optimizer.verify.cases import Case
from zoosmith.optimizer.verify.changes import Changes
from zoosmith.optimizer.verify.checkpoints import INNER
from zoosmith.optimizer.verify.compare import is_blank, relative_error
from zoosmith.optimizer.verify.inputs.guide import Guide
from zoosmith.optimizer.verify.probe import Probe
from zoosmith.optimizer.verify.running import Runs

_ROUNDING = 1e-4


class Coverage:
    def __init__(self, original: Probe, result: Probe, changes: Changes, guide: Guide, *, keeps_names: bool) -> None:
        self._changes, self._guide = changes, guide
        before, after = branches_of(original), branches_of(result)
        pairs = paired_choices(before, after)
        counterparts = {
            key: [b.body for k, b in after.items() if pairs.get(choice_of(k)) == choice_of(key)] for key in before
        }
        self.on_data = set(_choices_on_data(guide.model.graph, (), guide.from_data))
        """The Ifs whose condition depends on the inputs' entries, and not on their shapes alone."""
        self.lost = {key for key, bodies in counterparts.items() if not bodies and choice_of(key) in self.on_data}
        """Branches that the result lacks. A choice that follows from shapes is left to the sizes that are tried."""
        self.changed = {
            key: label_of(key, before[key])
            for key, bodies in counterparts.items()
            if key in self.lost or (bodies and not any(changes.is_same_body(before[key].body, b) for b in bodies))
        }
        self.new = {key: label_of(key, branch) for key, branch in after.items() if choice_of(key) not in pairs}
        choices = dict.fromkeys(choice_of(key) for key in self.changed if before[key].node.op_type == "If")
        self.switches = {choice: number for number, choice in enumerate(choices)}
        self.switches_of_result = {ours: self.switches[theirs] for ours, theirs in pairs.items() if theirs in choices}
        in_result = {
            (*pairs[choice][:-1], (pairs[choice][-1][0], k[-1][1])): k
            for k in after
            if (choice := choice_of(k)) in pairs
        }
        self.bodies = {key: (before[key], after[in_result[key]]) for key in self.changed if key in in_result}
        """Each changed one, with the result's."""
        self.sides = dict(self._changed_sides(in_result))
        """Those of a Where that have changed, each with the result's."""
        # Our rules drop a bound only where they have proved more than is proved here.
        graphs = [model.graph for model in guide.models]
        self.bounds = [] if keeps_names else list(dropped_bounds(graphs[0], graphs[1], changes.in_result))

    def _changed_sides(self, in_result: Mapping[BranchKey, BranchKey]) -> Iterator[tuple[BranchKey, BranchKey]]:
        """A choice that follows from shapes is left to the sizes that are tried."""
        found: dict[BranchKey, Iterator[tuple[str, str, str]]] = {(): self._changes.changed_sides()}
        found |= {key: self._changes.changed_sides_in(a.body, b.body) for key, (a, b) in self.bodies.items()}
        for key, sides in found.items():
            for ours, theirs, side in sides:
                if (where := self._guide.values[ours].made_by("Where")) and where[0] in self._guide.from_data:
                    yield (*key, (ours, side)), (*in_result.get(key, ()), (theirs, side))

    def unselected(self, cases: Sequence[Case]) -> list[tuple[BranchKey, BranchKey]]:
        entered = {(), *(key for case in cases if not case.is_forced for key in case.entered)}
        selected = {key for case in cases for key in case.selected}
        return [(key, theirs) for key, theirs in self.sides.items() if key not in selected and key[:-1] in entered]

    def unentered(self, cases: Sequence[Case]) -> list[BranchKey]:
        """The outermost of the changed bodies that no case has entered, or only forced and with nothing to work on."""
        entered = {(), *(key for case in cases for key in case.entered if not _is_idle(case, key))}
        dead = {route.key for route in self._guide.routes if route.is_dead}
        return [key for key in self.changed if key not in entered | dead | self.lost and key[:-1] in entered]

    def lost_branch_behind(self, failing: Sequence[Case]) -> str | None:
        """If these cases only fail because the original was forced into a branch that the result lacks, its label."""
        if all(case.is_forced and not case.entered.isdisjoint(self.lost) for case in failing):
            return next(label for key, label in self.changed.items() if key in self.lost & failing[0].entered)
        return None

    def gaps(self, cases: Sequence[Case], actual: Runs, entered_by_result: set[BranchKey]) -> Iterator[str]:
        for key, label in self.new.items():
            if key not in entered_by_result and key[:-1] in {(), *entered_by_result}:
                yield f"no input reached {label}, which only the result has"
        for name in self._changes.altered_constants:
            pairs = [(case.expected.get(INNER + name), run.get(INNER + name)) for case, run in zip(cases, actual)]
            # Rows that differ by rounding say nothing of a row that differs by more.
            least = _ROUNDING * (self._changes.altered_tables.get(name, 0) > 10 * _ROUNDING)
            if all(a and b and _are_within(a, b, least) for a, b in pairs):
                yield f"{name!r} is computed with other constants, and no input met those that differ"
        for bound in self.bounds:
            operands = (case.expected.get(INNER + bound.operand, {}).values() for case in cases)
            if not any(bound.is_exceeded_by(data) for tensors in operands for data in tensors):
                yield f"the result lacks the bound {bound.number:g} on {bound.operand!r}, which no input exceeded"
        for name in self._changes.checkpoints:
            value, seen = self._guide.values.get(name), [case.expected.get(INNER + name) for case in cases]
            if value and all(each is not None and is_blank(each) for each in seen) and _is_sized_by_data(value):
                yield f"{name!r}, where a change ends, is empty or NaN on every input"


def _is_idle(case: Case, key: BranchKey) -> bool:
    name = key[-1][0]
    shown = case.expected.get(name, case.expected.get(INNER + name))
    return case.is_forced and shown is not None and is_blank(shown)


def _are_within(a: Mapping[str, Array], b: Mapping[str, Array], error: float) -> bool:
    return a.keys() == b.keys() and all(relative_error(a[at], b[at]) <= error for at in a)


def _is_sized_by_data(value: Value) -> bool:
    waiting, seen = [value], set[Node]()
    while waiting and len(seen) < 64:
        if (node := waiting.pop().producer) is not None and node not in seen:
            if node.op in ("Compress", "NonMaxSuppression", "NonZero"):
                return True
            seen.add(node)
            waiting += node
    return False


def _choices_on_data(graph: Graph, outer: BranchKey, from_data: set[Value]) -> Iterator[BranchKey]:
    for node in (node for node in graph.nodes if node.bodies):
        if node.op == "If" and node[0] in from_data:
            yield (*outer, (node.output.name, ""))
        for name, body in ((name, body) for name, body in node.attrs.items() if isinstance(body, Graph)):
            yield from _choices_on_data(body, (*outer, (node.output.name, name)), from_data)
