"""A model file's message without its weights, which become references to where they lie."""

from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from google.protobuf.message import DecodeError
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, SparseTensorProto, TensorProto

from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.files.wire import LENGTH_DELIMITED, Field, FileRange, Spliced, splice
from zoosmith.optimizer.ir.tensor import LARGE_BYTES

THIS_FILE = "\0"
"""The location of weights that lie in the model file itself. No real path can be mistaken for it."""

_LFS_POINTER = b"version https://git-lfs"
# Packed floats and doubles are laid out just as raw data is. Integers are varints, and stay in the message.
_RAW_FIELDS = {
    TensorProto.RAW_DATA_FIELD_NUMBER: None,
    TensorProto.FLOAT_DATA_FIELD_NUMBER: TensorProto.FLOAT,
    TensorProto.DOUBLE_DATA_FIELD_NUMBER: TensorProto.DOUBLE,
}


def read_skeleton(path: Path, from_bytes: int = LARGE_BYTES) -> ModelProto:
    """Tensors of `from_bytes` or more are left in the file."""
    try:
        with open(path, "rb") as stream:
            source = FileRange(stream)
            if source.read(0, len(_LFS_POINTER)) == _LFS_POINTER:
                raise ModelError("the file is a Git LFS pointer and not a model; `git lfs pull` fetches the model")
            if not source.size:
                raise ModelError("the file is empty")
            spliced = splice(source, from_bytes, lambda _: True, lambda field: _as_reference(source, field))
        proto = ModelProto.FromString(b"".join(spliced.pieces))
    except DecodeError as error:
        raise ModelError(f"the file is truncated, damaged or not an ONNX model ({error})") from error
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    if not proto.HasField("graph") or not proto.ir_version or not proto.opset_import:
        raise ModelError("the file is truncated or not an ONNX model (it lacks a graph or its versions)")
    return proto


def data_locations(path: Path) -> list[str]:
    """The external-data files that a model names, as paths below its folder."""
    proto = read_skeleton(path)
    parts: list[GraphProto | FunctionProto] = [proto.graph, *proto.functions]
    tensors = (tensor for part in parts for tensor in _tensors(part))
    locations = {reference_of(tensor)[0] for tensor in tensors if tensor.data_location == TensorProto.EXTERNAL}
    return sorted(locations - {THIS_FILE})


def reference_of(tensor: TensorProto) -> tuple[str, int, int | None]:
    """The location, offset and length of an external tensor."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    require_text(entries.values())
    written = entries.get("location", "")
    location = PurePosixPath(written.replace("\\", "/"))
    if location.is_absolute() or ".." in location.parts or written[1:2] == ":":
        raise ModelError(f"tensor {tensor.name!r} has its data at {written!r}, outside the model's folder")
    offset, length = entries.get("offset") or "0", entries.get("length")
    is_path = location.parts and (written == THIS_FILE or THIS_FILE not in written)
    if not is_path or not offset.isdecimal() or (length and not length.isdecimal()):
        raise ModelError(f"tensor {tensor.name!r} has a malformed reference to external data")
    return str(location), int(offset), int(length) if length else None


def require_text(names: Iterable[object]) -> None:
    """Protobuf hands over a string that is not UTF-8 as bytes, and will not take it back."""
    for name in names:
        if isinstance(name, bytes):
            raise ModelError(f"the name {name!r} is not UTF-8, as ONNX requires")


def refer(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def _as_reference(source: FileRange, tensor: Field) -> Spliced[bytes] | None:
    found = [field for field in source.fields(tensor.payload, tensor.end) if field.number in _RAW_FIELDS]
    if len(found) != 1:
        return None
    data = found[0]
    if data.wire_type != LENGTH_DELIMITED or data.end - data.payload < LARGE_BYTES:
        return None
    header = TensorProto.FromString(source.read(tensor.payload, data.start) + source.read(data.end, tensor.end))
    if header.data_location == TensorProto.EXTERNAL or _RAW_FIELDS[data.number] not in (None, header.data_type):
        return None
    header.ClearField("external_data")
    refer(header, THIS_FILE, data.payload, data.end - data.payload)
    encoded = header.SerializeToString()
    return Spliced([encoded], len(encoded))


def sparse_parts(tensors: Iterable[SparseTensorProto]) -> Iterator[TensorProto]:
    for sparse in tensors:
        yield from (sparse.values, sparse.indices)


def attribute_tensors(attribute: AttributeProto) -> Iterator[TensorProto]:
    """However deep."""
    if attribute.type in (AttributeProto.TENSOR, AttributeProto.TENSORS):
        yield from (attribute.t, *attribute.tensors)
    elif attribute.type in (AttributeProto.SPARSE_TENSOR, AttributeProto.SPARSE_TENSORS):
        yield from sparse_parts((attribute.sparse_tensor, *attribute.sparse_tensors))
    elif attribute.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS):
        for graph in (attribute.g, *attribute.graphs):
            yield from _tensors(graph)


def _tensors(part: GraphProto | FunctionProto) -> Iterator[TensorProto]:
    if isinstance(part, GraphProto):
        yield from (*part.initializer, *sparse_parts(part.sparse_initializer))
    else:
        for default in part.attribute_proto:
            yield from attribute_tensors(default)
    for node in part.node:
        for attribute in node.attribute:
            yield from attribute_tensors(attribute)
