import onnx
import pytest
from onnx import numpy_helper

from tests.models import parse
from zoosmith.optimizer.verify import verify


@pytest.fixture
def judge(tmp_path):
    """Verify one model against another, or against itself. Each is a model or its text."""

    def judge(original, result=None, *, opset=17, weights=None, **settings):
        paths = tmp_path / "original.onnx", tmp_path / "result.onnx"
        for model, path in zip((original, result or original), paths):
            onnx.save(parse(model, opset, **(weights or {})) if isinstance(model, str) else model, path)
        return verify(*paths, threads=1, **settings)

    return judge


@pytest.fixture
def add_samples(tmp_path):
    def add_samples(*sets, named=True):
        for number, arrays in enumerate(sets):
            folder = tmp_path / f"test_data_set_{number}"
            folder.mkdir()
            for index, (name, array) in enumerate(arrays.items()):
                onnx.save_tensor(numpy_helper.from_array(array, name if named else ""), folder / f"input_{index}.pb")

    return add_samples
