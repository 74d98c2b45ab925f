"""Sweeps: steps that look at the whole model."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, overload

from zoosmith.optimizer.rewrite.rewriter import Rewriter
from zoosmith.optimizer.rewrite.rules import Step


@dataclass(frozen=True)
class Sweep(Step):
    function: Callable[[Rewriter], None]
    needs: Collection[str] = ()
    """It has nothing to do in a model without any of these operators. Empty if it always may."""

    def may_apply(self, operators: Collection[str], opset: int) -> bool:
        return not self.needs or any(op in operators for op in self.needs)


@overload
def sweep(function: Callable[[Rewriter], None], /) -> Sweep: ...
@overload
def sweep(
    *, needs: Collection[str] = (), default: bool = True, exact: bool = False
) -> Callable[[Callable[[Rewriter], None]], Sweep]: ...
def sweep(
    function: Callable[[Rewriter], None] | None = None,
    /,
    *,
    needs: Collection[str] = (),
    default: bool = True,
    exact: bool = False,
) -> Any:
    return Sweep(function) if function else partial(Sweep, needs=needs, is_default=default, is_exact=exact)
