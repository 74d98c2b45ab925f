"""A model that a caller gives, as the file that the optimizer reads."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from zoosmith.infra.errors import UsageError
from zoosmith.optimizer.errors import ModelError

if TYPE_CHECKING:
    from onnx import ModelProto

FILE_NAME = "model.onnx"
"""For a model that has none."""


def path_of(model: object) -> Path | None:
    """None for a ModelProto."""
    if isinstance(model, (str, os.PathLike)):
        if not os.path.exists(model) or os.path.isdir(model):
            raise UsageError(f"there is no model file {os.fspath(model)!r}")
        return Path(model)
    from onnx import ModelProto

    if not isinstance(model, ModelProto):
        raise UsageError(f"a model should be a ModelProto or a path, not {type(model).__name__}")
    return None


@contextmanager
def as_file(model: "ModelProto | str | os.PathLike[str]") -> Iterator[Path]:
    if isinstance(model, (str, os.PathLike)):
        yield Path(model)
        return
    import tempfile

    from zoosmith.optimizer.files.drafts import draft_folder

    with draft_folder(Path(tempfile.gettempdir())) as folder:
        _write(model, folder / FILE_NAME)
        yield folder / FILE_NAME


def _write(model: "ModelProto", file: Path) -> None:
    import onnx
    from google.protobuf.message import EncodeError

    from zoosmith.optimizer.files.skeleton import data_locations
    from zoosmith.optimizer.files.writing import PROTOBUF_LIMIT

    size = PROTOBUF_LIMIT + 1
    with suppress(EncodeError, ValueError):  # which one depends on protobuf's version
        size = file.write_bytes(model.SerializeToString())
    if size > PROTOBUF_LIMIT:
        copy = onnx.ModelProto()
        copy.CopyFrom(model)  # saving takes the weights out of the message
        onnx.save(copy, file, save_as_external_data=True, location=f"{file.name}.data", convert_attribute=True)
    elif locations := sorted(data_locations(file)):
        raise ModelError(f"the ModelProto's weights are still in {locations[0]!r}; load them, or give the model's path")
