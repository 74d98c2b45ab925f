# /// script
# dependencies = ["onnx", "scikit-image", "torch==2.13.0", "transformers==5.27.1"]
# ///
"""Trained models with real inputs to quantize on, others to be judged on, and the metric to judge by.

The text is Python's own help. The pictures are random crops of the photographs that come with scikit-image.
"""

import pydoc_data.topics
import sys
from pathlib import Path

import numpy as np
import transformers
from feeds import Feed, random, save_feeds
from skimage import data, transform
from torch_export import export

SAMPLES, UNSEEN = 64, 96
RECIPES = {  # by name: the repository, its class, and the metric
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel", "cosine"),
    "bert-ner": ("dslim/bert-base-NER", "AutoModelForTokenClassification", "overlap"),
    "distilgpt2": ("distilbert/distilgpt2", "AutoModelForCausalLM", "overlap"),
    "resnet50": ("microsoft/resnet-50", "AutoModelForImageClassification", "overlap"),
    "vit-base": ("google/vit-base-patch16-224", "AutoModelForImageClassification", "overlap"),
}
MEANS = {"resnet50": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), "vit-base": (0.5, 0.5)}


def texts(repository: str) -> list[Feed]:
    parts = (part for page in pydoc_data.topics.topics.values() for part in page.split("\n\n"))
    paragraphs = sorted({" ".join(part.split()) for part in parts if len(part.split()) > 60})
    tokenize = transformers.AutoTokenizer.from_pretrained(repository)
    chosen = random.choice(len(paragraphs), SAMPLES + UNSEEN, replace=False)
    return [dict(tokenize(paragraphs[n], truncation=True, max_length=128, return_tensors="np")) for n in chosen]


def crops(name: str) -> list[Feed]:
    photos, (mean, deviation), feeds = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()], MEANS[name], []
    for number in range(SAMPLES + UNSEEN):
        photo = photos[number % len(photos)]
        side = int(min(photo.shape[:2]) * random.uniform(0.6, 0.95))
        top, left = (random.integers(size - side) for size in photo.shape[:2])
        pixels = (transform.resize(photo[top : top + side, left : left + side], (224, 224)) - mean) / deviation
        feeds.append({"pixel_values": np.moveaxis(pixels, -1, 0)[None].astype(np.float32)})
    return feeds


def build(folder: Path) -> None:
    repository, kind, metric = RECIPES[folder.name]
    feeds = crops(folder.name) if folder.name in MEANS else texts(repository)
    save_feeds(folder / "samples", feeds[:SAMPLES])
    save_feeds(folder / "unseen", feeds[SAMPLES:])
    (folder / "metric").write_text(metric)
    pair = {name: np.concatenate([x, x]) for name, x in feeds[0].items()}
    export(getattr(transformers, kind).from_pretrained(repository), pair, folder, opset=17, clean_up=True)


if __name__ == "__main__":
    build(Path(sys.argv[1]))
