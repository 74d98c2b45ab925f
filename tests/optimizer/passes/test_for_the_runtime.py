"""The candidates of `--target ort-cpu`. Whether they are faster is for the tuner to find; here they must be right."""

import numpy as np
import pytest
from onnx import TensorProto

from tests.models import feeds, optimize, optimize_unchecked, parse
from tests.optimizer.examples import check_examples, example
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.runtime.sessions import open_session
from zoosmith.optimizer.tuning.candidates import CANDIDATES

f32 = np.float32


def weight(*shape):
    return (np.random.default_rng(len(shape)).standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(f32)


def family(rule):
    return Options(
        "ort-cpu",
        enable=frozenset(
            min((each.rules for each in CANDIDATES if rule in each.rules), key=lambda rules: rules[0] != rule)
        ),
    )


def tuned(rule, shape, nodes, leaves, *misses, rank=None, **arguments):
    result = ",".join("?" * (rank or shape.count(",") + 1))
    text = f"(float[{shape}] x) => (float[{result}] y) {{ {nodes} }}"
    return example(rule, text, leaves, *misses, options=family(rule), **arguments)


TOKENS = "p = MatMul(x, w)  a = Add(p, b)  n = LayerNormalization(a, b)  y = Gather<axis=1>(n, i)"
TOKEN_WEIGHTS = {"w": (4, 4), "b": (4,), "i": np.int64(-1)}
SEQUENCES = "a = Conv<pads=[2,0], dilations=[2]>(x, w)  r = LeakyRelu(a)  s = Mul(r, x)  y = Conv(s, v)"
NEAREST = 'Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">'
DOUBLE = f32([1, 1, 2, 2])
GATE = "p = GlobalAveragePool(c)  g = Sigmoid(p)"
PYRAMID = f"""c = Conv(x, w)  {GATE}  m = Mul(c, g)  l = Conv<strides=[2,2]>(x, u)  up = {NEAREST}(l, , s)
    a = Add(m, up)  y = Conv<pads=[1,1,1,1]>(a, v, b)"""
PYRAMID_WEIGHTS = {"w": (8, 2, 1, 1), "u": (8, 2, 1, 1), "v": weight(3, 8, 3, 3), "b": (3,), "s": DOUBLE}
WINOGRAD = "Transpose Pad Reshape Add Gather MatMul Reshape Transpose Conv Transpose Reshape MatMul Reshape Add Gather Transpose"

EXAMPLES = [
    tuned("pick_by_slicing", "N,S,4", TOKENS, "Slice MatMul Add LayerNormalization Squeeze", ("axis=1", "axis=2"), rank=2, **TOKEN_WEIGHTS),
    tuned(
        "hoist_slice", "N,S,4",
        TOKENS,
        "Slice MatMul Add LayerNormalization Squeeze",
        ("LayerNormalization(a, b)", "Softmax<axis=1>(a)"),
        rank=2, **TOKEN_WEIGHTS,
    ),
    tuned(
        "lift_convolution", "N,4,S",
        SEQUENCES,
        "Unsqueeze Conv LeakyRelu Mul Conv Squeeze",
        ("Conv(s, v)", "Conv(s, w)"),
        w=(4, 4, 2), v=(2, 4, 1), sizes=(2, 5),
    ),
    tuned(
        "sink_squeeze", "N,4,S",
        SEQUENCES,
        "Unsqueeze Conv LeakyRelu Mul Conv Squeeze",
        ("r = LeakyRelu(a)  s = Mul(r, x)", "s = Softmax(a)"),
        w=(4, 4, 2), v=(2, 4, 1),
    ),
    tuned(
        "convolve_by_phase", "N,3,H,W",
        "y = ConvTranspose<strides=[2,2], pads=[1,0,1,1], output_padding=[1,0]>(x, w, b)",
        "Conv DepthToSpace Slice",
        ("strides=[2,2]", "strides=[2,3]"),
        w=(3, 2, 4, 3), b=(2,), sizes=(1, 3),
    ),
    tuned(
        "convolve_by_phase", "N,3,1,W",
        "y = ConvTranspose<strides=[1,4], pads=[0,2,0,2]>(x, w)",
        "Conv Transpose Shape Gather Mul Shape Unsqueeze Concat Reshape Slice Transpose",
        ("strides=[1,4]", "strides=[1,4], dilations=[1,2]"),
        w=(3, 2, 1, 8),
    ),
    tuned(
        "postpone_depth_to_space", "N,8,H,3",
        """
            d = DepthToSpace<blocksize=2>(x)
            r = Relu(d)
            y = Conv(r, w, b)""",
        "Relu Conv DepthToSpace",
        ("=2>", '=2, mode="CRD">'),
        w=(3, 2, 1, 1), b=(3,),
    ),
    tuned(
        "convolve_before_upsampling", "N,2,H,W",
        f"""
            u = {NEAREST}(x, , s)  t = Resize<mode="linear">(x, , s)
            c = Concat<axis=1>(t, u)  y = Conv<pads=[1,1,1,1]>(c, w, b)""",
        "Resize Conv DepthToSpace Slice Conv Add",
        ('"floor"', '"ceil"'),
        {"s": f32([1, 1, 3, 3])},
        s=DOUBLE, w=(3, 4, 3, 3), b=(3,), sizes=(1, 3),
    ),
    tuned(
        "convolve_before_upsampling", "N,2,3,W",
        "u = Resize(x, , s)  y = Conv(u, w)",
        "Conv Resize",
        ("Resize", 'Resize<mode="linear">'),
        s=DOUBLE, w=(3, 2, 1, 1),
    ),
    tuned(
        "convolve_by_winograd", "N,128,15,16",
        "y = Conv<pads=[1,0,1,2]>(x, w, b)",
        WINOGRAD,
        ("Conv<", "Conv<strides=[2,2], "),
        w=weight(128, 128, 3, 3), b=(128,), sizes=(2,),
    ),
    tuned(
        "convolve_by_large_winograd", "N,192,15,16",
        "y = Conv<pads=[1,1,1,1]>(x, w)",
        WINOGRAD,
        {"w": weight(64, 192, 3, 3)},
        w=weight(192, 192, 3, 3), sizes=(1,),
    ),
    tuned(
        "merge_depth_to_space", "N,72,H,2",
        "d = DepthToSpace<blocksize=2>(x)  y = DepthToSpace<blocksize=3>(d)",
        "Gather DepthToSpace",
        ("=3>", '=3, mode="CRD">'),
    ),
    tuned(
        "spread_whole_pixels", "N,2,3,2",
        """
            c = Conv(x, w)
            r = Relu(c)
            y = DepthToSpace<blocksize=2>(r)""",
        "Conv Relu Transpose Reshape Transpose Reshape Transpose",
        ("=2>", '=2, mode="CRD">'),
        {"w": (8, 2, 1, 1)},
        w=(32, 2, 1, 1),
    ),
    tuned(
        "pool_before_convolution", "N,2,H,3",
        "c = Conv(x, w, b)  y = GlobalAveragePool(c)",
        "GlobalAveragePool Conv",
        ("Conv(", "Conv<pads=[1,0,0,0]>("),
        {"w": (8, 2, 1, 3)},
        w=(8, 2, 1, 1), b=(8,),
    ),
    tuned(
        "gate_the_weights", "N,2,5,3",
        f"""
            c = Conv(x, w, b)
            {GATE}
            y = Mul(c, g)""",
        "GlobalAveragePool Conv Sigmoid Squeeze Mul Reshape MatMul Mul Add Reshape",
        ("GlobalAveragePool", "Tanh"),
        w=(8, 2, 1, 1), b=(8,),
    ),
    tuned(
        "convolve_addends_apart", "N,2,4,6",
        PYRAMID,
        "GlobalAveragePool Conv Sigmoid Squeeze Mul Conv MatMul Reshape Pad "
        + "Slice " * 9
        + "Concat Reshape MatMul Reshape Conv DepthToSpace Slice Add",
        ('"floor"', '"ceil"'),
        ("pads=[1,1,1,1]", "pads=[1,1,1,0]"),
        **PYRAMID_WEIGHTS,
    ),
    tuned(
        "convolve_in_strips", "N,16,5,8",
        "y = Conv<pads=[1,2,0,1], strides=[2,1]>(x, w, b)",
        "Conv Transpose Reshape Slice Transpose",
        ("[2,1]", "[2,2]"),
        {"w": (9, 16, 2, 3), "b": (9,)},
        w=(3, 16, 2, 3), b=(3,),
    ),
    tuned(
        "multiply_lone_pixels", "N,4",
        """
            u = Unsqueeze(x, axes)
            c = Conv(u, w, b)
            y = Flatten(c)""",
        "Gemm",
        ("Conv(", "Conv<pads=[1,0,0,0]>("),
        axes=[2, 3], w=(2, 4, 1, 1), b=(2,),
    ),
    tuned(
        "add_in_convolution", "N,2,H,W",
        """
            a = Conv(x, w)  r = Relu(a)
            c = Conv<pads=[1,1,1,1]>(r, v)  y = Add(c, r)""",
        "Conv Relu FusedConv",
        ("Relu", "Softmax"),
        ("y = Add(c, r)", "g = GlobalAveragePool(r)  p = Relu(g)  y = Add(c, p)"),
        w=(16, 2, 1, 1), v=(16, 16, 3, 3),
    ),
    tuned(
        "multiply_by_convolution", "N,S,96",
        """
            p = MatMul(x, w)  a = Add(p, b)
            r = Relu(a)  y = MatMul(r, v)""",
        "Shape ReduceProd Max Concat Reshape Transpose Conv Relu Conv Transpose Shape Reshape",
        {"w": weight(96, 8), "b": (8,), "v": weight(8, 96)},
        w=weight(96, 384), b=(384,), v=weight(384, 96), sizes=(1, 3),
    ),
    tuned(
        "multiply_by_convolution", "N,96",
        "y = Gemm<transB=1>(x, w, b)",
        "Shape Max Concat Reshape Transpose Conv Transpose Reshape",
        ("transB=1", "transB=1, alpha=2.0"),
        w=weight(384, 96), b=(384,),
    ),
    tuned(
        "attend_in_blocks", "N,S,8",
        "y = Attention<q_num_heads=2, kv_num_heads=2>(x, x, x)",
        "MultiHeadAttention",
        ("Attention<", "Attention<is_causal=1, "),
        opset=23,
    ),
    tuned(
        "keep_additions_apart", "N,4",
        """
            t = Tanh(x)
            a = Add(x, t)
            y = LayerNormalization(a, g)""",
        "Tanh Sum LayerNormalization",
        ("LayerNormalization(a, g)", "Softmax(a)"),
        g=(4,),
    ),
    tuned("square_by_multiplying", "N,4", "y = Pow(x, k)", "Mul", {"k": f32(4)}, k=f32(2)),
    tuned(
        "spell_out_softplus", "N,4",
        "m = Mul(x, k)  y = Mish(m)",
        "Mul Abs Neg Exp Add Sub Add Relu Log Add Add Tanh Mul",
        ("Mish", "Erf"),
        k=f32(100), opset=18,
    ),
    tuned(
        "activate_in_blocks", "N,16,2,W",
        """
            s = Div(x, k)
            a = LeakyRelu(s)
            y = Conv(a, w)""",
        "Conv LeakyRelu Conv",
        ("Conv(a, w)", "Max(a, k)"),
        k=f32(3), w=(2, 16, 1, 1),
    ),
    tuned(
        "enter_blocks_once", "N,16,2,4",
        """
            s = Slice(x, one, three, three)
            c = Conv(s, w)
            y = Add(c, s)""",
        "Slice Conv Conv Add",
        ("Add(c, s)", "Max(c, s)"),
        one=[1], three=[3], w=(16, 16, 1, 1),
    ),
    tuned(
        "pad_channels", "N,4,H,3",
        """
            a = Conv(x, w, b)  d = Conv<group=6, pads=[1,1,1,1]>(a, e)
            g = GlobalAveragePool(d)  h = Sigmoid(g)
            m = Mul(d, h)  y = Conv(m, v)""",
        "Conv Conv GlobalAveragePool Sigmoid Mul Conv",
        ("a = Conv(x, w, b)", "p = Conv(x, w, b)  a = Softmax<axis=1>(p)"),
        w=(6, 4, 1, 1), b=(6,), e=(6, 1, 3, 3), v=(16, 6, 1, 1),
    ),
]  # fmt: skip

test_rule = check_examples(EXAMPLES)


@pytest.mark.parametrize("each", EXAMPLES, ids=lambda each: each.rule)
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_an_empty_input_that_the_original_accepts_is_still_accepted(each, is_dynamic):
    arguments = {name: value for name, value in each.arguments.items() if name not in ("options", "sizes")}
    original = parse(each.text, **arguments)
    inputs = list(feeds(original, sizes=(0, 2)))
    for axis, dim in enumerate(original.graph.input[0].type.tensor_type.shape.dim):
        if is_dynamic and axis == 3:
            dim.dim_param = "W"
            inputs += [{"x": feed["x"][..., :0]} for feed in inputs]
    result = optimize_unchecked(original, each.arguments["options"]).model
    before = open_session(original.SerializeToString(), optimize=False)
    for feed in inputs:
        try:
            (expected,) = before.run(None, feed)
        except Exception:
            continue
        for is_optimized in (False, True):
            (actual,) = open_session(result.SerializeToString(), optimize=is_optimized).run(None, feed)
            np.testing.assert_allclose(actual, expected, 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize(
    ("kernel", "dilations"), [((3, 3), [1, 1]), ((3, 3), [2, 3]), ((1, 7), [1, 2]), ((6, 1), [1, 1]), ((1, 11), [1, 3])]
)
def test_winograd_holds_at_any_size(kernel, dilations):
    pads = [(taps - 1) * gap for taps, gap in zip(kernel, dilations)]
    text = f"(float[1,160,H,W] x) => (float[?,?,?,?] y) {{ y = Conv<pads={[*pads, 1, 0]}, dilations={dilations}>(x, w, b) }}"
    weights = {"w": weight(160, 160, *kernel), "b": (160,)}
    result = optimize(text, options=family("convolve_by_winograd"), sizes=(1, 4, 23), **weights)
    assert result.fired["convolve_by_winograd"]


def test_strips_hold_at_any_width():
    text = "(float[N,16,2,W] x) => (float[?,?,?,?] y) { y = Conv<pads=[0,3,0,3]>(x, w) }"
    result = optimize(text, options=family("convolve_in_strips"), w=weight(1, 16, 1, 7), inputs=[
        {"x": weight(2, 16, 2, width)} for width in (1, 15, 16, 17, 40)
    ])  # fmt: skip
    assert result.fired["convolve_in_strips"]


def test_addends_are_convolved_apart_even_where_one_is_broadcast():
    text = f"(float[N,2,H,W] x) => (float[?,?,?,?] y) {{ {PYRAMID} }}"
    inputs = [{"x": weight(*shape)} for shape in [(1, 2, 1, 1), (2, 2, 1, 4), (3, 2, 6, 2)]]
    result = optimize(text, options=family("gate_the_weights"), inputs=inputs, **PYRAMID_WEIGHTS)
    assert result.fired["convolve_addends_apart"]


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
    result = optimize(text, options=family("multiply_by_convolution"), inputs=inputs, w=weight(96, 384))
    assert result.fired["multiply_by_convolution"]


@pytest.mark.parametrize("step", ["Mul(r, k)", "AveragePool<kernel_shape=[2,2], dilations=[3,1], pads=[1,0,1,0]>(r)"])
def test_added_channels_make_no_nan(step):
    text = f"""(float[1,4,2,3] x) => (float[?,?,?,?] y) {{
        a = Conv(x, w)  r = Tanh(a)  s = {step}  t = Tanh(s)  y = Conv(t, v) }}"""
    result = optimize(text, 19, options=family("pad_channels"), w=(6, 4, 1, 1), v=(16, 6, 1, 1), k=f32(np.inf))
    session = open_session(result.model.SerializeToString(), optimize=True)
    assert np.isfinite(session.run(None, {"x": np.ones((1, 4, 2, 3), f32)})[0]).all()


@pytest.mark.parametrize(
    ("pool", "is_padded"),
    [
        ("MaxPool<kernel_shape=[2,2], strides=[2,2]>", True),
        ("MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>", True),
        ("MaxPool<kernel_shape=[3,3], strides=[2,2]>", False),
        ('MaxPool<kernel_shape=[3,3], strides=[2,2], dilations=[2,2], auto_pad="SAME_UPPER">', False),
        ("AveragePool<kernel_shape=[2,2], strides=[2,2], count_include_pad=1>", False),
    ],
)
def test_a_pool_is_blocked_only_if_it_can_take_the_smallest_image(pool, is_padded):
    text = f"(float[1,4,H,W] x) => (float[?,?,?,?] y) {{ a = Conv(x, w)  r = Tanh(a)  p = {pool}(r)  y = Tanh(p) }}"
    original = parse(text, 19, w=(6, 4, 1, 1))
    result = optimize_unchecked(original, family("pad_channels"))
    assert bool(result.fired["pad_channels"]) == is_padded
    feed = {"x": weight(1, 4, 1, 1)}
    before, after = (open_session(model.SerializeToString(), optimize=True) for model in (original, result.model))
    np.testing.assert_allclose(after.run(None, feed)[0], before.run(None, feed)[0], 1e-4, strict=True)


def test_an_empty_image_may_go_round_a_convolution_in_a_branch():
    text = """(float[1,16,2,W] x, bool c) => (float[?,?,?,?] y) {
        a = LeakyRelu(x)
        y = If(c) <
            then_branch = some () => (float[?,?,?,?] p) { p = Conv(a, w) },
            else_branch = none () => (float[?,?,?,?] q) { q = Neg(a) }> }"""
    inputs = [{"x": np.ones((1, 16, 2, 0), f32), "c": np.array(False)}]
    optimize(text, options=family("activate_in_blocks"), inputs=inputs, w=(16, 16, 1, 1))


@pytest.mark.parametrize(("maps", "channels"), [(2, 0), (0, 16), (0, 0)])
def test_no_channels_are_not_whole_blocks(maps, channels):
    text = f"(float[1,{channels},H,W] x) => (float[?,?,?,?] y) {{ a = LeakyRelu(x)  y = Conv(a, w) }}"
    rules = frozenset({"convolve_by_winograd", "convolve_in_strips", "activate_in_blocks"})
    result = optimize_unchecked(parse(text, w=(maps, channels, 3, 3)), Options("ort-cpu", enable=rules))
    assert rules.intersection(result.fired) == ({"activate_in_blocks"} if channels else set())


@pytest.mark.parametrize("narrow", [TensorProto.FLOAT8E4M3FN, TensorProto.INT4])
def test_a_slice_stays_below_a_cast_from_a_type_that_it_does_not_take(narrow):
    text = f"""(float[N,4] x) => (float[?,?] y, double[?,?] z) {{
        q = Cast<to={narrow}>(x)  r = Cast<to=1>(q)  y = Slice(r, start, end)  z = Cast<to=11>(q) }}"""
    assert not optimize(text, 21, options=family("hoist_slice"), start=[1], end=[3]).fired["hoist_slice"]


def test_an_addend_of_lower_rank_is_not_taken_for_an_image():
    text = f"""(float[1,2] x, float[1,8,2] m, float[1,8,2,4] l) => (float[?,?,?,?] y) {{
        f = Reshape(x, column)  p = MatMul(m, f)  r = Reshape(p, row)  u = {NEAREST}(l, , s)
        a = Add(r, u)  y = Conv<pads=[1,1,1,1]>(a, v) }}"""
    weights = {"column": [1, 2, 1], "row": [1, 8], "s": DOUBLE, "v": weight(3, 8, 3, 3)}
    assert not optimize(text, options=family("gate_the_weights"), **weights).fired["convolve_addends_apart"]
