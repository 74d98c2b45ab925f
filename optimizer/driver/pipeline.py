"""The order of the passes, and the one way of running them."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from types import ModuleType

from zoosmith.optimizer.errors import ModelError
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
from zoosmith.optimizer.rewrite.rules import Pass

_MAX_ROUNDS = 24
_ESSENTIAL = frozenset({"prepare", "upgrade_opset", "finish"})


@dataclass(frozen=True)
class Stage:
    passes: tuple[Pass, ...]
    rounds: int


def once(*modules: ModuleType) -> Stage:
    return Stage(tuple(map(Pass, modules)), 1)


def until_stable(*modules: ModuleType) -> Stage:
    return Stage(tuple(map(Pass, modules)), _MAX_ROUNDS)


_CLEAN_UP = (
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

_COMPOSITES = (fuse_normalizations, fuse_activations, fuse_attention, fuse_block_moves, fuse_resize_chains)
_ALGEBRA = (sink_transposes, fuse_linear, reduce_transpose_rank)

# Composite operators are recognised in a clean graph, and before algebra takes their constants away.
STAGES = (
    once(prepare),
    until_stable(*_CLEAN_UP),
    once(upgrade_opset),
    until_stable(*_CLEAN_UP, *_COMPOSITES),
    until_stable(*_ALGEBRA, *_CLEAN_UP, *_COMPOSITES),
    until_stable(shorten_leftovers, *_ALGEBRA, *_CLEAN_UP, *_COMPOSITES),
    # These find nothing to do unless the tuner has enabled some of their rules.
    until_stable(hoist_slices, restructure_convolutions, *_CLEAN_UP, sink_transposes),
    until_stable(choose_kernels, *_CLEAN_UP, sink_transposes),
    once(suit_runtime),
    until_stable(fold_constants, simplify_shape_arithmetic, merge_duplicates),
    once(finish),
)

PASSES = {pass_.name: pass_ for stage in STAGES for pass_ in stage.passes}


def run_pipeline(run: Callable[[Pass], PassStats], options: Options) -> list[PassStats]:
    """Call `run` for each pass in turn, be it on a live model or as a cached task."""
    history: list[PassStats] = []
    idle: set[str] = set()
    """The passes that found nothing to do in the model as it is now."""
    for stage in STAGES:
        passes = [pass_ for pass_ in stage.passes if pass_.name not in options.skip and pass_.applies(options)]
        for pass_ in passes * stage.rounds:
            if pass_.name not in idle and (not history or _may_apply(pass_, history[-1], options)):
                history.append(run(pass_))
                idle = set() if history[-1].changed else idle | {pass_.name}
    return history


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
    return PassStats(*timing, rewriter.changed, counts, seconds, operators=operators, opset=model.opset)


def size_of(model: Model) -> Size:
    return Size(model.operators.total(), model.weight_bytes)


def check_skip(skip: frozenset[str]) -> None:
    names = {name for pass_ in PASSES.values() for name in (pass_.name, *(step.name for step in pass_.steps))}
    for name in sorted(skip):
        if name in _ESSENTIAL:
            raise ModelError(f"the pass {name!r} cannot be skipped")
        if name not in names:
            hint = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(name, names, 1))
            raise ModelError(f"no pass or rule is called {name!r}; `zoosmith passes` lists them.{hint}")


def check_enable(enable: frozenset[str]) -> None:
    passes = (pass_ for pass_ in PASSES.values() if pass_.target is None)  # the rest are for the tuner to choose
    optional = sorted(step.name for pass_ in passes for step in pass_.steps if not step.is_default)
    for name in sorted(enable.difference(optional)):
        raise ModelError(f"no rule called {name!r} is off by default; those that are: {', '.join(optional)}")
