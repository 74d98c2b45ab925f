import numpy as np

from tests.models import optimize
from tests.optimizer.examples import check_examples, example

f32 = np.float32


def around(nodes, shape="N,3", result="?,?"):
    return f"(float[{shape}] x) => (float[{result}] y) {{ {nodes}  y = Tanh(a) }}"


EXAMPLES = [
    example("remove_identity", around("a = Identity(x)"), "Tanh", ("Identity", "Abs")),
    example("remove_dropout", "(float[N,3] x) => (float[N,3] y) { a, m = Dropout(x)  y = Where(k, a, x) }", "Identity", ("(k,", "(m,"), k=True),
    example("remove_cast", around("b = Cast<to=1>(x)  a = Cast<to=1>(b)"), "Tanh", ("b = Cast<to=1>", "b = Cast<to=6>")),
    example("remove_cast", around("b = CastLike(k, x)  a = Max(x, b)"), "Max Tanh", ("CastLike(k, x)", "Cast<to=1>(k)"), k=np.int64(2)),
    example("remove_same_shape", around("a = Reshape(x, s)"), "Tanh", {"s": [3, -1]}, s=[0, 3]),
    example(
        "remove_same_shape",
        around("a = Slice(x, b, e, i, s)"),
        "Tanh",
        {"b": [-1], "e": [-(2**62)], "s": [-1]},
        {"e": [4]},
        b=[0], e=[2**62], i=[0], s=[1],
    ),
    example("remove_identity_transpose", around("a = Transpose<perm=[0,1]>(x)"), "Tanh", ("<perm=[0,1]>", "")),
    example("remove_zero_pad", around("a = Pad(x, p)"), "Tanh", {"p": [0, 1, 0, -1]}, p=[0, 0, 0, 0]),
    example("remove_gather_of_all", around("a = Gather<axis=1>(x, i)"), "Tanh", {"i": [0, 2, 1]}, i=[0, 1, 2]),
    example("remove_pool_of_one", around("a = MaxPool<kernel_shape=[1], strides=[1]>(x)", "N,2,4", "?,?,?"), "Tanh", ("strides=[1]", "strides=[2]")),
    example("remove_reduction_of_one", around("a = ReduceMean<axes=[1]>(x)", "N,1"), "Tanh", ("axes=[1]", "axes=[0]"), ("ReduceMean", "ReduceL2")),
    example("remove_single_part", around("a = Concat<axis=0>(x)"), "Tanh", ("(x)  y", "(x, x)  y")),
    example("remove_empty_parts", around("a = Concat<axis=0>(x, k, x)"), "Concat Tanh", {"k": (1, 3)}, k=(0, 3)),
    example("remove_neutral_operand", around("a = Mul(k, x)", "N,1"), "Tanh", {"k": f32([1, 1])}, ("Mul", "Div"), k=f32([1])),
    example("remove_neutral_operand", around("a = Max(k, x)"), "Tanh", {"k": f32(np.inf)}, k=f32(-np.inf)),
    example("remove_decided_where", around("n = Neg(x)  a = Where(k, x, n)"), "Tanh", {"k": [True, False, True]}, k=[True, True, True]),
    example("remove_negated_condition", around("l = Less(x, k)  c = Not(l)  a = Where(c, x, k)"), "Less Where Tanh", ("Not(l)", "Xor(l, l)"), k=f32(0.5)),
    example("remove_double_negation", around("n = Neg(x)  a = Neg(n)"), "Tanh", ("n = Neg", "n = Abs")),
    example(
        "remove_negated_comparison",
        """(int64[N] x, int64[N] u) => (bool[N] y) {
            l = Less(x, u)
            y = Not(l) }""",
        "GreaterOrEqual",
        ("int64", "float"),
        {"opset": 11},
    ),
    example("remove_repetition", around("f = Floor(x)  a = Ceil(f)"), "Floor Tanh", ("Floor", "Abs")),
    example("remove_needless_expansion", around("s = Shape(x)  e = Expand(k, s)  a = Max(e, x)"), "Max Tanh", ("Max(e, x)", "Max(e, k)"), k=(3,)),
    example("postpone_expansion", around("e = Expand(x, s)  a = Neg(e)", "N,1"), "Neg Tanh Expand", ("Neg(e)", "Max(e, k)"), s=[1, 3], k=(3,)),
]  # fmt: skip

test_rule = check_examples(EXAMPLES)


def test_a_neutral_scale_stays_where_the_runtime_needs_it_to_see_a_layer_normalization():
    text = """(float[N,4] x) => (float[N,4] y) {
        m = ReduceMean<axes=[-1]>(x)  d = Sub(x, m)  q = Pow(d, two)  v = ReduceMean<axes=[-1]>(q)
        e = Add(v, eps)  r = Sqrt(e)  n = Div(d, r)  s = Mul(n, g)  y = Add(s, b) }"""
    result = optimize(text, 13, two=f32(2), eps=f32(1e-5), g=np.ones(4, f32), b=np.zeros(4, f32))
    assert result.ops[-2:] == ["Mul", "Add"]
