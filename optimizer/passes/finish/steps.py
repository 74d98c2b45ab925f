"""The order in which a model is finished."""

from zoosmith.optimizer.ir.annotations import QuantizationAnnotations
from zoosmith.optimizer.passes.finish.declarations import annotate_widths_for_attention, declare_pinned_sizes
from zoosmith.optimizer.passes.finish.outputs import name_outputs
from zoosmith.optimizer.passes.finish.upgrades import mark_upgraded_nodes
from zoosmith.optimizer.passes.finish.wrong_shapes import reconcile_declared_shapes
from zoosmith.optimizer.rewrite import Rewriter, sweep
from zoosmith.optimizer.runtime import requirements


@sweep
def finish(rewriter: Rewriter) -> None:
    """Give outputs their names back, bring annotations and declared shapes into line, and mark upgraded nodes."""
    model = rewriter.model
    while True:
        annotations = QuantizationAnnotations(model)
        name_outputs(rewriter)
        if not annotations.follow_outputs():
            break
        model.pool_constants()  # the parameters of a dropped annotation are constants like any other
        model.settle()
    annotate_widths_for_attention(model)
    if rewriter.options.input_shapes:
        declare_pinned_sizes(model)
    if reconcile_declared_shapes(rewriter):
        annotate_widths_for_attention(model)
    mark_upgraded_nodes(model)
    if model.runtime:  # element types were not known at the start, and an upgrade may have led past a kernel
        requirements.check(requirements.of_original(model), model.runtime, "the original has")
        requirements.check(requirements.of_model(model), model.runtime, "the result would have")
    rewriter.record()
