"""Exports a network of `transformers`, with its first output only."""

from pathlib import Path

import torch
from feeds import Feed


class _Positional(torch.nn.Module):
    """The exporters pass inputs by position, and the networks want them by name."""

    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs)))[0]


def export(
    network: torch.nn.Module, example: Feed, folder: Path, *, opset: int, dynamo: bool = False, clean_up: bool = False
) -> None:
    """The example needs a batch of several, since the exporters take a size of one for a constant."""
    network.config.use_cache = False
    names = list(example)
    axes = {0: "batch", 1: "sequence"} if "input_ids" in names else {0: "batch"}
    if dynamo:
        settings = {"dynamic_shapes": ((axes,) * len(names),), "optimize": clean_up}
    else:
        settings = {"dynamic_axes": dict.fromkeys(names, axes), "do_constant_folding": clean_up}
    with torch.no_grad():
        torch.onnx.export(
            _Positional(network, names).eval(),
            tuple(map(torch.tensor, example.values())),
            str(folder / "model.onnx"),
            input_names=names,
            output_names=["output"],
            opset_version=opset,
            dynamo=dynamo,
            **settings,
        )
