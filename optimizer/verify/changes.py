"""Where two models differ, and at which values inside them that can be seen.

A value is paired with the one of the same name in the other model, or with the one that is computed alike. Somebody
else's optimizer may keep a name for a value that it has scaled or shifted, and make up for that further on. So unless
names can be trusted, a difference counts only where nothing downstream could make up for it.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

import numpy as np
import xxhash
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto

from zoosmith.optimizer.ir import Array, dtypes
from zoosmith.optimizer.ir.model import imported_opsets, without_serial
from zoosmith.optimizer.ir.operators import COMMUTATIVE, COMPARISONS, NORMALIZING, RESHAPING, SOFTMAXES, family
from zoosmith.optimizer.ir.signature import signature
from zoosmith.optimizer.verify.branches import SIDES
from zoosmith.optimizer.verify.compare import relative_error
from zoosmith.optimizer.verify.probe import Probe, read_by, walk

_INVARIANT = NORMALIZING | SOFTMAXES | family("ArgMax ArgMin Attention LpNormalization Normalizer Shape Size TopK")
"""These give the same for an input that was scaled or shifted."""
_LINEAR = RESHAPING | family(
    "Abs Add AveragePool BatchNormalization Cast Concat Conv ConvTranspose CumSum DepthToSpace DequantizeLinear Div "
    "Dropout Einsum Exp Expand Gather GatherElements GatherND Gemm GlobalAveragePool GlobalMaxPool Identity If "
    "LeakyRelu Log Loop MatMul Max MaxPool Min Mul Neg PRelu Pad Pow Reciprocal ReduceL2 ReduceMax ReduceMean "
    "ReduceMin ReduceSum Relu Resize Scan Slice SpaceToDepth Split Sqrt Sub Sum Tile Transpose Trilu Upsample Where"
)
"""These pass a scale or a shift on, in a form that can still be made up for."""
_LOOKUPS = family("Gather GatherElements GatherND")
_CONVERTING = family("Cast DequantizeLinear Identity")
_PARTLY_USED = COMPARISONS | family("Clip Max Min Slice")
"""A run may leave some of their constants without effect."""


class _Side:
    def __init__(self, probe: Probe, keeps_names: bool) -> None:
        self.probe = probe
        self.nodes = [node for node in probe.proto.graph.node if node.op_type != "Constant" and node.output]
        self.producers = {name: node for node in self.nodes for name in node.output if name}
        self._keeps_names = keeps_names
        self._opsets = imported_opsets(probe.proto)
        self._inputs = {value.name for value in probe.proto.graph.input}
        self._digests: dict[str, Hashable] = {}

    def constant(self, name: str) -> TensorProto | None:
        return None if name in self._inputs else self.probe.constants.get(name)

    def stored(self, name: str) -> tuple[str, list[str]]:
        """What a table is converted from, and by which operators."""
        steps = list[str]()
        while (node := self.producers.get(name)) and node.op_type in _CONVERTING and len(steps) < len(self.nodes):
            name = node.input[0]
            steps.append(node.op_type)
        return name, steps

    def variables(self, node: NodeProto) -> list[str]:
        return [name for name in read_by(node) if name and self.constant(name) is None]

    def operator(self, node: NodeProto) -> Hashable:
        """With its attributes."""
        known = None if node.domain else signature(node.op_type, self._opsets.get("", 0))
        settings = tuple(sorted((each.name, self._setting(each)) for each in node.attribute))
        return node.domain, node.op_type, known and known.since, settings

    def operand(self, name: str) -> Hashable:
        if (tensor := self.constant(name)) is None:
            return name
        if name not in self._digests:
            self._digests[name] = self._digest(name, tensor)
        return self._digests[name]

    def body(self, graph: GraphProto) -> Hashable:
        """Equal for bodies that are the same but for the names of their own values."""
        own: dict[str, Hashable] = {value.name: index for index, value in enumerate(graph.input)}
        own |= {tensor.name: self._digest(tensor.name, tensor) for tensor in graph.initializer}
        steps = []
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                own[node.output[0]] = self._digest(node.output[0], node.attribute[0].t)
            else:
                steps.append((self.operator(node), *(own.get(name) or self.operand(name) for name in node.input)))
                own |= {name: (len(steps), index) for index, name in enumerate(node.output)}
        return *steps, tuple(own.get(value.name, value.name) for value in graph.output)

    def selections(self, body: GraphProto) -> dict[str, tuple[str, list[Hashable]]]:
        """By name, each Where's condition, and what its operands are computed as."""
        own: dict[str, Hashable] = {value.name: index for index, value in enumerate(body.input)}
        own |= {tensor.name: self._digest(tensor.name, tensor) for tensor in body.initializer}
        found = {}
        for node in body.node:
            operands = [own[name] if name in own else self.operand(name) for name in node.input]
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                own[node.output[0]] = self._digest(node.output[0], node.attribute[0].t)
            else:
                step = hash((self.operator(node), *operands))
                own |= {name: (step, index) for index, name in enumerate(node.output)}
            if node.op_type == "Where":
                found[node.output[0]] = node.input[0], operands
        return found

    def _setting(self, attribute: AttributeProto) -> Hashable:
        if attribute.HasField("g"):
            return self.body(attribute.g)
        if attribute.HasField("t"):  # which one model may keep in a data file, and the other not
            return self._contents(attribute.t)
        return attribute.SerializeToString()

    def _digest(self, name: str, tensor: TensorProto) -> Hashable:
        if tensor.data_location and self._keeps_names:
            return name, *tensor.dims  # reading a model's weights would take as long as running it
        return self._contents(tensor)

    def _contents(self, tensor: TensorProto) -> Hashable:
        if tensor.raw_data:
            return tensor.data_type, *tensor.dims, xxhash.xxh3_128_digest(tensor.raw_data)
        data, digest = self.probe.tensor(tensor), xxhash.xxh3_128()
        for chunk in tensor.string_data or data.chunks():
            digest.update(chunk)
        return tensor.data_type, *tensor.dims, digest.digest()


class Changes:
    """All names are the original's, and `in_result` gives the result's."""

    def __init__(self, original: Probe, result: Probe, *, keeps_names: bool) -> None:
        """With `keeps_names`, a value of the result is the original's of the same name, as our rules see to."""
        self._before, self._after = _Side(original, keeps_names), _Side(result, keeps_names)
        self._keeps_names = keeps_names
        self._pairs = self._paired_by_name()
        self._pair_from_outputs()
        self._kept: set[int] = set()
        self._changed = self._pair_from_inputs()
        self.in_result = {theirs: ours for ours, theirs in reversed(self._pairs.items())}

    @cached_property
    def checkpoints(self) -> list[str]:
        """Values at which a changed part ends, and that have to agree."""
        after, tainted, ends = self._after, set[str](), list[NodeProto]()
        for node in after.nodes:
            sources = tainted.intersection(after.variables(node))
            may_cancel = bool(sources) and (node.op_type in _INVARIANT or len(sources) > 1) and not self._keeps_names
            if id(node) in self._changed or may_cancel:
                ends.append(node)
            if id(node) in self._changed or (sources and node.op_type not in ("Shape", "Size")):
                tainted.update(node.output)
        shown = None if self._keeps_names else self._shown({id(node) for node in ends})
        is_view = {id(node) for node in ends if node.op_type in RESHAPING and node.input[0] in self._pairs}
        names = (name for node in ends if not self._keeps_names or id(node) not in is_view for name in node.output)
        return [self._pairs[name] for name in names if name in self._pairs and (shown is None or name in shown)]

    @cached_property
    def replaced(self) -> set[str]:
        """The results of the original's nodes that have no equal in the result, and of all in their bodies."""
        gone = (node for node in self._before.nodes if id(node) not in self._kept)
        return {name for node in walk(gone) for name in node.output}

    def _shown(self, ends: set[int]) -> set[str]:
        """The values from which a difference goes on to an output, or to where nothing can make up for it."""
        shown = {value.name for value in self._after.probe.proto.graph.output}
        for node in reversed(self._after.nodes):
            if node.op_type in _LINEAR and not (node.op_type == "Cast" and node.attribute[0].i in dtypes.INTEGERS):
                passes = id(node) not in ends and not shown.isdisjoint(node.output)
            else:
                passes = id(node) not in self._changed and node.op_type not in _INVARIANT and "Norm" not in node.op_type
            if passes:
                shown.update(node.input[:1] if node.op_type in ("Expand", *RESHAPING) else read_by(node))
        return shown

    @cached_property
    def altered_constants(self) -> list[str]:
        """The results of nodes that differ only in a table, a bound or a vocabulary, which a run may not touch."""
        return list(self.altered_tables) + [
            before.output[-1]
            for before, after in self._alike
            if self._is_altered(before, after) and before.output[-1] in self.in_result
        ]

    @cached_property
    def altered_tables(self) -> dict[str, float]:
        """The results of lookups whose table differs, each with the `relative_error` of the row that differs most."""
        found = {}
        for after in (node for node in self._after.nodes if node.op_type in _LOOKUPS):
            before = self._before.producers.get(self._pairs.get(after.output[0], ""))
            if before is None or self._before.operator(before) != self._after.operator(after):
                continue
            (ours, steps), (theirs, other_steps) = (
                self._before.stored(before.input[0]),
                self._after.stored(after.input[0]),
            )
            a, b = self._before.constant(ours), self._after.constant(theirs)
            is_alike = steps == other_steps and before.input[1] == self._pairs.get(after.input[1])
            if is_alike and a and b and a.data_type == b.data_type:
                rows = self._differing_rows(ours, theirs)
                if rows is not None and len(rows):
                    worst = self._before.probe.read(a)[rows[:1]], self._after.probe.read(b)[rows[:1]]
                    found[before.output[0]] = relative_error(*worst)
        return found

    def _is_altered(self, before: NodeProto, after: NodeProto) -> bool:
        if before.domain == "ai.onnx.ml" or before.op_type == "TfIdfVectorizer":
            return self._before.operator(before) != self._after.operator(after)
        operands = list(zip(before.input, after.input))[: 1 if before.op_type == "Slice" else None]
        differences = (self._differing_rows(*names) for names in operands if before.op_type in _PARTLY_USED)
        return any(rows is not None and len(rows) for rows in differences)

    def changed_rows(self, tables: Iterable[str]) -> dict[str, Array | None]:
        """For each of these constants that the result lacks: the rows that differ, the worst first, or None for any."""
        replaced = {a: b for before, after in self._alike for a, b in zip(before.input, after.input)}
        found = {}
        for name in (name for name in tables if self._before.constant(name) is not None):
            other = replaced.get(name, name)
            if self._after.constant(other) is None or self._before.operand(name) != self._after.operand(other):
                found[name] = self._differing_rows(name, other)
        return found

    def changed_sides(self) -> Iterator[tuple[str, str, str]]:
        """Each Where that has its old condition and another operand: its name in each model, and which operand."""
        for after in (node for node in self._after.nodes if node.op_type == "Where" and id(node) in self._changed):
            before = self._before.producers.get(self._pairs.get(after.output[0], ""))
            if before is not None and before.op_type == "Where" and before.input[0] == self._pairs.get(after.input[0]):
                for side, ours, theirs in zip(SIDES, before.input[1:], after.input[1:]):
                    if self._before.operand(ours) != (self._pairs.get(theirs) or self._after.operand(theirs)):
                        yield before.output[0], after.output[0], side

    def changed_sides_in(self, before: GraphProto, after: GraphProto) -> Iterator[tuple[str, str, str]]:
        """Bodies have no checkpoints, so here a change anywhere before the operand counts."""
        known = self._before.selections(before)
        for theirs, (condition, operands) in self._after.selections(after).items():
            alike = (name for name, (_, others) in known.items() if others[0] == operands[0])
            ours = theirs if theirs in known else next(alike, None)
            if ours is not None and (known[ours][0] == condition or known[ours][1][0] == operands[0]):
                yield from (
                    (ours, theirs, side) for side, a, b in zip(SIDES, known[ours][1][1:], operands[1:]) if a != b
                )

    def is_same_value(self, name: str) -> bool:
        """Whether the result's is known to be this one of the original, even if no run has shown that."""
        return name in self.in_result and (self._keeps_names or self.in_result[name] not in self._downstream)

    @cached_property
    def _downstream(self) -> set[str]:
        found = set[str]()
        for node in self._after.nodes:
            if id(node) in self._changed or not found.isdisjoint(read_by(node)):
                found.update(node.output)
        return found

    def is_same_body(self, before: GraphProto, after: GraphProto) -> bool:
        return self._before.body(before) == self._after.body(after)

    @cached_property
    def _alike(self) -> list[tuple[NodeProto, NodeProto]]:
        """Changed nodes that are still the same operator on the same variables."""
        changed = (node for node in self._after.nodes if id(node) in self._changed)
        pairs = ((self._before.producers.get(self._pairs.get(node.output[0], "")), node) for node in changed)
        return [
            (before, after)
            for before, after in pairs
            if before is not None
            and (before.op_type, len(before.input)) == (after.op_type, len(after.input))
            and self._before.variables(before) == [self._pairs.get(name) for name in self._after.variables(after)]
        ]

    def _differing_rows(self, before: str, after: str) -> Array | None:
        ours, theirs = self._before.constant(before), self._after.constant(after)
        if ours is None or theirs is None or ours.dims != theirs.dims or not math.prod(ours.dims):
            return None
        if self._before.operand(before) == self._after.operand(after):
            return np.empty(0, int)
        rows = [
            side.probe.read(t).reshape(*t.dims[:1], -1) for side, t in ((self._before, ours), (self._after, theirs))
        ]
        a, b = np.atleast_2d(*rows)
        differing = np.flatnonzero((a != b).any(axis=1))
        if a.dtype.kind != "f":
            return differing
        # Beyond this, any number stands for no bound.
        a, b = (np.nan_to_num(each[differing].astype(float)).clip(-1e30, 1e30) for each in (a, b))
        errors = np.abs(a - b).max(axis=1)
        return differing[np.argsort(-errors, kind="stable")[: np.count_nonzero(errors)]]

    def _paired_by_name(self) -> dict[str, str]:
        before, after = self._before.producers, self._after.producers
        pairs = {value.name: value.name for value in self._after.probe.proto.graph.input}
        pairs |= {name: name for name in after if name in before}
        stems = ((name, without_serial(name)) for name in after if name not in before)  # as in sibling branches
        return pairs | {name: stem for name, stem in stems if len(stem) > 1 and stem in before and stem not in after}

    def _pair_from_outputs(self) -> None:
        taken = set(self._pairs.values())
        waiting = [] if self._keeps_names else [value.name for value in self._after.probe.proto.graph.output]
        seen = set(waiting)
        for name in waiting:
            before, after = self._before.producers.get(self._pairs.get(name, "")), self._after.producers.get(name)
            if before is None or after is None or self._before.operator(before) != self._after.operator(after):
                continue
            ours, theirs = self._after.variables(after), self._before.variables(before)
            if len(ours) == len(theirs) and (len(ours) == 1 or after.op_type == "Concat"):
                for a, b in zip(ours, theirs):
                    if a not in self._pairs and b not in taken:
                        self._pairs[a] = b
                        taken.add(b)
                    if self._pairs.get(a) == b and a not in seen:
                        seen.add(a)
                        waiting.append(a)

    def _pair_from_inputs(self) -> set[int]:
        """Returns the ids of the result's nodes that have no equal in the original."""
        known, changed = defaultdict(list), set()
        for node in self._before.nodes:
            known[_key(self._before, node, map(self._before.operand, node.input))].append(node)
        taken = set(self._pairs.values())
        for node in self._after.nodes:
            operands = (self._pairs.get(name) or self._after.operand(name) for name in node.input)
            equals = known.get(_key(self._after, node, operands), ())
            if (name := self._pairs.get(node.output[0])) is not None:
                equals = [each for each in equals if each.output[0] == name]
            if not equals:
                changed.add(id(node))
            self._kept.update(map(id, equals))
            for ours, theirs in zip(node.output, equals[0].output if equals else ()):
                if ours not in self._pairs and theirs not in taken:
                    self._pairs[ours] = theirs
        return changed


def _key(side: _Side, node: NodeProto, operands: Iterable[Hashable]) -> Hashable:
    return side.operator(node), frozenset(operands) if node.op_type in COMMUTATIVE else tuple(operands)
