"""A user's own project, whose modules have the names of our top folders, and the main job as run from within it."""

import json
import os
import subprocess

OWN_MODULES = ("tasks.py", "optimizer.py", "infra.py", "flows/etl.py")


def call(*command, **settings):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_main_job(python, project):
    """With the zoosmith that is installed for this interpreter."""
    for name in OWN_MODULES:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text("OWNER = 'the user'\n")
    homes = {"ZOOSMITH_HOME": str(project / "home"), "PREFECT_HOME": str(project / "prefect-home")}
    inherited = {name: text for name, text in os.environ.items() if name != "PREFECT_API_URL"}
    there = {"cwd": project, "env": inherited | homes | {"PYTHONPATH": "."}}
    zoosmith = python.with_name("zoosmith")

    both = "import zoosmith.flows.zoo, tasks, optimizer, infra, flows.etl; print(tasks.OWNER, optimizer.OWNER, infra.OWNER, flows.etl.OWNER)"
    assert call(python, "-c", both, **there).count("the user") == len(OWN_MODULES)
    call(python, "-m", "zoosmith.demo", "zoo", **there)
    call(zoosmith, "optimize", "zoo/text/encoder.onnx", "--out", "encoder.onnx", **there)
    call(zoosmith, "run", "zoo", "--out", "optimized", **there)

    results = [
        project / "optimized" / source.relative_to(project / "zoo") for source in (project / "zoo").rglob("*.onnx")
    ]
    assert results
    for result in (project / "encoder.onnx", *results):
        assert json.loads(result.with_suffix(".onnx.report.json").read_text())["status"] == "optimized"
