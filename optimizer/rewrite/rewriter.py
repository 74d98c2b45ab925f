"""The one worklist driver. It owns all that rules need not think of: uses, names, dead nodes, shapes and provenance."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from time import perf_counter

from zoosmith.optimizer.errors import ModelError, NotKnown, RuleError
from zoosmith.optimizer.ir import Model, Node, Value, dtypes
from zoosmith.optimizer.ir.graph import RETURN
from zoosmith.optimizer.ir.sensitivity import is_rounded
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.rewrite.builder import Builder
from zoosmith.optimizer.rewrite.cost import Moves, growth
from zoosmith.optimizer.rewrite.passes import Pass
from zoosmith.optimizer.rewrite.rules import Replacement, Rule, Step
from zoosmith.optimizer.shapes import infer

_REWRITES_PER_NODE = 200  # far more than any pass needs; past it, rules are undoing one another
_SPARE_BYTES = 4096  # with a thousandth of the weights, what a rewrite may add for a new bias and its like


class Rewriter:
    """Runs one pass over one model."""

    def __init__(self, model: Model, options: Options, *, buys_speed: bool = False) -> None:
        """Rules that buy speed may add nodes and weights."""
        self.model = model
        self.options = options
        self.counts: Counter[str] = Counter()
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.build = Builder(model)
        self.changed = False
        self.warnings: list[str] = []
        self._step = ""
        self._rules: dict[str, list[Rule]] = {}
        self._rules_for_all: list[Rule] = []
        self._worklist: list[tuple[int, int, int, Node]] = []
        self._queued: set[Node] = set()
        self._is_unsettled = False
        self._buys_speed = buys_speed
        self._is_sweep_exact = False
        self._spare_bytes = _SPARE_BYTES + model.weight_bytes // 1000
        self._budget = _REWRITES_PER_NODE * (len(model.order) + len(model.provenance.originals) + 100)

    def run(self, pass_: Pass) -> None:
        """Whatever goes wrong is blamed on the rule at work or, between rules, of the pass."""
        self._buys_speed |= pass_.target is not None
        try:
            self._run(pass_.steps_under(self.options))
        except (ModelError, RuleError, MemoryError, OSError):
            raise
        except Exception as error:
            raise RuleError(self._step or pass_.name, f"{type(error).__name__}: {error}") from error

    def _run(self, steps: list[Step]) -> None:
        """First the rules, until none applies, and then each sweep."""
        if self.model.is_prepared:
            self._index(step for step in steps if isinstance(step, Rule))
            rules, wants_all = self._rules, bool(self._rules_for_all)
            waiting = [node for node in self.model.order if node.op in rules or node.is_stale or wants_all]
            self._worklist = [(node.position, node.id, id(node), node) for node in waiting]  # sorted, so a heap
            self._queued = set(waiting)
            self.settle()
            self._index([])
        for step in steps:
            if not isinstance(step, Rule) and step.may_apply(self.model.operators, self.model.opset):
                self._step, self._is_sweep_exact, started = step.name, step.is_exact, perf_counter()
                step.function(self)
                self.settle()
                self.seconds[step.name] += perf_counter() - started

    def rewrite(self, node: Node, make: Callable[[Builder], Replacement]) -> bool:
        """For sweeps: replace a node with what `make` builds, unless that declines."""
        self.build.begin(node)
        try:
            replacement = make(self.build)
        except NotKnown:
            replacement = None
        moves = moves_of(node, replacement)
        if replacement is None or not (self._is_sweep_exact or self._may_round_otherwise(moves)):
            self.build.discard()
            return False
        self._commit(node, moves)
        return True

    def replace(self, node: Node, replacement: Replacement) -> None:
        """For sweeps: let values that exist stand in for others. With none given, remove the node if it is dead."""
        self.rewrite(node, lambda _: replacement or ())

    def redirect(self, old: Value, new: Value) -> None:
        """For sweeps: let one constant stand in for an equal one."""
        for reader, index in list(old.uses):
            reader.set_input(index, new)
        self.record()

    def infer_again(self, value: Value) -> None:
        """For sweeps: more has become known of a value, from which more may follow."""
        for reader, _ in value.uses:
            self._invalidate(reader)

    def record(self, replaced: Sequence[Node] = ()) -> None:
        """For sweeps: count a change that was made by hand."""
        self.counts[self._step] += len(replaced) or 1
        self._is_unsettled = True
        if replaced:
            self.model.provenance.log(self._step, replaced)

    def settle(self) -> None:
        """Work off the list, from the inputs down, so that each node sees what was learnt above it."""
        while self._worklist:
            node = heapq.heappop(self._worklist)[-1]
            self._queued.remove(node)
            if node.is_live:
                self._visit(node)
        if self._is_unsettled:
            self.model.settle()
            self._is_unsettled, self.changed = False, True

    def _index(self, rules: Iterable[Rule]) -> None:
        usable = [rule for rule in rules if rule.may_apply(self.model.operators, self.model.opset)]
        self._rules_for_all = [rule for rule in usable if not rule.roots]
        ops = {op for rule in usable for op in rule.roots}
        self._rules = {op: [rule for rule in usable if not rule.roots or op in rule.roots] for op in ops}

    def _enqueue(self, node: Node | None) -> None:
        if node is None or node in self._queued:
            return
        if node.is_stale or node.op in self._rules or self._rules_for_all:
            self._queued.add(node)
            heapq.heappush(self._worklist, (node.position, node.id, id(node), node))

    def _visit(self, node: Node) -> None:
        if node.op == RETURN:
            if node.is_stale and node.graph.owner is not None:
                self._invalidate(node.graph.owner)
            node.is_stale = False
            return
        if node.is_stale:
            self.changed = True
            for value in infer(node, self.model):
                for reader, _ in value.uses:
                    self._invalidate(reader)
        if not node.outputs:
            return
        dtype = node.outputs[0].dtype
        for rule in self._rules.get(node.op, self._rules_for_all):
            if (rule.dtypes is None or dtype in rule.dtypes) and (rule.when is None or rule.when(node)):
                self._step, started = rule.name, perf_counter()
                is_rewritten = self._try(rule, node)
                self.seconds[rule.name] += perf_counter() - started
                self._step = ""
                if is_rewritten:
                    return

    def _try(self, rule: Rule, node: Node) -> bool:
        self.build.begin(node)
        for replacement in rule.proposals(self.build, node):
            if replacement is None or isinstance(replacement, NotKnown):
                continue
            if not self.objection(rule, moves := moves_of(node, replacement)):
                self._commit(node, moves)
                return True
        return False

    def objection(self, rule: Rule, moves: Moves) -> str | None:
        """Why what the builder has just made is turned down."""
        if self.build.made and not self._buys_speed:
            nodes, weight_bytes = growth(moves, self.build.made)
            if nodes > 0 and not rule.may_add_nodes:
                return "it would add nodes, as when other nodes read what it matched"
            if weight_bytes > self._spare_bytes and not rule.may_add_weights:
                return "it would add weights, as when other nodes share them"
        if not (rule.is_exact or self._may_round_otherwise(moves)):
            return "it may round differently, and a later node depends on the last digit"
        return None

    def _may_round_otherwise(self, moves: Moves) -> bool:
        """Not where the model needs the last digit of a result, unless that of each operand is arbitrary already."""
        floats = [old for old, _ in moves if old.dtype in dtypes.FLOATS or not old.dtype]
        if not any(map(self.build.sensitivity.needs_last_digit, floats)):
            return True
        made = self.build.made
        operands = [v for node in made for v in node if v.producer not in made and not v.is_fixed]
        return bool(operands) and all(map(is_rounded, operands))

    def _invalidate(self, node: Node) -> None:
        node.is_stale = True
        self._enqueue(node)

    def _commit(self, root: Node, moves: Moves) -> None:
        made = set(self.build.made)
        for old, new in moves:
            self._move_uses(old, new, made)
        suspects = [*self.build.made, *(old.producer for old, _ in moves if old.producer is not None), root]
        gone = sorted(set(self._remove_dead(suspects)) - made, key=lambda node: (node is not root, node.id))
        kept = [node for node in self.build.made if node.is_live]
        _hand_down_names(gone, kept)
        for node in kept:
            self._enqueue(node)
        heirs = [] if kept else [new.producer for _, new in moves if new.producer is not None]
        self.model.provenance.log(self._step, gone, kept, heirs)
        self.counts[self._step] += 1
        self._is_unsettled = True
        self._budget -= 1
        if self._budget < 0:
            raise RuleError(self._step, "it never stops rewriting")

    def _move_uses(self, old: Value, new: Value, made: set[Node]) -> None:
        if _contradict(old, new):
            raise RuleError(self._step, f"it replaces {old} of type {old.dtype} with {new} of type {new.dtype}")
        if new.producer in made:
            _inherit(old, new)
        is_news = new.tensor is not None or new.dims != old.dims or new.is_fixed or _content(new) != _content(old)
        for reader, index in list(old.uses):
            reader.set_input(index, new)
            reader.is_stale |= is_news
            self._enqueue(reader)

    def _remove_dead(self, suspects: list[Node]) -> list[Node]:
        removed = []
        while suspects:
            node = suspects.pop()
            if not node.is_live or not node.outputs or any(value.uses for value in node.outputs):
                continue
            del node.graph.nodes[node]
            graphs = [graph for body in node.bodies if body.owner is node for graph in body.graphs()]
            for dead in (node, *(inner for graph in graphs for inner in (*graph.nodes, graph.returns))):
                dead.is_live = False
                dead.release_inputs()
                if dead.op != RETURN:
                    removed.append(dead)
                for value in dead:
                    if not value.uses and value.producer is not None:
                        suspects.append(value.producer)
                    elif len(value.uses) == 1:  # a rule that needs to be a value's only reader may apply now
                        self._enqueue(next(iter(value.uses))[0])
        return removed


def moves_of(root: Node, replacement: Replacement) -> Moves:
    if isinstance(replacement, Value):
        replacement = (replacement,)
    elif not isinstance(replacement, Mapping | Sequence | None):
        raise TypeError(f"a rule returns values, not a {type(replacement).__name__}")
    pairs = replacement.items() if isinstance(replacement, Mapping) else zip(root.outputs, replacement or ())
    return [(old, new) for old, new in pairs if new is not None and new is not old]


def _hand_down_names(gone: list[Node], made: list[Node]) -> None:
    """A new node is called after one of its kind that went, or else the last after the one that it replaces."""
    named = {node.op: node for node in reversed(gone) if node.name}
    for node in reversed(made):
        if namesake := named.pop(node.op, None):
            node.name = namesake.name
        elif node is made[-1] and gone and all(other.op != gone[0].op for other in made):
            node.name = gone[0].name or node.name


def _contradict(old: Value, new: Value) -> bool:
    if old.dtype and new.dtype and old.dtype != new.dtype:
        return True
    if old.dims is None or new.dims is None or old.dims == new.dims:
        return False
    static_pairs = ((a, b) for a, b in zip(old.dims, new.dims) if isinstance(a, int) and isinstance(b, int))
    return len(old.dims) != len(new.dims) or any(a != b for a, b in static_pairs)


def _inherit(old: Value, new: Value) -> None:
    """A new value takes the name of the one it replaces, and all that was known of it."""
    if old.name:
        old.name, new.name = new.name, old.name
    new.dtype = new.dtype or old.dtype
    new.container = new.container or old.container
    if old.dims is not None:
        new.dims = tuple(b if isinstance(b, int) else a for a, b in zip(old.dims, new.dims or old.dims))
    if new.content is None:
        new.content = old.content


def _content(value: Value) -> object:
    return None if value.content is None else value.content.tolist()
