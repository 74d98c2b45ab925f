"""Value numbering by symbolic content: vectors of the same dimensions are equal, however they were computed."""

from collections import ChainMap
from collections.abc import Hashable, MutableMapping
from itertools import groupby
from typing import Any

import numpy as np

from zoosmith.optimizer.algebra.bert import is_position_count
from zoosmith.optimizer.evaluate.kernels import MOVING
from zoosmith.optimizer.ir import Dim, Graph, Node, Value, dtypes
from zoosmith.optimizer.rewrite import Builder, Rewriter, sweep

_DATA_MOVEMENT = {*MOVING, "Cast", "Shape", "Where"}
_ENOUGH_FREED = 16


@sweep(needs=["Shape", "Size"])
def read_dimensions_at_their_source(rewriter: Rewriter) -> None:
    """Each dimension is read once, from the first value that has it.

    That is mostly a model input, so the tensors in between lose their Shape readers and are free to be fused.
    """
    _Numbering(rewriter).visit(rewriter.model.graph)


class _Numbering:
    def __init__(self, rewriter: Rewriter) -> None:
        self.rewriter = rewriter
        self.sources: dict[Dim, Value] = {}
        self.computed = ChainMap[Hashable, Value]()
        """One map for each enclosing graph, since a body may compute again what is known outside it."""

    def visit(self, graph: Graph) -> None:
        known, self.computed = len(self.sources), self.computed.new_child()
        for value in graph.inputs:
            self._note_dimensions(value)
        for node in list(graph.nodes):
            for body in node.bodies if node.is_live else ():
                self.visit(body)
            for value in node.outputs if node.is_live else ():
                if value.content is None:
                    self._note_dimensions(value)
                elif value.uses and None not in value.partial_entries:
                    self._simplify(node, value)
        _forget_since(self.sources, known)  # values of this graph are not visible outside it
        self.computed = self.computed.parents

    def _note_dimensions(self, value: Value) -> None:
        for dim in value.dims or ():
            if not isinstance(dim, int):
                self.sources.setdefault(dim, value)

    def _simplify(self, node: Node, value: Value) -> None:
        key = _key(value.dtype, value.static_shape, value.entries)
        if is_position_count(node):
            self.computed[key] = value
            return
        if (earlier := self._look_up(key)) is not None:
            self.rewriter.replace(node, earlier)
            return
        known = len(self.computed.maps[0])
        can_rebuild = value.dtype == dtypes.INT64 and value.rank <= 1 and any(map(self._source, value.entries))
        if not can_rebuild or not self.rewriter.rewrite(node, lambda build: self._rebuild(build, node)):
            _forget_since(self.computed.maps[0], known)
            self.computed[key] = value

    def _look_up(self, key: Hashable) -> Value | None:
        value = self.computed.get(key)
        return value if value is not None and _is_live(value) else None

    def _source(self, dim: Dim) -> Value | None:
        value = self.sources.get(dim)
        return value if value is not None and _is_live(value) else None

    def _rebuild(self, build: Builder, node: Node) -> Value | None:
        """The same entries from their sources, if that takes fewer nodes, or as many and is more direct."""
        entries, shape = node.output.entries, node.output.static_shape
        if not all(isinstance(entry, int) or self._source(entry) for entry in entries):
            return None
        source = next(filter(None, map(self._source, entries)))
        if all(entry in source.shape for entry in entries):
            result = self._read(build, source, entries, shape)
            # The source's shape may have been read already from another value that has it.
            is_direct = _reads(node, source) or any(made.op == node.op and made[0] is node[0] for made in build.made)
        else:
            runs = [(source, list(run)) for source, run in groupby(entries, self._source)]
            parts = (self._read(build, source, run, (len(run),)) if source else run for source, run in runs)
            result, is_direct = build.Concat(*parts, axis=0), node.op == "Concat"
            self.computed[_key(dtypes.INT64, shape, entries)] = result
        # The whole shape of a model input will be reused, so it does not count toward this cost.
        is_reusable = any(made.op == "Shape" and not made.attrs and not made[0].producer for made in build.made)
        cost, freed = len(build.made) - (is_reusable and node.op != "Shape"), _freed(node)
        is_better = len(build.made) < freed or (cost <= freed and not is_direct and node.op in _DATA_MOVEMENT)
        return result if is_better else None

    def _read(self, build: Builder, source: Value, entries: list[Dim], shape: tuple[int, ...]) -> Value:
        key = _key(dtypes.INT64, shape, entries)
        if (result := self._look_up(key)) is not None:
            return result
        whole, count = list(source.shape), len(entries)
        start = next((start for start in range(len(whole)) if whole[start : start + count] == entries), None)
        if shape and start is not None and (build.opset >= 15 or count == len(whole)):
            result = build.Shape(source, start=start or None, end=start + count if start + count < len(whole) else None)
        else:
            indices = np.reshape([whole.index(entry) for entry in entries], shape).astype(np.int64)
            result = build.Gather(self._read(build, source, whole, (len(whole),)), indices)
        self.computed[key] = result
        return result


def _forget_since(table: MutableMapping[Any, Value], size: int) -> None:
    while len(table) > size:
        table.popitem()


def _key(dtype: int, shape: tuple[int, ...], entries: list[Dim]) -> Hashable:
    return dtype, shape, *entries


def _is_live(value: Value) -> bool:
    return value.producer is None or value.producer.is_live


def _reads(node: Node, source: Value) -> bool:
    reader = node[0].producer if node.op in ("Gather", "Slice") else node
    return reader is not None and reader.op == "Shape" and reader[0] is source


def _freed(root: Node) -> int:
    """How many nodes of shape arithmetic are removed with this one."""
    dead = [root]
    for node in dead:
        inputs = (value for value in dict.fromkeys(node) if value.content is not None and value.sole_reader)
        dead += [value.producer for value in inputs if value.producer]
        if len(dead) > _ENOUGH_FREED:
            break
    return len(dead)
