"""Input dimensions are equal only where the model fails otherwise, or where the user says so."""

import numpy as np
import pytest

from tests.models import optimize
from tests.optimizer.examples import check_examples, example
from zoosmith.optimizer.options import Options

SIZES = "p = Shape<start=1, end=2>(a)  q = Shape<start=0, end=1>(b)  d = Sub(p, q)"
PRODUCT = f"(float[4,n] a, float[n,4] b) => (float[?,?] y, int64[1] d) {{ y = MatMul(a, b)  {SIZES} }}"

EXAMPLES = [
    example("prove_input_dimensions", PRODUCT, "MatMul", ("MatMul(a, b)", "MatMul(b, a)")),
]

test_rule = check_examples(EXAMPLES)


@pytest.mark.parametrize("node", ["Add(t, b)", "Concat<axis=1>(t, b)", "Max(t, b)"])
def test_neither_a_broadcast_nor_a_concat_that_may_be_empty_is_a_proof(node):
    assert "Sub" in optimize(PRODUCT.replace("y = MatMul(a, b)", f"t = Transpose(a)  y = {node}")).ops


@pytest.mark.parametrize("equal", ["n", "a:1=b:0"])
def test_the_user_s_word_is_taken(equal):
    text = PRODUCT.replace("MatMul(a, b)", "Neg(a)")
    feed = {"a": np.ones((4, 3), np.float32), "b": np.ones((3, 4), np.float32)}
    assert optimize(text, equal=equal, inputs=[feed]).ops == ["Neg"]


def test_a_branch_proves_nothing():
    text = f"""(float[4,n] a, float[n,4] b, bool c) => (float[?,?] y, int64[1] d) {{
        y = If(c) <then_branch = yes () => (float[?,?] m) {{ m = MatMul(a, b) }},
                   else_branch = no () => (float[?,?] e) {{ e = Neg(a) }}>
        {SIZES} }}"""
    assert "Sub" in optimize(text).ops


def test_an_empty_cache_does_not_give_its_batch_to_a_concat():
    text = """(float[b,past,4] cache, float[b,new,4] x) => (int64[1] y) {
        all = Concat<axis=1>(cache, x)  y = Shape<end=1>(all) }"""
    optimize(text, inputs=[{"cache": np.ones((1, 0, 4), np.float32), "x": np.ones((3, 2, 4), np.float32)}])


def test_a_computed_size_of_zero_copies_a_dimension():
    text = """(float[4,n] x) => (int64[2] y) {
        n = Shape<start=1>(x)  t = Concat<axis=0>(n, rest)  r = Reshape(x, t)  y = Shape(r) }"""
    optimize(text, rest=[-1], inputs=[{"x": np.ones((4, n), np.float32)} for n in (0, 3)])


def test_such_a_size_is_not_moved_to_a_reshape_of_another_input():
    text = """(float[n,8] x) => (float[?,?,?] y) {
        u = Unsqueeze(x, front)  n = Shape<end=1>(x)  t = Concat<axis=0>(rest, n)  y = Reshape(u, t) }"""
    optimize(text, front=[0], rest=[-1, 8])


def test_a_mask_cannot_add_keys_that_have_no_values():
    text = """(float[1,s,4] x, float[1,1,s] mask) => (float[1,?,4] y) {
        t = Transpose<perm=[0,2,1]>(x)  p = MatMul(x, t)  m = Add(p, mask)  w = Softmax(m)  y = MatMul(w, x) }"""
    assert "Attention" in optimize(text, 23).ops


@pytest.mark.parametrize(("dtype", "length"), [(1, 2**24 + 1), (6, 200_000)])
def test_arithmetic_on_a_long_length_keeps_its_rounding_and_overflow(dtype, length):
    text = f"""(bool[t] x) => (int64[1] y) {{
        s = Shape(x)  n = Cast<to={dtype}>(s)  k = CastLike(rate, n)  a = Mul(n, k)  b = Div(a, k)  y = Cast<to=7>(b) }}"""
    optimize(text, rate=np.int64(16000), inputs=[{"x": np.zeros(length, bool)}])


def test_a_pin_reaches_another_input_only_through_a_tie():
    text = "(float[n,4] a, float[n,4] b) => (float[m,4] y) { y = Concat<axis=0>(a, b) }"
    for equal, size in (("", 0), ("n", 3)):
        result = optimize(text, options=Options(input_shapes={"a": (3, 4)}), equal=equal)
        assert result.model.graph.input[1].type.tensor_type.shape.dim[0].dim_value == size
