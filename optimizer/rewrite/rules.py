"""Rules, and the passes that they make up."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, overload

from zoosmith.optimizer.errors import NotKnown
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.rewrite.pattern import Bindings, Pattern, numbers_keep_rank

if TYPE_CHECKING:
    from zoosmith.optimizer.rewrite.builder import Builder
    from zoosmith.optimizer.rewrite.rewriter import Rewriter

Replacement = Value | Sequence[Value | None] | Mapping[Value, Value] | None
"""For the node's first output; for each of its outputs; for any values at all; or no, thank you."""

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
class Sweep(Step):
    """Looks at the whole model at once."""

    function: Callable[["Rewriter"], None]
    needs: Collection[str] = ()
    """It has nothing to do in a model without any of these operators. Empty if it always may."""

    def may_apply(self, operators: Collection[str], opset: int) -> bool:
        return not self.needs or any(op in operators for op in self.needs)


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
    def _parameters(self) -> tuple[str, ...]:
        code = self.function.__code__
        return code.co_varnames[: code.co_argcount]

    def may_apply(self, operators: Collection[str], opset: int) -> bool:
        has_root = not self.roots or not self.roots.isdisjoint(operators)
        return self.since_opset <= opset and has_root and (not self.pattern or self.pattern.needs.issubset(operators))

    def proposals(self, build: "Builder", node: Node) -> Iterator[Replacement]:
        """What the function makes of each way of matching. Asking for the next one discards the last."""
        bindings: Bindings = {"build": build, "node": node}
        for _ in (None,) if self.pattern is None else self.pattern.match(node.output, bindings):
            if self.pattern is not None and not numbers_keep_rank(bindings):
                continue
            try:
                replacement = self.function(**{name: bindings[name] for name in self._parameters if name in bindings})
            except NotKnown:
                replacement = None
            if replacement is not None:
                yield replacement
            build.discard()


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
    """Make a rule of a function, for a pattern, for some operators, or for every node that passes the test `when`.

    The function names what it wants: `build`, the `node` at the root, and the pattern's variables. It declines
    by returning None, or by asking for something that is not known. `dtypes` restricts the type of the result.
    A rule that makes models slower is no `default`, and waits for `--enable`.

    The driver turns down a replacement that would add nodes or weights, as when matched nodes have other readers.
    A rule whose additions later rules take away again, or that buys speed with them, says that it may.

    It also turns one down where the model needs a float's last digit, unless the rule is `exact` and keeps that.
    """
    pattern = roots[0] if roots and isinstance(roots[0], Pattern) else None
    ops = pattern.roots if pattern else frozenset(map(str, roots))
    leave = {"may_add_nodes": may_add_nodes, "may_add_weights": may_add_weights, "is_exact": exact}
    return lambda function: Rule(function, ops, pattern, since_opset, dtypes, when, is_default=default, **leave)


@overload
def sweep(function: Callable[["Rewriter"], None], /) -> Sweep: ...
@overload
def sweep(
    *, needs: Collection[str] = (), default: bool = True, exact: bool = False
) -> Callable[[Callable[["Rewriter"], None]], Sweep]: ...
def sweep(
    function: Callable[["Rewriter"], None] | None = None,
    /,
    *,
    needs: Collection[str] = (),
    default: bool = True,
    exact: bool = False,
) -> Any:
    return Sweep(function) if function else partial(Sweep, needs=needs, is_default=default, is_exact=exact)


@dataclass(frozen=True)
class Pass:
    """A module of rules, or a package that imports its modules. Steps are tried as they are written.

    A module that reads the user's options lists them in `READS`, which puts them into its cache key. One that
    only runs under some options says which in a function `applies`, or names its `TARGET`. One whose steps all keep
    the last digit of each float says so with `EXACT = True`.
    """

    module: ModuleType

    @property
    def name(self) -> str:
        return self.module.__name__.rpartition(".")[2]

    @property
    def summary(self) -> str:
        return summary_of(self.module)

    @property
    def reads(self) -> tuple[str, ...]:
        return getattr(self.module, "READS", ())

    @property
    def target(self) -> str | None:
        return getattr(self.module, "TARGET", None)

    def applies(self, options: Options) -> bool:
        if self.target not in (None, options.target):
            return False
        return not hasattr(self.module, "applies") or bool(self.module.applies(options))

    def steps_under(self, options: Options) -> list[Step]:
        wanted = (step for step in self.steps if step.is_default or step.name in options.enable)
        return [step for step in wanted if step.name not in options.skip]

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        parts = [getattr(self.module, name) for name in getattr(self.module, "__all__", ())] or [self.module]
        steps = {}
        for part in parts:
            is_exact = getattr(part, "EXACT", getattr(self.module, "EXACT", False))
            for step in (member for member in vars(part).values() if isinstance(member, Step)):
                steps[step.name] = replace(step, is_exact=True) if is_exact else step
        return tuple(steps.values())


def summary_of(documented: object) -> str:
    """The first paragraph of a docstring, on one line."""
    return " ".join((inspect.getdoc(documented) or "").split("\n\n")[0].split())
