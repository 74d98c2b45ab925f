"""Rules: a pattern, and a function that builds its replacement."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.ir.signature import check_operator
from zoosmith.optimizer.rewrite.builder import Builder
from zoosmith.optimizer.rewrite.pattern import Alternatives, Bindings, Pattern, numbers_keep_rank

Replacement = Value | Sequence[Value | None] | Mapping[Value, Value] | None
"""For the node's first output; for each of its outputs; for any values at all; or None to decline."""

OLDEST_OPSET = 7
"""Before this, broadcasting worked differently. ONNX Runtime starts here too."""


@dataclass(frozen=True)
class Step:
    """What `--skip` can name within a pass."""

    function: Callable[..., Any]
    is_default: bool = field(default=True, kw_only=True)
    is_exact: bool = field(default=False, kw_only=True)
    """Whether each float keeps its last digit."""

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def summary(self) -> str:
        return summary_of(self.function)

    def may_apply(self, operators: Collection[str], opset: int) -> bool:
        """To a model with just these operators."""
        raise NotImplementedError


@dataclass(frozen=True)
class Rule(Step):
    """Looks at one node and what is near it."""

    function: Callable[..., Replacement]
    roots: frozenset[str]
    """The operators that it applies to. Empty for all."""
    pattern: Pattern | None
    since_opset: int
    dtypes: Collection[int] | None
    when: Callable[[Node], object] | None
    may_add_nodes: bool
    may_add_weights: bool

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        code = self.function.__code__
        return code.co_varnames[: code.co_argcount]

    def may_apply(self, operators: Collection[str], opset: int) -> bool:
        has_root = not self.roots or not self.roots.isdisjoint(operators)
        return self.since_opset <= opset and has_root and (not self.pattern or self.pattern.needs.issubset(operators))

    def proposals(self, build: Builder, node: Node) -> Iterator[Replacement | NotKnown]:
        """What the function makes of each way of matching, or why it declines. The next discards the last."""
        bindings: Bindings = {"build": build, "node": node}
        for _ in (None,) if self.pattern is None else self.pattern.match(node.output, bindings):
            if self.pattern is not None and not numbers_keep_rank(bindings):
                continue
            try:
                yield self.function(**{name: bindings[name] for name in self.parameters if name in bindings})
            except NotKnown as refusal:
                yield refusal
            build.discard()


def decline(reason: str) -> NoReturn:
    """Leave the node as it is. `zoosmith explain --why` shows the reason."""
    raise NotKnown(reason)


def rule(
    *roots: Pattern | str,
    since_opset: int = OLDEST_OPSET,
    dtypes: Collection[int] | None = None,
    when: Callable[[Node], object] | None = None,
    default: bool = True,
    exact: bool = False,
    may_add_nodes: bool = False,
    may_add_weights: bool = False,
) -> Callable[[Callable[..., Replacement]], Rule]:
    """Make a rule of a function, for some patterns, for some operators, or for every node that passes the test `when`.

    The function names what it wants: `build`, the `node` at the root, and the pattern's variables. It declines
    by calling `decline`, by returning None, or by asking for something that is not known. `dtypes` restricts the
    type of the result. A rule that makes models slower is no `default`, and waits for `--enable`.

    The driver turns down a replacement that would add nodes or weights, as when matched nodes have other readers.
    A rule whose additions later rules take away again, or that buys speed with them, says that it may.

    It also turns one down where the model needs a float's last digit, unless the rule is `exact` and keeps that.
    """
    patterns, ops = [root for root in roots if isinstance(root, Pattern)], [r for r in roots if isinstance(r, str)]
    if len(roots) not in (len(patterns), len(ops)):
        raise TypeError("@rule(...) takes either patterns or the names of operators")
    for op in ops:
        check_operator(op)
    pattern = Alternatives(patterns) if len(patterns) > 1 else next(iter(patterns), None)
    flags = {
        "is_default": default,
        "is_exact": exact,
        "may_add_nodes": may_add_nodes,
        "may_add_weights": may_add_weights,
    }

    def define(function: Callable[..., Replacement]) -> Rule:
        made = Rule(function, pattern.roots if pattern else frozenset(ops), pattern, since_opset, dtypes, when, **flags)
        offered = {"build", "node", *(pattern.names if pattern else ())}
        for name in (name for name in made.parameters if name not in offered):
            raise TypeError(f"the rule {made.name} asks for {name!r}, but can only get {', '.join(sorted(offered))}")
        return made

    return define


def summary_of(documented: object) -> str:
    """The first paragraph of a docstring, on one line."""
    return " ".join((inspect.getdoc(documented) or "").split("\n\n")[0].split())
