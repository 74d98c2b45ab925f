"""The live graph that passes work on."""

from optimizer.ir.dims import Dim, Shape
from optimizer.ir.graph import Graph, Node, Value
from optimizer.ir.model import Function, Model
from optimizer.ir.tensor import Array, Tensor

__all__ = ["Array", "Dim", "Function", "Graph", "Model", "Node", "Shape", "Tensor", "Value"]
