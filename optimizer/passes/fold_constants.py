"""Compute now what does not depend on the model's inputs."""

from contextlib import suppress

import numpy as np

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.evaluate.cones import cone_of, evaluate_cone, freed_bytes, output_bytes
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.rewrite import Builder, rule

EXACT = True

_SLACK_BYTES = 512  # about what a few nodes and their names take in the file


@rule(when=lambda node: node.output.is_fixed)
def fold_constant(build: Builder, node: Node) -> list[Value | None] | None:
    """A node that is computed from constants is a constant, unless storing it would inflate the model.

    A small result still folds if it is computed from an intermediate that is too large to store.
    """
    cone = cone_of(node)
    max_bytes = freed_bytes(cone) + _SLACK_BYTES
    if node.op != "Constant":
        with suppress(NotKnown):  # some sizes, such as NonZero's, are only known by computing
            if output_bytes(node) > max_bytes:
                return None
    results = [tensor if value.uses else None for value, tensor in zip(node.outputs, evaluate_cone(cone))]
    if node.op != "Constant" and sum(tensor.nbytes for tensor in results if tensor) > max_bytes:
        return None
    return [build.constant(tensor) if tensor else None for tensor in results]


@rule(when=lambda node: node.output.content is not None)
def fold_known_sizes(build: Builder, node: Node) -> Value | None:
    """Arithmetic on shapes is a constant wherever the dimensions in it are static, or cancel."""
    output = node.output
    if not all(isinstance(entry, int) for entry in output.entries):
        return None
    return build.constant(np.reshape(output.entries, output.static_shape), output.dtype)  # type: ignore[arg-type]
