"""Verification copies few weights and outputs, and sees the same faults for that."""

import numpy as np
import onnx
import pytest

from tests.models import parse
from zoosmith.optimizer.report.outcome import NAMES_TAKEN_FOR_EQUAL
from zoosmith.optimizer.verify.probe import Probe
from zoosmith.optimizer.verify.running import Runtime, run
from zoosmith.optimizer.verify.transposed_weights import without_weight_transposes

RNG = np.random.default_rng(0)
SQUARE = RNG.standard_normal((160, 160), np.float32)
LARGE = RNG.standard_normal((2100, 2100), np.float32)


def probe_of(folder, text, **weights):
    onnx.save(parse(text, **weights), folder / "model.onnx")
    return Probe(folder / "model.onnx")


@pytest.mark.parametrize("shape", [(160,), (1, 160), (3, 160), (2, 3, 160), (0, 160)])
@pytest.mark.parametrize("transpose", ["Transpose(w)", "Transpose<perm = [1, 0]>(w)"])
def test_a_transposed_weight_is_multiplied_where_it_lies(tmp_path, transpose, shape):
    text = f"(float{list(shape)} x) => (float{list(shape)} y) {{ t = {transpose}  y = MatMul(x, t) }}"
    probe, x = probe_of(tmp_path, text, w=SQUARE), RNG.standard_normal(shape, np.float32)
    assert [node.op_type for node in without_weight_transposes(probe).graph.node] == ["FusedMatMul"]
    np.testing.assert_allclose(run(Runtime(1, ()).open(probe), {"x": x})["y"][""], x @ SQUARE.T, atol=1e-4)
    assert [node.op_type for node in probe.proto.graph.node] == ["Transpose", "MatMul"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t = Transpose<perm = [0, 1]>(w)  y = MatMul(x, t)", lambda x: x @ SQUARE),
        ("t = Transpose(w)  y = MatMul(t, x)", lambda x: SQUARE.T @ x),
        ("t = Transpose(w)  p = MatMul(x, t)  y = Add(p, t)", lambda x: x @ SQUARE.T + SQUARE.T),
        ("y = Transpose(w)  p = MatMul(x, y)", lambda x: SQUARE.T),
    ],
)
def test_a_transpose_that_is_more_than_that_stays(tmp_path, body, expected):
    probe = probe_of(tmp_path, f"(float[160,160] x) => (float[160,160] y) {{ {body} }}", w=SQUARE)
    x = RNG.standard_normal((160, 160), np.float32)
    np.testing.assert_allclose(run(Runtime(1, ()).open(probe), {"x": x})["y"][""], expected(x), atol=1e-4)


@pytest.mark.parametrize(("folded", "status"), [(SQUARE.T, "verified"), (SQUARE, "mismatch")])
def test_a_weight_has_to_be_transposed_when_its_transpose_is_folded(judge, folded, status):
    original = parse("(float[N,160] x) => (float[N,160] y) { t = Transpose(w)  y = MatMul(x, t) }", w=SQUARE)
    result = parse("(float[N,160] x) => (float[N,160] y) { y = MatMul(x, t) }", t=folded)
    assert judge(original, result).status == status


def test_an_output_keeps_no_memory_of_its_session(tmp_path):
    probe = probe_of(tmp_path, "(float[4] x) => (float[4] y) { y = Neg(x) }")
    assert run(Runtime(1, ()).open(probe), {"x": np.ones(4, np.float32)})["y"][""].base is None


@pytest.mark.parametrize(
    ("weight", "is_mapped", "is_packed"),
    [(SQUARE, False, True), (LARGE, True, False), (np.tile(LARGE, 2).astype(np.float16), True, True)],
)
def test_only_large_weights_are_mapped_and_only_float32_ones_left_unpacked(
    judge, monkeypatch, weight, is_mapped, is_packed
):
    opened, open_here = [], Runtime.open_here

    def noting(runtime, model, *, optimize):
        session = open_here(runtime, model, optimize=optimize)
        opened.extend([(isinstance(model, Probe), runtime.packs_weights)] * optimize)
        return session

    monkeypatch.setattr(Runtime, "open_here", noting)
    kind, (rows, columns) = weight.dtype.name.removesuffix("32"), weight.shape
    text = f"({kind}[1,{rows}] x) => ({kind}[1,{columns}] y) {{ y = MatMul(x, w) }}"
    assert judge(text, weights={"w": weight}).status == "verified"
    assert opened == [(is_mapped, is_packed)]


def test_a_large_result_runs_with_the_dimension_names_of_its_file(judge):
    """With them the runtime gives one path's buffers to the other. The original's Reshapes hide them."""

    def model(view):
        paths = (f"{view.format(n)}  a{n} = Sin(r{n})  b{n} = Cos(a{n})  y{n} = Erf(b{n})" for n in "uv")
        inputs, outputs = "float[n,8] u, float[n,8] v, float[2100] x", "float[?,8] yu, float[?,8] yv, float[2100] y"
        return parse(f"({inputs}) => ({outputs}) {{ {'  '.join(paths)}  y = MatMul(x, w) }}", 13, w=LARGE)

    hiding = "t{0} = Shape({0})  s{0} = Abs(t{0})  r{0} = Reshape({0}, s{0})"
    verdict = judge(model(hiding), model("r{0} = Identity({0})"), keeps_names=True)
    assert verdict.status == "mismatch"
    assert verdict.reason.endswith(NAMES_TAKEN_FOR_EQUAL)


@pytest.mark.parametrize("surplus", [4, -4])
def test_a_large_result_is_refused_if_a_weight_has_the_wrong_length(judge, surplus):
    """Mapped by its shape, the weight would look right. The runtime does not load the file."""
    original, result = (parse("(float[1,2100] x) => (float[1,2100] y) { y = MatMul(x, w) }", w=LARGE) for _ in range(2))
    result.graph.initializer[0].raw_data = (LARGE.tobytes() + bytes(4))[: LARGE.nbytes + surplus]
    assert judge(original, result).status == "mismatch"
