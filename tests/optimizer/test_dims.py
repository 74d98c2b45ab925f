import random

import pytest

from zoosmith.optimizer.ir import dims

N, M = dims.named("N"), dims.named("M")


def value_of(dim, sizes):
    if isinstance(dim, int):
        return dim
    return sum(factor * dims.product(atom_value(atom, sizes) for atom in monomial) for monomial, factor in dim.terms)


def atom_value(atom, sizes):
    if atom.kind == "named":
        return sizes[atom]
    a, b = (value_of(arg, sizes) for arg in atom.args)
    return a // b if atom.kind == "floor" else {"min": min, "max": max}[atom.kind](a, b)


def random_dim(rng, depth):
    """A dimension, and a plain function that computes it."""
    if not depth:
        leaf = rng.choice([N, M, N, rng.randint(-3, 9)])
        return leaf, lambda sizes: value_of(leaf, sizes)
    (a, f), (b, g), k = random_dim(rng, depth - 1), random_dim(rng, rng.randrange(depth)), rng.randint(1, 6)
    options = [
        (a + b, lambda s: f(s) + g(s)),
        (a - b, lambda s: f(s) - g(s)),
        (a * k, lambda s: f(s) * k),
        (dims.floor_divide(a, k), lambda s: f(s) // k),
        (dims.ceil_divide(a, k), lambda s: -(-f(s) // k)),
        (dims.minimum(a, b), lambda s: min(f(s), g(s))),
        (dims.maximum(a, b), lambda s: max(f(s), g(s))),
    ]
    return rng.choice([option for option in options if option[0] is not None])


def test_symbolic_arithmetic_agrees_with_integers():
    rng = random.Random(0)
    for _ in range(1500):
        (a, f), (b, g) = random_dim(rng, 3), random_dim(rng, 1)
        for sizes in ({"N": rng.randint(0, 12), "M": rng.randint(0, 12)} for _ in range(6)):
            assert value_of(a, sizes) == f(sizes), a
            assert f(sizes) <= g(sizes) or not dims.at_most(a, b), (a, b)


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (dims.divide_exactly((N + 1) * M * 6, M * 2 + 2 * N * M), 3),
        (dims.divide_exactly(N * 6, M), None),
        (dims.floor_divide(dims.floor_divide(N + 1, 2) + 1, 2), dims.ceil_divide(N, 4)),
        (dims.broadcast(dims.broadcast(N, M), N), dims.broadcast(M, N)),
        (dims.broadcast(dims.minimum(N, 512), N), N),
    ],
)
def test_equal_dimensions_have_one_form(found, expected):
    assert found == expected


def test_unknown_dimensions_are_not_equal():
    assert dims.anonymous(1) != dims.anonymous(2)
    assert dims.broadcast(N, M) not in (N, M)


def test_a_multiple_of_a_sum_is_zero_with_it():
    assert dims.is_zero_with(6 * (N + M), N + M)
    assert not dims.is_zero_with(6 * (N + M) + 1, N + M)
    assert not dims.is_zero_with(N + M, N)
