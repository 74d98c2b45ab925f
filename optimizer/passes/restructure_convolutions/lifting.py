"""One-dimensional convolutions as images of one row."""

from zoosmith.optimizer.algebra.weights import own_weight
from zoosmith.optimizer.ir import Node, Value
from zoosmith.optimizer.ir.dtypes import FLOAT
from zoosmith.optimizer.ir.operators import ELEMENTWISE, RESHAPING
from zoosmith.optimizer.ir.settings import Window
from zoosmith.optimizer.rewrite import Builder, rule


@rule("Conv", "ConvTranspose", dtypes={FLOAT}, default=False)
def lift_convolution(build: Builder, node: Node) -> Value | None:
    """A convolution of sequences is one of images with one row, which the runtime does in its blocked layout."""
    window = Window.of(node)
    if len(window.kernel) != 1 or window.pads is None or node.get("output_shape"):
        return None
    extra = node.get("output_padding")
    lifted = build.like(
        node,
        *(build.Unsqueeze(value, axes=[2]) for value in (node[0], own_weight(node))),
        auto_pad=None,
        kernel_shape=[1, *window.kernel],
        strides=[1, *window.strides],
        dilations=[1, *window.dilations],
        pads=[0, window.pads[0], 0, window.pads[1]],
        output_padding=extra and [0, *extra],
    )
    return build.Squeeze(lifted, axes=[2])


@rule(*ELEMENTWISE, "Split", dtypes={FLOAT}, default=False)
def sink_squeeze(build: Builder, node: Node) -> list[Value] | None:
    """What lies between two such convolutions works on the row as it is, so the layout need not be left."""
    if node.output.rank != 3 or not any(map(_is_squeezed_row, node)):
        return None
    if node.op == "Split":
        lifted = build.node_like(node, build.Unsqueeze(node[0], axes=[2]), axis=(0, 1, 3)[node.get("axis")])
    else:
        rows = [build.Unsqueeze(v, axes=[v.rank - 1]) if v and v.rank > 1 else v for v in node.inputs]
        lifted = build.node_like(node, *rows)
    return [build.Squeeze(value, axes=[2]) for value in lifted.outputs]


def _is_squeezed_row(value: Value) -> bool:
    node = value.made_by(*RESHAPING)
    return node is not None and value.rank == 3 and node[0].dims == (*value.shape[:2], 1, value.shape[2])
