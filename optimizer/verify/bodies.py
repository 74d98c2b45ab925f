"""A branch or a loop body as a model of its own, for when no run of the whole can enter it."""

from collections.abc import Callable, Sequence

from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from zoosmith.optimizer.ir import Dim, Value
from zoosmith.optimizer.verify.branches import Branch, BranchKey
from zoosmith.optimizer.verify.pair import Pair
from zoosmith.optimizer.verify.probe import Probe, read_by


def cut_out(pair: Pair, key: BranchKey, before: Branch, after: Branch) -> Pair | None:
    """The values that the bodies read become inputs. None if one has no known type, or the bodies are not alike."""
    values, changes = pair.guide.values, pair.changes
    shapes = [(len(each.body.input), len(each.body.output)) for each in (before, after)]
    if len(key) > 1 or shapes[0] != shapes[1] or (owner := values[key[0][0]].producer) is None:
        return None

    def is_free(name: str) -> bool:
        """Sizes and constants are computed as before, so that they fit the other inputs."""
        value = values.get(name)
        is_data = value is not None and value in pair.guide.from_data and value.content is None and _is_known(value)
        return is_data and changes.is_same_value(name)

    nodes, free = _cone(pair.original, before.body, is_free)
    names = {changes.in_result.get(name, name): name for name in free}
    other_nodes, other_free = _cone(pair.result, after.body, names.__contains__)
    names |= {name: name for name in other_free if name not in names}
    own = owner.attrs[key[0][1]].inputs
    # What a loop carries has its first shape on the first turn.
    carried = [value if _is_known(value) else first or value for value, first in zip(own, [*owner.inputs, None, None])]
    sources = [*(values[name] for name in names.values()), *carried]
    if not all(map(_is_known, sources)):
        return None
    sizes: dict[Dim, str] = {}
    inputs = [_declared(f"input {at} ({value.name})", value, sizes) for at, value in enumerate(sources)]
    original = _model(pair.original, before.body, nodes, inputs, list(names.values()))
    result = _model(pair.result, after.body, other_nodes, inputs, list(names))
    alone = Pair(original, result, pair.checks, {}, (), keeps_names=pair.keeps_names)
    alone.is_whole = False
    return alone


def _is_known(value: Value) -> bool:
    return bool(value.dtype) and value.dims is not None and value.container is None


def _declared(name: str, value: Value, sizes: dict[Dim, str]) -> ValueInfoProto:
    shape = [dim if isinstance(dim, int) else sizes.setdefault(dim, f"size{len(sizes)}") for dim in value.shape]
    return helper.make_tensor_value_info(name, value.dtype, shape)


def _cone(probe: Probe, body: GraphProto, is_free: Callable[[str], bool]) -> tuple[list[NodeProto], list[str]]:
    """The main graph's nodes between the free values and the body, and those values with the inputs that are read."""
    graph, nodes, free = probe.proto.graph, list[NodeProto](), list[str]()
    needed = {name for node in body.node for name in read_by(node)} | {value.name for value in body.output}
    needed -= {"", *(name for node in body.node for name in node.output), *(value.name for value in body.input)}
    for node in reversed(graph.node):
        wanted = [name for name in node.output if name in needed]
        if all(map(is_free, wanted)):
            free += wanted
        else:
            nodes.append(node)
            needed.update(filter(None, read_by(node)))
    return nodes[::-1], free + [value.name for value in graph.input if value.name in needed]


def _model(
    probe: Probe, body: GraphProto, nodes: list[NodeProto], inputs: list[ValueInfoProto], free: Sequence[str]
) -> Probe:
    made = {name for node in nodes for name in node.output}
    names = zip(inputs, [*free, *(value.name for value in body.input)])
    first = [helper.make_node("Identity", [value.name], [name]) for value, name in names if name not in made]
    last = [helper.make_node("Identity", [value.name], [f"output {at}"]) for at, value in enumerate(body.output)]
    graph = GraphProto(name=body.name, node=[*first, *nodes, *body.node, *last], input=inputs)
    graph.output.extend(ValueInfoProto(name=node.output[0]) for node in last)
    read = {name for node in graph.node for name in read_by(node)}.difference(free)
    graph.initializer.extend(each for each in (*probe.proto.graph.initializer, *body.initializer) if each.name in read)
    alone = probe.copy()
    alone.proto.graph.CopyFrom(graph)
    return alone
