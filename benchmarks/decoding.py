"""One decoding step of a language model from Optimum, with a short cache and with a long one."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from original import Feed
from race import Race, print_failures
from scores import Scores, columns, most
from speed import print_losses
from tools import OPSET_23, ORT_CPU, scripted

CACHED_TOKENS = (128, 2048)
# It has no type for Llama, so it gets its default and the two nearest.
RIVALS = [scripted("onnxruntime", "ort-transformers", kind) for kind in ("bert", "gpt2", "qwen3")]


def input_shapes(source: Path) -> dict[str, list[int]]:
    inputs = onnx.load(source, load_external_data=False).graph.input
    return {each.name: [dim.dim_value for dim in each.type.tensor_type.shape.dim] for each in inputs}


def is_decoder(source: Path) -> bool:
    return {"position_ids", "past_key_values.0.key"} <= input_shapes(source).keys()


def step(shapes: dict[str, list[int]], cached: int) -> Feed:
    """The cache is noise, which takes as long as any other."""
    random = np.random.default_rng(0)
    cache = {
        name: random.standard_normal((1, shape[1], cached, shape[3]), np.float32)
        for name, shape in shapes.items()
        if name.startswith("past_key_values")
    }
    mask = np.ones((1, cached + 1), np.int64)
    return {"input_ids": np.array([[42]]), "attention_mask": mask, "position_ids": np.array([[cached]])} | cache


def print_table(source: Path) -> None:
    shapes = input_shapes(source)
    feeds = [step(shapes, cached) for cached in CACHED_TOKENS]
    *ours, peer = everyone = columns("{:.2f}x", "`--opset 23`", "`ort-cpu`", "ONNX Runtime's transformer optimizer")
    scores = Scores(*everyone, first=f"One step of {source.parent.name}")
    with tempfile.TemporaryDirectory() as samples:
        for number, feed in enumerate(reversed(feeds)):  # the first sample is the one to tune for
            np.savez(Path(samples, f"{number}.npz"), **feed)
        tools = [tool._replace(command=(*tool.command, "--samples", samples)) for tool in (OPSET_23, ORT_CPU)]
        race = Race(source, dict.fromkeys([*tools, *RIVALS], len(feeds)), feeds)
        for feed, cached in enumerate(CACHED_TOKENS):
            speed_ups = [race.speed_up(tool, feed) for tool in tools]
            scores.add(f"{cached:,} tokens cached", *speed_ups, most(race.speed_up(rival, feed) for rival in RIVALS))
    print_losses({column: column.over(peer) for column in ours})
    print_failures([race], [*tools, *RIVALS])


def print_tables(sources: list[Path]) -> None:
    for source in sources:
        print_table(source)
