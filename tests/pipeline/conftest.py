import shutil
from pathlib import Path

import pytest

from tests.pipeline.zoos import Site


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A home, an empty zoo and a destination, with the working directory above them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ZOOSMITH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("ZOOSMITH_WORKERS", "2")
    return Site(tmp_path)


@pytest.fixture
def faulty_rules(tmp_path, monkeypatch):
    """The file of a plugin that zoosmith.toml names."""
    (folder := tmp_path / "plugins").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(folder))
    (tmp_path / "zoosmith.toml").write_text('plugins = ["faulty_rules"]')
    return Path(shutil.copy(Path(__file__).with_name("faulty_rules.py"), folder))
