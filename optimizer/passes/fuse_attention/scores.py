"""softmax(q kᵀ * scale + mask) v, whatever the order of its steps."""

import math
from typing import NamedTuple

import numpy as np

from zoosmith.optimizer.algebra.affine import as_affine
from zoosmith.optimizer.algebra.broadcasting import uniform_entry
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.ir.dtypes import FLOAT, FLOAT16
from zoosmith.optimizer.ir.settings import einsum_terms
from zoosmith.optimizer.passes.fuse_attention.masks import covers, is_causal, lowest_entry, masks_out
from zoosmith.optimizer.rewrite import Builder, op, rule, variables

logits, value = variables("logits value")

_LOWEST = float(np.finfo(np.float32).min)
_JUST_BELOW_ONE = float(np.nextafter(np.float32(1), np.float32(0)))
_MAX_STEPS = 6

_WEIGHTS = op.Softmax(logits).named("softmax")
_GUARDED = op.Where(op.IsNaN(_WEIGHTS), 0, _WEIGHTS)  # how PyTorch zeroes fully masked rows
_HALF_WEIGHTS = (_WEIGHTS | _GUARDED | op.Cast(_WEIGHTS)).exclusive("weights")


class Fill(NamedTuple):
    """Scores are replaced by a large negative constant, except where the condition is `keeps_when`."""

    condition: Value
    keeps_when: bool
    constant: Value


class Scores(NamedTuple):
    product: Node
    scale: float
    biases: list[Value]
    fills: list[Fill]


def _scores(logits: Value) -> Scores:
    """Walk up from the input of a Softmax to the product of queries and keys."""
    scale, biases, fills = 1.0, list[Value](), list[Fill]()
    for _ in range(_MAX_STEPS):
        node = logits.made_by("Add", "Div", "MatMul", "Mul", "Where")
        if node is None or logits.sole_reader is None:
            break
        if node.op == "MatMul":
            return Scores(node, scale, biases, fills)
        if node.op in ("Div", "Mul"):
            logits, factor = _unscaled_once(node)
            scale *= factor
        elif scale != 1:
            break  # the mask would have to be scaled too
        elif node.op == "Add":
            logits, bias = sorted(node, key=_is_product, reverse=True)
            biases.append(bias)
        else:
            keeps_when = _is_product(node[1])
            logits, constant = (node[1], node[2]) if keeps_when else (node[2], node[1])
            if not masks_out(constant):
                break
            fills.append(Fill(node[0], keeps_when, constant))
        if not logits.dims or logits.dims[:-1] != node.output.shape[:-1] or logits.rank != node.output.rank:
            break  # the last axis (keys) is checked later, against the values
    raise NotKnown("the scores are not a product of queries and keys")


def _is_product(value: Value, steps: int = _MAX_STEPS) -> bool:
    node = value.made_by("Add", "Div", "MatMul", "Mul", "Where")
    return bool(node and steps and (node.op == "MatMul" or any(_is_product(inner, steps - 1) for inner in node)))


def _unscaled_once(node: Node) -> tuple[Value, float]:
    x, affine = as_affine(node)
    if affine.scale.size > 1 or affine.scale.item() <= 0:
        raise NotKnown("the scale is not one positive number")
    return x, affine.scale.item()


def _unscaled(value: Value) -> tuple[Value, float]:
    node = value.made_by("Div", "Mul")
    try:
        return _unscaled_once(node) if node else (value, 1.0)
    except NotKnown:
        return value, 1.0


@rule("Einsum", since_opset=23, dtypes={FLOAT}, may_add_nodes=True)
def spell_einsum_as_product(build: Builder, node: Node) -> Value | None:
    """The two Einsums of an attention are MatMuls, the first with its keys transposed."""
    terms, result = einsum_terms(node)
    if len(terms) != 2 or len(result) < 3 or any(len({*term}) != len(result) for term in (*terms, result)):
        return None
    (first, second), inner = terms, terms[0][-1]
    if first[:-1] != result[:-1] or second[:-2] != result[:-2] or inner in result or len(first) != len(result):
        return None
    if second[-2:] == inner + result[-1] and node[0].shape[-1] == node[1].shape[-2]:
        return build.MatMul(*node)
    if second[-2:] == result[-1] + inner and node[0].shape[-1] == node[1].shape[-1] and _feeds_softmax(node.output):
        return build.MatMul(node[0], _last_two_swapped(build, node[1]))
    return None


def _feeds_softmax(value: Value, steps: int = _MAX_STEPS) -> bool:
    reader = value.sole_reader
    return bool(
        reader and reader.outputs and steps and (reader.op == "Softmax" or _feeds_softmax(reader.output, steps - 1))
    )


def _last_two_swapped(build: Builder, x: Value) -> Value:
    return build.Transpose(x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


@rule(_GUARDED, dtypes={FLOAT}, exact=True)
def remove_nan_guard(softmax: Node, logits: Value) -> Value | None:
    """Softmax only makes NaN of a row that is -inf throughout, which finite products under a finite mask never are."""
    _, _, biases, fills = _scores(logits)
    bounds = [*map(lowest_entry, biases), *(uniform_entry(fill.constant) for fill in fills)]
    is_finite = sum(-math.inf if bound is None else bound for bound in bounds) >= _LOWEST
    return softmax.output if is_finite or (len(biases) == 1 and not fills and is_causal(biases[0])) else None


@rule(op.MatMul((_WEIGHTS | _GUARDED).exclusive("weights"), value), since_opset=23, dtypes={FLOAT}, may_add_nodes=True)
def fuse_attention_scores(build: Builder, weights: Node, softmax: Node, logits: Value, value: Value) -> Value | None:
    """softmax(q kᵀ * scale + mask) v is Attention."""
    return _attention(build, weights, softmax, logits, value)


@rule(op.MatMul(_HALF_WEIGHTS, value), since_opset=23, dtypes={FLOAT16}, may_add_nodes=True, default=False)
def fuse_half_attention(build: Builder, weights: Node, softmax: Node, logits: Value, value: Value) -> Value | None:
    """An attention in float16 is an Attention in float32, in which ONNX Runtime computes its steps on a CPU anyway.

    The float16 kernel would round the scores, and is up to 200 times slower in release 1.23.
    """
    if weights.op == "Cast":
        widening = logits.made_by("Cast")
        if widening is None or widening[0].dtype != FLOAT16 or logits.dtype != FLOAT or logits.sole_reader is None:
            return None
        logits = widening[0]
    fused = _attention(build, weights, softmax, logits, value)
    return fused and build.Cast(fused, to=FLOAT16)


def _attention(build: Builder, weights: Node, softmax: Node, logits: Value, value: Value) -> Value | None:
    is_guarded, rank = weights.op == "Where", logits.rank
    if rank not in (3, 4) or logits.axis(softmax.get("axis")) != rank - 1 or len(softmax.output.uses) > 1 + is_guarded:
        return None
    product, scale, biases, fills = _scores(logits)
    (query, query_scale), (keys, key_scale) = map(_unscaled, product)
    if not query.rank == keys.rank == value.rank == rank or not _has_same_heads(query, keys, value):
        return None
    if keys.shape[-1] != value.shape[-2] and logits.dims != product.output.dims:
        return None
    if rank == 3 and not isinstance(value.shape[-1], int):
        return None  # ONNX would infer a width of 0

    logits, masks = product.output, biases + [_additive(build, fill) for fill in fills]
    is_just_causal = len(masks) == 1 and is_causal(masks[0]) and covers(masks[0], logits)
    masks = [_single(build, mask) for mask in masks]
    mask = None if is_just_causal else _combined(build, masks, logits, query, keys, is_guarded)
    heads = 1 if rank == 3 else None
    return build.Attention(
        *(_single(build, operand) for operand in (query, _last_two_swapped(build, keys), value)),
        mask,
        scale=scale * query_scale * key_scale,
        is_causal=is_just_causal or None,
        q_num_heads=heads,
        kv_num_heads=heads,
    )


def _single(build: Builder, x: Value) -> Value:
    return build.Cast(x, to=FLOAT) if x.dtype == FLOAT16 else x


def _has_same_heads(query: Value, keys: Value, value: Value) -> bool:
    """One batch for all. Keys and values have the queries' heads, or a single one."""
    leading = keys.shape[:-2]
    return leading == value.shape[:-2] and leading in (query.shape[:-2], (query.shape[0], 1))


def _additive(build: Builder, fill: Fill) -> Value:
    sides = (0.0, fill.constant) if fill.keeps_when else (fill.constant, 0.0)
    return build.Where(fill.condition, *sides)


def _combined(
    build: Builder, masks: list[Value], logits: Value, query: Value, keys: Value, is_guarded: bool
) -> Value | None:
    """Merge the masks into one, for which Attention gives the same result as the Softmax did."""
    if not masks:
        return None
    mask, *others = masks
    if others and not all(lowest_entry(m) is not None and abs(lowest_entry(m) or 0) < 1e30 for m in others):
        raise NotKnown("two masks could add up to -inf")
    for other in others:
        mask = build.Add(mask, other)
    lowest = lowest_entry(mask)
    if lowest == -math.inf and not is_guarded:
        raise NotKnown("a wholly masked row was NaN, and would be 0")
    if lowest is None and not is_guarded:
        peak = build.ReduceMax(mask, axes=[-1] if mask.rank else None)
        mask = build.Add(mask, build.Mul(peak, 0.0))  # keeps the NaN of a fully masked row
    if lowest is None or lowest <= _LOWEST:
        # ONNX Runtime treats the lowest float as -inf and zeroes such a row, but Softmax weighs all keys alike.
        mask = build.Mul(mask, _JUST_BELOW_ONE)
    if mask.shape[-2:] != logits.shape[-2:]:  # ONNX Runtime does not broadcast a mask along these two axes
        lengths = build.Shape(keys, start=-1)
        if mask.shape[-2:-1] != logits.shape[-2:-1]:
            lengths = build.Concat(build.Shape(query, start=-2, end=-1), lengths, axis=0)
        mask = build.Expand(mask, lengths)
    return build.Unsqueeze(mask, axes=[1]) if logits.rank == mask.rank == 3 else mask
