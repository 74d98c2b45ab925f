"""Sample files as people save them, and what is said of those that are not used."""

import numpy as np
import onnx
import pytest

from tests.models import parse
from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.files.sample_files import NamedSamples
from zoosmith.optimizer.verify.interface import inputs_of
from zoosmith.optimizer.verify.samples import read_samples, samples_beside

PAIR = "float[n, 2] a, int64[n] b"
A, B = np.ones((3, 2), np.float32), np.arange(3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "samples").mkdir()


def inputs(text):
    return inputs_of(parse(f"({text}) => (float y) {{ y = Constant<value_float = 1.0>() }}"))


@pytest.fixture
def read(tmp_path):
    return lambda text=PAIR: read_samples(samples_beside(tmp_path / "model.onnx"), inputs(text))


def test_arrays_go_by_name_or_by_position(read):
    np.savez("samples/10.npz", b=B, a=A)
    np.savez_compressed("samples/2.npz", A, B)
    np.savez("samples/3.npz", A, b=B)
    feeds, notes = read()
    assert (list(feeds), notes) == (["samples/2.npz", "samples/3.npz", "samples/10.npz"], [])
    for feed in feeds.values():
        np.testing.assert_equal(feed, {"a": A, "b": B})


@pytest.mark.parametrize(("declared", "saved", "expected"), [
    ("float[n]", [0.1, np.inf], np.float32([0.1, np.inf])),
    ("float[n]", np.uint8([0, 255]), np.float32([0, 255])),
    ("float[n]", np.array([1.5], ">f4"), np.float32([1.5])),
    ("int64[n]", np.int32([-1, 7]), np.int64([-1, 7])),
    ("int32[n]", [1.0, 2.0], np.int32([1, 2])),
    ("bool[n]", [0, 1], np.array([False, True])),
    ("int64[1]", 5, np.int64([5])),
    ("int64", [5], np.array(5)),
    ("string[n]", ["é", "word"], np.array(["é", "word"], object)),
    ("string[n]", ["é".encode()], np.array(["é"], object)),
    ("string", "word", np.array("word", object)),
    ("optional(float[n])", [1.0], np.float32([1])),
    ("float16[n]", [1e6], None),
    ("float[n]", [2**24 + 1], None),
    ("int32[n]", [2**31], None),
    ("uint64[n]", [-1], None),
    ("int64[n]", [0.5], None),
    ("int64[n]", [np.nan], None),
    ("bool[n]", [2], None),
    ("float[n]", ["1"], None),
    ("float[n]", [1j], None),
    ("string[n]", [1], None),
    ("float[n, 2]", [1.0, 2.0], None),
])  # fmt: skip
def test_an_array_is_converted_if_it_keeps_its_meaning(read, declared, saved, expected):
    np.savez("samples/a.npz", x=saved)
    feeds, notes = read(f"{declared} x")
    if expected is None:
        assert not feeds
        assert notes[0].startswith("samples/a.npz does not fit the model: it has")
    else:
        np.testing.assert_array_equal(feeds["samples/a.npz"]["x"], expected, strict=True)


def test_a_sequence_is_saved_stacked(read):
    np.savez("samples/a.npz", x=A)
    assert [item.shape for item in read("seq(float[n]) x")[0]["samples/a.npz"]["x"]] == [(2,)] * 3


def test_nothing_is_unpickled(read, tmp_path):
    class Marker:
        def __reduce__(self):
            return open, ("unpickled", "w")

    np.savez("samples/a.npz", x=np.array([Marker()]))
    assert "never unpickled" in read("string[n] x")[1][0]
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    "name", ["samples/a.npy", "samples/deep/a.npz", "test_data_set_0/input0.pb", "test_data_set_0/input_0.npy", "a.npy"]
)
def test_a_misnamed_file_gets_a_note(read, tmp_path, name):
    for each in (name, "samples/.DS_Store", "test_data_set_0/output_0.pb", "README.md", "other/a.npz"):
        (tmp_path / each).parent.mkdir(exist_ok=True)
        (tmp_path / each).touch()
    assert read() == ({}, [f"{name} was not used, as samples are samples/*.npz or test_data_set_*/input_*.pb"])


def test_unknown_arrays_get_a_note(read):
    np.savez("samples/more.npz", a=A, b=B, label=1)
    np.savez("samples/other.npz", image=A)
    feeds, notes = read()
    assert list(feeds) == ["samples/more.npz"]
    assert notes == [
        "samples/more.npz has arrays that are no inputs, and were not used: label",
        "samples/other.npz does not fit the model: it lacks the input a float [n, 2]; its arrays are image",
    ]


def test_sets_of_another_model_do_not_count_among_the_sixteen(read):
    for number in range(100):
        np.savez(f"samples/{number}.npz", A, *[B] * (number > 0))
    feeds, notes = read()
    assert len(feeds) == 16
    assert "samples/17.npz and any after it were not used" in notes[-1]


def test_a_damaged_archive_is_named(read, tmp_path):
    np.savez_compressed(file := tmp_path / "samples/a.npz", A, B)
    whole = file.read_bytes()
    for content in (b"", b"version https://git-lfs", whole[:100], whole[:70] + bytes(20) + whole[90:]):
        file.write_bytes(content)
        with pytest.raises(ModelError, match=r"samples/a\.npz is damaged"):
            read()


def test_a_named_folder_may_be_a_set_itself_and_has_to_fit(tmp_path):
    onnx.save_tensor(onnx.numpy_helper.from_array(A), "input_0.pb")
    samples = NamedSamples({"input_0.pb": tmp_path / "input_0.pb"})
    assert list(read_samples(samples, inputs("float[n, 2] a"))[0]) == ["input_*.pb"]
    with pytest.raises(ModelError, match=r"none of the given samples can be used; .* lacks the input b"):
        read_samples(samples, inputs(PAIR))
