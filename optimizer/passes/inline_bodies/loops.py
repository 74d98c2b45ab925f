"""Loops whose number of trips is known."""

import numpy as np

from zoosmith.optimizer.algebra.containers import fits_identity, is_optional
from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.ir.operators import RANDOM
from zoosmith.optimizer.passes.inline_bodies.copying import copy_body, has_sparse_initializers
from zoosmith.optimizer.rewrite import Builder, rule

_MAX_UNROLLED_NODES = 512


@rule("Loop", may_add_nodes=True)
def inline_constant_loop(build: Builder, node: Node) -> list[Value | None] | None:
    """A Loop that runs once is its body. A short one that reads only constants is unrolled, and then folds."""
    trips = _trips(node)
    return _unrolled(build, node, trips) if trips == 1 or _reads_only_constants(node) else None


@rule("Loop", may_add_nodes=True, default=False)
def unroll_loop(build: Builder, node: Node) -> list[Value | None]:
    """A short Loop with a constant number of trips is that many copies of its body."""
    return _unrolled(build, node, _trips(node))


def _trips(loop: Node) -> int:
    """Declines unless every one of them is sure to run."""
    body, condition = loop.bodies[0], loop.input("cond")
    goes_on = body.outputs[0] is body.inputs[1] or body.outputs[0].scalar
    if not goes_on or (condition and not condition.scalar) or loop[0].scalar < 1:
        raise NotKnown("the Loop may end early, or never starts")
    return int(loop[0].scalar)


def _reads_only_constants(loop: Node) -> bool:
    body = loop.bodies[0]
    own = {*body.inputs, *(value for node in body.nodes for value in node.outputs)}
    read = (value for node in (loop, *body.nodes, body.returns) for value in node)
    return all(value.is_fixed or value in own for value in read) and not any(node.bodies for node in body.nodes)


def _unrolled(build: Builder, loop: Node, trips: int) -> list[Value | None]:
    body = loop.bodies[0]
    nodes = list(body.walk())
    if has_sparse_initializers(body):
        raise NotKnown("the body has sparse initializers")
    if trips > 1 and trips * (len(nodes) + len(body.outputs)) > _MAX_UNROLLED_NODES:
        raise NotKnown("the copies would be too many nodes")
    if trips > 1 and any(node.op in RANDOM or "::" in node.op for node in nodes):
        raise NotKnown("an operator may keep state between trips, as a seeded random one does")
    if any(map(is_optional, (*loop, *loop.outputs, *body.inputs, *body.outputs))):
        raise NotKnown("the Loop wraps and unwraps optionals between trips")
    if not all(fits_identity(value, build.opset) for value in body.inputs):
        raise NotKnown("a sequence could not be copied to an output at this opset")
    counter, condition = body.inputs[:2]
    counter_shape, condition_shape = counter.static_shape, condition.static_shape
    carried, rows = loop.inputs[2:], []
    for trip in range(trips):
        state = build.constant(np.full(counter_shape, trip, np.int64)), build.constant(np.ones(condition_shape, bool))
        _, *results = copy_body(build, body, dict(zip(body.inputs, (*state, *carried))))
        carried, row = results[: len(carried)], results[len(carried) :]
        rows.append([build.Unsqueeze(value, axes=[0]) for value in row])
    # A replacement inherits the Loop's unknown sizes. Removing these Identities brings back the copies' own.
    return [*map(build.Identity, carried), *(build.Concat(*column, axis=0) for column in zip(*rows))]
