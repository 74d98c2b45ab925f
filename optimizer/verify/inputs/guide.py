"""All that the graphs say of the inputs to try."""

from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Model, Value, dims, dtypes
from zoosmith.optimizer.ir.graph import RETURN
from zoosmith.optimizer.ir.operators import RESHAPING
from zoosmith.optimizer.ir.settings import Window
from zoosmith.optimizer.shapes.constraints import Constraint
from zoosmith.optimizer.shapes.facts import MALFORMED
from zoosmith.optimizer.shapes.inputs import Pins, tied_axes
from zoosmith.optimizer.verify.inputs.analysis import analyze
from zoosmith.optimizer.verify.inputs.cost import Cost
from zoosmith.optimizer.verify.inputs.hints import Hints
from zoosmith.optimizer.verify.inputs.risk import is_risky, values_from_data
from zoosmith.optimizer.verify.inputs.routes import Route, routes_of
from zoosmith.optimizer.verify.inputs.sizes import Dimensions, Wanted, variables_of
from zoosmith.optimizer.verify.interface import inputs_of
from zoosmith.optimizer.verify.probe import Probe

_MOST_SWITCH_SETTINGS = 4
_NOT_ROUNDING = RESHAPING | {"Cast", "Identity", "Transpose", RETURN}


class Guide:
    def __init__(
        self, original: Probe, result: Probe | None, pinned: Pins, equal: Collection[str], wanted: Wanted
    ) -> None:
        """A `result` is consulted too, as a threshold or a branch of its own tells where it may go wrong."""
        self.inputs = inputs_of(original.proto, pinned, equal)
        required = [each for each in self.inputs if not each.has_default]
        variables = variables_of(required, tied_axes(original.proto.graph.input, equal), wanted)
        self.models: list[Model] = [analyze(probe, pinned, equal, variables) for probe in (original, result) if probe]
        self.model = self.models[0]
        self.dimensions = Dimensions(required, variables, self.model, wanted)
        self.cost = Cost(self.model, self.dimensions.solver)
        self.hints = Hints(self.models)
        self.routes = self._routes_of(self.model)
        self.values = {value.name: value for node in self.model.order for value in node.outputs}
        self.values |= {value.name: value for value in self.model.graph.inputs}

    @cached_property
    def from_data(self) -> set[Value]:
        return {value for model in self.models for value in values_from_data(model.graph)}

    @property
    def is_risky(self) -> bool:
        """Whether a run may crash or grow in ways that the sizes of its inputs do not foretell."""
        return any(is_risky(node, self.from_data) for model in self.models for node in model.order)

    def _routes_of(self, model: Model) -> list[Route]:
        return [
            each._replace(constraints=self.dimensions.with_conventions(each.constraints)) for each in routes_of(model)
        ]

    @property
    def routes_of_result(self) -> list[Route]:
        main = self.routes[0].constraints
        return [each._replace(constraints=main) for model in self.models[1:] for each in routes_of(model) if each.key]

    @cached_property
    def modes(self) -> list[Route]:
        """A route for each setting of the switches among the inputs, such as a decoder's with and without a cache."""
        switches = {each.name for each in self.inputs if each.dims is not None and set(each.dims) <= {1}}
        found: dict[str, Route] = {}
        for route in self.routes:
            if route.fills and route.fills.keys() <= switches and not route.conditions and not route.is_dead:
                found.setdefault(str(sorted(route.fills.items())), route)
        return list(found.values())[:_MOST_SWITCH_SETTINGS] or self.routes[:1]

    def limits(self, route: Route) -> list[Constraint]:
        """Each says that a length reaches the last row of a table of positions, or goes past where it is cut off."""
        shapes = {dim for value in self.values.values() for dim in value.dims or () if not isinstance(dim, int)}
        with suppress(NotKnown):
            capped = (node.output for node in self.model.order if node.op == "Min" and node.output.content is not None)
            shapes |= {dim for value in capped for dim in value.entries if not isinstance(dim, int | float)}
        cuts = (dims.operands(dim, "min") for dim in sorted(shapes, key=repr))
        pairs = [pair for cut in cuts for pair in (cut, cut[::-1]) if pair]
        beyond = [(length, rows + 1) for length, rows in pairs if isinstance(rows, int) and rows > 1]
        pairs += [(each.left, each.right) for each in route.constraints if each.relation == "<="]
        found = (
            Constraint(length, "==", rows) for length, rows in pairs + beyond if isinstance(rows, int) and rows > 1
        )
        return list(dict.fromkeys(found))

    def windows(self, route: Route) -> list[Constraint]:
        """Each says that a convolution's input is as long as its kernel, so that no tap meets only padding."""
        found = []
        for node in (node for node in self.model.order if node.op.startswith("Conv") and node.graph in route.graphs):
            with suppress(NotKnown, *MALFORMED):
                window = Window.of(node)
                found += [Constraint(window.reach(axis), "<=", size) for axis, size in enumerate(node[0].shape[2:])]
        return list(dict.fromkeys(each for each in found if each.left != 1 and not isinstance(each.right, int)))

    @property
    def indexed_tables(self) -> list[str]:
        """The constants that an input is looked up in."""
        return sorted({table for hint in self.hints.by_column.values() for table in hint.tables})

    @property
    def position_tables(self) -> list[str]:
        """The other weights of which a run reads only some rows."""
        lookups = (node for node in self.model.order if node.op in ("Gather", "Slice") and not node.output.is_fixed)
        tables = {node[0].name for node in lookups if node[0].tensor and node[0].dtype in dtypes.FLOATS}
        return sorted(tables.difference(self.indexed_tables))

    @cached_property
    def precisions(self) -> dict[str, int]:
        """By value, the narrowest float type that anything was computed in on its way."""
        found: dict[str, int] = {}
        for node in self.model.order:
            sources = (*node, *(value for body in node.bodies for value in body.returns))
            types = [found[value.name] for value in sources if value.name in found]
            for value in node.outputs:
                own = [value.dtype] * (value.dtype in dtypes.FLOATS and node.op not in _NOT_ROUNDING)
                if (types or own) and not value.is_fixed and node.op not in ("Shape", "Size"):
                    found[value.name] = min(types + own, key=dtypes.bits)
        return found
