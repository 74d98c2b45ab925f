import numpy as np

from tests.optimizer.examples import check_examples, example

PAIR = "n = Neg(x)  s = SequenceConstruct(x, n)"
UNKNOWN = (PAIR, "s = SplitToSequence(x)")

EXAMPLES = [
    example(
        "edit_known_sequence",
        f"""(float[N,2] x) => (float[?,2] y) {{
            {PAIR}
            t = SequenceInsert(s, n, i)
            y = ConcatFromSequence<axis=0>(t) }}""",
        "Neg Concat",
        ("SequenceConstruct(x, n)", "SplitToSequence(x)"),
        i=np.int64(-1),
    ),
    example(
        "split_without_sequence",
        """(float[N,5] x) => (float[N,?] y) {
            s = SplitToSequence<axis=1>(x, two)
            y = SequenceAt(s, i) }""",
        "Split",
        ("N,5", "N,M"),
        two=np.int64(2), i=np.int64(-1),
    ),
    example("read_known_item", f"(float[N,2] x) => (float[?,2] y) {{ {PAIR}  y = SequenceAt(s, i) }}", "Neg", UNKNOWN, i=np.int64(-1)),
    example("count_known_items", f"(float[N,2] x) => (int64 y) {{ {PAIR}  y = SequenceLength(s) }}", "", UNKNOWN),
    example(
        "concat_known_items",
        f"""(float[N,3] x) => (float[?,?,?] y) {{
            {PAIR}
            y = ConcatFromSequence<axis=1, new_axis=1>(s) }}""",
        "Neg Concat Reshape",
        UNKNOWN,
    ),
    example(
        "read_known_optional",
        """(float[N] x) => (float[N] y) {
            o = Optional(x)  g = OptionalGetElement(o)
            y = Neg(g) }""",
        "Neg",
        ("o = Optional(x)  g = OptionalGetElement(o)", "g = Abs(x)"),
    ),
]  # fmt: skip

test_rule = check_examples(EXAMPLES)
