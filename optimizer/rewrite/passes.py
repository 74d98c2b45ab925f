"""A pass: rules and sweeps that are run, cached and counted together."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Self

from zoosmith.optimizer.options import Options
from zoosmith.optimizer.rewrite.rules import Step, summary_of


@dataclass(frozen=True)
class Pass:
    name: str
    summary: str
    steps: tuple[Step, ...]
    reads: tuple[str, ...] = ()
    """The options that it looks at, which go into its cache key."""
    target: str | None = None
    """The only target that it runs for."""
    is_wanted: Callable[[Options], bool] = lambda _: True

    @classmethod
    def of(cls, module: ModuleType) -> Self:
        """The steps of a module, or of the modules in a package's `__all__`, in the order in which they are written.

        A module may set `READS`, `TARGET` and `applies`. `EXACT = True` says that all its steps are exact.
        """
        listed = (getattr(module, name) for name in getattr(module, "__all__", ()))
        steps = {}
        for part in (module, *(each for each in listed if isinstance(each, ModuleType))):
            is_exact = getattr(part, "EXACT", getattr(module, "EXACT", False))
            for step in (member for member in vars(part).values() if isinstance(member, Step)):
                steps[step.function] = replace(step, is_exact=True) if is_exact else step
        return cls(
            module.__name__.rpartition(".")[2],
            summary_of(module),
            tuple(steps.values()),
            getattr(module, "READS", ()),
            getattr(module, "TARGET", None),
            getattr(module, "applies", cls.is_wanted),
        )

    def applies(self, options: Options) -> bool:
        return self.name not in options.skip and self.target in (None, options.target) and self.is_wanted(options)

    def steps_under(self, options: Options) -> list[Step]:
        wanted = (step for step in self.steps if step.is_default or step.name in options.enable)
        return [step for step in wanted if step.name not in options.skip]
