"""ONNX Runtime takes dimensions of one name for equal when it plans which buffers to use again, and fails otherwise."""

from onnx import helper

from zoosmith.optimizer.rewrite import Rewriter, sweep


@sweep(default=False)
def annotate_distinct_dimensions(rewriter: Rewriter) -> None:
    """Name each computed dimension for what it is, so that ONNX Runtime does not go by the inputs' names.

    That also keeps the runtime from some fusions, so repair enables this only for a result that fails without it.
    """
    numbers: dict[object, int] = {}
    for graph in rewriter.model.graph.graphs():
        declared = {each.name: each for each in graph.shell.value_info}
        outputs = set(graph.outputs)
        for value in (value for node in graph.nodes for value in node.outputs if value.name and value not in outputs):
            if value.dtype and value.dims and not all(isinstance(dim, int) for dim in value.dims):
                shape = [d if isinstance(d, int) else f"size_{numbers.setdefault(d, len(numbers))}" for d in value.dims]
                annotation = declared.get(value.name) or graph.shell.value_info.add()
                annotation.CopyFrom(helper.make_tensor_value_info(value.name, value.dtype, shape))
    rewriter.record()
