import numpy as np
import pytest

from tests.models import optimize, optimize_unchecked, parse
from tests.optimizer.examples import check_examples, example
from zoosmith.optimizer.options import Options

LOOP = """(float[N,3] x, bool c) => (float[N,3] y, float[?,N,3] all) {
    y, all = Loop(trips, yes, x) <body = step (int64 i, bool on, float[N,3] a) => (bool more, float[N,3] b, float[N,3] row) {
        more = Identity(on)  f = Cast<to=1>(i)  row = Max(a, f)  b = Mul(row, x) }> }"""
TABLE = """(float[3] x) => (float[3] y) {
    t = Loop(trips, "", start) <body = step (int64 i, bool on, float[3] a) => (bool more, float[3] b) {
        more = Identity(yes)  b = Mul(a, start) }>
    y = Add(x, t) }"""

EXAMPLES = [
    example("inline_constant_loop", LOOP, "Max Mul Unsqueeze", {"trips": 2}, {"yes": False}, trips=1, yes=True),
    example("inline_constant_loop", TABLE, "Add", ("Mul(a, start)", "Mul(a, x)"), {"yes": False}, trips=5, yes=True, start=(3,)),
    example(
        "unroll_loop",
        LOOP,
        "Max Mul Unsqueeze Max Mul Unsqueeze Concat",
        ("Identity(on)", "Identity(c)"),
        ("(trips, yes,", "(trips, c,"),
        {"trips": 0},
        {"trips": 1000},
        trips=2, yes=True,
    ),
]  # fmt: skip

test_rule = check_examples(EXAMPLES)
UNROLLED = Options(enable=frozenset({"unroll_loop"}))
ONES = np.ones(3, np.float32)


def test_a_seeded_draw_stays_in_its_loop_as_copies_would_repeat_it():
    model = parse(LOOP.replace("Cast<to=1>(i)", "RandomNormal<seed=1.0, shape=[3]>()"), trips=2, yes=True)
    assert "Loop" in optimize_unchecked(model, UNROLLED).ops


def test_each_copy_of_an_inner_branch_reads_its_own_trip():
    branch = "b = If(c) <then_branch = t () => (float[N,3] p) { p = Add(row, f) }, else_branch = e () => (float[N,3] q) { q = Neg(a) }>"
    result = optimize(LOOP.replace("b = Mul(row, x)", branch), options=UNROLLED, trips=3, yes=True)
    assert result.ops.count("If") == 3


def test_carried_values_may_swap_and_grow():
    text = """(float[N] x, float[M] u) => (float[?] y, float[?] z) {
        y, z = Loop(trips, "", x, u) <body = step (int64[1] i, bool on, float[?] a, float[?] b) => (bool more, float[?] p, float[?] q) {
            more = Identity(on)  p = Identity(b)  f = Cast<to=1>(i)  q = Concat<axis=0>(a, f) }> }"""
    assert "Loop" not in optimize(text, options=UNROLLED, trips=np.array([3])).ops


@pytest.mark.parametrize(("opset", "is_inlined"), [(13, False), (14, True)])
def test_a_sequence_is_passed_through_only_where_identity_takes_one(opset, is_inlined):
    text = """(seq(float[3]) s) => (seq(float[3]) y, int64[?] n) {
        y, n = Loop(trips, "", s) <body = step (int64 i, bool on, seq(float[3]) a) => (bool on, seq(float[3]) a, int64 l) {
            l = SequenceLength(a) }> }"""
    assert ("Loop" not in optimize(text, opset, trips=1, inputs=[{"s": [ONES]}]).ops) == is_inlined


def test_a_loop_stays_if_it_makes_an_optional_of_what_a_trip_returns():
    text = """(optional(seq(float[3])) s) => (seq(float[3]) y) {
        y = Loop(trips, "", s) <body = step (int64 i, bool on, optional(seq(float[3])) a) => (bool more, seq(float[3]) r) {
            more = Identity(on)  has = OptionalHasElement(a)
            g = If(has) <then_branch = t () => (seq(float[3]) p) { p = OptionalGetElement(a) },
                else_branch = e () => (seq(float[3]) q) { q = SequenceConstruct(k) }>
            r = SequenceInsert(g, k) }> }"""
    assert "Loop" in optimize(text, 16, trips=2, k=(3,), options=UNROLLED, inputs=[{"s": [ONES]}, {"s": None}]).ops
