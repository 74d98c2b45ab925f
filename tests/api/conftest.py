import pytest

from tests.pipeline.zoos import Site, write_model


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A home and a zoo of one model, with the working directory above them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ZOOSMITH_HOME", str(tmp_path / "home"))
    site = Site(tmp_path)
    write_model(site.zoo / "model.onnx")
    return site
