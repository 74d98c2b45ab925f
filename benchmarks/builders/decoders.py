# /// script
# dependencies = ["optimum-onnx[onnxruntime]==0.1.0", "sentencepiece", "torch==2.13.0"]
# ///
"""Decoders with their caches, as Optimum exports them. It needs an older `transformers` than the other builders."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from feeds import Feed, save_feeds
from optimum.exporters.onnx import main_export
from transformers import AutoTokenizer


def smollm2(export: Path) -> tuple[Path, list[Feed]]:
    """Without samples: its benchmark makes up a cache of each length."""
    main_export("HuggingFaceTB/SmolLM2-135M-Instruct", export, task="text-generation-with-past")
    return export / "model.onnx", []


def merged_t5(export: Path) -> tuple[Path, list[Feed]]:
    """As it translates a sentence: the first step, and one with its cache."""
    main_export("google-t5/t5-small", export, task="text2text-generation-with-past")
    decoder = export / "decoder_model_merged.onnx"
    encode, decode = map(onnxruntime.InferenceSession, (export / "encoder_model.onnx", decoder))
    sentence = "translate English to German: The old house at the end of the street has been empty for years."
    tokens = dict(AutoTokenizer.from_pretrained(export)(sentence, return_tensors="np"))
    feed = {each.name: np.zeros((1, 8, 0, 64), np.float32) for each in decode.get_inputs() if "past" in each.name}
    feed |= {"encoder_attention_mask": tokens["attention_mask"], "encoder_hidden_states": encode.run(None, tokens)[0]}
    steps = [feed | {"input_ids": np.array([[0]]), "use_cache_branch": np.array([False])}]
    for step in range(8):
        logits, *present = decode.run(None, steps[-1])
        names = (each.name.replace("present", "past_key_values") for each in decode.get_outputs()[1:])
        cache = {name: data for name, data in zip(names, present) if not step or "decoder" in name}
        steps.append(steps[-1] | cache | {"input_ids": logits.argmax(-1), "use_cache_branch": np.array([True])})
    return decoder, [steps[0], steps[-1]]


RECIPES = {"smollm2": smollm2, "t5-merged": merged_t5}


def build(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as export:
        model, feeds = RECIPES[folder.name](Path(export))
        save_feeds(folder / "samples", feeds)
        shutil.move(model, folder / "model.onnx")


if __name__ == "__main__":
    build(Path(sys.argv[1]))
