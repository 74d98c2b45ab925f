import numpy as np

from tests.models import optimize
from tests.optimizer.examples import check_examples, example
from zoosmith.optimizer.options import Options

SIZES = "s = Shape(x)  n = Gather(s, zero)  m = Gather(s, one)"
INDICES = {"zero": [0], "one": [1]}
GRID = """(float[N,M] x) => (float[?,?] y) {
    s = Shape(x)  n = Gather(s, i0)  m = Gather(s, i1)  r = Range(i0, n, i1)  c = Range(i0, m, i1)
    down = Unsqueeze(r, one)  rows = Expand(down, s)  columns = Expand(c, s)
    a = Unsqueeze(rows, two)  b = Unsqueeze(columns, two)  grid = Concat<axis=2>(a, b)  g = GatherND(x, grid)  y = Neg(g) }"""

EXAMPLES = [
    example(
        "make_reshape_target_constant",
        f"""(float[N,M,6] x) => (float[?,?,2,3] y) {{
            {SIZES}
            t = Concat<axis=0>(n, m, k)
            y = Reshape(x, t) }}""",
        "Reshape",
        ("(n, m, k)", "(m, n, k)"),
        k=[2, 3], **INDICES,
    ),
    example(
        "make_expand_target_constant",
        f"""(float[N,M,1] x) => (float[?,?,?] y) {{
            {SIZES}
            t = Concat<axis=0>(n, m, k)
            y = Expand(x, t) }}""",
        "Expand",
        ("(n, m, k)", "(n, m, m)"),
        k=[4], **INDICES,
    ),
    example(
        "read_dimensions_at_their_source",
        """(float[N,3] x) => (int64[1] y) {
            a = Softmax(x)
            b = Transpose(a)
            s = Shape(b)  y = Gather(s, one) }""",
        "Shape",
        ("s = Shape(b)  y = Gather(s, one)", "y = Shape<end=1>(x)"),
        **INDICES,
    ),
    example(
        "make_range_bounds_scalars",
        """(float[N,900] x) => (int64[?] y) {
            s = Shape<start=1>(x)
            n = Abs(s)
            y = Range(i0, n, i1) }""",
        "Range",
        ("N,900", "N,M"),
        i0=np.int64(0), i1=np.int64(1),
    ),
    example("remove_gather_of_own_grid", GRID, "Neg", ("(a, b)", "(a, a)"), sizes=(2,), i0=np.int64(0), i1=np.int64(1), one=[1], two=[2]),
]  # fmt: skip

test_rule = check_examples(EXAMPLES)


def test_dimensions_are_followed_through_arithmetic():
    text = f"""(float[N,M,4] x) => (float[?,4] y) {{
        {SIZES}  d = Mul(n, two)  p = Mul(d, m)  rows = Div(p, two)  t = Concat<axis=0>(rows, four)  y = Reshape(x, t) }}"""
    result = optimize(text, two=[2], four=[4], **INDICES)
    assert result.ops == ["Reshape"]
    assert result.operand("Reshape", 1).tolist() == [-1, 4]


def test_placeholder_names_do_not_make_dimensions_equal():
    text = "(float[None,3] x, float[None,3] u) => (bool[2] y) { a = Shape(x)  b = Shape(u)  y = Equal(a, b) }"
    inputs = [{"x": np.ones((2, 3), np.float32), "u": np.ones((4, 3), np.float32)}]
    assert "Equal" in optimize(text, inputs=inputs).ops


def test_pinning_an_input_folds_what_follows():
    text = "(float[N,M] x, float[N] u) => (int64[2] y, float[N] z) { y = Shape(x)  z = Neg(u) }"
    result = optimize(text, options=Options(input_shapes={"x": (2, 5)}), equal="N")
    assert result.ops == ["Neg"]
    assert [value.type.tensor_type.shape.dim[0].dim_value for value in result.model.graph.input] == [2, 2]


def test_a_size_that_is_read_from_a_later_value_of_the_same_shape_is_not_rebuilt_for_ever():
    text = """(float[N,S] x) => (float[N,?] y, int64[2] size, int64 length) {
        p = Pad(x, pads)  y = Relu(p)  size = Shape(y)  length = Gather(size, second) }"""
    assert optimize(text, pads=[0, 1, 0, 2], second=1).fired["read_dimensions_at_their_source"] <= 1
