import pytest

from zoosmith.infra.errors import UsageError
from zoosmith.tasks.zoo.config import Config, matches


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "zoosmith.toml").write_text(text, encoding)
    return Config.read(tmp_path / "zoosmith.toml")


def test_the_more_particular_table_wins_and_lists_are_joined(tmp_path):
    (tmp_path / "ops.so").touch()
    text = """
        opset = 17
        skip = ["a"]
        [models."ocr/*"]
        tolerance = 0.01
        sizes = {width = [32, 64]}
        [zoos.vision]
        source = "models"
        opset = 18
        custom_op_libraries = ["ops.so"]
        [zoos.vision.models."*det*"]
        skip = ["b"]
        sizes = {height = [96]}
    """
    config = read(tmp_path, text.replace("\n", "\r\n"), "utf-8-sig")
    zoo = config.zoos["vision"]
    assert zoo.source == str(tmp_path / "models")
    assert config.for_model(zoo, "ocr/det.onnx").model_dump(exclude_defaults=True) == {
        "opset": 18,
        "skip": ["a", "b"],
        "tolerance": 0.01,
        "sizes": {"width": [32, 64], "height": [96]},
        "custom_op_libraries": [str(tmp_path / "ops.so")],
    }
    assert config.for_model(None, "det.onnx").model_dump(exclude_defaults=True) == {"opset": 17, "skip": ["a"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("opsett = 17", "opsett: there is no such key; did you mean opset?"),
        ("opset = true", "opset: it should be a whole number, not True"),
        ("target = 'gpu'", "target: it should be 'portable' or 'ort-cpu', not 'gpu'"),
        ("source = 'models'", "source: this key does not belong here"),
        ("[zoos.a]\nsorce = 'm'", "zoos.a.sorce: there is no such key; did you mean source?"),
        ("[zoos.a]\nopset = 17", "zoos.a.source: field required"),
        ("[zoos.a]\nsource = 'gs://b'", "zoos.a.source: gs://b is not a folder"),
        ("[zoos]\nsource = 'm'", "zoos.source: this should be a table"),
        ("[models.'*.onnx']\ntolerance = nan", 'models."*.onnx".tolerance: it should be'),
        ("custom_op_libraries = ['no.so']", "custom_op_libraries: there is no file"),
        ("opset = = 1", "not valid TOML: Invalid value (at line 1, column 9)"),
    ],
)
def test_a_mistake_gives_the_key_and_the_cause(tmp_path, text, message):
    with pytest.raises(UsageError) as error:
        read(tmp_path, text)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        *[(glob, True) for glob in ("*.onnx", "ocr", "./ocr/", "ocr/**", "**/ocr/*", "ocr\\v[2]", "*/cafe\u0301.onnx")],
        *[(glob, False) for glob in ("oc", "v[2]", "café.onnx", "text/*")],
    ],
)
def test_globs(glob, expected):
    assert matches("ocr/v[2]/café.onnx", glob) == expected
