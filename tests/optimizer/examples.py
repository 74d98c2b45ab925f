"""A rule's test: a small model on which it fires, and near misses on which it must not."""

from dataclasses import dataclass

import pytest

from tests.models import optimize
from zoosmith.optimizer.options import Options


@dataclass
class Example:
    rule: str
    text: str
    leaves: str
    """The operators that are left, in order."""
    misses: list
    """Each is the change that makes a near miss: a piece of the text and its replacement, or other arguments."""
    arguments: dict


def example(rule, text, leaves, *misses, **arguments):
    return Example(rule, text, leaves, list(misses), arguments)


def check_examples(examples):
    """A test of each example and each near miss. `optimize` checks the numbers for both."""
    cases = [
        pytest.param(each, miss, id=f"{each.rule}-{'fires' if miss is None else f'miss{number}'}")
        for each in examples
        for number, miss in enumerate([None, *each.misses])
    ]

    @pytest.mark.parametrize(("each", "miss"), cases)
    def test(each, miss):
        text, arguments = each.text, {"options": Options(enable=frozenset({each.rule}))} | each.arguments
        if isinstance(miss, dict):
            arguments = arguments | miss
        elif miss is not None:
            assert miss[0] in text
            text = text.replace(*miss)
        result = optimize(text, **arguments)
        if miss is None:
            assert result.fired[each.rule], result.fired
            assert result.ops == each.leaves.split(), " ".join(result.ops)
        else:
            assert not result.fired[each.rule], result.ops

    return test
