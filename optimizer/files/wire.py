"""Just enough of protobuf's wire format to find the tensors in a model without reading them.

Reading and writing both come down to `splice`: copy a message, but put something else in the place of some tensors.
"""

from collections.abc import Callable, Iterator
from typing import BinaryIO, Generic, NamedTuple, TypeVar

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from zoosmith.optimizer.ir.limits import check_nesting

LENGTH_DELIMITED = 2
_VARINT, _START_GROUP, _END_GROUP = 0, 3, 4
_FIXED_WIDTHS = {1: 8, 5: 4}
_WINDOW_BYTES = 16 * 1024

_WAYS_TO_TENSORS = {
    "ModelProto": ("graph", "functions"),
    "FunctionProto": ("node",),
    "GraphProto": ("node", "initializer"),
    "NodeProto": ("attribute",),
    "AttributeProto": ("t", "tensors", "g", "graphs"),
}


class Field(NamedTuple):
    number: int
    wire_type: int
    start: int
    """Where its tag is."""
    payload: int
    end: int


class FileRange:
    """A file that is read only where it is looked at."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.size = stream.seek(0, 2)
        self._window = b""
        self._window_start = 0

    def read(self, start: int, end: int) -> bytes:
        self._stream.seek(start)
        return self._stream.read(end - start)

    def fields(self, start: int, end: int, at_least: int = 0) -> Iterator[Field]:
        """The fields of the message between two offsets, leaving out those with a shorter payload than `at_least`."""
        open_groups = 0  # no ONNX field is a group, but what stands inside an unknown one is not ours either
        while start < end:
            tag, payload = self._varint(start)
            wire_type = tag & 7
            if wire_type == LENGTH_DELIMITED:
                length, payload = self._varint(payload)
            elif wire_type == _VARINT:
                length = self._varint(payload)[1] - payload
            elif wire_type in _FIXED_WIDTHS:
                length = _FIXED_WIDTHS[wire_type]
            elif wire_type in (_START_GROUP, _END_GROUP):
                open_groups += 1 if wire_type == _START_GROUP else -1
                length = 0
            else:
                raise DecodeError(f"unknown wire type at byte {start}")
            if payload + length > end:
                raise DecodeError(f"the field at byte {start} runs past the end")
            if length >= at_least and not open_groups:
                yield Field(tag >> 3, wire_type, start, payload, payload + length)
            start = payload + length

    def _varint(self, position: int) -> tuple[int, int]:
        offset = position - self._window_start
        if offset < 0 or offset + 10 > len(self._window):
            self._window, self._window_start, offset = self.read(position, position + _WINDOW_BYTES), position, 0
        number = shift = 0
        for byte in self._window[offset : offset + 10]:
            number |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return number, position + shift // 7
        raise DecodeError(f"the number at byte {position} does not end")


def field_header(number: int, length: int) -> bytes:
    return _encode_varint(number << 3 | LENGTH_DELIMITED) + _encode_varint(length)


def _encode_varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


Filler = TypeVar("Filler")


class Spliced(NamedTuple, Generic[Filler]):
    """A message as a run of bytes and of things that stand for bytes."""

    pieces: list[bytes | Filler]
    length: int


def splice(
    source: FileRange,
    at_least: int,
    may_hold_tensor: Callable[[Field], bool],
    replace_tensor: Callable[[Field], Spliced[Filler] | None],
) -> Spliced[Filler]:
    """The model in `source`, with some tensors replaced and the lengths of the messages around them mended."""

    def visit(message: Field, kind: Descriptor, depth: int) -> Spliced[Filler] | None:
        if kind is TensorProto.DESCRIPTOR:
            return replace_tensor(message)
        check_nesting(depth // 3 - 1)
        ways = {(way := kind.fields_by_name[name]).number: way.message_type for name in _WAYS_TO_TENSORS[kind.name]}
        pieces: list[bytes | Filler] = []
        copied, length = message.payload, message.end - message.payload
        for field in source.fields(message.payload, message.end, at_least):
            inner_kind = ways.get(field.number)
            if inner_kind is None or field.wire_type != LENGTH_DELIMITED or not may_hold_tensor(field):
                continue
            if inner := visit(field, inner_kind, depth + 1):
                header = field_header(field.number, inner.length)
                pieces += [source.read(copied, field.start), header, *inner.pieces]
                length += len(header) + inner.length - (field.end - field.start)
                copied = field.end
        return Spliced([*pieces, source.read(copied, message.end)], length) if pieces else None

    whole = Field(0, LENGTH_DELIMITED, 0, 0, source.size)
    return visit(whole, ModelProto.DESCRIPTOR, 0) or Spliced([source.read(0, source.size)], source.size)  # type: ignore[arg-type]
