import itertools

import numpy as np
import onnx
import pytest
from onnx import defs, helper
from onnx.reference import ReferenceEvaluator

from tests.models import PASSES, all_nodes, assert_same_outputs, feeds, optimize, optimize_unchecked, parse
from zoosmith.optimizer.driver.pipeline import Pipeline, run_pass
from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.files.reading import load
from zoosmith.optimizer.ir.operators import REDUCTIONS
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.passes.upgrade_opset import steps, support, upgrade
from zoosmith.optimizer.passes.upgrade_opset.adapters import ADAPTERS

NEWEST = support.newest_opset()
ALONE = frozenset(PASSES) - {"prepare", "fold_constants", "upgrade_opset", "finish"}


def upgraded(text, old, new=23, **arguments):
    result = optimize(text, old, options=Options(opset=new, skip=ALONE), **arguments)
    for shell in (result.model, *result.model.functions):
        assert [entry.version for entry in shell.opset_import if entry.domain == ""] == [new]
    return result


def refusal(text, old, new, **weights):
    with pytest.raises(ModelError) as caught:
        optimize_unchecked(parse(text, old, **weights), Options(opset=new, skip=ALONE))
    assert "\n" not in str(caught.value)
    return str(caught.value)


def in_function(body, opset, attributes="", call="", shape="N,3,4", result="?,?,?"):
    return f"""<ir_version: 9, opset_import: ["" : {opset}, "local" : 1]>
        test (float[{shape}] x) => (float[{result}] y) {{ y = local.F{call}(x) }}
        <domain: "local", opset_import: ["" : {opset}]> F {attributes} (v) => (r) {{ {body} }}"""


def former(node):
    entries = {entry.key: entry.value for entry in node.metadata_props}
    return entries.get("zoosmith.former_op"), entries.get("zoosmith.former_opset")


# The table against the schemas


def all_steps():
    schemas = {(s.name, s.since_version) for s in defs.get_all_schemas_with_history() if not s.domain}
    return {(op, opset) for op, opset in schemas if opset > 7 and defs.has(op, opset - 1)}


def test_every_step_of_every_operator_is_adapted_or_needs_nothing():
    assert sorted(step for step in all_steps() if not steps.is_reviewed(*step)) == []


def test_each_listed_step_exists_and_is_listed_once():
    listed = [(op, opset) for group in steps.HARMLESS.values() for opset, ops in group.items() for op in ops.split()]
    assert sorted([*listed, *ADAPTERS]) == sorted(step for step in all_steps() if not steps.only_adds_types(*step))


def test_no_step_without_an_adapter_drops_or_demands_anything():
    for op, opset in all_steps() - ADAPTERS.keys():
        old, new = defs.get_schema(op, opset - 1), defs.get_schema(op, opset)
        assert not new.deprecated, (op, opset)
        assert new.min_input <= old.min_input <= old.max_input <= new.max_input, (op, opset)
        assert new.min_output <= old.min_output <= old.max_output <= new.max_output, (op, opset)
        for name, attribute in old.attributes.items():
            assert new.attributes[name].default_value == attribute.default_value, (op, opset, name)
        assert not any(new.attributes[name].required for name in new.attributes.keys() - old.attributes.keys())


def test_an_unreviewed_step_is_refused(monkeypatch):
    monkeypatch.delitem(ADAPTERS, ("Softmax", 13))
    try:
        upgrade._next_adapted_version.cache_clear()
        assert "changed at opset 13" in refusal("(float[2,2] x) => (float[2,2] y) { y = Softmax(x) }", 11, 14)
    finally:
        upgrade._next_adapted_version.cache_clear()


# Adapters against the runtime

X = "(float[N,4,3] x) => "
CASES = {
    "slice": (9, X + "(float[N,2,3] y) { y = Slice<starts=[1], ends=[3], axes=[1]>(x) }"),
    "slice without axes": (9, X + "(float[?,2,3] y) { y = Slice<starts=[0,1], ends=[99,-1]>(x) }"),
    "top k": (9, X + "(float[N,2,3] y, int64[N,2,3] i) { y, i = TopK<k=2, axis=1>(x) }"),
    "clip": (7, X + "(float[N,4,3] y) { y = Clip<min=-0.5, max=0.25>(x) }"),
    "clip above": (7, X + "(float[N,4,3] y) { y = Clip<max=0.25>(x) }"),
    "clip half": (7, "(float16[N] x) => (float16[N] y) { z = Sub(x, x)  i = Div(x, z)  y = Clip<min=0.5>(i) }"),
    "pad": (7, X + "(float[N,5,5] y) { y = Pad<pads=[0,1,0,0,0,2], value=1.5>(x) }"),
    "pad double": (7, "(double[N] x) => (double[?] y) { y = Pad<pads=[1,1], value=0.1>(x) }"),
    "pad reflect": (7, X + '(float[N,5,5] y) { y = Pad<pads=[0,1,0,0,0,2], mode="reflect">(x) }'),
    "split": (7, X + "(float[N,1,3] y, float[N,3,3] z) { y, z = Split<axis=1, split=[1,3]>(x) }"),
    "split evenly": (7, X + "(float[N,2,3] y, float[N,2,3] z) { y, z = Split<axis=1>(x) }"),
    "squeeze": (7, "(float[1,N,1] x) => (float[1,N] y) { y = Squeeze<axes=[2]>(x) }"),
    "squeeze all": (7, "(float[1,3,1] x) => (float[3] y) { y = Squeeze(x) }"),
    "unsqueeze": (7, X + "(float[1,N,4,1,3] y) { y = Unsqueeze<axes=[0,3]>(x) }"),
    **{op: (7, X + f"(float[N,3] y) {{ a = Abs(x)  y = {op}<axes=[1], keepdims=0>(a) }}") for op in sorted(REDUCTIONS)},
    "reduce all": (7, X + "(float[1,1,1] y) { y = ReduceMean(x) }"),
    "scatter": (9, "(float[2,3] x, int64[2,1] i, float[2,1] u) => (float[2,3] y) { y = Scatter<axis=1>(x, i, u) }"),
    "dropout": (7, X + "(float[N,4,3] y) { y, unread = Dropout<ratio=0.3>(x) }"),
    "dropout mask": (10, X + "(float[N,4,3] y, bool[N,4,3] m) { y, m = Dropout(x) }"),
    "dropout numeric mask": (7, X + "(float[N,4,3] y, float[N,4,3] m) { y, m = Dropout(x) }"),
    "mean and variance": (9, "(float[N,2,3,4] x) => (float[N,2,3,4] y) { y = MeanVarianceNormalization(x) }"),
    "dft": (17, "(float[N,4,3,1] x) => (float[N,4,3,2] y) { y = DFT(x) }"),
    "dft axis": (17, "(float[N,4,3,1] x) => (float[N,4,3,2] y) { y = DFT<axis=2>(x) }"),
    **{
        f"grid sample {mode}": (16, f"(float[N,2,4,4] x, float[N,3,3,2] g) => (float[N,2,3,3] y) {{ y = GridSample{mode}(x, g) }}")
        for mode in ("", '<mode="bilinear">', '<mode="bicubic">', '<mode="nearest">')
    },
    "batch norm": (7, X + "(float[N,4,3] y) <float[4] s = {1,2,3,4}> { y = BatchNormalization<spatial=1>(x, s, s, s, s) }"),
    "batch norm by position": (7, "(float[N,2,2] x) => (float[N,2,2] y) <float[2,2] s = {1,2,3,4}> { y = BatchNormalization<spatial=0>(x, s, s, s, s) }"),
    "batch norm training": (9, "(float[2,2,3] x, float[2] m) => (float[2,2,3] y, float[2] a, float[2] b) <float[2] s = {1,2}, float[2] v = {3,4}> { n = Neg(m)  w = Abs(m)  y, a, b, c, d = BatchNormalization(x, s, v, n, w) }"),
    "group norm": (18, X + "(float[N,4,3] y) <float[2] s = {1,2}, float[2] b = {3,4}> { y = GroupNormalization<num_groups=2>(x, s, b) }"),
    "group norm at run time": (18, "(float[N,6,3] x, float[2] s, float[2] b) => (float[N,6,3] y) { y = GroupNormalization<num_groups=2>(x, s, b) }"),
    "group norm double": (18, "(double[N,4,3] x) => (double[N,4,3] y) <double[2] s = {1,2}> { y = GroupNormalization<num_groups=2>(x, s, s) }"),
    "upsample": (7, "(float[N,1,3,4] x) => (float[N,1,7,6] y) { y = Upsample<scales=[1.0,1.0,2.5,1.5]>(x) }"),
    "upsample linear": (7, '(float[N,1,3,4] x) => (float[N,1,7,6] y) { y = Upsample<mode="linear", scales=[1.0,1.0,2.5,1.5]>(x) }'),
    "scan": (8, """(float[N,2] s, float[N,3,2] x) => (float[N,2] t, float[N,3,2] y) {
        t, y = Scan<num_scan_inputs=1, directions=[1], body = step (float[2] a, float[2] e) => (float[2] b, float[2] o) {
            b = Add(a, e)  o = Clip<min=0.0>(b) }>("", s, x) }"""),
    "bodies": (7, """(float[N,4,3] x, bool c) => (float[N,4,3] y) { y = If(c) <
        then_branch = yes () => (float[N,4,3] a) { a = Softmax(x) },
        else_branch = no () => (float[N,4,3] b) { b = Clip<min=0.0>(x) }> }"""),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_a_node_computes_the_same_at_every_later_opset(name):
    old, text = CASES[name]
    for new in range(21 if "group norm" in name else old + 1, NEWEST + 1):  # onnx's checker rejects version 18
        upgraded(text, old, new, sizes=(1, 3))


@pytest.mark.parametrize(
    "name", ["slice", "top k", "clip", "pad", "split", "unsqueeze", "ReduceMean", "dft", "upsample", "group norm"]
)
def test_settings_that_become_inputs_add_no_nodes(name):
    old, text = CASES[name]
    assert len(upgraded(text, old).ops) == len(parse(text, old).graph.node)


def test_roi_align_keeps_its_boxes_where_they_were():
    text = "(float[1,2,8,8] x) => (float[1,2,2,2] y) { y = RoiAlign<output_height=2, output_width=2>(x, boxes, index) }"
    upgraded(text, 10, 21, boxes=np.float32([[1, 1, 5, 6]]), index=[0])


def test_hamming_window_keeps_its_coefficients(monkeypatch):
    monkeypatch.setattr(support, "runs_opset", lambda _: True)  # onnx has this opset ahead of the runtime
    monkeypatch.setattr(support.Support, "runs", lambda *_: True)
    before = parse("(int64 n) => (float[?] y) { y = HammingWindow(n) }", 17)
    after = optimize_unchecked(before, Options(opset=29)).model
    expected, actual = (ReferenceEvaluator(model).run(None, {"n": np.array(9)})[0] for model in (before, after))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize(
    ("shape", "axis", "count"),
    [("N,3", 1, 1), ("N,M,3", 2, 1), ("N,M,3", -1, 1), ("N,M,1,1", 1, 1), ("N,1,M", 1, 1), ("N,1,1", 1, 1), ("N,2,3", 1, 3), ("2,3", 0, 3), ("N,M,3", -2, 4)],
)  # fmt: skip
def test_softmax_keeps_its_flattening_with_few_nodes(op, shape, axis, count):
    result = upgraded(f"(float[{shape}] x) => (float[{shape}] y) {{ y = {op}<axis={axis}>(x) }}", 11)
    assert len(result.ops) == count


def test_a_flattened_softmax_takes_empty_inputs():
    upgraded("(float[N,M,3] x) => (float[N,M,3] y) { y = Softmax(x) }", 11, sizes=(0, 2))


@pytest.mark.parametrize("new", [11, 13, 23])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("height", "width"), [(2, 1.7), (0.6, 0.4), (0.6, 1), (2.5, 0.7)])
def test_resize_keeps_its_old_sampling(new, mode, height, width):
    scales, node = np.float32([1, 1, height, width]), f'(float[1,1,?,?] y) {{ y = Resize<mode="{mode}">(x, s) }}'
    result = upgraded(f"(float[1,1,7,9] x) => {node}", 10, new, s=scales)
    assert result.ops == ["Resize"] * (2 if mode == "nearest" and height > 1 > width else 1)
    feed = {"x": np.arange(63, dtype=np.float32).reshape(1, 1, 7, 9), "s": scales}
    upgraded(f"(float[1,1,7,9] x, float[4] s) => {node}", 10, new, inputs=[feed])


@pytest.mark.parametrize("new", [11, 13, 18])
@pytest.mark.parametrize(("height", "width"), [(1.1, 0.5), (1.1, 1), (1, 0.5), (1.4, 0.3)])
def test_resize_samples_an_axis_that_grows_by_less_than_an_entry(new, height, width):
    scales, node = np.float32([1, 1, height, width]), "(float[1,1,?,?] y) { y = Resize(x, s) }"
    upgraded(f"(float[1,1,7,9] x) => {node}", 10, new, s=scales)
    upgraded(f"(float[1,1,H,9] x) => {node}", 10, new, sizes=(1, 2, 7, 12), s=scales)
    feed = {"x": np.arange(63, dtype=np.float32).reshape(1, 1, 7, 9), "s": scales}
    upgraded(f"(float[1,1,7,9] x, float[4] s) => {node}", 10, new, inputs=[feed])


@pytest.mark.parametrize("rounding", ["floor", "round_prefer_floor"])
def test_tensorflows_half_pixel_becomes_other_rounding(rounding):
    node = f'Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="{rounding}">(x, none, none, s)'
    for old, new in itertools.product(range(1, 9), range(1, 13)):
        result = upgraded(
            f"(float[{old},2] x) => (float[{new},2] y) {{ y = {node} }}", 11, none=np.float32([]), s=[new, 2]
        )
        assert result.attribute("Resize", "coordinate_transformation_mode") == b"half_pixel"


@pytest.mark.parametrize("op", ["AveragePool", "MaxPool"])
def test_a_last_window_in_the_padding_is_dropped_before_and_after(op):
    node = f"{op}<kernel_shape=[2], strides=[3], pads=[1,1], ceil_mode=1>(x)"
    upgraded(f"(float[1,1,N] x) => (float[1,1,?] y) {{ y = {node} }}", 10, sizes=range(2, 8))


def test_the_runtimes_own_layer_normalization_becomes_the_standard_one():
    upgraded("(float[N,4] x) => (float[N,4] y) { y = LayerNormalization(x, s, s) }", 12, s=(4,))


# Functions


@pytest.mark.parametrize(
    "body",
    [
        "r = Softmax(v)",
        "r = Clip<min=0.1>(v)",
        "r = Pad<pads=[0,0,1,0,0,1], value=2.0>(v)",
        "r = ReduceMax<axes=[1]>(v)",
        "r, i = TopK<k=2>(v)",
        "r = Upsample<scales=[1.0,2.0,1.5]>(v)",
    ],
)
def test_a_function_body_needs_no_shapes_and_no_initializers(body):
    upgraded(in_function(body, 7), 7)


@pytest.mark.parametrize(
    ("body", "attributes", "call"),
    [
        ("r = ReduceMax<axes: ints = @over>(v)", "<over>", "<over=[1]>"),
        ("r = ReduceMax<axes: ints = @over>(v)", "<over: ints = [2]>", ""),
        ("r = ReduceMax<axes=[1], keepdims: int = @keep>(v)", "<keep>", ""),
        ("r = Clip<max: float = @top>(v)", "<top>", "<top=0.5>"),
        ("r, i = TopK<k: int = @count>(v)", "<count>", "<count=2>"),
        ("r = Softmax<axis: int = @start>(v)", "<start>", "<start=0>"),
        ("r = Softmax<axis: int = @start>(v)", "<start>", ""),
    ],
)
def test_attribute_references_survive(body, attributes, call):
    upgraded(in_function(body, 9, attributes, call), 9)


def test_a_function_can_be_upgraded_twice():
    once = upgraded(in_function("a = Clip<min=0.1>(v)  b = Softmax(a)  r = ReduceMax<axes=[1]>(b)", 7), 7, 15).model
    upgraded(once, 15)


# Refusals


@pytest.mark.parametrize(
    ("text", "old", "new", "words"),
    [
        (X + "(float[N,4,3] y) { y = Relu(x) }", 17, 13, "opset 13 is too low: the model has opset 17"),
        (X + "(float[N,4,3] y) { y = Relu(x) }", 17, 99, f"runs up to opset {NEWEST}"),
        (X + "(float[N,4,3] y) { y = Relu(x) }", 6, 13, "starts at opset 7"),
        (X + "(float[N,4,3] y) { [noise] y = RandomNormalLike(x) }", 17, 22, "RandomNormalLike node 'noise' cannot be upgraded to opset 22: ONNX Runtime cannot run"),
        (X + "(float[N,4,3] y) { y = Bernoulli(x) }", 17, 22, "cannot run Bernoulli on float"),
        (X + "(float[N,4,3] y) { y = Affine(x) }", 9, 13, "does not define the operator at opset 9"),
        ("(int32[2] x) => (int32[2] y) { y = Erf(x) }", 9, 13, "no longer takes int32"),
        (X + "(float[4] y) <float[4] s = {1,2,3,4}> { a, b, c, y, d = BatchNormalization(x, s, s, s, s) }", 9, 14, "saved mean"),
        (X + '(float[?,?,?] y) <float[0] r = {}, float[3] s = {1,1,2}> { y = Resize<mode="linear", coordinate_transformation_mode="tf_half_pixel_for_nn">(x, r, s) }', 11, 13, "tf_half_pixel_for_nn"),
        (X + "(float[N,4,3] y) { y = Softmax<axis=5>(x) }", 11, 13, "names an axis"),
        (CASES["scan"][1].replace('""', "n").replace("(float[N,2] s,", "(int64[N] n, float[N,2] s,"), 8, 9, "sequence_lens"),
        (in_function("r = ReduceMax<axes: ints = @over>(v)", 13, "<over>"), 13, 18, "in function 'F' cannot be upgraded to opset 18: its 'axes'"),
        (in_function("r = GridSample<mode: string = @how>(v, v)", 16, "<how>"), 16, 20, "its 'mode' is set by the callers"),
        (in_function("r = Clip<min=0.1>(v)", 9), 9, 13, "element type of its input is not known"),
    ],
)  # fmt: skip
def test_what_cannot_be_upgraded_is_refused_with_the_reason(text, old, new, words):
    assert words in refusal(text, old, new)


@pytest.mark.parametrize("node", ["HardSwish(x)", "Mish(x)", "Softsign(x)", "CastLike(x, x)"])
@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_function_bodies_and_inserted_casts_count_as_running(node, dtype):
    upgraded(f"({dtype}[N] x) => ({dtype}[N] y) {{ y = {node} }}", 18, NEWEST)


def test_a_node_that_never_ran_is_upgraded_without_complaint():
    model = parse("(double[N,2] x) => (int32[N,1] y) { y = Multinomial(x) }", 17)
    assert optimize_unchecked(model, Options(opset=22)).ops == ["Multinomial"]


def test_the_pass_cannot_be_skipped():
    with pytest.raises(ModelError, match="cannot be skipped"):
        Pipeline.of().check_skip(frozenset({"upgrade_opset"}))


# The model around the nodes


def test_the_ir_version_rises_no_further_than_the_opset_needs():
    text = X + "(float[N,4,3] y) { y = Relu(x) }"
    assert [upgraded(text, 13, new).model.ir_version for new in (14, 21, 23)] == [8, 10, 11]


def test_the_models_own_opset_changes_nothing(tmp_path):
    onnx.save(parse(X + "(float[N,4,3] y) { y = Softmax(x) }", 11), tmp_path / "model.onnx")
    assert not run_pass(load(tmp_path / "model.onnx"), PASSES["upgrade_opset"], Options(opset=11)).changed


def test_other_domains_stay_as_they_are():
    before = parse(
        '<ir_version: 8, opset_import: ["" : 11, "com.microsoft" : 1]> test (float[N] x) => (float[N] y) { y = com.microsoft.Gelu(x) }'
    )
    after = optimize_unchecked(before, Options(opset=21, skip=ALONE)).model
    assert [(entry.domain, entry.version) for entry in after.opset_import] == [("", 21), ("com.microsoft", 1)]
    assert_same_outputs(before, after, feeds(before))


def test_each_upgraded_node_says_what_it_was():
    text = "(float[N,2,3] x) => (bool[N,4,3] y) { a = Upsample<scales=[1.0,2.0,1.0]>(x)  b = Softmax(a)  c = Relu(b)  d = Cast<to=9>(c)  y = Not(d) }"
    assert [(node.op_type, *former(node)) for node in all_nodes(upgraded(text, 7).model.graph)] == [
        ("Resize", "Upsample", "7"),
        ("Reshape", "Softmax", "7"),
        ("Softmax", "Softmax", "7"),
        ("Reshape", "Softmax", "7"),
        ("Relu", "Relu", "7"),
        ("Cast", "Cast", "7"),
        ("Not", None, None),  # it has had one version only
    ]


def test_nodes_in_functions_say_what_they_were():
    (function,) = upgraded(in_function("a = Relu(v)  r = ReduceMax<axes=[1]>(a)", 11), 11).model.functions
    assert [former(node) for node in function.node if node.op_type != "Constant"] == [
        ("Relu", "11"),
        ("ReduceMax", "11"),
    ]


def test_an_adapted_node_keeps_its_name_its_notes_and_its_first_origin():
    model = parse(X + "(float[N,2,3] y, float[N,2,3] z) { [halve] y, z = Split<axis=1>(x) }", 11)
    model.graph.node[0].doc_string = "two halves"
    helper.set_metadata_props(model.graph.node[0], {"layer": "head"})
    node = upgraded(upgraded(model, 11, 13).model, 13).node("Split")
    assert (node.name, node.doc_string, node.metadata_props[0].value) == ("halve", "two halves", "head")
    assert former(node) == ("Split", "13")


def test_nodes_get_metadata_only_in_files_that_have_the_field():
    text = "(float[N,3] x) => (float[N,3] y) { y = Softmax(x) }"
    assert not upgraded(text, 11, 20).node("Softmax").metadata_props
    assert former(upgraded(upgraded(text, 11, 21).model, 21).node("Softmax")) == ("Softmax", "11")
