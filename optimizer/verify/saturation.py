"""See through a final Sigmoid or Softmax, which flattens most errors to nothing.

Each model gets a copy of its output's tail without the flattening. The copy has the output's layout, so neither
renamed values nor a Transpose that was moved across matter.
"""

from collections.abc import Mapping

import numpy as np
from onnx import NodeProto

from zoosmith.optimizer.ir import dtypes
from zoosmith.optimizer.ir.operators import RESHAPING
from zoosmith.optimizer.verify.probe import PREFIX, Probe, is_standard
from zoosmith.optimizer.verify.running import Outputs

# A Softmax ignores a shift of its input, so a rule may remove one. LogSoftmax ignores it too.
_UNFLATTENED = {"Sigmoid": "Identity", "Softmax": "LogSoftmax"}
_REARRANGING = RESHAPING | {"Gather", "Identity", "Slice", "Transpose"}


class Logits:
    PREFIX = f"{PREFIX}the logits of "

    def __init__(self, original: Probe, result: Probe) -> None:
        self.notes: list[str] = []
        self._probabilities: list[str] = []
        """Outputs of a Softmax that either model spells out. Their logarithm is the next best thing."""
        self.precisions: Mapping[str, int] = {}
        """Of the outputs, where that is lower than their type's."""
        before, after = _tails(original), _tails(result)
        self._saturating = before.keys() | after.keys()
        for name in before | after:
            ops = {tails[name][0].op_type if name in tails else None for tails in (before, after)}
            if len(ops) == 1 and ops.issubset(_UNFLATTENED):
                _expose(original, name, before[name])
                _expose(result, name, after[name])
            elif "Sigmoid" not in ops:
                self._probabilities.append(name)
            else:
                self.notes.append(f"only one model ends {name} in a Sigmoid, so what feeds that was not compared")

    def covers(self, output: str) -> bool:
        return output in self._saturating

    def completed(self, outputs: Outputs) -> Outputs:
        logarithms = {}
        for name in self._probabilities:
            if (data := outputs.get(name, {}).get("")) is not None and data.dtype.kind == "f":
                dtype = dtypes.to_numpy(self.precisions[name]) if name in self.precisions else data.dtype
                floor = float(np.sqrt(np.finfo(dtype).tiny))  # far below it, kernels flush to zero as they like
                logarithms[_logits_of(name)] = {"": np.log(np.maximum(data, floor))}
        return outputs | logarithms


def _logits_of(output: str) -> str:
    return Logits.PREFIX + output


def _tails(probe: Probe) -> dict[str, list[NodeProto]]:
    """By output, the nodes from its Sigmoid, or from the last of its Softmax, on."""
    producers = {node.output[0]: node for node in probe.proto.graph.node if node.output and is_standard(node)}
    tails = {}
    for output in probe.proto.graph.output:
        tail: list[NodeProto] = []
        node = producers.get(output.name)
        while node is not None and node.input and len(tail) < len(producers):
            tail.append(node)
            if node.op_type in _UNFLATTENED or _weighs_exponentials(node, producers):
                tails[output.name] = tail[::-1]
            node = producers.get(node.input[0]) if _keeps_values(node) else None
    return tails


def _weighs_exponentials(node: NodeProto, producers: dict[str, NodeProto]) -> bool:
    """How a Softmax that is spelled out ends."""
    numerators = {"Div": node.input[:1], "Mul": node.input[:]}.get(node.op_type, ())
    return any(name in producers and producers[name].op_type == "Exp" for name in numerators)


def _keeps_values(node: NodeProto) -> bool:
    if node.op_type == "Cast":
        return any(attribute.name == "to" and attribute.i in dtypes.FLOATS for attribute in node.attribute)
    return node.op_type in _REARRANGING


def _expose(probe: Probe, output: str, tail: list[NodeProto]) -> None:
    graph, name = probe.proto.graph, _logits_of(output)
    carried = tail[0].input[0]
    for index, node in enumerate(tail):
        copy = graph.node.add(op_type=_UNFLATTENED.get(node.op_type, node.op_type), attribute=node.attribute)
        copy.input[:] = [carried, *node.input[1:]]
        carried = name if node is tail[-1] else f"{name} {index}"
        copy.output.append(carried)
    graph.output.add(name=name)
    probe.replace(probe.proto)
