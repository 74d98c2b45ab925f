"""A graph under construction, which spells each step in one of the ways that exporters do.

A dimension is a number or a label. The model runs where equal labels are equal sizes of at least 1, and perhaps elsewhere.
"""

import random
from typing import NamedTuple

import numpy as np
from onnx import defs, helper, numpy_helper


class Tensor(NamedTuple):
    name: str
    shape: tuple

    @property
    def rank(self):
        return len(self.shape)


class Unsuitable(Exception):
    """The motif does not fit the tensor that it was offered."""


def require(holds):
    if not holds:
        raise Unsuitable


def is_static(*dims):
    return all(isinstance(dim, int) for dim in dims)


class RandomGraph(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.arrays = np.random.default_rng(seed)
        self.opset = self.choice([9, 11, 12, 13, 14, 17, 18, 20, 21, 23, 23])
        self.nodes, self.weights, self.tensors, self.count = [], [], [], 0

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def chance(self, probability=0.5):
        return self.random() < probability

    def near(self, usual, miss):
        return miss if self.chance(0.08) else usual

    def constant(self, data):
        array = np.asarray(data)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, self.name()))
        return self.weights[-1].name

    def weight(self, *shape):
        return self.arrays.uniform(0.4, 1.3, shape) * self.arrays.choice([-1, 1], shape)

    def emit(self, op, *inputs, outputs=1, **settings):
        """A keyword is an attribute or an input, as the opset has it."""
        schema = defs.get_schema(op, self.opset)
        inputs, formals, attributes = list(inputs), [formal.name for formal in schema.inputs], {}
        for key, setting in settings.items():
            if key in schema.attributes:
                attributes[key] = setting
            elif setting is not None:
                require(key in formals)
                inputs += [""] * (formals.index(key) + 1 - len(inputs))
                inputs[formals.index(key)] = setting
        names = [x.name if isinstance(x, Tensor) else x if isinstance(x, str) else self.constant(x) for x in inputs]
        if op in ("Add", "Mul") and self.chance():
            names.reverse()
        results = [self.name() for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def step(self, op, *inputs, shape=None, **settings):
        """A node whose result others may read too. By default it is shaped like its first tensor."""
        shape = next(x.shape for x in inputs if isinstance(x, Tensor)) if shape is None else shape
        self.tensors.append(Tensor(self.emit(op, *inputs, **settings), tuple(shape)))
        return self.tensors[-1]

    def axis(self, x):
        require(x.rank)
        return self.randrange(x.rank)

    def spelled(self, axis, rank):
        return axis - rank if self.opset >= 11 and self.chance() else axis

    def sizes(self, dims, holder):
        """The plumbing with which an exporter computes a list of dimensions."""
        if is_static(*dims) and self.chance(0.8):
            return np.array(dims, np.int64)
        parts = []
        for dim in dims:
            if dim not in holder.shape or (is_static(dim) and self.chance(0.7)):
                parts.append([dim])
            elif self.chance():
                size = self.emit("Gather", self.emit("Shape", holder), np.int64(holder.shape.index(dim)))
                parts.append(self.emit("Unsqueeze", size, axes=[0]))
            else:
                axis = holder.shape.index(dim)
                parts.append(self.emit("Slice", self.emit("Shape", holder), starts=[axis], ends=[axis + 1]))
        return self.emit("Concat", *parts, axis=0)

    def reshape(self, x, shape, holder=None):
        holder, target = holder or x, list(shape)
        require(shape)
        missing = [axis for axis, dim in enumerate(shape) if not is_static(dim) and dim not in holder.shape]
        require(len(missing) <= 1)
        for axis in missing or ([self.randrange(len(shape))] if self.chance(0.3) else []):
            target[axis] = -1
        target = [
            0 if x.shape[axis : axis + 1] == (dim,) and self.chance(0.3) else dim for axis, dim in enumerate(target)
        ]
        return self.step("Reshape", x, self.sizes(target, holder), shape=shape)

    def transpose(self, x, perm):
        return self.step("Transpose", x, perm=perm, shape=[x.shape[axis] for axis in perm])

    def partner(self, x):
        return self.choice([other for other in self.tensors if other.shape == x.shape])
