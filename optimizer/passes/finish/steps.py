"""The order in which a model is finished."""

from optimizer.annotations import QuantizationAnnotations
from optimizer.passes.finish.declarations import annotate_widths_for_attention, declare_pinned_sizes
from optimizer.passes.finish.outputs import name_outputs
from optimizer.passes.finish.upgrades import mark_upgraded_nodes
from optimizer.passes.finish.wrong_shapes import reconcile_declared_shapes
from optimizer.rewrite import Rewriter, sweep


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
    rewriter.record()
