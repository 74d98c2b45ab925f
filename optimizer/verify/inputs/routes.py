"""What it takes of the inputs for a run to go down a branch."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Dim, Graph, Model, Node, Value, dtypes
from zoosmith.optimizer.ir.operators import COMPARISONS, RESHAPING
from zoosmith.optimizer.shapes import cannot_run
from zoosmith.optimizer.shapes.constraints import Constraint, constraints_of
from zoosmith.optimizer.verify.branches import BranchKey

_KEEPING_A_FILL = RESHAPING | {"Cast", "Gather", "Identity", "ReduceMax", "ReduceMean", "ReduceMin", "Slice"}
_HOLDS_WHEN = {"Equal": "=", "Greater": ">", "GreaterOrEqual": "=>", "Less": "<", "LessOrEqual": "=<"}
_DEEPEST_CONDITION = 16


class Route(NamedTuple):
    key: BranchKey
    graphs: tuple[Graph, ...]
    """The branch, and all around it."""
    constraints: list[Constraint]
    conditions: list[Constraint]
    """On sizes, for it to be taken."""
    fills: dict[str, Any]
    """Inputs with the number that all their entries are to be, for it to be taken."""
    is_dead: bool = False
    """No run that succeeds takes it."""

    @property
    def needs(self) -> list[Constraint]:
        return [*self.conditions, *self.constraints]


def routes_of(model: Model) -> list[Route]:
    """The first is that of the main graph."""
    return list(_routes(model.graph, Route((), (), [], [], {})))


def _routes(graph: Graph, way_in: Route) -> Iterator[Route]:
    own = (constraint for node in graph.nodes for constraint in constraints_of(node))
    is_dead = way_in.is_dead or (graph.owner is not None and any(map(cannot_run, graph.nodes)))
    route = way_in._replace(constraints=list(dict.fromkeys([*way_in.constraints, *own])), is_dead=is_dead)
    yield (route := route._replace(graphs=(*route.graphs, graph)))
    for node in (node for node in graph.nodes if node.bodies):
        for name, body in ((name, body) for name, body in node.attrs.items() if isinstance(body, Graph)):
            inner = route._replace(key=(*route.key, (node.output.name, name)))
            yield from _routes(body, _steered(inner, node[0], name == "then_branch") if node.op == "If" else inner)


def _steered(route: Route, condition: Value, wanted: bool) -> Route:
    with suppress(NotKnown, ValueError):
        (known,) = condition.entries
        return route._replace(is_dead=route.is_dead or bool(known) != wanted)
    route = route._replace(conditions=list(route.conditions), fills=dict(route.fills))
    with suppress(NotKnown, ValueError):
        _steer(route, condition, wanted, _DEEPEST_CONDITION)
    return route


def _steer(route: Route, test: Value, wanted: bool, depth: int) -> None:
    node = test.producer
    if not depth or test.tensor is not None:
        return
    if node is None:
        route.fills[test.name] = wanted
    elif node.op == "Not":
        _steer(route, node[0], not wanted, depth - 1)
    elif node.op in ("And", "Or"):
        for operand in list(node)[: 2 if wanted == (node.op == "And") else 1]:
            _steer(route, operand, wanted, depth - 1)
    elif node.op in COMPARISONS:
        order = next(each for each in "=><" if (each in _HOLDS_WHEN[node.op]) == wanted)
        _order(route, node, order)
    elif node.op in _KEEPING_A_FILL:
        _steer(route, node[0], wanted, depth - 1)


def _order(route: Route, comparison: Node, order: str) -> None:
    """Make the first operand equal to the second, greater or less."""
    left, right = comparison
    if left.content is not None or right.content is not None:
        (a,), (b,) = _sizes(left), _sizes(right)
        low, high = (a, b) if order == "<" else (b, a)
        route.conditions.append(Constraint(a, "==", b) if order == "=" else Constraint(low + 1, "<=", high))
        return
    if left.tensor is not None:
        left, right, order = right, left, {"<": ">", ">": "<"}.get(order, order)
    number = right.scalar
    while node := left.made_by(*_KEEPING_A_FILL):
        left = node[0]
    if left.producer is None and not isinstance(number, str):
        if order != "=" and comparison.op == "Equal":
            number = number // 2 or number + 1  # such as the other sample rate
        elif order != "=":
            number += (1 if order == ">" else -1) * (1 if right.dtype in dtypes.INTEGERS else abs(number) / 2 or 1)
        route.fills[left.name] = number


def _sizes(value: Value) -> list[Dim]:
    return [int(entry) if isinstance(entry, float) else entry for entry in value.entries]
