"""Sample inputs: making them up, and saving them where zoosmith looks."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

Feed = dict[str, np.ndarray]

random = np.random.default_rng(0)


def save_feeds(folder: Path, feeds: Iterable[Feed]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, feed in enumerate(feeds):
        np.savez(folder / f"{number}.npz", **feed)


def noise(*shape: int) -> np.ndarray:
    return random.standard_normal(shape, np.float32)


def tokens(rows: int, length: int) -> Feed:
    """In a batch, the second half of the last row is padding, so that the mask matters."""
    lengths = np.array([length] * (rows - 1) + [length // 2 if rows > 1 else length])
    mask = np.arange(length) < lengths[:, None]
    return {"input_ids": random.integers(1000, 20000, mask.shape), "attention_mask": mask.astype(np.int64)}


def bert_tokens(rows: int, length: int) -> Feed:
    return tokens(rows, length) | {"token_type_ids": np.zeros((rows, length), np.int64)}
