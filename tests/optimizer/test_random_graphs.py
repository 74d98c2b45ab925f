"""ZOOSMITH_TEST_SEEDS=0:20000 runs this for as long as you like."""

import os

import pytest

from tests.models import PASSES, optimize, optimize_unchecked
from tests.optimizer.random_graphs import random_model
from zoosmith.optimizer.options import Options

SEEDS = range(*map(int, os.environ.get("ZOOSMITH_TEST_SEEDS", "0:250").split(":")))
OPTIONAL = frozenset(step.name for pass_ in PASSES.values() for step in pass_.steps if not step.is_default)


def options_for(seed):
    target = "ort-cpu" if seed % 6 == 0 else "portable"
    return Options(target, 23 if seed % 4 == 0 else None, enable=OPTIONAL if seed % 3 == 0 else frozenset())


@pytest.mark.parametrize("seed", [*SEEDS, 933, 6701])
def test_the_result_is_valid_equal_final_and_repeatable(seed):
    model, options = random_model(seed), options_for(seed)

    result = optimize(model, options=options, sizes=(1, 2, 3))

    assert optimize_unchecked(model, options).model.SerializeToString() == result.model.SerializeToString()
    if options.target == "portable":  # the other target's last touches are ones that the first passes undo
        again = optimize_unchecked(result.model, options)
        assert again.model.SerializeToString() == result.model.SerializeToString(), again.fired
