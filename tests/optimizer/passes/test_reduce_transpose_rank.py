from tests.models import optimize
from tests.optimizer.examples import check_examples, example

WINDOWS = "(float[N,4,6,2] x) => (float[?,?,?] y) { a = Reshape(x, s)  b = Transpose<perm=[0,1,3,2,4,5]>(a)  y = Reshape(b, t) }"
SHAPES = {"s": [-1, 2, 2, 2, 3, 2], "t": [-1, 6, 2]}

EXAMPLES = [
    example(
        "merge_neighbouring_axes",
        WINDOWS,
        "Reshape Transpose Reshape",
        ("0,1,3,2,4,5", "1,0,3,2,5,4"),
        ("y = Reshape(b, t)", "c = Softmax(b)  y = Reshape(c, t)"),
        **SHAPES,
    ),
]  # fmt: skip

test_rule = check_examples(EXAMPLES)


def test_neighbours_merge_with_the_dynamic_batch_among_them():
    assert optimize(WINDOWS, **SHAPES).attribute("Transpose", "perm") == [0, 2, 1, 3]


def test_axes_of_size_one_go():
    assert optimize(WINDOWS, s=[0, 1, 4, 6, 1, 2], t=[0, 3, -1]).attribute("Transpose", "perm") == [0, 2, 1, 3]


def test_with_several_dynamic_axes_the_static_ones_still_merge():
    text = """(float[N,H,W,24] x) => (float[?,?] y) {
        s = Shape(x)  n = Gather(s, zero)  h = Gather(s, one)  w = Gather(s, two)  t = Concat<axis=0>(n, h, w, tail)
        a = Reshape(x, t)  b = Transpose<perm=[0,3,4,1,2,5]>(a)  y = Reshape(b, flat) }"""
    result = optimize(text, 13, sizes=(1, 3), zero=[0], one=[1], two=[2], tail=[2, 3, 4], flat=[-1, 8])
    assert len(result.attribute("Transpose", "perm")) <= 5
    assert result.ops == ["Reshape", "Transpose", "Reshape"]
