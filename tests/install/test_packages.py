"""Each way of installing gives the one package, whole. Links and mapped folders make it easy to lose a part unseen."""

import csv
import shutil
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path

import grimp
import pytest
from mypy.main import process_options

from tests.install.project import call, run_main_job

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")
FOLDERS = ("flows/", "tasks/", "optimizer/", "infra/")

pytestmark = pytest.mark.xdist_group("packages")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A commit of the checkout as it is now."""
    folder = tmp_path_factory.mktemp("repository")
    call("git", "init", "--quiet", folder)
    git = (
        "git",
        "--git-dir",
        folder / ".git",
        "--work-tree",
        ROOT,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
    )
    call(*git, "add", "--all", cwd=ROOT)
    call(*git, "commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message", "All", cwd=ROOT)
    return folder


@pytest.fixture(scope="module")
def package_files(repository):
    """What an installation has to hold."""
    tracked = [name for name in call("git", "ls-files", cwd=repository).splitlines() if not (ROOT / name).is_symlink()]
    files = {name.removeprefix("src/") for name in tracked if name.startswith("src/")}
    files |= {
        f"zoosmith/{name}" for name in tracked if name.startswith(FOLDERS) and not name.startswith("infra/deploy/")
    }
    assert {"zoosmith/py.typed", "zoosmith/web/templates/base.html", "zoosmith/web/static/dashboard.css"} < files
    return files


@pytest.fixture(scope="module")
def modules(package_files):
    return {
        name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        for name in package_files
        if name.endswith(".py")
    }


def build(kind, source, folder):
    call(UV, "build", "--quiet", f"--{kind}", "--python", sys.executable, "--out-dir", folder, source)
    (built,) = folder.glob("zoosmith-*")
    return built


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_an_installation_is_whole_and_runs_beside_the_users_modules(kind, repository, package_files, tmp_path):
    source = f"git+{repository.as_uri()}" if kind == "git" else build(kind, ROOT, tmp_path / "dist")
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    call(UV, "pip", "install", "--quiet", "--no-deps", "--python", python, source)
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (record,) = site.glob("zoosmith-*.dist-info/RECORD")
    installed = {row[0] for row in csv.reader(record.read_text().splitlines()) if ".dist-info/" not in row[0]}
    assert installed == package_files | {"../../../bin/zoosmith"}

    # This lends our dependencies but not the checkout, as the .pth files in a folder added like this are not read.
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert call(python, "-c", "import zoosmith.optimizer as o; print(o.__file__)", cwd=tmp_path).startswith(str(site))
    run_main_job(python, tmp_path / "project")


def test_what_the_image_is_built_from_gives_the_whole_package(package_files, tmp_path):
    lines = (ROOT / "infra/deploy/Dockerfile.dockerignore").read_text().split()
    (context := tmp_path / "context").mkdir()
    for name in (line.removeprefix("!") for line in lines if line.startswith("!")):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, context / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, context)
    with zipfile.ZipFile(build("wheel", context, tmp_path / "dist")) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == package_files


def test_mypy_sees_every_module(modules, monkeypatch):
    monkeypatch.chdir(ROOT)
    sources, _ = process_options([])
    assert modules <= {source.module for source in sources}


def test_the_import_contracts_see_every_module(modules):
    roots = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["root_packages"]
    assert modules <= grimp.build_graph(*roots, cache_dir=None).modules
