"""Sample inputs as the ONNX Model Zoo keeps them: `test_data_set_*/input_*.pb` beside the model."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import MapProto, OptionalProto, SequenceProto, TensorProto, numpy_helper

from optimizer.errors import ModelError
from optimizer.ir import dtypes
from optimizer.verify.interface import Input
from optimizer.verify.running import Feed

Samples = Mapping[str, Path]
"""Files by their path below the model's folder."""

_SAMPLE = re.compile(r"(test_data_set_[^/]*)/input_(\d+)\.pb")
_CONTAINERS: dict[str | None, tuple[Any, Any]] = {
    "sequence_type": (SequenceProto, numpy_helper.to_list),
    "optional_type": (OptionalProto, numpy_helper.to_optional),
    "map_type": (MapProto, numpy_helper.to_dict),
}


class Misfit(Exception):
    """A set is not for this model. A folder may hold several models, and the samples of one."""


def samples_beside(model: Path) -> Samples:
    return {f"{file.parent.name}/{file.name}": file for file in model.parent.glob("test_data_set_*/input_*.pb")}


def sample_sets(samples: Samples) -> dict[str, dict[int, Path]]:
    """By folder, the files by their number."""
    sets: defaultdict[str, dict[int, Path]] = defaultdict(dict)
    for name in sorted(samples, key=lambda name: (name.index("/"), name)):
        if match := _SAMPLE.fullmatch(name):
            sets[match[1]][int(match[2])] = samples[name]
    return sets


def read_set(folder: str, files: Mapping[int, Path], inputs: Sequence[Input]) -> Feed:
    """Tensors go by their names if the model knows them all, and else by the files' numbers."""
    by_position = dict(enumerate(sorted(inputs, key=lambda each: each.has_default)))
    by_name = {each.name: each for each in inputs}
    read = {n: _read(f"{folder}/input_{n}.pb", file, by_position.get(n)) for n, file in sorted(files.items())}
    feed = dict(read.values())
    if len(feed) != len(read) or not feed.keys() <= by_name.keys():
        if not read.keys() <= by_position.keys():
            raise Misfit(f"it has input_{max(read)}.pb, and the model has {len(inputs)} inputs")
        feed = {by_position[number].name: data for number, (_, data) in read.items()}
    for each in inputs:
        if each.name not in feed:
            if each.is_required:
                raise Misfit(f"it lacks the input {each}")
        elif each.is_tensor:
            data = feed[each.name]
            if data.dtype != dtypes.to_numpy(each.dtype) or (each.dims is not None and len(each.dims) != data.ndim):
                raise Misfit(f"it has {data.dtype} {list(data.shape)} for the input {each}")
    return feed


def _read(name: str, file: Path, likely: Input | None) -> tuple[str, Any]:
    kind = likely.type.WhichOneof("value") if likely else None
    message, convert = _CONTAINERS.get(kind, (TensorProto, _to_array))
    try:
        proto = message.FromString(file.read_bytes())
        return proto.name, convert(proto)
    except OSError as error:
        raise ModelError(f"the sample {name} cannot be read: {error.strerror}") from error
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        raise ModelError(f"the sample {name} is damaged or a Git LFS pointer; replace or remove it") from error


def _to_array(proto: TensorProto) -> Any:
    if proto.data_location:
        raise ValueError("a sample holds its own data")
    return np.array(numpy_helper.to_array(proto))
