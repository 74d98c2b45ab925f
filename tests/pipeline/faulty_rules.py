"""Go wrong in every way, each on an operator of its own."""

import ctypes

from zoosmith.optimizer.ir.tensor import derive
from zoosmith.rules import rule


@rule("Sin")
def crash(build, node):
    ctypes.string_at(0)


@rule("Tan")
def hang(build, node):
    ctypes.PyDLL(None).sleep(3600)  # in native code, and with the interpreter's lock held


@rule("Sinh")
def devour(build, node):
    hoard = b"x" * (1 << 30)
    ctypes.PyDLL(None).sleep(len(hoard))


@rule("Cos")
def miscompute(build, node):
    return build.Cosh(node[0])


@rule("Reciprocal", may_add_weights=True)
def do_no_harm(build, node):
    return build.Div(build.constant(1, node[0].dtype), node[0])


@rule("Atan", may_add_nodes=True, may_add_weights=True)
def misweigh(build, node):
    weight = derive(node[0].dtype, (8192,), lambda: 1 / 0, [])  # large enough to be computed only when it is stored
    return build.Add(node[0], build.ReduceMax(build.constant(weight)))
