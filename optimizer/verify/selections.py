"""A changed side of a Where that no input selects is selected in both models, against its condition."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from onnx import GraphProto, NodeProto, helper

from zoosmith.optimizer.verify.branches import BranchKey, branches_of
from zoosmith.optimizer.verify.cases import Case
from zoosmith.optimizer.verify.pair import Pair
from zoosmith.optimizer.verify.probe import PREFIX, Probe
from zoosmith.optimizer.verify.running import Refusal, Runtime, run

_MOST_GROUPS, _MOST_CASES = 4, 2


def differing_side(
    pair: Pair, runtime: Runtime, sides: Sequence[tuple[BranchKey, BranchKey]], cases: Sequence[Case]
) -> BranchKey | None:
    """Each side comes with its counterpart in the result. Returns one on which the models were not seen to agree.

    That is no proof of a fault, as the result may rely on the condition.
    """
    groups = (sides[start::_MOST_GROUPS] for start in range(min(len(sides), _MOST_GROUPS)))  # one may hide another
    return next((group[0][0] for group in groups if not _agree(pair, runtime, group, cases)), None)


def _agree(pair: Pair, runtime: Runtime, sides: Sequence[tuple[BranchKey, BranchKey]], cases: Sequence[Case]) -> bool:
    ours, theirs = zip(*sides)
    real = [case for case in cases if not case.is_forced]
    around = [[case for case in real if len(key) == 1 or key[:-1] in case.entered][:_MOST_CASES] for key in ours]
    chosen = [case for case in real if any(case is other for each in around for other in each)]
    original, result = _selecting(pair.original, ours), _selecting(pair.result, theirs)
    runtime, runs = replace(runtime, is_isolated=True), []  # a Where may guard an index or a divisor
    try:
        for probe in original, result:
            session = runtime.open(probe)
            runs.append([run(session, case.feed, case.allowed_seconds) for case in chosen])
            del session
    except Refusal:
        return False
    chosen = [replace(case, expected=outputs) for case, outputs in zip(chosen, runs[0])]
    agreement = pair.agreement(chosen, runtime, lambda: original, [case.feed for case in chosen])
    found = agreement.compare(runs[1])
    return all(around) and (not found.failing or agreement.is_like_rounding(found))


def _selecting(probe: Probe, sides: Collection[BranchKey]) -> Probe:
    probe = probe.copy()
    graphs: dict[BranchKey, GraphProto] = {key: branch.body for key, branch in branches_of(probe).items()}
    for key in sides:
        graph, (name, side) = graphs.get(key[:-1], probe.proto.graph), key[-1]
        position, where = next((at, node) for at, node in enumerate(graph.node) if name in node.output)
        test, opposite, forced = where.input[0], f"{PREFIX}not {side} of {name}", f"{PREFIX}{side} of {name}"
        where.input[0] = forced
        added: list[NodeProto] = [
            helper.make_node("Or" if side == "X" else "And", [test, opposite], [forced]),
            helper.make_node("Not", [test], [opposite]),
        ]
        for node in added:
            graph.node.insert(position, node)
    probe.replace(probe.proto)
    return probe
