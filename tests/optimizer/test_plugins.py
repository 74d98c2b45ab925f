"""A user's rules: loading them, mistakes in them, and asking why they declined."""

import importlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import zoosmith
from tests.models import parse
from zoosmith.cli import main
from zoosmith.optimizer.driver.pipeline import Pipeline
from zoosmith.optimizer.errors import ModelError
from zoosmith.tasks.fingerprint import installed_code

HEADER = "from zoosmith.rules import *\nx, y = variables('x y')\n"
PLUGIN, ITS_TEST = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/plugins.md").read_text(), re.S)


@pytest.fixture
def write_plugin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ZOOSMITH_HOME", str(tmp_path / "home"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    Path("zoosmith.toml").write_text('plugins = ["my_rules"]')
    yield lambda text: Path("my_rules.py").write_text(HEADER + text)
    sys.modules.pop("my_rules", None)


def command(*arguments):
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split())


def optimize(nodes, *arguments, dtype=np.float32, outputs=""):
    kind = {np.float32: "float", np.float64: "double"}[dtype]
    text = f"({kind}[n] x, {kind}[n] z) => ({kind}[n] y {outputs}) {{ {nodes} }}"
    onnx.save(parse(text, one=dtype(1), two=dtype(2)), "in.onnx")
    return command("optimize", "in.onnx", "-o", "out.onnx", *arguments)


def test_the_manuals_plugin_passes_its_test(tmp_path):
    (tmp_path / "my_rules.py").write_text(PLUGIN)
    (tmp_path / "test_my_rules.py").write_text(ITS_TEST)
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout


def test_a_plugin_beside_the_configuration_is_found(tmp_path):
    (tmp_path / "my_rules.py").write_text(PLUGIN)
    (tmp_path / "zoosmith.toml").write_text('plugins = ["my_rules"]')
    listed = subprocess.check_output([Path(sys.executable).with_name("zoosmith"), "passes"], cwd=tmp_path, text=True)
    assert "my_rules: Rules for our own models." in listed


SOFTSIGN = "a = Abs(x)  s = Add(a, one)  y = Div(x, s)"


@pytest.mark.parametrize("keywords", [{"plugins": ["my_rules"]}, {"runtime": "1.2"}, {"runtime": "1.18", "opset": 23}])
def test_a_run_is_refused_before_it_starts(write_plugin, keywords):
    write_plugin("def mine(")
    Path("zoosmith.toml").unlink()
    Path("zoo").mkdir()
    onnx.save(parse("(float[n] x) => (float[n] y) { y = Relu(x) }"), "zoo/m.onnx")
    for call, model in ((zoosmith.run, "zoo"), (zoosmith.optimize, "zoo/m.onnx")):
        with pytest.raises(zoosmith.UsageError, match=r"SyntaxError|ONNX Runtime 1\."):
            call(model, "out", **keywords)


def test_a_plugin_is_counted_traced_and_skipped(write_plugin):
    write_plugin(PLUGIN)
    optimize(SOFTSIGN)
    passes = json.loads(Path("out.onnx.report.json").read_text())["passes"]
    assert ("my_rules", {"fuse_softsign": 1}) in [(each["name"], each["rule_counts"]) for each in passes]
    assert "was made by fuse_softsign" in command("explain", "out.onnx", "Softsign")
    for name in ("my_rules", "fuse_softsign"):
        assert "Softsign" not in optimize(SOFTSIGN, "--skip", name)
        assert "it was skipped" in command("explain", "out.onnx", "Div", "--why", "fuse_softsign")


@pytest.mark.parametrize(("nodes", "options", "reason"), [
    (SOFTSIGN, {"dtype": np.float64}, "ONNX Runtime has Softsign only for float32 (my_rules.py, line 14)"),
    (SOFTSIGN.replace("one", "two"), {}, "its pattern needs the number 1 in place of 'two'"),
    (SOFTSIGN.replace("Abs", "Exp"), {}, "its pattern needs Abs, but 'a' comes from Exp"),
    (SOFTSIGN.replace("Abs(x)", "Abs(z)"), {}, "such as one value in two places"),
    (SOFTSIGN.replace("y =", "d =") + "  y = Floor(d)", {}, "a later node depends on the last digit"),
])  # fmt: skip
def test_why_a_rule_left_a_node_alone(write_plugin, nodes, options, reason):
    write_plugin(PLUGIN)
    optimize(nodes, **options)
    assert reason in command("explain", "out.onnx", "Div", "--why", "fuse_softsign")


def test_why_our_own_rules_left_a_node_alone(write_plugin):
    write_plugin("@rule('Mul')\ndef only_look(node):\n    return None\n")
    optimize("g = HardSigmoid<alpha=0.2>(x)  y = Mul(x, g)")
    assert "needs alpha=0.1666" in command("explain", "out.onnx", "Mul", "--why", "fuse_hard_swish")
    assert "only looks at" in command("explain", "out.onnx", "HardSigmoid", "--why", "fuse_hard_swish")
    assert "returned None (my_rules.py, line 5)" in command("explain", "out.onnx", "Mul", "--why", "my_rules")


@pytest.mark.parametrize(("text", "error"), [
    ("@rule(op.Rleu(x))\ndef mine(x): ...", "line 3.*no operator called Rleu .did you mean Relu"),
    ("@rule('Rleu')\ndef mine(node): ...", "no operator called Rleu"),
    ("@rule(op.Elu(x, alpah=1))\ndef mine(x): ...", "no attribute or input called alpah .did you mean alpha"),
    ("@rule(op.Relu(x))\ndef mine(y): ...", "mine asks for 'y'"),
    ("@rule(op.Relu(x), 'Abs')\ndef mine(node): ...", "either patterns or the names"),
    ("@rule\ndef mine(node): ...", "either patterns or the names"),
    ("@rule('Relu')\ndef fuse_gemm(node): ...", "another pass or rule is called 'fuse_gemm'"),
    ("def mine(node): ...", "has no rule"),
    ("def mine(", "SyntaxError"),
    ("raise SystemExit(3)", "SystemExit"),
    ("@rule('Relu')\ndef mine(node): ...\n@rule('Abs')\ndef mine(node): ...", "two functions called mine"),
])  # fmt: skip
def test_a_mistake_in_a_rule_is_an_error(write_plugin, text, error):
    write_plugin(text)
    with pytest.raises(ModelError, match=error):
        Pipeline.of(["my_rules"])


@pytest.mark.parametrize(("body", "error"), [("build.Rleu(x)", "Rleu"), ("build.node('Abs', x)", "not a Node")])
def test_a_mistake_in_a_replacement_is_reported(write_plugin, body, error):
    write_plugin(f"@rule(op.Exp(x))\ndef mine(build, x):\n    return {body}\n")
    assert re.search(f"Left out mine .*{error}", optimize("y = Exp(x)"))


def test_a_rule_with_two_patterns_matches_both(write_plugin):
    write_plugin("@rule(op.Cos(-x), op.Cos(op.Abs(x)))\ndef drop_sign(build, x):\n    return build.Cos(x)\n")
    optimize("n = Neg(x)  a = Abs(z)  c = Cos(n)  d = Cos(a)  y = Add(c, d)")
    assert [node.op_type for node in onnx.load("out.onnx").graph.node] == ["Cos", "Cos", "Add"]


def test_a_stage_that_does_not_converge_says_so(write_plugin):
    write_plugin(
        "@rule(op.HardSwish(x), may_add_nodes=True)\ndef spell_out(build, x):\n"
        "    return build.Mul(x, build.HardSigmoid(x, alpha=1 / 6, beta=0.5))\n"
    )
    assert "did not converge: spell_out, fuse_hard_swish still applied" in optimize("y = HardSwish(x)")


def test_an_edit_to_what_a_plugin_imports_changes_its_key_and_its_code(write_plugin):
    write_plugin("from my_names import NAME\n@rule(NAME)\ndef mine(node): ...")
    seen = []
    for name in ("Relu", "Abs"):
        Path("my_names.py").write_text(f"NAME = {name!r}")
        seen.append(installed_code().with_plugins(["my_rules"]).passes["my_rules"])
        assert Pipeline.of(["my_rules"]).passes["my_rules"].steps[0].roots == {name}
    assert seen[0] != seen[1]


def test_neither_bytecode_nor_the_users_own_import_hides_an_edit(write_plugin):
    for name in ("Cos", "Sin"):
        write_plugin(f"@rule({name!r})\ndef mine(node): ...")
        os.utime("my_rules.py", (1, 1))
        theirs = importlib.import_module("my_rules")
    assert Pipeline.of(["my_rules"]).passes["my_rules"].steps[0].roots == {"Sin"}
    assert sys.modules["my_rules"] is theirs and theirs.mine.roots == {"Cos"}


def test_the_plugins_of_two_zoos_may_share_a_rules_name(write_plugin):
    write_plugin(PLUGIN)
    Path("other_rules.py").write_text(PLUGIN)
    zoo = '[zoos.{0}]\nsource = "{0}"\nplugins = ["{0}_rules"]\n'
    Path("zoosmith.toml").write_text(zoo.format("my") + zoo.format("other"))
    assert command("passes").count("fuse_softsign") == 2
    optimize(SOFTSIGN)
    assert "left the Div node" in command("explain", "out.onnx", "Div", "--why", "fuse_hard_swish")


def test_a_plugin_that_is_not_there():
    with pytest.raises(ModelError, match="cannot find the plugin absent"):
        Pipeline.of(["absent.rules"])
