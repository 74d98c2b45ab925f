"""An exact model that plans are applied to."""

import tempfile
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from zoosmith.machine import usable_cores
from zoosmith.optimizer.driver.pipeline import Pipeline, run_pass
from zoosmith.optimizer.fidelity.sample_sets import SampleSets
from zoosmith.optimizer.files.reading import load_again
from zoosmith.optimizer.files.writing import ModelFiles, save
from zoosmith.optimizer.ir import Model
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.quantize.fitting.fits import Fit, Fitter
from zoosmith.optimizer.quantize.layers import Layer, find_layers
from zoosmith.optimizer.quantize.lowering.whole import quantizing_pass
from zoosmith.optimizer.quantize.observer import Observer
from zoosmith.optimizer.quantize.precisions import FLOAT32, precisions_for
from zoosmith.optimizer.quantize.spool import Spool
from zoosmith.optimizer.quantize.statistics import Statistics, on_grids
from zoosmith.optimizer.rewrite.passes import Pass
from zoosmith.optimizer.verify.running import Runtime

Plan = Mapping[str, str]
"""The name of each layer's precision, by the layer's name."""
Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 4  # each holds a layer
_INFER_SHAPES = Pass("infer_shapes", "", ())


class ExactModel:
    def __init__(self, path: Path, options: Options, runtime: Runtime, fitting: SampleSets) -> None:
        """The folder of `path` is its own."""
        self.path, self.options, self.runtime = path, options, runtime
        self.spool = Spool(path.with_name("spool"))
        self._fitting = fitting
        self._passes = Pipeline.of().passes
        self._fits: dict[tuple[Layer, str], Fit] = {}
        self.model = self._load()
        self.layers = find_layers(self.model)

    @cached_property
    def observer(self) -> Observer:
        sites = [site for layer in self.layers for site in layer.sites]
        watched = [
            *(site.x for site in sites),
            *(site.output for site in sites if site.node.graph.owner),
            *on_grids(self.layers),
        ]
        return Observer(self.path, watched, [site.output for site in sites], self.runtime)

    @cached_property
    def statistics(self) -> Statistics:
        return Statistics(self.layers, self.observer, self._fitting, self.spool)

    def close_observer(self) -> None:
        vars(self).pop("observer", None)

    def pass_for(self, plan: Plan) -> Pass:
        wanted = [
            (layer, plan[layer.name]) for layer in self.layers if plan.get(layer.name, FLOAT32.name) != FLOAT32.name
        ]
        grids, missing = self.statistics.grids, [each for each in wanted if each not in self._fits]
        self.close_observer()
        self._fits |= zip(missing, in_parallel(lambda each: self._fit(*each), missing))
        return quantizing_pass({layer: self._fits[layer, name] for layer, name in wanted}, grids)

    def write(self, plan: Plan) -> ModelFiles:
        """Into a folder of its own."""
        quantize, model = self.pass_for(plan), self._load()
        for pass_ in (quantize, self._passes["finish"]):
            run_pass(model, pass_, self.options)
        return save(model, Path(tempfile.mkdtemp(dir=self.path.parent), "model.onnx"))

    def _fit(self, layer: Layer, name: str) -> Fit:
        precision = next(each for each in precisions_for(layer, self.options) if each.name == name)
        return Fitter(layer, self.statistics.rows(layer), self.statistics.grids, self.spool.put).fit(precision)

    def _load(self) -> Model:
        model, options = load_again(self.path), Options(runtime=self.options.runtime)
        for pass_ in (self._passes["prepare"], _INFER_SHAPES):
            run_pass(model, pass_, options)
        return model


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Each on one thread, since the last digits of BLAS depend on how many it has."""
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS)) as pool:
        return list(pool.map(lambda item: np.errstate(all="ignore")(function)(item), items))
