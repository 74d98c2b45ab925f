"""Faults to plant in a model. Each is given the model's nodes in a random order, and says whether it found a place."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

FAULTS: dict[str, Callable[["Site"], bool]] = {}
PRODUCTS = ("Conv", "ConvInteger", "ConvTranspose", "Gemm", "LSTM", "MatMul", "MatMulInteger")
ACTIVATIONS = ("Erf", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh")
TREES = ("TreeEnsembleClassifier", "TreeEnsembleRegressor")


def graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        yield from graphs(attribute.g)


class Site:
    def __init__(self, model: ModelProto, folder: Path, rng: np.random.Generator) -> None:
        """`folder` has the model's external data."""
        self.rng, self.folder, self.place = rng, folder, ""
        nodes = [node for graph in graphs(model.graph) for node in graph.node]
        self._constants = {tensor.name: tensor for graph in graphs(model.graph) for tensor in graph.initializer}
        self._constants |= {node.output[0]: node.attribute[0].t for node in nodes if node.op_type == "Constant"}
        for node in nodes:
            if node.op_type in ("Cast", "Identity", "Transpose") and node.input[0] in self._constants:
                self._constants[node.output[0]] = self._constants[node.input[0]]
        self._nodes = [nodes[index] for index in rng.permutation(len(nodes))]

    def nodes(self, *ops: str) -> Iterator[NodeProto]:
        for node in (node for node in self._nodes if node.op_type in ops):
            self.place = f"{node.op_type} {node.name or node.output[0]}"
            yield node

    def constants(self, ops: tuple[str, ...], suits: Callable[[TensorProto], bool]) -> Iterator[TensorProto]:
        tensors = (self._constants.get(name) for node in self.nodes(*ops) for name in node.input)
        return (tensor for tensor in tensors if tensor is not None and suits(tensor))

    def index(self, count: int) -> int:
        return int(self.rng.integers(count))


def in_constant(name: str, ops: tuple[str, ...], suits: Callable[[TensorProto], bool], change: Callable) -> None:
    def plant(site: Site) -> bool:
        for tensor in site.constants(ops, suits):
            array = numpy_helper.to_array(tensor, str(site.folder)).copy()
            changed = change(array, site)
            changed = np.asarray(array if changed is None else changed).astype(array.dtype)
            tensor.CopyFrom(numpy_helper.from_array(changed, tensor.name))
            return True
        return False

    FAULTS[name] = plant


def in_attribute(name: str, ops: tuple[str, ...], attributes: tuple[str, ...], change: Callable) -> None:
    def plant(site: Site) -> bool:
        for node in site.nodes(*ops):
            for attribute in (each for each in node.attribute if each.name in attributes):
                before = helper.get_attribute_value(attribute)
                if (after := change(list(before) if isinstance(before, list) else before, site)) != before:
                    attribute.CopyFrom(helper.make_attribute(attribute.name, after))
                    return True
        return False

    FAULTS[name] = plant


def in_node(name: str, ops: tuple[str, ...], change: Callable[[NodeProto], object]) -> None:
    def plant(site: Site) -> bool:
        return any(change(node) is not False for node in site.nodes(*ops))

    FAULTS[name] = plant


def is_matrix(tensor: TensorProto) -> bool:
    return len(tensor.dims) > 1 and np.prod(tensor.dims) > 16 and tensor.data_type != TensorProto.INT64


def is_vector(tensor: TensorProto) -> bool:
    return tensor.data_type == TensorProto.FLOAT and sum(size > 1 for size in tensor.dims) == 1


def is_number(dtype: int) -> Callable[[TensorProto], bool]:
    return lambda tensor: tensor.data_type == dtype and np.prod(tensor.dims) == 1


def zero_rows(count: int) -> Callable:
    def change(array: np.ndarray, site: Site) -> None:
        start = site.index(len(array))
        array[start : start + count] = 0

    return change


def swapped(entries, site: Site):
    if len(entries) > 1:
        a, b = site.rng.choice(len(entries), 2, replace=False)
        entries[a], entries[b] = (
            np.copy(entries[i]) if isinstance(entries, np.ndarray) else entries[i] for i in (b, a)
        )
    return entries


def one_changed(change: Callable[[float], float]) -> Callable:
    def changed(entries: list[float], site: Site) -> list[float]:
        index = site.rng.choice(np.flatnonzero(entries)) if any(entries) else 0
        entries[index] = change(entries[index])
        return entries

    return changed


def coarse(array: np.ndarray, _: Site) -> np.ndarray:
    step = float(np.abs(array).max()) / 31 or 1
    return np.round(array / step) * step


def become(ops: dict[str, str], *, keeps_attributes: bool = False) -> Callable[[NodeProto], None]:
    def change(node: NodeProto) -> None:
        node.op_type = ops[node.op_type]
        if not keeps_attributes:
            node.ClearField("attribute")
        if node.op_type == "Identity":
            del node.input[1:]

    return change


def swap_operands(node: NodeProto) -> bool:
    if is_possible := len(set(node.input[-2:])) == 2:
        node.input[-2], node.input[-1] = node.input[-1], node.input[-2]
    return is_possible


in_constant("a weight 5% too large", PRODUCTS, is_matrix, lambda array, _: array * 1.05)
in_constant("a weight's row lost", PRODUCTS, is_matrix, zero_rows(1))
in_constant("two rows of a weight swapped", PRODUCTS, is_matrix, swapped)
in_constant("a weight reversed", PRODUCTS, is_matrix, lambda array, _: array[..., ::-1])
in_constant("a weight transposed", PRODUCTS, is_matrix, lambda array, _: array.swapaxes(-1, -2).reshape(array.shape))
in_constant("a weight rounded to 6 bits", PRODUCTS, is_matrix, coarse)
in_constant("a bias lost", ("Add", "Conv", "Gemm"), is_vector, lambda array, _: array * 0)
in_constant("a bias shifted by one", ("Add", "Conv", "Gemm"), is_vector, lambda array, _: np.roll(array, 1))
in_constant("a scale 2% off", ("BatchNormalization", "LayerNormalization", "Mul"), is_vector, lambda a, _: a * 1.02)
in_constant("16 rows of a table lost", ("Gather",), is_matrix, zero_rows(16))
in_constant("the end of a table lost", ("Gather",), is_matrix, zero_rows(10**9))
in_constant("a number 10% off", ("Add", "Div", "Mul", "Pow", "Sub"), is_number(TensorProto.FLOAT), lambda a, _: a * 1.1)
in_constant("a bound halved", ("Clip", "Max", "Min"), is_number(TensorProto.FLOAT), lambda a, _: a / 2 if a else a - 1)
in_constant("an index off by one", ("Add", "Gather", "Slice"), is_number(TensorProto.INT64), lambda a, _: a + 1)
in_node("another activation", ACTIVATIONS, become(dict.fromkeys(ACTIVATIONS, "Softsign")))
in_node("an activation lost", (*ACTIVATIONS, "Clip"), become(dict.fromkeys((*ACTIVATIONS, "Clip"), "Identity")))
in_node("a sign lost", ("Add", "Sub"), become({"Add": "Sub", "Sub": "Add"}))
in_node("an operand lost", ("Add", "Div", "Mul"), become(dict.fromkeys(("Add", "Div", "Mul"), "Identity")))
in_node("operands swapped", ("Concat", "Div", "Sub", "Where"), swap_operands)
OTHER_POOL = {"MaxPool": "AveragePool", "GlobalAveragePool": "GlobalMaxPool", "ReduceMax": "ReduceMean"}
in_node("another pool", tuple(OTHER_POOL), become(OTHER_POOL, keeps_attributes=True))
OTHER_TEST = {"Less": "LessOrEqual", "LessOrEqual": "Less", "Greater": "GreaterOrEqual", "GreaterOrEqual": "Greater"}
in_node("a comparison off by one", tuple(OTHER_TEST), become(OTHER_TEST))
in_attribute("another axis", ("Softmax",), ("axis",), lambda axis, _: axis - 1)
in_attribute("two axes swapped", ("Transpose",), ("perm",), swapped)
in_attribute(
    "padding on one side", ("Conv",), ("pads",), lambda p, _: [2 * n for n in p[: len(p) // 2]] + [0] * (len(p) // 2)
)
in_attribute(
    "epsilon 100 times as large", ("BatchNormalization", "LayerNormalization"), ("epsilon",), lambda e, _: e * 100
)
in_attribute("another slope", ("HardSigmoid", "LeakyRelu"), ("alpha",), lambda alpha, _: alpha * 1.2)
in_attribute("another interpolation", ("Resize",), ("mode",), lambda *_: b"linear")
in_attribute("a split moved", TREES, ("nodes_values",), one_changed(lambda value: value * 1.2))
in_attribute("a leaf changed", TREES, ("class_weights", "target_weights"), one_changed(lambda value: -value))
in_attribute("two features swapped", TREES, ("nodes_featureids",), swapped)
in_attribute(
    "two categories swapped",
    ("LabelEncoder", "OneHotEncoder"),
    ("cats_strings", "cats_int64s", "keys_strings"),
    swapped,
)
in_attribute("two words swapped", ("TfIdfVectorizer",), ("pool_strings",), swapped)
in_attribute(
    "a coefficient's sign lost",
    ("LinearClassifier", "LinearRegressor", "SVMClassifier"),
    ("coefficients",),
    one_changed(lambda value: -value),
)
in_attribute("a scaler 10% off", ("Scaler",), ("offset", "scale"), one_changed(lambda value: value * 1.1))
