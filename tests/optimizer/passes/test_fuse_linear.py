import numpy as np
import pytest

from tests.models import optimize
from tests.optimizer.examples import check_examples, example

f32 = np.float32


def image(nodes):
    return f"(float[N,4,5,5] x) => (float[?,?,?,?] y) {{ {nodes} }}"


def rows(nodes, shape="N,4"):
    return f"(float[{shape}] x) => (float[{','.join('?' * (shape.count(',') + 1))}] y) {{ {nodes} }}"


NORM = {"g": (4,), "b": (4,), "m": (4,), "v": (4,)}
ONE_HOT = (
    "(int32[N,1] x) => (float[N,2] y) { i = Sub(x, shift)  e = Equal(i, classes)  h = Cast<to=1>(e)  y = MatMul(h, w) }"
)
OUT_OF_RANGE = [{"x": np.arange(-6, 7, dtype=np.int32).reshape(-1, 1)}]

EXAMPLES = [
    example("merge_convolutions", image("c = Conv(x, w, b)  y = Conv<strides=[2,1]>(c, v, a)"), "Conv", ("strides=[2,1]", "pads=[1,0,0,0]"), ("Conv(x", "Conv<strides=[1,2]>(x"), {"w": (2, 4, 1, 1), "b": (2,), "v": (3, 2, 3, 2)}, {"b": np.full(6, -1e5, f32)}, w=(6, 4, 1, 1), b=(6,), v=(3, 6, 3, 2), a=(3,)),
    example("merge_convolutions", image("c = Conv(x, w)  y = Conv<pads=[1,1,1,1]>(c, v)"), "Conv", w=(6, 4, 1, 1), v=(3, 6, 3, 3)),
    example("fold_into_producer", image("c = Conv(x, w)  y = BatchNormalization(c, g, b, m, v)"), "Conv", ("y = BatchNormalization(c, g, b, m, v)", "n = BatchNormalization(c, g, b, m, v)  y = Add(n, c)"), w=(4, 4, 3, 3), **NORM),
    example("fold_into_producer", image("c = ConvTranspose<group=2>(x, w, b)  y = Div(c, k)"), "ConvTranspose", {"k": (6,)}, ("Div(c, k)", "Div(k, c)"), w=(4, 3, 2, 2), b=(6,), k=(6, 1, 1)),
    example("fold_into_producer", image("a = Conv(x, w)  r = Relu(a)  c = Conv(r, w)  y = Mul(c, k)").replace("c = Conv(r, w)", "c = Conv(r, u)"), "Conv Relu Conv", ("(r, u)", "(r, w)"), w=(4, 4, 1, 1), u=(4, 4, 1, 1), k=(1,)),
    example("fold_into_producer", rows("a = Gemm<beta=0.5, transB=1>(x, w, b)  y = BatchNormalization(a, g, b, m, v)"), "Gemm", ("Gemm<beta=0.5, transB=1>(x, w, b)", "Max(x, b)"), w=(4, 4), **NORM),
    example("fold_into_producer", rows("a = MatMul(x, w)  s = Add(a, b)  t = Transpose(s)  r = Relu(t)  y = Mul(r, k)", "N,3,4"), "MatMul Add Transpose Relu", {"k": f32(-2)}, w=(4, 4), b=(4,), k=f32(2)),
    example("fold_into_producer", rows("a = Add(x, p)  b = Add(a, q)  y = Tanh(b)"), "Add Tanh", {"p": f32(12582912), "q": f32(-12582912)}, ("Tanh", "Log"), p=f32(-1), q=f32(3)),
    example("fold_into_producer", rows("a = Mul(x, k)  d = Div(a, j)  y = Tanh(d)"), "Mul Tanh", ("Tanh", "Floor"), k=f32(2), j=f32(6)),
    example("fold_into_convolution", image("s = Sub(x, k)  d = Div(s, k)  y = Conv<group=2>(d, w)"), "Conv", ("d = Div(s, k)  y = Conv<group=2>(d", "y = Conv<group=2, pads=[1,0,0,0]>(s"), k=(4, 1, 1), w=(6, 2, 3, 3)),
    example("fold_into_product", rows("n = BatchNormalization(x, g, b, m, v)  y = Gemm<alpha=2.0, transB=1>(n, w)"), "Gemm", {"m": np.full(4, 900, f32)}, w=(3, 4), **NORM),
    example("fold_into_product", rows("s = Mul(x, k)  y = MatMul(s, w)", "N,3,4"), "MatMul", {"k": (3, 1)}, k=(4,), w=(4, 2)),
    example("fold_pad_into_conv", image("a = Pad(x, p)  y = Conv<pads=[1,0,0,0]>(a, w)"), "Conv", ("Pad(", 'Pad<mode="edge">('), {"p": [0, 0, -1, 0, 0, 0, 0, 0]}, p=[0, 0, 1, 0, 0, 0, 0, 2], w=(2, 4, 3, 3)),
    example("fold_pad_into_conv_transpose", image("a = Pad(x, p)  y = ConvTranspose<pads=[2,0,0,0], strides=[2,2]>(a, w)"), "ConvTranspose", ("[2,0,0,0]", "[1,0,0,0]"), p=[0, 0, 1, 0, 0, 0, 0, 0], w=(4, 2, 3, 3)),
    example("fold_pad_into_pool", image("r = Relu(x)  a = Pad(r, p)  y = MaxPool<kernel_shape=[2,2]>(a)"), "Relu MaxPool", ("Relu", "Tanh"), ("[2,2]", "[1,2]"), p=[0, 0, 1, 0, 0, 0, 0, 1]),
    example("fold_pad_into_pool", image("a = Pad(x, p)  y = AveragePool<kernel_shape=[3,3]>(a)"), "AveragePool", ("3]>", "3], pads=[1,1,1,1]>"), p=[0, 0, 1, 0, 0, 0, 0, 1]),
    example("fold_transpose_into_weight", "(float[N,2,3,4] x) => (float[?,5] y) { t = Transpose<perm=[0,2,3,1]>(x)  f = Flatten(t)  y = MatMul(f, w) }", "Flatten MatMul", ("N,2,3,4] x) => (float[?,5] y) { t = Transpose<perm=[0,2,3,1]", "2,N,3,4] x) => (float[?,5] y) { t = Transpose<perm=[1,2,3,0]"), w=(24, 5)),
    example("factor_gated_residual", image("g = GlobalMaxPool(x)  m = Mul(x, g)  y = Add(x, m)"), "GlobalMaxPool Add Mul", ("GlobalMaxPool", "Tanh")),
    example("fuse_gemm", rows("a = MatMul(x, w)  y = Add(b, a)", "1,4"), "Gemm", {"b": (2, 3)}, w=(4, 3), b=(3,)),
    example("fold_transpose_into_gemm", rows("t = Transpose(x)  y = MatMul(t, x)"), "Gemm", {"opset": 9}),
    example("remove_flattening_around_product", rows("f = Reshape(x, flat)  a = Gemm(f, w, b)  y = Reshape(a, s)", "N,3,4"), "MatMul Add", {"s": [-1, 2, 3]}, flat=[-1, 4], s=[-1, 3, 2], w=(4, 2), b=(2,)),
    example("fuse_compared_one_hot", ONE_HOT, "Sub Reshape Clip Gather", {"classes": np.int32([0, 2, 1])}, inputs=OUT_OF_RANGE, shift=np.int32(1), classes=np.int32([0, 1, 2]), w=(3, 2)),
    example("fuse_one_hot", "(int32[N,1] x) => (float[N,1,2] y) { i = Cast<to=7>(x)  h = OneHot(i, depth, values)  y = MatMul(h, w) }", "Cast Clip Gather Gather", {"values": f32([1, 2])}, inputs=OUT_OF_RANGE, depth=np.int64(3), values=f32([0, 1]), w=(3, 2)),
    example("fold_into_table", "(int64[3] x) => (float[3,4] y) { r = Gather(w, x)  a = Add(r, b)  s = Sigmoid(a)  y = Mul(a, s) }", "Gather", {"b": (3, 4)}, w=(5, 4), b=(4,)),
]  # fmt: skip

test_rule = check_examples(EXAMPLES)


def test_a_scale_of_one_part_of_a_split_joins_that_part_of_the_weights():
    text = rows("a = MatMul(x, w)  q, k = Split<axis=-1>(a)  s = Mul(q, half)  y = Max(s, k)", "N,3,4")
    assert optimize(text, w=(4, 6), half=f32(0.5)).ops == ["MatMul", "Split", "Max"]


def test_gelu_keeps_its_half_where_only_the_runtime_can_fuse_it():
    text = rows("d = Div(x, root)  e = Erf(d)  g = Add(e, one)  m = Mul(x, g)  h = Mul(m, half)  y = MatMul(h, w)")
    assert optimize(text, root=f32(2**0.5), one=f32(1), half=f32(0.5), w=(4, 4)).ops.count("Mul") == 2


@pytest.mark.parametrize(("factor", "ops"), [(2, ["Conv"]), (60000, ["Conv", "Mul"])])
def test_half_precision_weights_do_not_overflow(factor, ops):
    text = "(float16[N,1,2] x) => (float16[N,1,2] y) { c = Conv(x, w)  y = Mul(c, k) }"
    inputs = [{"x": np.float16([[[0.001, -0.002]]])}]
    assert optimize(text, inputs=inputs, w=np.float16([[[3]]]), k=np.float16(factor)).ops == ops


def test_a_quantized_product_keeps_its_form():
    text = rows(
        "q = QuantizeLinear(x, s)  d = DequantizeLinear(q, s)  v = DequantizeLinear(w, s)  a = MatMul(d, v)  m = Mul(a, k)  y = Add(m, k)"
    )
    result = optimize(text, s=f32(0.125), w=np.int8([[1, 2], [3, 4], [5, 6], [7, 8]]), k=(2,))
    assert result.ops == ["QuantizeLinear", "DequantizeLinear", "DequantizeLinear", "MatMul", "Mul", "Add"]


def test_scales_of_an_unknown_element_type_are_left_alone():
    text = """<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]> g (float[n,4] x) => (float[n,4] y) {
        g = com.microsoft.QuickGelu(x)  a = Mul(g, two)  u = Mul(a, two)  y = Relu(u) }"""
    assert optimize(text, two=np.float32(2)).ops[0] == "QuickGelu"
