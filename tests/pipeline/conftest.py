import pytest

from tests.pipeline.zoos import Site, copy_of_product


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A home, an empty zoo and a destination, with the working directory above them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ZOOSMITH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("ZOOSMITH_WORKERS", "2")
    return Site(tmp_path)


@pytest.fixture(scope="session")
def _product_with_saboteur(tmp_path_factory):
    return copy_of_product(tmp_path_factory.mktemp("product"))


@pytest.fixture
def saboteur(_product_with_saboteur, monkeypatch):
    """Commands now run a copy of the product that has one more pass, whose file this is."""
    monkeypatch.setenv("PYTHONPATH", str(_product_with_saboteur))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    file = _product_with_saboteur / "zoosmith" / "optimizer" / "passes" / "saboteur.py"
    text = file.read_text()
    yield file
    file.write_text(text)
