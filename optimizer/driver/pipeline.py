"""The order of the passes, and the one way of running them."""

import difflib
from collections import Counter
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache, cached_property
from time import perf_counter
from types import ModuleType
from typing import Self

from zoosmith.optimizer.driver.plugins import load_plugin
from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.files.reading import load_again
from zoosmith.optimizer.ir import Model
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.passes import (
    choose_kernels,
    finish,
    fold_constants,
    fuse_activations,
    fuse_attention,
    fuse_block_moves,
    fuse_linear,
    fuse_normalizations,
    fuse_resize_chains,
    hoist_slices,
    inline_bodies,
    merge_chains,
    merge_duplicates,
    prepare,
    prove_dimensions,
    reduce_transpose_rank,
    remove_dead_code,
    remove_no_ops,
    remove_sequences,
    restructure_convolutions,
    shorten_leftovers,
    simplify_shape_arithmetic,
    sink_transposes,
    suit_runtime,
    upgrade_opset,
)
from zoosmith.optimizer.report.outcome import PassStats, Size
from zoosmith.optimizer.rewrite import Rewriter
from zoosmith.optimizer.rewrite.passes import Pass
from zoosmith.optimizer.runtime.subject import Subject

_MAX_ROUNDS = 24
_pass_of = cache(Pass.of)
_ESSENTIAL = frozenset({"prepare", "upgrade_opset", "finish"})


@dataclass(frozen=True)
class Stage:
    passes: tuple[Pass, ...]
    rounds: int = _MAX_ROUNDS
    """They run until none changes the model, but no more often than this."""


def _passes(*modules: ModuleType) -> tuple[Pass, ...]:
    return tuple(map(_pass_of, modules))


def _stages(extra: Sequence[Pass]) -> tuple[Stage, ...]:
    """Composite operators are recognised in a clean graph, and before algebra takes their constants away."""
    clean_up = _passes(
        fold_constants,
        inline_bodies,
        remove_dead_code,
        prove_dimensions,
        remove_sequences,
        remove_no_ops,
        simplify_shape_arithmetic,
        merge_chains,
        merge_duplicates,
    )
    composites = (
        *extra,
        *_passes(fuse_normalizations, fuse_activations, fuse_attention, fuse_block_moves, fuse_resize_chains),
    )
    algebra = _passes(sink_transposes, fuse_linear, reduce_transpose_rank)
    return (
        Stage(_passes(prepare), rounds=1),
        Stage(clean_up),
        Stage(_passes(upgrade_opset), rounds=1),
        Stage(clean_up + composites),
        Stage(algebra + clean_up + composites),
        Stage(_passes(shorten_leftovers) + algebra + clean_up + composites),
        # These find nothing to do unless the tuner has enabled some of their rules.
        Stage(_passes(hoist_slices, restructure_convolutions) + clean_up + _passes(sink_transposes)),
        Stage(_passes(choose_kernels) + clean_up + _passes(sink_transposes)),
        Stage(_passes(suit_runtime), rounds=1),
        Stage(_passes(fold_constants, simplify_shape_arithmetic, merge_duplicates)),
        Stage(_passes(finish), rounds=1),
    )


@dataclass(frozen=True)
class Pipeline:
    stages: tuple[Stage, ...]

    @classmethod
    def of(cls, plugins: Sequence[str] = ()) -> Self:
        """Our passes, and those of the modules with these names."""
        extra = [load_plugin(name).pass_ for name in dict.fromkeys(plugins)]
        taken = cls(_stages(())).names if extra else set()
        for pass_ in extra:
            for name in (pass_.name, *(step.name for step in pass_.steps if step.name != pass_.name)):
                if name in taken:
                    raise ModelError(f"the plugin {pass_.name}: another pass or rule is called {name!r} too")
                taken.add(name)
        return cls(_stages(extra))

    @cached_property
    def passes(self) -> dict[str, Pass]:
        return {pass_.name: pass_ for stage in self.stages for pass_ in stage.passes}

    @property
    def names(self) -> set[str]:
        """Of the passes and their rules."""
        return {*self.passes, *(step.name for pass_ in self.passes.values() for step in pass_.steps)}

    def run(self, run: Callable[[Pass], PassStats], options: Options) -> list[PassStats]:
        """Call `run` for each pass in turn, be it on a live model or as a cached task."""
        history: list[PassStats] = []
        idle: set[str] = set()
        """The passes that found nothing to do in the model as it is now."""
        for stage in self.stages:
            passes = [pass_ for pass_ in stage.passes if pass_.applies(options)]
            for round_ in range(1, stage.rounds + 1):
                runs_before = len(history)
                for pass_ in passes:
                    if pass_.name not in idle and (not history or _may_apply(pass_, history[-1], options)):
                        stats = run(pass_)
                        idle = set() if stats.changed else idle | {pass_.name}
                        is_cut_short = round_ == stage.rounds > 1 and bool(stats.rule_counts)
                        history.append(replace(stats, converged=False) if is_cut_short else stats)
                if len(history) == runs_before:
                    break
        return history

    def can_skip(self, name: str) -> bool:
        return name not in _ESSENTIAL and name in self.names

    def check_skip(self, skip: frozenset[str]) -> None:
        for name in sorted(skip & _ESSENTIAL):
            raise ModelError(f"the pass {name!r} cannot be skipped")
        self.check_names(skip)

    def check_names(self, names: Set[str]) -> None:
        for name in sorted(names - self.names):
            hint = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(name, self.names, 1))
            raise ModelError(f"no pass or rule is called {name!r}; `zoosmith passes` lists them.{hint}")

    def check_enable(self, enable: frozenset[str]) -> None:
        passes = (pass_ for pass_ in self.passes.values() if pass_.target is None)  # the tuner chooses from the rest
        optional = sorted(step.name for pass_ in passes for step in pass_.steps if not step.is_default)
        for name in sorted(enable.difference(optional)):
            raise ModelError(f"no rule called {name!r} is off by default; those that are: {', '.join(optional)}")


def _may_apply(pass_: Pass, last: PassStats, options: Options) -> bool:
    operators = set(last.operators)
    return any(step.may_apply(operators, last.opset) for step in pass_.steps_under(options))


def run_pass(model: Model, pass_: Pass, options: Options) -> PassStats:
    started, before = perf_counter(), size_of(model)
    rewriter = Rewriter(model, options)
    rewriter.run(pass_)
    counts, seconds = dict(rewriter.counts), dict(rewriter.seconds)
    operators = sorted(model.operators)
    timing = pass_.name, perf_counter() - started, before, size_of(model)
    return PassStats(
        *timing, rewriter.changed, counts, seconds, warnings=rewriter.warnings, operators=operators, opset=model.opset
    )


def optimized(subject: Subject, options: Options) -> tuple[Model, Counter[str]]:
    """For experiments: the result, unverified, and how often each rule applied."""
    model, fired = load_again(subject.path, subject.data_files), Counter[str]()
    for stats in Pipeline.of(options.plugins).run(lambda pass_: run_pass(model, pass_, options), options):
        fired.update(stats.rule_counts)
    return model, fired


def size_of(model: Model) -> Size:
    return Size(model.operators.total(), model.weight_bytes)
