# ruff: noqa: C408
"""Where a rule that is right in general would lose digits, break a model, or make it larger."""

import numpy as np
import pytest

from tests.models import all_nodes, optimize, parse
from zoosmith.optimizer.options import Options

f32, i64 = np.float32, np.int64


def floats(*entries):
    return np.array(entries, f32)


def ints(*entries):
    return np.array(entries, i64)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(f32)


def check(text, opset=17, inputs=None, options=None, **weights):
    """`optimize`, and also: no more nodes and no larger file."""
    model = parse(text, opset, **weights)
    result = optimize(model, inputs=inputs, options=options)
    assert len(result.ops) <= len(list(all_nodes(model.graph)))
    assert result.model.ByteSize() <= model.ByteSize() * 1.01 + 2000
    return result


def cases(**by_name):
    return pytest.mark.parametrize("text, settings", by_name.values(), ids=by_name)


# Wrong results


@cases(
    into_gemm=(
        "(float[N,3] x) => (float[N,2] y) { a = Sub(x, m) b = Div(a, s) y = Gemm(b, w) }",
        dict(m=floats(0, 0, 1), s=floats(1, 1, 1e-8), w=(3, 2), inputs=[{"x": floats([0.3, -0.7, 1], [1.1, 0.2, 1])}]),
    ),
    into_conv=(
        "(float[1,2,3] x) => (float[1,2,3] y) { a = Sub(x, m) b = Div(a, s) y = Conv(b, w) }",
        dict(m=f32(10), s=f32(1e-4), w=(2, 2, 1), inputs=[{"x": 10 + noise(1, 2, 3) * f32(1e-4)}]),
    ),
    into_mul=(
        "(float[N,3] x) => (float[N,2] y) { n = Mul(x, k) a = Sub(n, m) b = Div(a, s) y = MatMul(b, w) }",
        dict(k=f32(0.1), m=floats(0, 0, 0.3), s=floats(1, 1, 1e-8), w=(3, 2), inputs=[{"x": floats([0.3, -0.7, 3])}]),
    ),
    after_conv=(
        "(float[1,2,3] x) => (float[1,2,3] y) { a = Conv(x, w) b = Sub(a, m) y = Div(b, s) }",
        dict(
            m=f32(1000),
            s=f32(0.01),
            w=np.eye(2, dtype=f32)[..., None],
            inputs=[{"x": 1000 + noise(1, 2, 3) * f32(0.01)}],
        ),
    ),
)
def test_standardization_keeps_its_digits(text, settings):
    check(text, **settings)


_LOG = "(float[2] x) => (float[2] y) { a = Sub(x, o) b = Add(a, e) y = Log(b) }"


@cases(
    gemm_bias=(
        "(float[1,2] x) => (float[1,2] y) { a = Gemm(x, w, c) b = Add(a, e) y = Log(b) }",
        dict(w=np.eye(2, dtype=f32), c=floats(-1, -1), e=f32(1e-10), inputs=[{"x": floats([1, 2])}]),
    ),
    vector=(_LOG, dict(o=floats(1, 0), e=floats(1e-10, 1e-3), inputs=[{"x": floats(1, 0.5)}])),
    half=(
        _LOG.replace("float", "float16"),
        dict(o=np.float16(1), e=np.float16(2e-4), inputs=[{"x": np.array([1, 2], np.float16)}]),
    ),
    rounding_after_conv=(
        "(float[1,1,2,2] x) => (float[1,1,2,2] y) { a = Conv(x, w) b = Add(a, c) y = Sub(b, c) }",
        dict(w=(1, 1, 1, 1), c=f32(12582912)),
    ),
)
def test_shifts_of_unlike_size_stay_apart(text, settings):
    check(text, **settings)


@cases(
    size=(
        """(float[N] x) => (int64[1] y) { s = Shape(x) c = Cast<to=1>(s) g = Gather(c, z)
           a = Mul(g, m) b = Div(a, d) u = Unsqueeze(b, axes) y = Cast<to=7>(u) }""",
        dict(z=i64(0), m=f32(13), d=f32(11), axes=ints(0), inputs=[{"x": np.zeros(11, f32)}]),
    ),
    clipped=(
        "(float[N] x) => (int64[N] y) { a = Mul(x, m) b = Div(a, d) u = Clip(b, low) y = Cast<to=7>(u) }",
        dict(m=f32(53), d=f32(100), low=f32(1), inputs=[{"x": floats(100, 200)}]),
    ),
)
def test_scales_stay_apart_before_a_distant_rounding(text, settings):
    check(text, **settings)


def test_einsum_broadcasts_an_axis_of_one():
    check(
        """(float[1,2,3] x, float[B,3,2] z) => (float[?,?,?] y) {
             e = Einsum<equation="bij,bjk->bik">(x, z) y = ReduceSum(e, axes) }""",
        axes=ints(0),
    )


@cases(
    gemm_of_vector=(
        """(float[N,3] x, bool c) => (float[?,2] y) { t = If(c) <
           then_branch = a () => (float[3] o) { o = ReduceSum<keepdims=0>(x, z) },
           else_branch = b () => (float[N,3] p) { p = Relu(x) }> y = Gemm(t, w) }""",
        dict(z=ints(0), w=(3, 2), inputs=[{"x": noise(2, 3), "c": np.array(True)}]),
    ),
)
def test_a_rank_that_the_runtime_accepts_rules_no_branch_out(text, settings):
    check(text, **settings)


# Models that do not load


def test_split_to_sequence_with_int32_sizes():
    text = "(float[5] x) => (float[2] y) { s = SplitToSequence(x, p) y = SequenceAt(s, z) }"
    check(text, p=np.array([2, 3], np.int32), z=i64(0))


@pytest.mark.parametrize("to, opset", [(16, 17), (17, 19), (22, 21)], ids=["bfloat16", "float8", "int4"])
def test_expand_is_not_postponed_into_a_type_that_it_lacks(to, opset):
    check(
        f"""(float[1,4] x) => (float[4,4] y, float16[4,4] z) {{
              a = Expand(x, s) b = Cast<to={to}>(a) y = Cast<to=1>(b) z = Cast<to=10>(b) }}""",
        opset,
        s=ints(4, 4),
    )


def test_branch_that_cannot_run_does_not_stop_the_model_loading():
    check(
        """(float[2,3] x, bool c) => (float[?,?] y) { s = Shape(x) t = Div(s, one) y = If(c) <
             then_branch = a () => (float[?,?] o) { k = Reshape(x, t) o = MatMul(k, k) },
             else_branch = b () => (float[?,?] p) { p = Relu(x) }> }""",
        one=ints(1, 1),
        inputs=[{"x": noise(2, 3), "c": np.array(False)}],
    )


def test_hoisted_output_has_one_definition_without_dead_code_removal():
    optimize(
        """(float[2] x, bool c) => (float[2] y, float[2] z) { r = Relu(x) y, z = If(c) <
                then_branch = a () => (float[2] o, float[2] o2) { o = Identity(r) o2 = Neg(x) },
                else_branch = b () => (float[2] p, float[2] p2) { p = Identity(r) p2 = Abs(x) }> }""",
        options=Options(skip=frozenset({"remove_dead_code"})),
    )


# Growth

_W = (256, 256)


@cases(
    views=(
        """(int64[2] k, float[2,128] x) => (float[2,256] a, float[2,512] y) {
           a = Gather(w, k) t = Flatten<axis=0>(w) u = Reshape(t, z) y = MatMul(x, u) }""",
        dict(w=_W, z=ints(128, 512)),
    ),
    slices=(
        """(int64[2] k, float[2,250] x) => (float[2,256] a, float[2,250] y) {
           a = Gather(w, k) t = Slice(w, z, e, z) u = Slice(t, z, e, o) y = MatMul(x, u) }""",
        dict(w=_W, z=ints(0), e=ints(250), o=ints(1)),
    ),
    sequence=(
        """(int64[1] k) => (float[1,256] a, float[1,256] y) {
           a = Gather(w, k) s = SequenceConstruct(w, w, w) c = ConcatFromSequence<axis=0>(s) y = Gather(c, k) }""",
        dict(w=_W),
    ),
    sunk_transpose=(
        """(float[2,20000] x, float[3,20000] q) => (float[2,20000] y, float[20000,3] z) {
           u = Transpose(q) b = Add(u, v) z = Softmax(b) t = Transpose(x) a = Add(t, v) y = Transpose(a) }""",
        dict(v=(20000, 1)),
    ),
    addend=(
        """(float[128,128] x, float[128,128] q) => (float[128,128] y, float[128,128] z) {
           a = Add(x, c) y = Add(a, s) z = Add(q, c) }""",
        dict(c=(128, 128), s=f32(2)),
    ),
    gemm_bias=(
        """(float[128,4] x, float[128,4] q) => (float[128,128] y, float[128,128] z) {
           a = Gemm(x, w, c) y = Mul(a, s) z = Gemm(q, v, c) }""",
        dict(w=(4, 128), v=(4, 128), c=(128, 128), s=f32(2)),
    ),
)
def test_shared_weight_is_stored_once(text, settings):
    check(text, **settings)


_NORM = """m = ReduceMean<axes=[{0}]>(x) d = Sub(x, m) q = Mul(d, d) v = ReduceMean<axes=[{0}]>(q)
           e = Add(v, eps) s = Sqrt(e) y = Div(d, s)"""


@cases(
    row_times_column=(
        "(float[256,256] x) => (float[256,256] y) { a = Mul(x, c) y = Mul(a, s) }",
        dict(c=(256, 1), s=(1, 256)),
    ),
    gemm_bias=(
        "(float[256,4] x) => (float[256,256] y) { a = Gemm(x, w, c) y = Add(a, s) }",
        dict(w=(4, 256), c=(256, 1), s=(256,)),
    ),
    batch_normalization=(
        "(float[1,20000,2,2] x) => (float[1,20000,2,2] y) { a = Mul(x, c) y = Add(a, s) }",
        dict(c=f32(2), s=f32(3)),
    ),
)
def test_file_does_not_grow(text, settings):
    check(text, **settings)


@cases(
    sequence_at_unknown_index=(
        "(float[100,2] x, int64 k) => (float[2] y) { s = SplitToSequence<keepdims=0>(x) y = SequenceAt(s, k) }",
        {},
    ),
    unbind_and_stack=(
        """(float[100,2] x) => (float[2,100] y) {
           s = SplitToSequence<keepdims=0>(x) y = ConcatFromSequence<axis=1, new_axis=1>(s) }""",
        {},
    ),
    norm_with_read_deviation=(
        "(float[2,3,4] x) => (float[2,3,4] y, float[2,1,4] s) {" + _NORM.format("1") + "}",
        dict(eps=f32(1e-5)),
    ),
    hard_swish_with_read_product=(
        "(float[4] x) => (float[4] y, float[4] m) { a = Add(x, t) c = Clip(a, z, s) m = Mul(x, c) y = Div(m, s) }",
        dict(opset=13, t=f32(3), z=f32(0), s=f32(6)),
    ),
)
def test_no_more_nodes(text, settings):
    check(text, **settings)


def test_product_added_to_itself_is_computed_once():
    result = check("(float[2,3] x) => (float[2,3] y) { p = MatMul(x, w) y = Add(p, p) }", w=(3, 3))
    assert sum(op in ("Gemm", "MatMul") for op in result.ops) == 1


# Exporters' spellings: `gone` is an operator that should not be left

_IMAGE_NORM = """(float[2,3,4,4] x) => (float[2,3,4,4] y) { m = GlobalAveragePool(x) d = Sub(x, m) q = Mul(d, d)
                 v = GlobalAveragePool(q) e = Add(v, eps) s = Sqrt(e) y = Div(d, s) }"""


@cases(
    linear_without_bias_then_batch_norm=(
        "(float[2,4] x) => (float[2,5] y) { m = MatMul(x, w) y = BatchNormalization(m, g, g, g, g) }",
        dict(gone="BatchNormalization", w=(4, 5), g=(5,)),
    ),
    einsum_attention=(
        """(float[B,2,S,8] q, float[B,2,S,8] k, float[B,2,S,8] v) => (float[B,2,S,8] y) {
           p = Einsum<equation="bhid,bhjd->bhij">(q, k) s = Softmax(p) y = Einsum<equation="bhij,bhjd->bhid">(s, v) }""",
        dict(gone="Softmax", opset=23, equal="B S"),
    ),
    axis_spelled_two_ways=(
        """(float[2,3,4] x) => (float[2,3,4] y) { m = ReduceMean<axes=[-1]>(x) d = Sub(x, m)
           n = ReduceMean<axes=[2]>(x) c = Sub(x, n) q = Mul(c, c) v = ReduceMean<axes=[2]>(q)
           e = Add(v, eps) s = Sqrt(e) y = Div(d, s) }""",
        dict(gone="Sqrt", eps=f32(1e-5)),
    ),
    torch_one_hot=(
        "(int64[3] k) => (float[3,2] y) { o = OneHot(k, d, v) c = Cast<to=1>(o) y = MatMul(c, w) }",
        dict(gone="MatMul", d=i64(4), v=ints(0, 1), w=(4, 2)),
    ),
    transposed_product_plus_bias=(
        "(float[3,2] x, float[4] c) => (float[2,4] y) { t = Transpose(x) a = MatMul(t, w) y = Add(a, c) }",
        dict(gone="Add", w=(3, 4)),
    ),
    keras_flatten_dense=(
        "(float[N,2,4,4] x) => (float[N,3] y) { t = Transpose<perm=[0,2,3,1]>(x) r = Reshape(t, s) y = MatMul(r, w) }",
        dict(gone="Transpose", s=ints(-1, 32), w=(32, 3)),
    ),
    keras_global_pool=(
        "(float[1,2,4,4] x) => (float[1,2] y) { t = Transpose<perm=[0,2,3,1]>(x) y = ReduceMean<axes=[1,2], keepdims=0>(t) }",
        dict(gone="Transpose"),
    ),
    transposed_argmax=(
        "(float[1,2,4,4] x) => (int64[1,4,4] y) { t = Transpose<perm=[0,2,3,1]>(x) y = ArgMax<axis=3, keepdims=0>(t) }",
        dict(gone="Transpose"),
    ),
    transposed_resize=(
        """(float[1,2,4,4] x) => (float[1,2,8,8] y) {
           t = Transpose<perm=[0,2,3,1]>(x) r = Resize(t, "", s) y = Transpose<perm=[0,3,1,2]>(r) }""",
        dict(gone="Transpose", s=floats(1, 2, 2, 1)),
    ),
    keras_rescaling=(
        "(float[1,4,4,2] x) => (float[1,2,2,2] y) { b = Mul(x, p) t = Transpose<perm=[0,3,1,2]>(b) y = Conv(t, w) }",
        dict(gone="Mul", w=(2, 2, 3, 3), p=f32(1 / 255)),
    ),
    pad_before_transpose=(
        "(float[1,4,4,2] x) => (float[1,2,4,4] y) { b = Pad(x, p) t = Transpose<perm=[0,3,1,2]>(b) y = Conv(t, w) }",
        dict(gone="Pad", w=(2, 2, 3, 3), p=ints(0, 1, 1, 0, 0, 1, 1, 0)),
    ),
    norm_by_global_pools=(_IMAGE_NORM, dict(gone="Sqrt", eps=f32(1e-5))),
    split_of_concat=(
        "(float[4] x, float[4] z) => (float[4] y) { c = Concat<axis=0>(x, z) a, b = Split(c) y = Mul(a, b) }",
        dict(gone="Split"),
    ),
)
def test_is_simplified(text, settings):
    settings = dict(settings)
    gone = settings.pop("gone")
    assert gone not in optimize(text, **settings).ops


@cases(
    slices_of_dynamic_axis=(
        "(float[N] x) => (float[?] y) { a = Slice(x, o, e) y = Slice(a, o, e) }",
        dict(o=ints(1), e=ints(2**62)),
    ),
    expands=(
        "(float[1,1] x) => (float[3,4] y) { a = Expand(x, s) y = Expand(a, t) }",
        dict(s=ints(3, 1), t=ints(1, 4)),
    ),
)
def test_chain_becomes_one_node(text, settings):
    assert len(optimize(text, **settings).ops) == 1
