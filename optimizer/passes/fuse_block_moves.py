"""Recognise DepthToSpace and SpaceToDepth in chains of reshapes and Transposes."""

from zoosmith.optimizer.algebra import views
from zoosmith.optimizer.algebra.views import VIEWS, ViewPlan
from zoosmith.optimizer.ir import Node, Value, dims
from zoosmith.optimizer.ir.dtypes import FLOATS
from zoosmith.optimizer.rewrite import Builder, rule

EXACT = True


@rule(*VIEWS, dtypes=FLOATS)
def fuse_depth_to_space(build: Builder, node: Node) -> Value | None:
    """Moving channels into blocks of pixels is DepthToSpace, and the reverse is SpaceToDepth."""
    if node.output.rank != 4:
        return None
    whole = views.exclusive_tail(views.chain_ending_in(node))
    for chain in (whole[start:] for start in range(len(whole) - 1) if whole[start][0].rank == 4):
        x, result = chain[0][0], node.output.shape
        is_growing = dims.divide_exactly(result[2], x.shape[2]) is not None
        (batch, _, height, width), large = (x.shape, result) if is_growing else (result, x.shape)
        block, depth = dims.divide_exactly(large[2], height), large[1]
        if not isinstance(block, int) or block < 2 or large != (batch, depth, height * block, width * block):
            continue
        found = views.lowest_rank(views.coalesce(views.factors_of(chain)))
        if not is_growing:
            if found == ViewPlan((batch, depth, height, block, width, block), (0, 3, 5, 1, 2, 4)).simplified():
                return build.SpaceToDepth(x, blocksize=block)
        elif found == ViewPlan((batch, block, block, depth, height, width), (0, 3, 4, 1, 5, 2)).simplified():
            return build.DepthToSpace(x, blocksize=block)
        elif found == ViewPlan((batch, depth, block, block, height, width), (0, 1, 4, 2, 5, 3)).simplified():
            return build.DepthToSpace(x, blocksize=block, mode="CRD")
    return None
