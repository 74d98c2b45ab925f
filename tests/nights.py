"""Runs of an imagined zoo, told to a real history."""

import random
from dataclasses import replace

from zoosmith.infra.history.filters import Filter
from zoosmith.infra.history.latencies import store_latency
from zoosmith.infra.history.outcomes import record
from zoosmith.infra.history.records import SHARED, Check, Figures, LatencyKey, ModelRecord, PassRun, Run
from zoosmith.infra.history.regressions import find_regressions
from zoosmith.infra.history.runs import finish_run, recording
from zoosmith.optimizer.runtime.latency import is_slower

MARKUP = """<a href="/x">'link'</a><img src=x onerror="alert(1)">&amp;"""
RUN = Run(
    "s3://zoo/models",
    "s3://zoo/optimized",
    zoo="vision",
    versions={"onnxruntime": "1.32"},
    fingerprints={"core": "1", "fold": "1", "fuse": "1", "sweep": "1"},
    rule_fingerprints={name: {SHARED: "1", f"{name}_a": "1", f"{name}_b": "1"} for name in ("fold", "fuse", "sweep")},
    prefect_run_id="0f0f",
)


def optimized(model="net.onnx", *, fold=30, fuse=20, sweep=10, size=100_000, seconds=None, cached_passes=(), **facts):
    """Of 100 nodes, each pass removes so many. None skips it."""
    passes, nodes = [], 100
    for name, removed in {"fold": fold, "fuse": fuse, "sweep": sweep}.items():
        if removed is not None:
            spent, rules = (seconds or {}).get(name, 0.5), {f"{name}_a": removed, f"{name}_b": 1}
            sizes = (200_000, size) if name == "fold" else (size, size)
            passes.append(
                PassRun(name, spent, nodes, nodes - removed, *sizes, name in cached_passes, rules, {f"{name}_a": spent})
            )
            nodes -= removed
    outcome = ModelRecord(
        model,
        "optimized",
        source_digest="source",
        result_digest=f"{nodes}-{size}",
        before=Figures(100, 200_000, {"Conv": 40, "Add": 60}),
        after=Figures(nodes, size, {"Conv": nodes}),
        passes=passes,
        checks=[Check("logits", True, 1e-6, 0.01)],
    )
    return replace(outcome, **facts)


def failed(model="net.onnx", error="killed by SIGSEGV", **facts):
    return ModelRecord(model, "failed", "stale", **{"source_digest": "source", "error": error, **facts})


def trials(ratio, seed=0, seconds=0.01, noise=0.02, rounds=20):
    rng = random.Random(f"{ratio} {seed}")

    def samples(usual):
        return [usual * rng.lognormvariate(0, noise) for _ in range(rounds)]

    return [(samples(seconds), samples(seconds * ratio)) for _ in range(2)]


def timed(database, outcome, ratio, *, cpu="Zen", runtime="1.32", seconds=0.01, workload=None, profile=None):
    digest = f"{outcome.result_digest} at {ratio}"
    key = LatencyKey(workload or outcome.source_digest, digest, cpu, 1, runtime)
    store_latency(database, key, trials(ratio, seconds=seconds), profile)
    return replace(outcome, result_digest=digest, latency=key)


def night(database, *outcomes, edited=(), **facts):
    """Returns what the run reports. Of an edited pass, the first rule is edited."""
    fingerprints = {**RUN.fingerprints, **dict.fromkeys(edited, "2")}
    rules = {name: each | {f"{name}_a": fingerprints[name]} for name, each in RUN.rule_fingerprints.items()}
    with recording(database, replace(RUN, fingerprints=fingerprints, rule_fingerprints=rules, **facts)) as run_id:
        record(database, run_id, outcomes, is_slower)
        return finish_run(database, run_id)


def states(database):
    """Oldest first."""
    return [(found.kind, found.state) for found in reversed(find_regressions(database, Filter()))]
