"""A model between two passes, as a small blob: its graph, facts and provenance, with references to its weights.

A pass gives the same result on a restored model as on the live one, so equal snapshots have equal futures.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from onnx import ModelProto, TensorProto, TypeProto

from zoosmith.optimizer.files.decode import decode
from zoosmith.optimizer.files.encode import embed, encode
from zoosmith.optimizer.files.skeleton import refer
from zoosmith.optimizer.files.streaming import stream_pieces
from zoosmith.optimizer.ir import Dim, Model, Tensor, Value
from zoosmith.optimizer.ir.dims import Atom, Expr
from zoosmith.optimizer.ir.provenance import Provenance, Rewrite, SourceNode
from zoosmith.optimizer.ir.tensor import Chunk, StoredTensor


class Blobs(Protocol):
    """Files named by their content."""

    def put(self, chunks: Iterable[Chunk]) -> str:
        """Store the bytes and return their digest."""

    def path(self, digest: str) -> Path:
        """A local file that holds the blob and has the digest for its name."""


def store(model: Model, blobs: Blobs) -> str:
    """The model must have been loaded from blobs. Weights that passes have computed become one more."""
    _store_computed_weights(model, blobs)

    def place(tensor: Tensor, proto: TensorProto) -> None:
        if isinstance(tensor, StoredTensor):
            refer(proto, tensor.file.name, tensor.offset, tensor.nbytes)
        else:
            embed(tensor, proto)

    table = _DimTable()
    state = {
        "serial": model.serial,
        "has_external_data": model.has_external_data,
        "output_names": model.output_names,
        "nodes": [(node.id, node.is_stale) for graph in model.graphs() for node in (*graph.nodes, graph.returns)],
        "values": [_facts(value, table) for value in _computed_values(model)],
        "dims": table.rows,
        "originals": model.provenance.originals,
        "rewrites": model.provenance.rewrites,
        "ir_version": model.provenance.ir_version,
        "rewritten_types": sorted(model.provenance.rewritten_types),
        "runtime": model.runtime,
    }
    header = json.dumps(state, separators=(",", ":")).encode()
    return blobs.put([header, b"\n", encode(model, place).SerializeToString(deterministic=True)])


def restore(digest: str, blobs: Blobs) -> Model:
    header, _, message = blobs.path(digest).read_bytes().partition(b"\n")
    state = json.loads(header)
    model = decode(ModelProto.FromString(message), blobs.path)
    nodes = (node for graph in model.graphs() for node in (*graph.nodes, graph.returns))
    for node, (node_id, is_stale) in zip(nodes, state["nodes"], strict=True):
        node.id, node.is_stale = node_id, is_stale
    exprs = _DimTable.read(state["dims"])
    for value, facts in zip(_computed_values(model), state["values"], strict=True):
        _restore_facts(value, facts, exprs)
    model.serial = state["serial"]
    model.has_external_data = state["has_external_data"]
    model.output_names = state["output_names"]
    model.provenance = Provenance(
        [SourceNode(*row) for row in state["originals"]],
        [Rewrite(*row) for row in state["rewrites"]],
        state["ir_version"],
        {(op, tuple(dtypes)) for op, dtypes in state["rewritten_types"]},
    )
    model.runtime = state["runtime"]
    model.pool_constants()
    model.is_prepared = True
    model.settle()
    return model


def _store_computed_weights(model: Model, blobs: Blobs) -> None:
    computed = [v for v in model.constants() if v.data.is_large and v.data.header is None]
    computed = [value for value in computed if not isinstance(value.data, StoredTensor)]
    if computed:
        file, offset = blobs.path(blobs.put(stream_pieces([value.data for value in computed]))), 0
        for value in computed:
            value.tensor = StoredTensor(value.dtype, value.data.shape, None, file, offset)
            offset += value.tensor.nbytes


def _computed_values(model: Model) -> Iterator[Value]:
    for graph in model.graph.graphs():
        yield from graph.inputs
        for node in graph.nodes:
            yield from node.outputs


class _DimTable:
    """Each expression and atom once, after those that it is made of. An expression is written as [row]."""

    def __init__(self) -> None:
        self.rows: list[Any] = []
        self._indices: dict[Expr | Atom, int] = {}

    def write(self, dims: Iterable[Dim | None]) -> list[Any]:
        return [[self._index(dim)] if isinstance(dim, Expr) else dim for dim in dims]

    def _index(self, item: Expr | Atom) -> int:
        if item not in self._indices:
            if isinstance(item, Expr):
                row: Any = [([self._index(atom) for atom in monomial], factor) for monomial, factor in item.terms]
            else:
                row = {"text": str(item), "kind": item.kind, "args": self.write(item.args)}
            self._indices[item] = len(self.rows)
            self.rows.append(row)
        return self._indices[item]

    @staticmethod
    def read(rows: list[Any]) -> list[Any]:
        items: list[Any] = []
        for row in rows:
            if isinstance(row, dict):
                items.append(Atom.make(row["text"], row["kind"], _dims(row["args"], items)))
            else:
                items.append(Expr(tuple((tuple(items[i] for i in monomial), factor) for monomial, factor in row)))
        return items


def _dims(written: list[Any], items: list[Any]) -> tuple[Any, ...]:
    return tuple(items[dim[0]] if isinstance(dim, list) else dim for dim in written)


def _facts(value: Value, table: _DimTable) -> list[Any]:
    return [
        value.dtype,
        value.is_fixed,
        None if value.dims is None else table.write(value.dims),
        None if value.content is None else table.write(value.content.ravel().tolist()),
        None if value.container is None else value.container.SerializeToString().hex(),
    ]


def _restore_facts(value: Value, facts: list[Any], items: list[Any]) -> None:
    value.dtype, value.is_fixed, shape, content, container = facts
    if shape is not None:
        value.dims = _dims(shape, items)
    if content is not None:
        value.content = np.array(_dims(content, items), object).reshape(value.static_shape)
    if container is not None:
        value.container = TypeProto.FromString(bytes.fromhex(container))
