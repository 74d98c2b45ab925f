# /// script
# dependencies = ["onnx", "onnxscript==0.7.2", "torch==2.13.0", "transformers==5.27.1"]
# ///
"""Models as PyTorch's two exporters write them with their own clean-up off."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
import transformers as hf
from feeds import Feed, bert_tokens, noise, save_feeds, tokens
from torch_export import export


class Recipe(NamedTuple):
    network: Callable[[], torch.nn.Module]
    feeds: list[Feed]
    opset: int
    dynamo: bool = False


def llama() -> torch.nn.Module:
    """With random weights, and just too large for one protobuf message."""
    heads = {"num_attention_heads": 32, "num_key_value_heads": 4}
    return hf.LlamaModel(hf.LlamaConfig(num_hidden_layers=12, hidden_size=2048, intermediate_size=5632, **heads))


def swin() -> torch.nn.Module:
    """With random weights. Its windows make for many shapes and transposes."""
    return hf.SwinModel(hf.SwinConfig())


def whisper_encoder() -> torch.nn.Module:
    return hf.WhisperModel.from_pretrained("openai/whisper-tiny").encoder


bert = partial(hf.AutoModel.from_pretrained, "google-bert/bert-base-uncased")
gpt2 = partial(hf.AutoModelForCausalLM.from_pretrained, "distilbert/distilgpt2")
resnet = partial(hf.AutoModelForImageClassification.from_pretrained, "microsoft/resnet-50")
vit = partial(
    hf.AutoModelForImageClassification.from_pretrained, "google/vit-base-patch16-224", attn_implementation="eager"
)

PICTURES = [{"pixel_values": noise(batch, 3, 224, 224)} for batch in (1, 2)]
SPECTROGRAMS = [{"input_features": noise(batch, 80, 3000)} for batch in (1, 2)]
RECIPES = {
    "bert-base": Recipe(bert, [bert_tokens(1, 128), bert_tokens(3, 17)], opset=18, dynamo=True),
    "distilgpt2": Recipe(gpt2, [tokens(1, 128), tokens(3, 17)], opset=18, dynamo=True),
    "llama-2gb": Recipe(llama, [tokens(1, 32), tokens(2, 9)], opset=18, dynamo=True),
    "resnet50": Recipe(resnet, PICTURES, opset=11),
    "swin-tiny": Recipe(swin, PICTURES, opset=17),
    "vit-base": Recipe(vit, PICTURES, opset=14),
    "whisper-encoder": Recipe(whisper_encoder, SPECTROGRAMS, opset=17),
}


def build(folder: Path) -> None:
    recipe = RECIPES[folder.name]
    save_feeds(folder / "samples", recipe.feeds)
    torch.manual_seed(0)
    export(recipe.network(), recipe.feeds[-1], folder, opset=recipe.opset, dynamo=recipe.dynamo)


if __name__ == "__main__":
    build(Path(sys.argv[1]))
