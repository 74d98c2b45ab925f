"""Which branches and loop bodies a run enters, and a way to send it down a branch that no input reaches."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from zoosmith.optimizer.ir import Array
from zoosmith.optimizer.ir.model import without_serial
from zoosmith.optimizer.verify.probe import PREFIX, Probe, is_standard
from zoosmith.optimizer.verify.running import Outputs

BranchKey = tuple[tuple[str, str], ...]
"""From the outside in: the first output of each node that has a body, and the attribute that holds it."""

SIDES = "X", "Y"
"""The operands of a Where. In a key, they stand where an If has its attribute."""
FLIPS = f"{PREFIX}flips"
ENTERED = f"{PREFIX}entered"


class Branch(NamedTuple):
    node: NodeProto
    body: GraphProto


def branches_of(probe: Probe) -> dict[BranchKey, Branch]:
    """Each comes after the one around it."""
    found = {}

    def visit(graph: GraphProto, outer: BranchKey) -> None:
        for node in graph.node:
            if node.op_type in ("If", "Loop") and is_standard(node) and node.output:
                for attribute in node.attribute:
                    key = (*outer, (node.output[0], attribute.name))
                    found[key] = Branch(node, attribute.g)
                    visit(attribute.g, key)

    visit(probe.proto.graph, ())
    return found


def label_of(key: BranchKey, branch: Branch) -> str:
    return f"the {key[-1][1]} of {branch.node.op_type} {branch.node.name or key[-1][0]!r}"


def choice_of(key: BranchKey) -> BranchKey:
    """What both branches of an If have in common."""
    return (*key[:-1], (key[-1][0], ""))


def paired_choices(original: dict[BranchKey, Branch], result: dict[BranchKey, Branch]) -> dict[BranchKey, BranchKey]:
    """For an If or Loop of the result, that of the original with the same name, outputs, or place among as many."""
    before, after = ({choice_of(key): each.node for key, each in side.items()} for side in (original, result))
    pairs: dict[BranchKey, BranchKey] = {}
    for by_outputs in (False, True):
        marks = [
            [
                (mark, key)
                for key, node in side.items()
                for mark in set(node.output if by_outputs else [node.name]) - {""}
            ]
            for side in (before, after)
        ]
        for spelling in (str, without_serial):
            ours, theirs = ([(spelling(mark), key) for mark, key in side] for side in marks)
            counts, known = Counter(mark for mark, _ in ours), dict(ours)
            for mark, key in theirs:
                if counts[mark] == 1 and known[mark] not in pairs.values():
                    pairs.setdefault(key, known[mark])
    return dict(zip(after, before)) if len(pairs) < len(before) == len(after) else pairs


def instrument(
    probe: Probe, switches: dict[BranchKey, int], count: int, sides: Collection[BranchKey] = ()
) -> list[BranchKey]:
    """Adds an output that tells which of the returned branches were entered, and which of the `sides` selected.

    An If that has one of the `count` switches takes its other branch where the input `FLIPS` says so.
    """
    branches = [*branches_of(probe), *sides]
    if not branches:
        return []
    main, numbers = probe.proto.graph, {key: number for number, key in enumerate(branches)}

    def constant(name: str, array: Array) -> str:
        main.initializer.append(numpy_helper.from_array(array, f"{PREFIX}{name}"))
        return f"{PREFIX}{name}"

    def visit(graph: GraphProto, outer: BranchKey, start: list[str], total: str) -> None:
        added = []
        for position, node in enumerate(graph.node):
            keys = [(*outer, (node.output[0], each.name)) for each in node.attribute if node.output]
            if not keys or keys[0] not in numbers:
                continue
            start.append(f"{PREFIX}entered in {numbers[keys[0]]}")
            for key, attribute in zip(keys, node.attribute):
                mark = constant(f"mark {numbers[key]}", np.eye(1, len(numbers), numbers[key], np.float32)[0])
                so_far = [f"{mark} so far"] * (node.op_type == "Loop")
                visit(attribute.g, key, [mark, *so_far], f"{mark} in all")
            _return_from_bodies(node, start[-1], nothing, [f"{PREFIX}mark {numbers[key]}" for key in keys])
            if node.op_type == "If" and (switch := switches.get(choice_of(keys[0]))) is not None:
                index, flipped = constant(f"switch {switch}", np.array(switch, np.int64)), f"{PREFIX}flipped {switch}"
                added.append((position, helper.make_node("Xor", [node.input[0], f"{index} is on"], [flipped])))
                added.append((position, helper.make_node("Gather", [FLIPS, index], [f"{index} is on"])))
                node.input[0] = flipped
        for node in [node for node in graph.node if node.op_type == "Where"]:
            for key in (key for side in SIDES if (key := (*outer, (node.output[0], side))) in numbers):
                mark = constant(f"mark {numbers[key]}", np.eye(1, len(numbers), numbers[key], np.float32)[0])
                graph.node.extend(_counting(node.input[0], key[-1][1], mark))
                start.append(graph.node[-1].output[0])
        for position, node in sorted(added, key=lambda each: -each[0]):
            graph.node.insert(position, node)
        graph.node.add(op_type="Sum", input=start, output=[total])

    nothing = constant("nothing entered", np.zeros(len(numbers), np.float32))
    visit(main, (), [nothing], ENTERED)
    main.output.append(_counts(ENTERED))
    if count:
        main.input.append(helper.make_tensor_value_info(FLIPS, TensorProto.BOOL, [count]))
        main.initializer.append(numpy_helper.from_array(np.zeros(count, bool), FLIPS))
    probe.replace(probe.proto)
    return branches


def _counting(condition: str, side: str, mark: str) -> list[NodeProto]:
    return [
        helper.make_node("Identity" if side == "X" else "Not", [condition], [f"{mark} selected"]),
        helper.make_node("Cast", [f"{mark} selected"], [f"{mark} ones"], to=TensorProto.FLOAT),
        helper.make_node("ReduceSum", [f"{mark} ones"], [f"{mark} count"], keepdims=0),
        helper.make_node("Mul", [f"{mark} count", mark], [f"{mark} in all"]),
    ]


def _return_from_bodies(node: NodeProto, name: str, nothing: str, marks: list[str]) -> None:
    if node.op_type == "If":
        node.output.append(name)
        for attribute, mark in zip(node.attribute, marks):
            attribute.g.output.append(_counts(f"{mark} in all"))
        return
    body, carried = node.attribute[0].g, len(node.attribute[0].g.input) - 2
    node.input.extend([""] * (2 + carried - len(node.input)) + [nothing])
    node.output.extend([""] * (carried - len(node.output)))
    node.output.insert(carried, name)
    body.input.append(_counts(f"{marks[0]} so far"))
    body.output.insert(1 + carried, _counts(f"{marks[0]} in all"))


def _counts(name: str) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [None])


def entered_in(outputs: Outputs, branches: Sequence[BranchKey]) -> frozenset[BranchKey]:
    """Takes the output that tells out of the others."""
    return frozenset(compress(branches, outputs.pop(ENTERED)[""])) if branches else frozenset()


def with_branches_inlined(probe: Probe, entered: frozenset[BranchKey]) -> Probe:
    """A copy in which each If, outside loops, has given way to the branch that it entered."""
    probe = probe.copy()
    graph = probe.proto.graph

    def inlined(nodes: list[NodeProto], outer: BranchKey) -> list[NodeProto]:
        flat = []
        for node in nodes:
            ways = [each for each in node.attribute if node.output and (*outer, (node.output[0], each.name)) in entered]
            if node.op_type != "If" or len(ways) != 1:
                flat.append(node)
                continue
            body = ways[0].g
            graph.initializer.extend(body.initializer)
            flat += inlined(list(body.node), (*outer, (node.output[0], ways[0].name)))
            results = zip(body.output, node.output)
            flat += [
                helper.make_node("Identity", [inner.name], [name]) for inner, name in results if inner.name != name
            ]
        return flat

    if entered:
        probe.set_nodes(graph, inlined(list(graph.node), ()))
    return probe
