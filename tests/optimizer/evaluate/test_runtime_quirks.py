"""Folding gives what ONNX Runtime would have computed, where that is not just what ONNX says."""

import numpy as np

from tests.models import optimize


def test_a_half_precision_chain_is_rounded_only_at_its_end():
    text = "(float16[1] x) => (float16[1] y) { s = Add(big, small)  k = Sub(s, big)  y = Max(x, k) }"
    result = optimize(text, big=np.float16([4096]), small=np.float16([1]))
    assert result.ops == ["Max"]
    assert result.operand("Max", 1).tolist() == [1]


def test_a_half_precision_sum_that_would_overflow_is_left_to_the_runtime():
    text = "(float16[1] x) => (float16[1] y) { k = ReduceSum(a)  y = Div(x, k) }"
    assert "ReduceSum" in optimize(text, a=np.float16([60000, 60000])).ops


def test_a_range_whose_bounds_become_constant_vectors_folds():
    text = "(float[N,3] x) => (int64[?] y) { s = Shape<start=1>(x)  n = Abs(s)  y = Range(zero, n, one) }"
    assert optimize(text, zero=np.int64(0), one=np.int64(1)).ops == []
