"""What holds for all rules together."""

import importlib
from pathlib import Path

from tests.models import PASSES
from zoosmith.cli.passes import as_markdown

ROOT = Path(__file__).parents[2]
STEPS = [step for pass_ in PASSES.values() for step in pass_.steps]
TESTED_ON_THEIR_OWN = {"prepare", "finish", "upgrade_opset", "fuse_resize_chains"}


def test_every_rule_has_an_example_and_a_near_miss():
    files = (ROOT / "tests/optimizer/passes").glob("test_*.py")
    modules = [importlib.import_module(f"tests.optimizer.passes.{file.stem}") for file in files]
    covered = {each.rule for module in modules for each in getattr(module, "EXAMPLES", ()) if each.misses}
    rules = {step.name for name, pass_ in PASSES.items() if name not in TESTED_ON_THEIR_OWN for step in pass_.steps}
    assert rules - covered == set()


def test_every_rule_has_its_own_name_and_says_what_it_does():
    assert len({step.name for step in STEPS}) == len(STEPS)
    assert all(step.summary for step in STEPS)


def test_the_page_of_passes_is_current():
    assert (ROOT / "docs/passes.md").read_text() == as_markdown(), "zoosmith passes --markdown > docs/passes.md"
