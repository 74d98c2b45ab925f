"""The splits and leaves of tree ensembles."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from zoosmith.optimizer.ir import Node, Tensor

TREES = frozenset(f"ai.onnx.ml::TreeEnsemble{kind}" for kind in ("", "Classifier", "Regressor"))

Box = tuple[tuple[int, float, float], ...]
"""Features, each with the bounds between which a row has to lie."""


class Leaf(NamedTuple):
    tree: int
    box: Box
    modes: tuple[str, ...]
    votes: tuple[tuple[int, float], ...]


def splits_of(ensemble: Node) -> dict[int, set[float]]:
    """By feature, its thresholds."""
    splits = defaultdict(set)
    thresholds = _listed(ensemble, "nodes_values") or _listed(ensemble, "nodes_splits")
    for feature, threshold, mode in zip(
        _listed(ensemble, "nodes_featureids"), thresholds, _listed(ensemble, "nodes_modes")
    ):
        if mode != "LEAF":
            splits[feature].add(threshold)
    return splits


def leaves_of(ensemble: Node) -> Iterator[Leaf]:
    """Of a classifier or a regressor."""
    names = ("treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids")
    nodes = {(tree, id): rest for tree, id, *rest in zip(*(_listed(ensemble, f"nodes_{name}") for name in names))}
    kind, votes = "class" if ensemble.op.endswith("Classifier") else "target", defaultdict(list)
    for tree, id, *vote in zip(*(_listed(ensemble, f"{kind}_{n}") for n in ("treeids", "nodeids", "ids", "weights"))):
        votes[tree, id].append(tuple(vote))
    roots = dict(reversed(list(nodes)))
    waiting = [(tree, id, dict[int, tuple[float, float]](), tuple[str, ...]()) for tree, id in roots.items()]
    while waiting:
        tree, id, bounds, modes = waiting.pop()
        if (tree, id) not in nodes:  # a damaged tree may lead to a node twice
            continue
        mode, feature, threshold, if_true, if_false = nodes.pop((tree, id))
        if mode == "LEAF":
            yield Leaf(tree, tuple((f, *bounds[f]) for f in sorted(bounds)), modes, tuple(votes[tree, id]))
            continue
        low, high = bounds.get(feature, (-math.inf, math.inf))
        below, above, exact = (low, min(high, threshold)), (max(low, threshold), high), (threshold, threshold)
        sides = {"BRANCH_GT": (above, below), "BRANCH_GTE": (above, below), "BRANCH_EQ": (exact, (low, high))}
        for child, side in zip((if_true, if_false), sides.get(mode, (below, above))):
            waiting.append((tree, child, bounds | {feature: side}, (*modes, mode)))


def _listed(ensemble: Node, name: str) -> list[Any]:
    listed = ensemble.attrs.get(name) or ensemble.attrs.get(f"{name}_as_tensor")
    return listed.array().tolist() if isinstance(listed, Tensor) else list(listed) if isinstance(listed, tuple) else []
