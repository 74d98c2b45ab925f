import numpy as np
import pytest

from tests.models import optimize
from tests.optimizer.examples import check_examples, example

f32 = np.float32
END = 2**63 - 1
ROLL = "(float[N,4,16] x) => (float[N,?,16] y) { a = Slice(x, b, end, one)  c = Slice(x, zero, e, one)  y = Concat<axis=1>(a, c) }"
CUTS = {"zero": [0], "one": [1], "end": [END]}

EXAMPLES = [
    example("merge_casts", "(float[N] x) => (int32[N] y) { a = Cast<to=11>(x)  y = Cast<to=6>(a) }", "Cast", ("to=11", "to=10"), ("to=11", "to=9")),
    example("merge_clamps", "(float[N,8] x) => (float[N,8] y) { a = Relu(x)  y = Min(a, k) }", "Clip", {"k": (8,)}, k=f32(0.5)),
    example("merge_clamps", "(float[N,8] x) => (float[N,8] y) { a = Clip<min=-2.0, max=-0.5>(x)  y = Relu(a) }", "Clip", ("Relu", "Abs"), opset=10),
    example(
        "merge_slices",
        """(float[N,9] x) => (float[N,?] y) {
            a = Slice(x, one, end, one, two)
            y = Slice(a, last, zero, one, last) }""",
        "Slice",
        ("N,9", "N,M"),
        two=[2], last=[-1], **CUTS,
    ),
    example(
        "slice_one_part",
        """(float[N,2] x, float[N,3] u) => (float[N,?] y) {
            a = Concat<axis=1>(x, u)
            y = Slice(a, b, end, one) }""",
        "Slice",
        {"b": [1]},
        b=[3], **CUTS,
    ),
    example(
        "merge_concats",
        """(float[2,2] x, float[2,4] u) => (float[?,?] y) {
            a = Concat<axis=-1>(x, x)
            y = Concat<axis=1>(a, u) }""",
        "Concat",
        ("axis=1>", "axis=0>"),
    ),
    example("rejoin_pieces", ROLL, "Gather", ("4,16", "M,16"), b=[1], e=[1], **CUTS),
    example("rejoin_pieces", "(float[N,4] x) => (float[N,4] y) { a, b = Split<axis=1>(x)  c = Concat<axis=1>(a, b)  y = Neg(c) }", "Neg", ("(a, b)", "(b, a)")),
    example(
        "pick_with_axis",
        """(float[N,3,4] x) => (float[?,?,?] y) {
            g = Gather<axis=-2>(x, i)
            y = Unsqueeze(g, a) }""",
        "Gather",
        {"a": [0]},
        i=np.int64(-1), a=[1],
    ),
    example(
        "pick_before_transpose",
        """(float[N,3,4] x) => (float[?,?] y) {
            t = Transpose<perm=[1,0,2]>(x)
            y = Gather(t, i) }""",
        "Gather",
        ("1,0,2", "1,2,0"),
        i=np.int64(-1),
    ),
    example(
        "pick_as_slice",
        """(float[N,12] x) => (float[N,?] y) {
            r = Reshape(x, s)
            y = Gather<axis=1>(r, i) }""",
        "Slice",
        ("axis=1", "axis=2"),
        s=[0, 3, 4], i=np.int64(-1),
    ),
    example(
        "merge_pads",
        """(float[N] x) => (float[?] y) {
            a = Pad(x, p, k)
            y = Pad(a, q, k) }""",
        "Pad",
        ("q, k", "q"),
        {"p": [0, -1]},
        p=[1, 0], q=[0, 2], k=f32(3),
    ),
    example(
        "merge_slices_into_split",
        """(float[N,5] x) => (float[N,?] y, float[N,?] z) {
            y = Slice(x, b, end, one)
            z = Slice(x, zero, e, one) }""",
        "Split",
        {"e": [3]},
        {"e": [1]},
        b=[2], e=[2], **CUTS,
    ),
    example(
        "merge_reductions",
        """(float[N,3,4] x) => (float[N] y) {
            a = ReduceMax<axes=[1], keepdims=0>(x)
            y = ReduceMax<axes=[1], keepdims=0>(a) }""",
        "ReduceMax",
        ("a = ReduceMax", "a = ReduceMin"),
    ),
    example(
        "merge_reshape_into_reduction",
        """(float[N,3,4] x) => (float[N,?,?] y) {
            a = ReduceMax<axes=[1], keepdims=0>(x)
            y = Unsqueeze(a, i) }""",
        "ReduceMax",
        {"i": [2]},
        i=[1],
    ),
    example(
        "restore_reduced_axes_early",
        """(float[N,3,4] x) => (float[N,?,?] y) {
            a = ReduceMax<axes=[1], keepdims=0>(x)
            b = Mul(a, a)
            y = Unsqueeze(b, i) }""",
        "ReduceMax Mul",
        {"i": [2]},
        i=[1],
    ),
    example(
        "merge_count_into_mean",
        """(float[N,3,4] x) => (float[?,?,?] y) {
            t = ReduceSum(x, i)
            y = Mul(t, k) }""",
        "ReduceMean",
        {"i": [2]},
        i=[1], k=f32(1 / 3),
    ),
    example(
        "reduce_before_transpose",
        """(float[N,2,3,4] x) => (int64[?,?,?] y) {
            t = Transpose<perm=[0,2,3,1]>(x)
            y = ArgMax<axis=3, keepdims=0>(t) }""",
        "ArgMax",
        ("axis=3", "axis=2"),
    ),
    example(
        "merge_expansions",
        """(float[1,1] x) => (float[3,4] y) {
            a = Expand(x, s)
            y = Expand(a, t) }""",
        "Expand",
        ("a = Expand", "a = Tile"),
        s=[3, 1], t=[4],
    ),
    example("merge_slices", "(float[N] x) => (float[?] y) { a = Slice(x, one, end)  y = Slice(a, b, e) }", "Slice", {"b": [-2]}, b=[1], e=[3], **CUTS),
    example(
        "remove_split_of_concat",
        """(float[3] x, float[3] u) => (float[?] y) {
            c = Concat<axis=0>(x, u)
            a, b = Split(c, s)
            y = Mul(a, b) }""",
        "Mul",
        {"s": [1, 5]},
        s=[3, 3],
    ),
    example(
        "merge_transposes",
        """(float[N,M,4] x) => (float[?,?,?] y) {
            a = Transpose<perm=[1,0,2]>(x)
            y = Transpose(a) }""",
        "Transpose",
        ("y = Transpose", "y = Softmax"),
    ),
    example("merge_views", "(float[N,1,4] x) => (float[?,?,?] y) { y = Transpose<perm=[0,2,1]>(x) }", "Reshape", ("N,1,4", "N,2,4")),
    example(
        "merge_views",
        """(float[N,6] x) => (float[?,?,?,?] y) {
            a = Unsqueeze(x, i)
            y = Reshape(a, s) }""",
        "Reshape",
        ("Unsqueeze(x, i)", "Softmax(x)"),
        i=[1], s=[0, 1, 2, 3],
    ),
    example(
        "merge_reshapes_around_elementwise",
        """(float[N,6] x) => (float[?,6] y) {
            a = Reshape(x, s)  b = Mul(a, k)
            c = Tanh(b)  y = Flatten(c) }""",
        "Mul Tanh",
        {"k": (3,)},
        s=[0, 2, 3], k=(1, 1, 1),
    ),
]  # fmt: skip

test_rule = check_examples(EXAMPLES)


def test_transposes_merge_across_the_reshapes_between_them():
    text = """(float[N,M,8] x) => (float[?,?,?,?] y) {
        a = Reshape(x, heads)  b = Transpose<perm=[0,2,1,3]>(a)
        s = Shape(x)  n = Gather(s, zero)  m = Gather(s, one)  flat = Concat<axis=0>(rest, m, four)
        c = Reshape(b, flat)  d = Transpose<perm=[0,2,1]>(c)
        back = Concat<axis=0>(n, two, four, m)  y = Reshape(d, back) }"""
    result = optimize(text, heads=[0, 0, 2, 4], zero=[0], one=[1], two=[2], four=[4], rest=[-1])
    assert result.ops == ["Reshape", "Transpose"]
    assert result.attribute("Transpose", "perm") == [0, 2, 3, 1]


@pytest.mark.parametrize("sizes", [(0, 2), (1, 3)])
def test_empty_tensors_still_run(sizes):
    text = """(float[N,M,6] x) => (float[?,?] y) {
        s = Shape(x)  n = Gather(s, zero)  m = Gather(s, one)  w = Mul(m, six)  t = Concat<axis=0>(n, w)
        y = Reshape<allowzero=1>(x, t) }"""
    assert "Reshape" in optimize(text, sizes=sizes, zero=[0], one=[1], six=[6]).ops
