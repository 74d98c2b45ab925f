"""How the optimizer's time grows with the graph, in deep chains, wide fans and nested bodies."""

import gc
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from printing import header, row

from zoosmith.optimizer.driver.standalone import optimize_file
from zoosmith.optimizer.options import Options

CONSTANTS = {"root": 2**0.5, "one": 1, "half": 0.5, "gain": 1.0001}
INDICES = {"first": [0], "tail": [2, 4], "flat": [-1, 8]}


class Graph:
    names = itertools.count()

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []

    def add(self, op: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name := f"v{next(self.names)}"], **attributes))
        return name

    def block(self, x: str) -> str:
        """Twelve nodes, with something for the shape arithmetic, the views and the matcher to do."""
        add = self.add
        target = add("Concat", add("Gather", add("Shape", x), "first"), "tail", axis=0)
        x = add("Reshape", add("Transpose", add("Reshape", x, target), perm=[0, 2, 1]), "flat")
        gate = add("Add", add("Erf", add("Div", x, "root")), "one")
        return add("Identity", add("Mul", add("Mul", x, gate), "half"))

    def proto(self, output: str, inputs: tuple[onnx.ValueInfoProto, ...] = ()) -> onnx.GraphProto:
        return helper.make_graph(self.nodes, "g", inputs, [declared(output)])


def declared(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", 8])


def deep_chain(graph: Graph, nodes: int) -> str:
    x = "x"
    for _ in range(nodes // 12):
        x = graph.block(x)
    return x


def collapsing_chain(graph: Graph, nodes: int) -> str:
    x = "x"
    for _ in range(nodes):
        x = graph.add("Mul", x, "gain")
    return x


def wide_fan(graph: Graph, nodes: int) -> str:
    return graph.add("Sum", *(graph.block(graph.add("Elu", "x", alpha=1 + n / 1024)) for n in range(nodes // 13)))


def nested_bodies(graph: Graph, nodes: int, x: str = "x", depth: int = 8) -> str:
    for _ in range(max(1, nodes // (26 * depth))):
        x = graph.block(x)
        if depth:
            yes, no = Graph(), Graph()
            inner = nested_bodies(yes, 0, x, depth - 1) if depth > 1 else yes.block(x)
            x = graph.add("If", "go", then_branch=yes.proto(inner), else_branch=no.proto(no.block(x)))
    return x


def seconds(shape, nodes: int, folder: Path) -> float:
    graph = Graph()
    proto = graph.proto(shape(graph, nodes), (declared("x"), helper.make_tensor_value_info("go", TensorProto.BOOL, [])))
    proto.initializer.extend(numpy_helper.from_array(np.float32(data), name) for name, data in CONSTANTS.items())
    proto.initializer.extend(numpy_helper.from_array(np.int64(data), name) for name, data in INDICES.items())
    onnx.save(helper.make_model(proto, ir_version=10, opset_imports=[helper.make_opsetid("", 20)]), folder / "in.onnx")
    gc.collect()
    started = time.process_time()
    optimize_file(folder / "in.onnx", folder / "out.onnx", Options(), None)
    return time.process_time() - started


def print_table(largest: int) -> None:
    counts = [largest // 100, largest // 10, largest]
    header("Graph", *(f"{count:,} nodes" for count in counts), "Last step")
    gc.disable()  # as the command line has it
    with tempfile.TemporaryDirectory() as folder:
        seconds(deep_chain, 24, Path(folder))
        for shape in (deep_chain, collapsing_chain, wide_fan, nested_bodies):
            times = [seconds(shape, count, Path(folder)) for count in counts]
            row(shape.__name__.replace("_", " "), *map("{:.2f} s".format, times), f"{times[2] / times[1]:.1f}x")
    gc.enable()
