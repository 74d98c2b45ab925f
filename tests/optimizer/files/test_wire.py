"""Our walk over the wire format, held to onnx's own parser."""

import random

import onnx
import pytest
from google.protobuf.message import DecodeError

from tests.optimizer.files.test_round_trip import model_with_everything
from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.files.reading import load
from zoosmith.optimizer.files.skeleton import THIS_FILE, read_skeleton, reference_of
from zoosmith.optimizer.files.wire import field_header
from zoosmith.optimizer.files.writing import save
from zoosmith.optimizer.ir.limits import MAX_NESTING, MAX_NODES

VALID = model_with_everything()


def mutated(seed):
    rng, data = random.Random(seed), bytearray(VALID)
    structure = [at for at in range(len(data) - 8) if 0 not in data[at : at + 8]]  # the weights are full of zeros
    for _ in range(rng.randint(1, 3)):
        at = min(max(rng.choice(structure) + rng.randint(-6, 12), 0), len(data) - 1)
        match rng.randrange(6):
            case 0:
                del data[at + 1 :]
            case 1:
                data[at:at] = rng.randbytes(rng.randint(1, 4))
            case 2:
                data += VALID  # protobuf merges messages that are joined
            case 3:
                data[at] ^= 1 << rng.randrange(8)
            case _:
                data[at] = rng.randrange(256)
    return bytes(data)


def with_plain_data(message, file):
    """Each tensor's data in `raw_data`, wherever in the message or the file it was."""
    if isinstance(message, onnx.TensorProto):
        if any(entry.value == THIS_FILE for entry in message.external_data):
            _, offset, length = reference_of(message)
            message.raw_data = file[offset : offset + length]
        if len(message.raw_data) >= 1024:
            message.ClearField("external_data")
            message.ClearField("data_location")
    for field, content in message.ListFields():
        for inner in () if field.message_type is None else content if field.is_repeated else [content]:
            with_plain_data(inner, file)
    return message


@pytest.mark.parametrize("batch", range(4))
def test_we_read_what_onnx_reads_and_refuse_what_it_refuses(tmp_path, batch):
    path, readable = tmp_path / "m.onnx", 0
    for seed in range(batch * 150, (batch + 1) * 150):
        path.write_bytes(data := mutated(seed))
        try:
            expected = onnx.ModelProto.FromString(data)
        except DecodeError:
            expected = None
        if expected is None or not (expected.HasField("graph") and expected.ir_version and expected.opset_import):
            with pytest.raises(ModelError):
                read_skeleton(path)
            continue
        readable += 1
        found = with_plain_data(read_skeleton(path), data)
        assert found.SerializeToString() == with_plain_data(expected, data).SerializeToString(), seed
        try:
            save(load(path), tmp_path / "out.onnx")
        except ModelError as error:
            assert "\n" not in str(error)
    assert readable > 20


def wrapped(number, payload):
    return field_header(number, len(payload)) + payload


HEADER = onnx.ModelProto(ir_version=8, opset_import=[onnx.helper.make_opsetid("", 17)]).SerializeToString()


@pytest.mark.parametrize("depth", [MAX_NESTING + 1, 5000])
def test_deep_nesting_is_refused(tmp_path, depth):
    graph = wrapped(10, b"x" * 2000)
    for _ in range(depth):
        graph = wrapped(1, wrapped(5, b"\xa0\x01\x05" + wrapped(6, graph)))
    (tmp_path / "m.onnx").write_bytes(HEADER + wrapped(7, graph))
    with pytest.raises(ModelError, match="nested more than 30 deep"):
        load(tmp_path / "m.onnx")


def test_too_many_nodes_are_refused(tmp_path):
    (tmp_path / "m.onnx").write_bytes(HEADER + wrapped(7, wrapped(1, wrapped(4, b"Neg")) * (MAX_NODES + 1)))
    with pytest.raises(ModelError, match="more than 1,000,000 nodes"):
        load(tmp_path / "m.onnx")
