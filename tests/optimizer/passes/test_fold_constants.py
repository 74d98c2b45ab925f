import numpy as np

from tests.models import optimize
from tests.optimizer.examples import check_examples, example

EXAMPLES = [
    example(
        "fold_constant",
        """(float[N,2] x, float[2] u) => (float[N,2] y) {
            n = Neg(a)
            k = Add(n, b)
            y = Max(x, k) }""",
        "Max",
        ("Neg(a)", "Neg(u)"),
        ("Neg(a)", "DequantizeLinear(q, s)"),
        a=(2,), b=(2,), q=np.int8([1, 2]), s=np.float32(2),
    ),
    example("fold_known_sizes", "(float[N,3] x) => (int64 y) { s = Shape(x)  y = Gather(s, axis) }", "", {"axis": np.int64(0)}, axis=np.int64(1)),
]  # fmt: skip

test_rule = check_examples(EXAMPLES)


def test_operators_without_a_kernel_of_ours_fold_in_the_runtime():
    assert optimize("(float[N,2] x) => (float[N,2] y) { k = Erf(a)  y = Max(x, k) }", a=(2,)).ops == ["Max"]


def test_integer_division_rounds_toward_zero():
    result = optimize("(int64[2] x) => (int64[2] y) { k = Div(a, b)  y = Add(x, k) }", a=[-7, 7], b=[2, -2])
    assert result.operand("Add", 1).tolist() == [-3, -3]


def test_a_result_larger_than_its_inputs_is_not_stored():
    result = optimize("(float[4] x) => (float[9000,4] y) { k = Tile(a, n)  y = Max(x, k) }", a=(1, 4), n=[9000, 1])
    assert result.ops == ["Tile", "Max"]


def test_a_small_result_of_a_large_intermediate_folds():
    text = "(float[4] x) => (float[1,4] y) { t = Tile(a, n)  k = ReduceMax<axes=[0]>(t)  y = Max(x, k) }"
    assert optimize(text, a=(1, 4), n=[9000, 1]).ops == ["Max"]


def test_a_shared_weight_is_not_stored_twice():
    text = "(float[N,64] x) => (float[N,64] y) { h = MatMul(x, w)  r = Relu(h)  t = Transpose(w)  y = MatMul(r, t) }"
    assert len(optimize(text, w=(64, 80)).model.graph.initializer) == 1


def test_a_weight_that_slices_take_apart_folds():
    text = """(float[N,64] x) => (float[N,32] y, float[N,32] z) {
        a = Slice(w, zero, half, one)  b = Slice(w, half, all, one)  y = MatMul(x, a)  z = MatMul(x, b) }"""
    assert "Slice" not in optimize(text, w=(64, 64), zero=[0], half=[32], all=[64], one=[1]).ops


def test_half_precision_that_would_overflow_is_left_to_the_runtime():
    text = "(float16[2] x) => (float16[2] y) { k = Mul(a, a)  y = Min(x, k) }"
    assert "Mul" in optimize(text, a=np.float16([300, 1])).ops
