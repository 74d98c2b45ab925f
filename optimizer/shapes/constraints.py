"""What a node asks of the sizes of its inputs. Proofs rely on the strict constraints, and verification meets all."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import combinations
from typing import Literal, NamedTuple

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Dim, Node, Shape, dims
from zoosmith.optimizer.ir.operators import BROADCASTING
from zoosmith.optimizer.ir.settings import Window, axes_of
from zoosmith.optimizer.shapes.facts import MALFORMED


class Constraint(NamedTuple):
    left: Dim
    relation: Literal["==", "<=", "broadcasts with", "divides"]
    right: Dim
    is_strict: bool = True
    """Whether ONNX Runtime fails in every run that breaks it, even on empty tensors."""


Constraints = Iterator[Constraint]

_RULES: dict[str, Callable[[Node], Constraints]] = {}


def constraints_of(node: Node) -> list[Constraint]:
    """As far as shapes are known. Those between two numbers are left out."""
    found = []
    if rule := _RULES.get(node.op):
        with suppress(NotKnown, *MALFORMED):
            for each in rule(node):
                if each.left != each.right and not (isinstance(each.left, int) and isinstance(each.right, int)):
                    found.append(each)
    return found


def _of(*ops: str) -> Callable[[Callable[[Node], Constraints]], None]:
    return lambda rule: _RULES.update(dict.fromkeys(ops, rule))


def _broadcasting(*shapes: Shape) -> Constraints:
    for a, b in combinations(shapes, 2):
        if a != b:
            pairs = zip(reversed(a), reversed(b))
            yield from (Constraint(p, "broadcasts with", q) for p, q in pairs if p != 1 and q != 1)


@_of(*BROADCASTING, "PRelu")
def _elementwise(node: Node) -> Constraints:
    return _broadcasting(*(value.dims for value in node if value.dims))


@_of("Expand")
def _expand(node: Node) -> Constraints:
    return _broadcasting(node[0].shape, tuple(1 if size is None else size for size in node[1].partial_entries))


@_of("MatMul", "MatMulInteger")
def _mat_mul(node: Node) -> Constraints:
    a, b = node[0].shape, node[1].shape
    yield Constraint(a[-1], "==", b[-2 if len(b) > 1 else -1])
    yield from _broadcasting(a[:-2], b[:-2])


@_of("Gemm")
def _gemm(node: Node) -> Constraints:
    yield Constraint(node[0].shape[0 if node.get("transA") else 1], "==", node[1].shape[1 if node.get("transB") else 0])
    yield from _broadcasting(node.output.shape, node[2].shape)


@_of("Concat")
def _concat(node: Node) -> Constraints:
    axis, (first, *others) = node.output.axis(node.get("axis")), (value.shape for value in node)
    for other in others:
        is_filled = all(map(dims.is_positive, first + other))
        yield from (Constraint(a, "==", b, is_filled) for at, (a, b) in enumerate(zip(first, other)) if at != axis)


@_of("Split")
def _split(node: Node) -> Constraints:
    axis = node[0].axis(node.get("axis"))
    yield Constraint(node[0].shape[axis], "==", sum(part.shape[axis] for part in node.outputs))


@_of("Squeeze")
def _squeeze(node: Node) -> Constraints:
    yield from (Constraint(node[0].shape[axis], "==", 1) for axis in axes_of(node, node[0].rank))


@_of("Reshape")
def _reshape(node: Node) -> Constraints:
    target, shape, total = node[1].partial_entries, node.output.shape, dims.product(node[0].shape)
    copies = not node.get("allowzero")
    if -1 in target:
        given = dims.product(size for size, entry in zip(shape, target) if entry != -1)
        yield Constraint(given, "divides", total, copies)
        yield Constraint(1, "<=", given, copies)
    else:
        yield Constraint(total, "==", dims.product(shape))
    yield from (Constraint(1, "<=", size, copies) for size in shape[node[0].rank :] if size in target)


@_of("AveragePool", "Conv", "ConvInteger", "LpPool", "MaxPool")
def _window(node: Node) -> Constraints:
    window = Window.of(node)
    if node.op.startswith("Conv"):
        yield Constraint(node[0].shape[1], "==", node[1].shape[1] * node.get("group"))
    for axis, size in enumerate(node[0].shape[2:] if window.pads else ()):
        padding = sum((window.pads or ())[axis :: len(window.kernel)])
        yield Constraint(window.reach(axis), "<=", size + padding, is_strict=False)


@_of("Gather")
def _gather(node: Node) -> Constraints:
    size = node[0].shape[node[0].axis(node.get("axis"))]
    if not isinstance(size, int) and node[1].tensor and not node[1].tensor.is_large:
        indices = node[1].array
        yield Constraint(int(max(indices.max() + 1, -indices.min())), "<=", size, is_strict=False)
    elif (count := node[1].made_by("Range")) and (end := count[1].partial_entries[0]) is not None:
        yield Constraint(end, "<=", size, is_strict=False)


@_of("TopK")
def _top_k(node: Node) -> Constraints:
    axis = node[0].axis(node.get("axis"))
    yield Constraint(node.output.shape[axis], "<=", node[0].shape[axis], is_strict=False)


@_of("GRU", "LSTM", "RNN")
def _recurrence(node: Node) -> Constraints:
    yield Constraint(node[0].shape[2], "==", node[1].shape[2], is_strict=False)
    if not node.get("layout") and (state := node.input("initial_h")):
        yield Constraint(node[0].shape[1], "==", state.shape[1], is_strict=False)


@_of("Attention")
def _attention(node: Node) -> Constraints:
    query, key, value = (node[index].shape for index in range(3))
    pairs = [(query[0], key[0]), (query[0], value[0]), (key[-2], value[-2])]
    if mask := node.input("attn_mask"):
        past = node.input("past_key")
        pairs.append((mask.shape[-1], key[-2] + (past.shape[-2] if past else 0)))
    yield from (Constraint(a, "==", b, is_strict=False) for a, b in pairs)
