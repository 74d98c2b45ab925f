"""inline_bodies, remove_dead_code and merge_duplicates, which all have to mind scopes."""

import numpy as np
import pytest

from tests.models import optimize, optimize_unchecked, parse
from tests.optimizer.examples import check_examples, example
from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.options import Options


def choice(condition, yes="t = Tanh(x)", no="e = Neg(x)", before=""):
    return f"""(float[N,3] x, bool c) => (float[N,3] y) {{ {before}
        y = If({condition}) <then_branch = yes () => (float[N,3] t) {{ {yes} }}, else_branch = no () => (float[N,3] e) {{ {no} }}> }}"""


TWO_RESULTS = """(float[N,3] x, bool c) => (float[N,3] y) {
    a, b = If(c) <then_branch = yes () => (float[N,3] t, float[N,3] u) { t = Tanh(x)  u = Abs(x) },
                  else_branch = no () => (float[N,3] e, float[N,3] f) { e = Neg(x)  f = Exp(x) }>
    y = Mul(a, a) }"""
SQUEEZE = """(float[N,4,M] x) => (float[?,?,?] y) {
    s = Shape<start=2>(x)  c = Equal(s, one)
    a = If(c) <then_branch = yes () => (t) { t = Squeeze(x, two) }, else_branch = no () => (e) { e = Identity(x) }>
    u = Unsqueeze(a, two)  y = Conv(u, w) }"""
CALLS = """<ir_version: 9, opset_import: ["" : 17, "local" : 1]>
test (float[N,3] x, bool c) => (float[N,3] y) { a = local.Outer<slope=0.5>(x, c)  y = local.Outer(a, c) }
<domain: "local", opset_import: ["" : 17, "local" : 1]>
Outer <slope: float = 0.25> (v, c) => (r) {
    r = If(c) <then_branch = yes () => (float[N,3] t) { t = local.Inner<slope: float = @slope>(v) },
               else_branch = no () => (float[N,3] e) { k = Constant<value_float: float = @slope>()  e = Add(v, k) }> }
<domain: "local", opset_import: ["" : 17]>
Inner <slope> (v) => (r) { r = LeakyRelu<alpha: float = @slope>(v) }"""
KEEP_CALLS = {"options": Options(skip=frozenset({"inline_functions"}))}
BIG = np.arange(64 * 128, dtype=np.float32).reshape(64, 128) / 8192

EXAMPLES = [
    example("inline_decided_if", choice("k"), "Neg", ("If(k)", "If(c)"), k=False),
    example("hoist_common_results", choice("c", "t = Identity(a)", "e = Identity(a)", "a = Abs(x)"), "Abs", ("e = Identity(a)", "e = Identity(x)")),
    example("swap_negated_branches", choice("n", before="n = Not(c)"), "If Neg Tanh", ("Not(c)", "Xor(c, c)")),
    example("inline_only_viable_branch", SQUEEZE, "Reshape Conv", ("Conv(u, w)", "Neg(u)"), sizes=(1,), one=[1], two=[2], w=(2, 4, 1)),
    example("inline_functions", CALLS, "If LeakyRelu Add If LeakyRelu Add", KEEP_CALLS),
    example("remove_unused_functions", CALLS, "If LeakyRelu Add If LeakyRelu Add", KEEP_CALLS),
    example("remove_unread_results", TWO_RESULTS, "If Tanh Neg Mul", ("(a, a)", "(a, b)")),
    example("remove_dead_nodes", "(float[N] x) => (float[N] y) { a = Abs(x)  b = Exp(a)  y = Neg(x) }", "Neg", ("Neg(x)", "Neg(b)")),
    example(
        "merge_common_subexpressions",
        """(float[N,3] x, float[N,3] u) => (float[N,3] y) {
            a = Add(x, u)
            b = Add(u, x)
            y = Mul(a, b) }""",
        "Add Mul",
        ("Add", "Sub"),
    ),
    example(
        "merge_common_subexpressions",
        """(float[N,3,3] x) => (float[N,3,3] y) {
            a = Softmax(x)
            b = Softmax<axis=-1>(x)
            y = Mul(a, b) }""",
        "Softmax Mul",
        ("axis=-1", "axis=1"),
    ),
    example("merge_common_subexpressions", choice("c", "a = Abs(x)  t = Tanh(a)", "e = Neg(o)", "o = Abs(x)"), "Abs If Tanh Neg", ("e = Neg(o)", "e = Abs(x)")),
    example(
        "merge_duplicate_weights",
        """(float[N,64] x, float[N,64] u) => (float[N,128] y) {
            a = MatMul(x, v)
            b = MatMul(u, w)
            y = Max(a, b) }""",
        "MatMul MatMul Max",
        {"w": np.where(BIG < 0.99, BIG, 0)},
        v=BIG, w=BIG,
    ),
]  # fmt: skip

test_rule = check_examples(EXAMPLES)


def test_a_constant_lives_in_the_only_branch_that_reads_it():
    result = optimize(choice("c", "t = Max(x, w)"), w=(3,))
    assert not result.model.graph.initializer
    assert len(result.attribute("If", "then_branch").initializer) == 1


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(ModelError, match="call themselves"):
        optimize_unchecked(parse(CALLS.replace("local.Inner<slope: float = @slope>(v)", "local.Outer(v, c)")))


def test_functions_that_would_inline_to_too_many_nodes_are_refused_at_once():
    header = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'
    doubling = (f"{header} F{n} (v) => (r) {{ a = local.F{n + 1}(v)  r = local.F{n + 1}(a) }}" for n in range(25))
    text = f"""<ir_version: 9, opset_import: ["" : 17, "local" : 1]> test (float[N] x) => (float[N] y) {{ y = local.F0(x) }}
        {" ".join(doubling)} {header} F25 (v) => (r) {{ r = Tanh(v) }}"""
    with pytest.raises(ModelError, match="more than 1,000,000 nodes"):
        optimize_unchecked(parse(text))


def test_the_graph_around_an_unknown_operator_is_optimized():
    text = """<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]> test (float[N,3] x) => (float[N,3] y) {
        a = Identity(x)  b = com.microsoft.QuickGelu<alpha=1.25>(a)  c = Neg(b)  y = Neg(c) }"""
    result = optimize(text)
    assert result.ops == ["QuickGelu"]
    assert result.attribute("QuickGelu", "alpha") == 1.25
