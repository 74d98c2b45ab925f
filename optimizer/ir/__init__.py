"""The live graph that passes work on."""

from zoosmith.optimizer.ir.dims import Dim, Shape
from zoosmith.optimizer.ir.graph import Graph, Node, Value
from zoosmith.optimizer.ir.model import Function, Model
from zoosmith.optimizer.ir.tensor import Array, Tensor

__all__ = ["Array", "Dim", "Function", "Graph", "Model", "Node", "Shape", "Tensor", "Value"]
