"""Models on which a named rewrite must fire, and models on which a careless one goes wrong.

A case may say `# options: --opset 21` and `# expect: Resize=1 nodes<=3 transpose_rank<=4 opset=21`. Lines such as
`# feed: x=normal(1, 4), n=[3]` take the place of generated inputs.
"""

import re
from collections import Counter
from pathlib import Path

import pytest

from tests.models import all_nodes, listed_feeds, optimize, parse
from zoosmith.optimizer.options import Options

CASES = Path(__file__).parent / "cases"


def cases(folder):
    return pytest.mark.parametrize("case", sorted((CASES / folder).iterdir()), ids=lambda case: case.stem)


def checked(text, opset):
    before = parse(text)
    result = optimize(before, options=Options(opset=opset), inputs=listed_feeds(text, before))
    assert result.model.ByteSize() <= 2 * before.ByteSize() + 16384
    assert result.model.graph.output == before.graph.output
    assert result.model.graph.input == before.graph.input or before.ir_version < 4
    assert result.model.metadata_props == before.metadata_props
    return result


@cases("rewrites")
def test_the_rewrite_fires(case):
    text = case.read_text()
    opset = re.search(r"^# options: --opset (\d+)", text, re.MULTILINE)
    result = checked(text, opset and int(opset[1]))
    perms = [a.ints for node in all_nodes(result.model.graph) for a in node.attribute if a.name == "perm"]
    facts = Counter(result.ops, nodes=len(result.ops), opset=result.model.opset_import[0].version)
    facts["transpose_rank"] = max(map(len, perms), default=0)
    expectations = re.findall(r"(\w+)(<?=)(\d+)", re.search(r"^# expect: (.*)", text, re.MULTILINE)[1])
    for name, relation, number in expectations:
        assert facts[name] == int(number) if relation == "=" else facts[name] <= int(number), name


@cases("traps")
@pytest.mark.parametrize("opset", [None, 21])
def test_the_trap_is_avoided(case, opset):
    text = case.read_text()
    checked(text, opset and max(opset, parse(text).opset_import[0].version))
