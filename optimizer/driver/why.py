"""Ask of a result why a rule left some of its nodes alone."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from zoosmith.optimizer.driver.pipeline import Pipeline, run_pass
from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.files.reading import load
from zoosmith.optimizer.ir import Node
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.rewrite import Rewriter
from zoosmith.optimizer.rewrite.diagnosis import why_declined
from zoosmith.optimizer.rewrite.passes import Pass
from zoosmith.optimizer.rewrite.rules import Rule, Step


def why_not(
    result: Path, name: str, selects: Callable[[Node], bool], options: Options, repairs: Mapping[str, str]
) -> list[tuple[Node, str, str]]:
    """For each selected node: a rule, and its reason. `name` is that rule's, or its pass's.

    `options` are those that the result was made with, and `repairs` say why rules were left out.
    """
    pipeline = Pipeline.of(options.plugins)
    pipeline.check_names({name})
    steps = [(p, step) for p in pipeline.passes.values() for step in p.steps if name in (p.name, step.name)]
    model = load(result)
    run_pass(model, pipeline.passes["prepare"], replace(options, input_shapes={}))
    run_pass(model, Pass("infer_shapes", "", ()), options)
    answers = []
    for node in filter(selects, list(model.graph.walk())):
        relevant = [(p, s) for p, s in steps if not isinstance(s, Rule) or node.op in (s.roots or [node.op])]
        if not relevant and len(steps) > 1:
            roots = sorted({op for _, step in steps if isinstance(step, Rule) for op in step.roots})
            answers.append((node, name, f"its rules start from {', '.join(roots)}; ask about such a node"))
            continue
        for pass_, step in relevant or steps:
            rewriter = Rewriter(model, options, buys_speed=pass_.target is not None)
            fault = repairs.get(step.name) or repairs.get(pass_.name)
            reason = f"it broke this model: {fault}" if fault else _reason(rewriter, pass_, step, node)
            answers.append((node, step.name, reason))
    return answers


def _reason(rewriter: Rewriter, pass_: Pass, step: Step, node: Node) -> str:
    options = rewriter.options
    if not options.skip.isdisjoint((pass_.name, step.name)):
        return "it was skipped"
    if not isinstance(step, Rule):
        return "it looks at the whole model at once, and gives no reason for one node"
    try:
        reason = why_declined(rewriter, step, node)
    except Exception as error:
        raise ModelError(f"rule {step.name} failed: {type(error).__name__}: {error}") from error
    if reason:
        return reason
    if step in pass_.steps_under(options) and pass_.applies(options):
        return "it applies now, so the node got this form after the rule's last turn"
    if pass_.target:
        return f"it is only used where --target {pass_.target} measures a gain"
    return "it is off unless --enable names it"
