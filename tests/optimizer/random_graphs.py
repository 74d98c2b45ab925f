"""Random graphs made of what the rules look for, with dynamic dimensions, shared values and near misses."""

import math

from onnx import TensorProto, helper

from tests.optimizer.draft import RandomGraph, Tensor, Unsuitable, is_static, require
from tests.optimizer.motifs import MOTIFS


def grow(g, steps):
    for _ in range(steps):
        marks = len(g.nodes), len(g.tensors)
        try:
            result = g.choice(MOTIFS)(g, g.tensors[-1] if g.chance(0.75) else g.choice(g.tensors))
            require(result.rank <= 6 and math.prod(dim if is_static(dim) else 5 for dim in result.shape) < 20_000)
        except Unsuitable:
            del g.nodes[marks[0] :], g.tensors[marks[1] :]


def random_model(seed):
    g = RandomGraph(seed)
    shapes = [("N", 4, 6, 4), ("N", 4, "M", 6), (2, 8, 4, 4), ("N", "M", 8), ("N", 6, 4), ("N", 8), (1, 4, 1, 6)]
    inputs = [Tensor(name, shape) for name, shape in zip("xu", [g.choice(shapes)] * 2)]
    g.tensors += inputs
    grow(g, g.randint(3, 14))
    g.step("Tanh", g.tensors[-1])
    outputs = dict.fromkeys([g.tensors[-1], *(x for x in g.tensors[2:] if g.chance(0.06))])
    graph = helper.make_graph(
        g.nodes,
        f"random_{seed}",
        [helper.make_tensor_value_info(x.name, TensorProto.FLOAT, x.shape) for x in inputs],
        [helper.make_tensor_value_info(x.name, TensorProto.FLOAT, [None] * x.rank) for x in outputs],
        g.weights,
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", g.opset)])
