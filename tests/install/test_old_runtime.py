"""`Options.runtime`, judged by a real ONNX Runtime 1.18."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.install.project import call
from tests.models import optimize, optimize_unchecked, parse
from tests.optimizer.files.test_snapshot import Folder
from zoosmith.optimizer.driver.pipeline import run_pass
from zoosmith.optimizer.driver.standalone import optimize_file
from zoosmith.optimizer.errors import ModelError, NotKnown
from zoosmith.optimizer.files import snapshot
from zoosmith.optimizer.files.reading import load
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.passes import prepare
from zoosmith.optimizer.rewrite import Builder
from zoosmith.optimizer.rewrite.passes import Pass
from zoosmith.optimizer.runtime import releases
from zoosmith.optimizer.tuning.candidates import CANDIDATES, opsets_for

CASES = Path(__file__).parents[1] / "optimizer/cases"
RELU = "(float[2] x) => (float[2] y) { y = Relu(x) }"
SMALL_SUM = "(int8[2] x) => (int8[2] y) { y = Add(x, x) }"
NOVEL = """<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]>
test (float[2] x) => (float[2] y) { y = com.microsoft.Novel(x) }"""
_REFUSALS = """
import json, sys, onnxruntime as ort
assert ort.__version__.startswith("1.18.")
ort.set_default_logger_severity(4)
refusals = {}
for path in sys.argv[1:]:
    try:
        ort.InferenceSession(path, providers=["CPUExecutionProvider"])
    except Exception as error:
        refusals[path] = str(error)
print(json.dumps(refusals))
"""


@pytest.fixture
def refused(lowest_python, tmp_path):
    """Of some models by name, those that 1.18 does not load, with its reasons."""

    def refusals(models):
        for name, model in models.items():
            onnx.save(model, tmp_path / name, format="protobuf")
        return json.loads(call(lowest_python, "-c", _REFUSALS, *models, cwd=tmp_path).splitlines()[-1])

    return refusals


@pytest.fixture
def report_of(tmp_path):
    def report(model, **options):
        onnx.save(model, tmp_path / "in.onnx")
        return optimize_file(tmp_path / "in.onnx", tmp_path / "out.onnx", Options(**options), None)[1]

    return report


def relu(opset=17, ir_version=8, ml_opset=1):
    return parse(f'<ir_version: {ir_version}, opset_import: ["" : {opset}, "ai.onnx.ml" : {ml_opset}]> test {RELU}')


def test_the_limits_are_those_of_the_real_runtime(refused):
    limits = releases.limits_of("1.18")._asdict()
    beyond = {name: relu(**limits | {name: limit + 1}) for name, limit in limits.items()}
    assert refused({"within": relu(**limits), "small_sum": parse(SMALL_SUM), **beyond}).keys() == {"small_sum", *beyond}


def test_an_upgrade_within_a_release_needs_no_newer_ir_version():
    for minor in range(releases.number(releases.OLDEST)[1], releases.number(releases.NEWEST)[1] + 1):
        limits = releases.limits_of(f"1.{minor}")
        assert helper.find_min_ir_version_for([helper.make_opsetid("", limits.opset)]) <= limits.ir_version


def test_the_old_runtime_loads_the_result_of_every_case_that_it_loads(refused):
    originals = {f"{path.parent.name}-{path.stem}": parse(path.read_text()) for path in sorted(CASES.glob("*/*"))}
    too_new, results = refused(originals), {}
    rules = frozenset(rule for candidate in CANDIDATES for rule in candidate.rules)
    for name in originals.keys() - too_new.keys():
        results[f"{name}-portable"] = optimize_unchecked(originals[name], Options(runtime="1.18")).model
        results[f"{name}-tuned"] = optimize_unchecked(
            originals[name], Options("ort-cpu", 21, enable=rules, runtime="1.18")
        ).model
    assert len(results) > 100
    assert refused(results) == {}


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (
            relu(),
            {"runtime": "1.18", "opset": 23},
            "--runtime is 1.18, but --opset asks for opset 23, which needs ONNX Runtime 1.23",
        ),
        (
            relu(opset=22, ir_version=10),
            {"runtime": "1.18"},
            "the original has opset 22, which needs ONNX Runtime 1.21",
        ),
        (relu(ir_version=11), {"runtime": "1.18"}, "the original has IR version 11, which needs ONNX Runtime 1.23"),
        (
            relu(ml_opset=5),
            {"runtime": "1.17"},
            "the original has opset 5 of ai.onnx.ml, which needs ONNX Runtime 1.18",
        ),
        (parse(SMALL_SUM), {"runtime": "1.18"}, "has Add on int8, which needs ONNX Runtime 1.21"),
        (
            parse("(int8[2] x) => (int8[2] y) { a = Abs(x)  y = Mul(a, a) }"),
            {"runtime": "1.20"},
            "the original has Mul on int8",
        ),
        (parse(NOVEL), {"runtime": "1.18"}, "the original has com.microsoft::Novel, which no ONNX Runtime up to"),
        (relu(ir_version=99), {"runtime": "1.99"}, "the original has IR version 99, which no ONNX Runtime up to"),
        (relu(), {"runtime": "1.9"}, "nothing is known of ONNX Runtime 1.9: zoosmith knows 1.16 to"),
        (relu(), {"runtime": "18.0"}, "nothing is known of ONNX Runtime 18.0"),
    ],
)
def test_says_what_the_runtime_cannot_load(model, options, message):
    with pytest.raises(ModelError, match=re.escape(message)):
        optimize_unchecked(model, Options(**options))


def test_an_upgrade_does_not_lead_past_a_kernel(refused):
    text = "(uint8[2,2] x) => (uint8[2,2] y) { y = QLinearMatMul(x, s, z, x, s, z, s, z) }"
    model = parse(text, s=np.float32(0.5), z=np.uint8(1))
    assert refused({"before": model, "after": optimize_unchecked(model, Options(opset=21)).model}).keys() == {"after"}
    with pytest.raises(
        ModelError, match=r"the result would have QLinearMatMul at opset 21, which needs ONNX Runtime 1\.20"
    ):
        optimize_unchecked(model, Options(opset=21, runtime="1.18"))


def test_a_release_after_the_newest_known_allows_what_that_one_does():
    assert optimize(RELU, options=Options(opset=23, runtime="1.99")).model.opset_import[0].version == 23


@pytest.mark.parametrize(("op", "since"), [("Add", "1.21"), ("com.microsoft::MatMulNBits", "1.17")])
def test_a_rule_cannot_make_a_kernel_that_the_runtime_lacks(op, since, tmp_path):
    onnx.save(parse("(int8[2] x) => (int8[2] y) { y = Abs(x) }"), tmp_path / "in.onnx")
    model = load(tmp_path / "in.onnx")
    (x,), build = model.graph.inputs, Builder(model)
    x.dtype, model.runtime = onnx.TensorProto.INT8, releases.OLDEST
    with pytest.raises(NotKnown):
        build.node(op, x, x)
    assert list(model.opsets) == [""]
    model.runtime = since
    assert build.node(op, x, x).op == op


def test_the_tuner_stays_within_the_runtimes_opset():
    assert [opsets_for(runtime) for runtime in (None, "1.17", "1.18", "1.22", "1.23")] == [
        [23, 21],
        [20],
        [21],
        [21],
        [23, 21],
    ]


def test_tells_of_a_result_that_needs_a_newer_runtime(report_of, refused, tmp_path):
    report = report_of(relu(opset=11, ir_version=6), opset=23)
    assert (report["before"]["runtime"], report["after"]["runtime"]) == ("1.16", "1.23")
    assert refused({"result": onnx.load(tmp_path / "out.onnx")})
    assert re.search(r"needs ONNX Runtime 1\.23 .* 1\.16.*--runtime", releases.newer_runtime_note(report))
    assert releases.newer_runtime_note(report_of(relu(), opset=23, runtime="1.23")) is None
    assert releases.newer_runtime_note(report_of(relu())) is None


def test_the_originals_runtime_counts_the_kernels_of_nodes_that_are_gone(report_of):
    report = report_of(
        parse("(int8[2] x) => (int8[2] y) { s = Add(c, c)  y = Concat <axis = 0> (s, s) }", c=np.int8([1]))
    )
    assert (report["before"]["runtime"], report["after"]["runtime"]) == ("1.21", "1.16")
    assert releases.newer_runtime_note(report) is None


def test_the_runtime_is_in_the_state_that_cache_keys_are_made_of(tmp_path):
    blobs = Folder(tmp_path)

    def state(runtime):
        model = load(blobs.path(blobs.put([parse(RELU).SerializeToString()])))
        run_pass(model, Pass.of(prepare), Options(runtime=runtime))
        return snapshot.store(model, blobs)

    assert "runtime" in Pass.of(prepare).reads
    assert state("1.18") != state(None)
    assert snapshot.restore(state("1.18"), blobs).runtime == "1.18"
