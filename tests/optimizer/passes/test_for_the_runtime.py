"""The candidates of `--target ort-cpu`. Whether they are faster is for the tuner to find; here they must be right."""

import numpy as np
import pytest

from optimizer.options import Options
from optimizer.runtime import open_session
from optimizer.tuning.candidates import CANDIDATES
from tests.models import optimize
from tests.optimizer.examples import check_examples, example

f32 = np.float32


def weight(*shape):
    return (np.random.default_rng(len(shape)).standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(f32)


def family(rule):
    return Options("ort-cpu", enable=frozenset(next(each.rules for each in CANDIDATES if rule in each.rules)))


def tuned(rule, shape, nodes, leaves, *misses, rank=None, **arguments):
    result = ",".join("?" * (rank or shape.count(",") + 1))
    text = f"(float[{shape}] x) => (float[{result}] y) {{ {nodes} }}"
    return example(rule, text, leaves, *misses, options=family(rule), **arguments)


TOKENS = "p = MatMul(x, w)  a = Add(p, b)  n = LayerNormalization(a, b)  y = Gather<axis=1>(n, i)"
TOKEN_WEIGHTS = {"w": (4, 4), "b": (4,), "i": np.int64(-1)}
SEQUENCES = "a = Conv<pads=[2,0], dilations=[2]>(x, w)  r = LeakyRelu(a)  s = Mul(r, x)  y = Conv(s, v)"
NEAREST = 'Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">'
DOUBLE = f32([1, 1, 2, 2])
WINOGRAD = "Transpose Pad Reshape Add Gather MatMul Reshape Transpose Conv Transpose Reshape MatMul Reshape Add Gather Transpose"

EXAMPLES = [
    tuned("pick_by_slicing", "N,S,4", TOKENS, "Slice MatMul Add LayerNormalization Squeeze", ("axis=1", "axis=2"), rank=2, **TOKEN_WEIGHTS),
    tuned("hoist_slice", "N,S,4", TOKENS, "Slice MatMul Add LayerNormalization Squeeze", ("LayerNormalization(a, b)", "Softmax<axis=1>(a)"), rank=2, **TOKEN_WEIGHTS),
    tuned("lift_convolution", "N,4,S", SEQUENCES, "Unsqueeze Conv LeakyRelu Mul Conv Squeeze", ("Conv(s, v)", "Conv(s, w)"), w=(4, 4, 2), v=(2, 4, 1), sizes=(2, 5)),
    tuned("sink_squeeze", "N,4,S", SEQUENCES, "Unsqueeze Conv LeakyRelu Mul Conv Squeeze", ("r = LeakyRelu(a)  s = Mul(r, x)", "s = Softmax(a)"), w=(4, 4, 2), v=(2, 4, 1)),
    tuned("convolve_by_phase", "N,3,H,W", "y = ConvTranspose<strides=[2,2], pads=[1,0,1,1], output_padding=[1,0]>(x, w, b)", "Conv DepthToSpace Slice", ("strides=[2,2]", "strides=[2,3]"), w=(3, 2, 4, 3), b=(2,), sizes=(1, 3)),
    tuned("convolve_by_phase", "N,3,1,W", "y = ConvTranspose<strides=[1,4], pads=[0,2,0,2]>(x, w)", "Conv Reshape Transpose Reshape Slice", ("strides=[1,4]", "strides=[1,4], dilations=[1,2]"), w=(3, 2, 1, 8)),
    tuned("postpone_depth_to_space", "N,8,H,3", "d = DepthToSpace<blocksize=2>(x)  r = Relu(d)  y = Conv(r, w, b)", "Relu Conv DepthToSpace", ("=2>", '=2, mode="CRD">'), w=(3, 2, 1, 1), b=(3,)),
    tuned("convolve_before_upsampling", "N,2,H,W", f"u = {NEAREST}(x, , s)  t = Resize<mode=\"linear\">(x, , s)  c = Concat<axis=1>(t, u)  y = Conv<pads=[1,1,1,1]>(c, w, b)", "Resize Conv DepthToSpace Slice Conv Add", ('"floor"', '"ceil"'), {"s": f32([1, 1, 3, 3])}, s=DOUBLE, w=(3, 4, 3, 3), b=(3,), sizes=(1, 3)),
    tuned("convolve_before_upsampling", "N,2,3,W", "u = Resize(x, , s)  y = Conv(u, w)", "Conv Resize", ("Resize", 'Resize<mode="linear">'), s=DOUBLE, w=(3, 2, 1, 1)),
    tuned("convolve_by_winograd", "N,128,15,16", "y = Conv<pads=[1,0,1,2]>(x, w, b)", WINOGRAD, ("Conv<", "Conv<strides=[2,2], "), w=weight(128, 128, 3, 3), b=(128,), sizes=(2,)),
    tuned("multiply_by_convolution", "N,S,96", "p = MatMul(x, w)  a = Add(p, b)  r = Relu(a)  y = MatMul(r, v)", "Unsqueeze Transpose Conv Relu Conv Transpose Squeeze", {"w": weight(96, 8), "b": (8,), "v": weight(8, 96)}, w=weight(96, 128), b=(128,), v=weight(128, 96), sizes=(1, 3)),
    tuned("multiply_by_convolution", "N,96", "y = Gemm<transB=1>(x, w, b)", "Unsqueeze Transpose Conv Transpose Squeeze", ("transB=1", "transB=1, alpha=2.0"), w=weight(128, 96), b=(128,)),
    tuned("attend_in_blocks", "N,S,8", "y = Attention<q_num_heads=2, kv_num_heads=2>(x, x, x)", "MultiHeadAttention", ("Attention<", "Attention<is_causal=1, "), opset=23),
    tuned("keep_additions_apart", "N,4", "t = Tanh(x)  a = Add(x, t)  y = LayerNormalization(a, g)", "Tanh Sum LayerNormalization", ("LayerNormalization(a, g)", "Softmax(a)"), g=(4,)),
    tuned("spell_out_softplus", "N,4", "m = Mul(x, k)  y = Mish(m)", "Mul Abs Neg Exp Add Sub Add Relu Log Add Add Tanh Mul", ("Mish", "Erf"), k=f32(100), opset=18),
    tuned("activate_in_blocks", "N,16,2,W", "s = Div(x, k)  a = LeakyRelu(s)  y = Conv(a, w)", "Conv LeakyRelu Conv", ("Conv(a, w)", "Max(a, k)"), k=f32(3), w=(2, 16, 1, 1)),
    tuned("enter_blocks_once", "N,16,2,4", "s = Slice(x, one, three, three)  c = Conv(s, w)  y = Add(c, s)", "Slice Conv Conv Add", ("Add(c, s)", "Max(c, s)"), one=[1], three=[3], w=(16, 16, 1, 1)),
    tuned("pad_channels", "N,4,H,3", "a = Conv(x, w, b)  d = Conv<group=6, pads=[1,1,1,1]>(a, e)  g = GlobalAveragePool(d)  h = Sigmoid(g)  m = Mul(d, h)  y = Conv(m, v)", "Conv Conv GlobalAveragePool Sigmoid Mul Conv", ("a = Conv(x, w, b)", "p = Conv(x, w, b)  a = Softmax<axis=1>(p)"), w=(6, 4, 1, 1), b=(6,), e=(6, 1, 3, 3), v=(16, 6, 1, 1)),
]  # fmt: skip

test_rule = check_examples(EXAMPLES)


@pytest.mark.parametrize("kernel", [(3, 3), (1, 5), (6, 1)])
def test_winograd_holds_at_any_size(kernel):
    text = "(float[1,256,H,W] x) => (float[?,?,?,?] y) { y = Conv<pads=[3,2,3,2]>(x, w, b) }"
    weights = {"w": weight(256, 256, *kernel), "b": (256,)}
    result = optimize(text, options=family("convolve_by_winograd"), sizes=(1, 4, 7), **weights)
    assert result.fired["convolve_by_winograd"]


def test_winograd_takes_an_empty_batch():
    text = "(float[N,128,15,16] x) => (float[?,?,?,?] y) { y = Conv<pads=[1,1,1,1]>(x, w) }"
    result = optimize(text, options=family("convolve_by_winograd"), sizes=(0, 1), w=weight(128, 128, 3, 3))
    assert result.fired["convolve_by_winograd"]
    session = open_session(result.model.SerializeToString(), optimize=True)
    assert session.run(None, {"x": np.zeros((0, 128, 15, 16), f32)})[0].shape == (0, 128, 15, 16)


def test_a_tiny_softplus_keeps_its_digits():
    text = "(float[N] x) => (float[N] y) { s = Softplus(x)  y = Log(s) }"
    result = optimize(text, options=family("spell_out_softplus"), inputs=[{"x": np.linspace(-60, 60, 481, dtype=f32)}])
    assert result.fired["spell_out_softplus"]


@pytest.mark.parametrize(("start", "end", "is_hoisted"), [(0, 1, True), (-1, 2**62, True), (1, 3, False)])
def test_attention_is_never_left_without_queries(start, end, is_hoisted):
    text = """(float[N,S,8] x) => (float[?,?,?] y) {
        a = Attention<q_num_heads=2, kv_num_heads=2>(x, x, x)  y = Slice(a, start, end, axis) }"""
    result = optimize(text, 23, options=family("hoist_slice"), sizes=(1, 4), start=[start], end=[end], axis=[1])
    assert bool(result.fired["hoist_slice"]) == is_hoisted


def test_rows_that_the_data_selects_may_be_none():
    text = "(float[N,96] x, bool[N] c) => (float[?,?] y) { r = Compress<axis=0>(x, c)  y = MatMul(r, w) }"
    inputs = [{"x": np.ones((2, 96), f32), "c": np.zeros(2, bool)}]
    result = optimize(text, options=family("multiply_by_convolution"), inputs=inputs, w=weight(96, 96))
    assert result.ops == ["Compress", "MatMul"]


@pytest.mark.parametrize("step", ["Mul(r, k)", "AveragePool<kernel_shape=[2,2], dilations=[3,1], pads=[1,0,1,0]>(r)"])
def test_added_channels_make_no_nan(step):
    text = f"""(float[1,4,2,3] x) => (float[?,?,?,?] y) {{
        a = Conv(x, w)  r = Tanh(a)  s = {step}  t = Tanh(s)  y = Conv(t, v) }}"""
    result = optimize(text, 19, options=family("pad_channels"), w=(6, 4, 1, 1), v=(16, 6, 1, 1), k=f32(np.inf))
    session = open_session(result.model.SerializeToString(), optimize=True)
    assert np.isfinite(session.run(None, {"x": np.ones((1, 4, 2, 3), f32)})[0]).all()
