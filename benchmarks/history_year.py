"""Fills a history with a year of nightly runs, and times every page, query and command on it.

A database that already has runs is only timed. Every week an edit to one pass reruns all models; on the other nights
1% of the sources change. A result has 42 pass runs and 42 rules.
"""

import os
import random
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from statistics import median
from uuid import uuid4

from fastapi.testclient import TestClient
from printing import header, naming, paragraph, row
from tools import ZOOSMITH

from zoosmith.infra.history import schema
from zoosmith.infra.history.database import Database, connect
from zoosmith.infra.history.latencies import store_latency
from zoosmith.infra.history.outcomes import record
from zoosmith.infra.history.overview import zoo_names
from zoosmith.infra.history.records import Check, Figures, LatencyKey, ModelRecord, PassRun, RepairRecord, Run
from zoosmith.infra.history.runs import finish_run, start_run
from zoosmith.optimizer.runtime.latency import is_slower
from zoosmith.web import create_app

PASSES = [f"pass_{index:02}" for index in range(14)]
OPERATORS = ["Add", "Mul", "Reshape", "MatMul", "Transpose", "Gather", "Unsqueeze", "Shape", "Concat", "Conv", "Cast"]
PATHS = [
    "/",
    "/models",
    "/models/7",
    "/models/7?run=3",
    "/models/7/runs",
    "/runs",
    "/runs/{last_rerun}",
    "/runs/compare?old=1&new={last}",
    "/runs/compare?old=1&new={last}&model=7",
    "/passes",
    "/passes/pass_03",
    "/rules/pass_03_rule_2",
    "/deliveries",
    "/regressions?state=all&pass_name=pass+03",
    "/regressions",
    "/regressions?state=resolved&kind=nodes&model=1&offset=50",
    "/healthz",
    "/api/status",
    "/api/runs",
    "/api/models",
    "/api/models/7",
    "/api/history",
    "/api/history?model=model-007",
    "/api/history?model=model-007&pass_name=pass_03",
    "/api/history?kind=latency",
    "/api/history?pass_name=absent",
    "/api/passes",
    "/api/regressions?state=resolved",
]
COMMANDS = ["regressions", "regressions --state all --csv", "history model-007", "history model-007 --json"]


def imagined(database: Database, index: int, version: int, week: int) -> ModelRecord:
    """The optimizer gains a little every week, and now and then it fails or slips on a model."""
    name, luck = f"model-{index:03}/model.onnx", random.Random(f"{index} {week}").random()
    source, rng = f"{index}.{version}", random.Random(index)
    if luck < 0.003:
        return ModelRecord(name, "failed", "stale", source_digest=source, error="it ran out of memory")
    nodes = first = rng.randint(200, 4000) + 10 * version
    size = first_size = rng.randint(10**6, 4 * 10**8)
    passes = []
    for at, pass_name in enumerate(PASSES * 3):
        slips = luck < 0.02 and pass_name == PASSES[week % len(PASSES)]
        share = rng.uniform(0.01, 0.06) * (1 + week / 80) * (at < len(PASSES) and not slips)
        removed, saved, seconds = int(nodes * share), int(size * share / 5), rng.uniform(0.001, 0.03)
        counts = {f"{pass_name}_rule_{rule}": removed // rule for rule in (1, 2, 3)}
        spent = dict.fromkeys(counts, seconds / 4)
        passes.append(PassRun(pass_name, seconds, nodes, nodes - removed, size, size - saved, False, counts, spent))
        nodes, size = nodes - removed, size - saved
    key = LatencyKey(source, f"{source}.{week}", "a CPU", 1, "1.32")
    original = [first * 1e-5 * rng.gauss(1, 0.01) for _ in range(20)]
    store_latency(database, key, [(original, [seconds * (nodes / first) ** 0.3 for seconds in original])] * 2)
    before, after = ({op: total // (2 + at * 2) for at, op in enumerate(OPERATORS)} for total in (first, nodes))
    return ModelRecord(
        name,
        "optimized",
        source_digest=source,
        result_digest=key.result_digest,
        before=Figures(first, first_size, before),
        after=Figures(nodes, size, after),
        passes=passes,
        checks=[Check("logits", True, 3e-6, luck / 10)],
        repairs=[RepairRecord(PASSES[3], f"{PASSES[3]}_rule_2", "logits differ by 0.4")] * (luck > 0.998),
        latency=key,
    )


def fill(database: Database, models: int, nights: int) -> str:
    """Says how long the recording took."""
    rng, versions, code, outcomes = random.Random(0), [0] * models, dict.fromkeys(PASSES, "0"), {}
    seconds: dict[bool, list[float]] = {True: [], False: []}
    for night in range(nights):
        week, is_rerun = night // 7, night % 7 == 0
        code[PASSES[week % len(PASSES)]] = str(week)
        for index in range(models):
            is_new = rng.random() < 0.01
            versions[index] += is_new
            if is_rerun or is_new or outcomes[index].error:
                outcomes[index] = imagined(database, index, versions[index], week)
            else:
                outcomes[index] = replace(outcomes[index], cached=True)
        started = time.perf_counter()
        run = Run("s3://zoo/models", "s3://zoo/optimized", "nightly", "schedule", fingerprints=code)
        run_id = start_run(database, run, uuid4())
        record(database, run_id, list(outcomes.values()), is_slower)
        finish_run(database, run_id)
        seconds[is_rerun].append(time.perf_counter() - started)
        then = schema.now() - timedelta(days=nights - 1 - night, hours=1)
        with database.engine.begin() as connection:
            connection.execute(schema.runs.update().filter_by(id=run_id).values(started_at=then, finished_at=then))
            connection.execute(schema.regressions.update().filter_by(run_id=run_id).values(opened_at=then))
            connection.execute(schema.regression_events.update().filter_by(run_id=run_id).values(happened_at=then))
    usual, rerun = median(seconds[False]), median(seconds[True])
    return f"Recording a night takes {usual:.2f} s, or {rerun:.2f} s if every model was rerun."


def kind_of(path: str) -> str:
    if path.startswith("/api/history") and "model=" not in path:
        return "`/api/history` of all models"
    return "Other API requests" if path.startswith(("/api", "/healthz")) else "Dashboard pages"


def median_seconds(action: Callable[[], object]) -> float:
    return median(timeit.repeat(action, "gc.enable()", number=1, repeat=5))


def print_times(url: str, models: int, nights: int) -> None:
    database = connect(url)
    recording = "" if zoo_names(database) else fill(database, models, nights)
    client = TestClient(create_app(database), base_url="http://localhost")
    client.event_hooks["response"].append(lambda response: response.raise_for_status())
    run = partial(subprocess.run, env={**os.environ, "ZOOSMITH_DATABASE_URL": url}, check=True, capture_output=True)
    paths = [path.format(last=nights, last_rerun=(nights - 1) // 7 * 7 + 1) for path in PATHS]
    requests = {path: median_seconds(partial(client.get, path)) for path in paths}
    commands = {line: median_seconds(partial(run, [ZOOSMITH, *line.split()])) for line in COMMANDS}

    kinds = {kind_of(path): [] for path in requests} | {"`zoosmith regressions` or `history`": list(commands.values())}
    for path, seconds in requests.items():
        kinds[kind_of(path)].append(seconds)
    header("", database.engine.dialect.name)
    for kind, times in kinds.items():
        row(kind, f"{min(times) * 1000:.0f} to {max(times) * 1000:.0f} ms")
    paragraph(
        recording,
        naming("Over 0.3 s", (f"`{path}`" for path, seconds in requests.items() if seconds > 0.3)),
        naming("Over 1 s", (f"`zoosmith {line}`" for line, seconds in commands.items() if seconds > 1)),
    )


def print_table(url: str | None, models: int, nights: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        print_times(url or f"sqlite:///{scratch}/year.db", models, nights)
        if not url:
            paragraph(
                f"The database takes {sum(file.stat().st_size for file in Path(scratch).iterdir()) / 1e6:.0f} MB."
            )
