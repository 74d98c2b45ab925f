"""What the rules look for, and near misses. A motif adds its nodes to a draft, and returns their result."""

import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tests.optimizer.draft import Tensor, is_static, require

BIG = 2**63 - 1
MOTIFS = []


def replaced(shape, axis, *dims):
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def motif(weight=1):
    def register(function):
        MOTIFS.extend([function] * weight)
        return function

    return register


@motif(3)
def unary(g, x):
    op = g.choice(["Abs", "Identity", "Neg", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "Dropout", "Clip", "Max", "Min"])
    if op == "Clip":
        return g.step(op, x, min=g.choice([None, -1.0, 0.0, 0.25]), max=g.choice([None, 0.5, 6.0]))
    return g.step(op, x, *([g.choice([0.0, -0.5, 1.0])] if op in ("Max", "Min") else []))


@motif(6)
def arithmetic_with_constant(g, x):
    kept = g.choice([[], [g.axis(x)], [1], [x.rank - 1], range(x.rank)])
    shape = [dim if axis in kept and is_static(dim) else 1 for axis, dim in enumerate(x.shape)]
    while shape[:1] == [1] and g.chance(0.7):
        del shape[0]
    op = g.choice(["Add", "Div", "Mul", "Sub"])
    data = np.full(shape, float(op in ("Div", "Mul"))) if g.chance(0.15) else g.weight(*shape)
    if g.chance(0.1):
        return g.step(op, x, data.reshape([1] * (x.rank + 1 - len(shape)) + shape), shape=(1, *x.shape))
    return g.step(op, data, x) if op == "Sub" and g.chance() else g.step(op, x, data)


@motif(3)
def combination(g, x):
    other = g.partner(x)
    if g.chance(0.2):
        test = g.emit("Less", x, other)
        return g.step("Where", g.emit("Not", test) if g.chance() else test, x, other)
    return g.step(g.choice(["Add", "Max", "Mul", "Sub"]), x, other)


@motif()
def cast(g, x):
    back = g.emit("Cast", g.emit("Cast", x, to=g.choice([TensorProto.FLOAT, TensorProto.DOUBLE])), to=1)
    return g.step("Identity", back, shape=x.shape)  # the runtime loses a pair of Casts that only a body reads


@motif(2)
def whole_numbers_into_a_step(g, x):
    """Arithmetic that is exact on these numbers, and would not be with its constants merged."""
    divisor = float(g.choice([3, 7, 11, 49, 81]))
    y = g.step("Mul", g.step("Floor", g.step("Mul", g.tensors[0], 8.0)), divisor)
    if y.rank == 4 and is_static(y.shape[1]) and g.chance():
        y = g.step("Conv", y, np.ones((y.shape[1], 1, 1, 1)) * 13, group=y.shape[1])
    elif is_static(y.shape[-1]) and g.chance():
        y = g.step("MatMul", y, np.ones((y.shape[-1],) * 2))
    else:
        y = g.step("Mul", y, 13.0)
    y = g.step("Div", y, divisor)
    for _ in range(g.randint(0, 2)):
        y = g.choice([transpose, cut, gather, choice])(g, y)
    if g.chance():
        return g.step("Sin", g.step(g.choice(["Floor", "Ceil"]), y))
    return g.step("Sin", g.emit("Cast", g.emit("Cast", y, to=TensorProto.INT32), to=1), shape=y.shape)


def choice(g, x):
    return g.step("Where", g.emit("Less", x, 1e6), x, 0.0) if g.chance() else g.step("Max", x, -1e6)


@motif(4)
def transpose(g, x):
    require(x.rank > 1)
    return g.transpose(x, g.sample(range(x.rank), x.rank))


@motif(2)
def in_another_layout(g, x):
    require(x.rank > 1)
    perm = g.sample(range(x.rank), x.rank)
    y = g.transpose(x, perm)
    for _ in range(g.randint(1, 3)):
        y = g.choice([unary, arithmetic_with_constant, combination, softmax, pad, cut, concat, reduce])(g, y)
    require(y.rank == x.rank)
    return g.transpose(y, np.argsort(perm).tolist())


@motif(6)
def reshape(g, x):
    axis = g.axis(x)
    dim, kind = x.shape[axis], g.choice(["split", "merge", "merge", "insert", "drop", "flatten", "swap"])
    if kind == "split":
        require(is_static(dim) and dim % 2 == 0)
        return g.reshape(x, replaced(x.shape, axis, *g.sample([2, dim // 2], 2)))
    if kind == "insert":
        return g.step("Unsqueeze", x, axes=[g.spelled(axis, x.rank + 1)], shape=replaced(x.shape, axis, 1, dim))
    if kind == "drop":
        require(1 in x.shape and x.rank > 1)
        axis = x.shape.index(1)
        return g.step("Squeeze", x, axes=[g.spelled(axis, x.rank)], shape=replaced(x.shape, axis))
    if kind == "flatten":
        halves = [math.prod(part) if is_static(*part) else g.name() for part in (x.shape[:axis], x.shape[axis:])]
        return g.step("Flatten", x, axis=axis, shape=halves)
    require(axis + 1 < x.rank)
    after = x.shape[axis + 1]
    merged = (after, dim) if kind == "swap" else (dim * after if is_static(dim, after) else g.name(),)
    return g.reshape(x, (*x.shape[:axis], *merged, *x.shape[axis + 2 :]))


@motif(2)
def cut(g, x):
    axis = g.axis(x)
    start, end, step = g.choice(
        [(0, BIG, 1), (1, BIG, 1), (0, 2, 1), (0, -1, 1), (-2, 99, 1), (0, BIG, 2), (-1, -BIG, -1)]
    )
    dim = x.shape[axis]
    require(is_static(dim) or (start != 1 and end != -1))
    size = len(range(dim)[start:end:step]) if is_static(dim) else dim if abs(end) == BIG and step != 2 else g.name()
    require(size)
    bounds = {
        "starts": [start],
        "ends": [end],
        "axes": [g.spelled(axis, x.rank)],
        "steps": [step] * (step != 1) or None,
    }
    return g.step("Slice", x, **bounds, shape=replaced(x.shape, axis, size))


@motif(2)
def take_apart(g, x):
    axis = g.axis(x)
    dim = x.shape[axis]
    require(is_static(dim) and dim > 1)
    sizes = [middle := g.randrange(1, dim), dim - middle]
    if g.chance():
        names = g.emit("Split", x, split=sizes, axis=axis, outputs=2)
    else:
        names = [g.emit("Slice", x, starts=[a], ends=[b], axes=[axis]) for a, b in ((0, middle), (middle, dim))]
    parts = [Tensor(name, replaced(x.shape, axis, size)) for name, size in zip(names, sizes)]
    g.tensors += parts
    parts = [g.step("Mul", part, 1.5) if g.chance(0.3) else part for part in g.sample(parts, 2)]
    return g.step("Concat", *parts, axis=g.spelled(axis, x.rank), shape=x.shape) if g.chance(0.8) else parts[0]


@motif()
def concat(g, x):
    axis = g.axis(x)
    size = 2 * x.shape[axis] if is_static(x.shape[axis]) else g.name()
    return g.step("Concat", x, g.partner(x), axis=g.spelled(axis, x.rank), shape=replaced(x.shape, axis, size))


@motif()
def gather(g, x):
    axis = g.axis(x)
    require(x.rank > 1)
    indices = g.choice([0, -1, [0], [-1, 0], *([list(range(x.shape[axis]))] if is_static(x.shape[axis]) else [])])
    return g.step("Gather", x, np.array(indices), axis=axis, shape=replaced(x.shape, axis, *np.shape(indices)))


@motif()
def stack(g, x):
    require(g.opset >= 11)
    sequence = g.emit("SequenceInsert", g.emit("SequenceConstruct", x), g.partner(x), position=g.choice([None, 0, -1]))
    if g.chance():
        return g.step("SequenceAt", sequence, g.choice([0, 1, -1]), shape=x.shape)
    axis = g.randint(0, x.rank)
    return g.step("ConcatFromSequence", sequence, axis=axis, new_axis=1, shape=(*x.shape[:axis], 2, *x.shape[axis:]))


@motif(2)
def pad(g, x):
    require(x.rank)
    pads = [g.choice([0, 1]) if axis >= 2 or g.chance(0.1) else 0 for _ in "ab" for axis in range(x.rank)]
    added = [a + b for a, b in zip(pads, pads[x.rank :])]
    shape = [dim + more if is_static(dim) else g.name() if more else dim for dim, more in zip(x.shape, added)]
    fill = {"value" if g.opset < 11 else "constant_value": g.near(0.0, 0.5)}
    y = g.step("Pad", x, pads=pads, **fill, shape=shape)
    return g.choice([convolution, pool])(g, y) if x.rank in (3, 4) and g.chance() else y


@motif(2)
def reduce(g, x):
    axis, keep = g.axis(x), g.chance() or x.rank == 1
    op = g.choice(["ReduceMax", "ReduceMean", "ReduceSum"])
    y = g.step(op, x, axes=[g.spelled(axis, x.rank)], keepdims=int(keep), shape=replaced(x.shape, axis, *[1] * keep))
    if op == "ReduceSum" and is_static(x.shape[axis]):
        y = g.step("Div", y, float(g.near(x.shape[axis], 7)))
    if not keep and g.chance():
        y = g.step("Unsqueeze", y, axes=[axis], shape=replaced(x.shape, axis, 1))
    if y.rank == x.rank and g.chance():
        y = g.step("Expand", y, g.sizes(x.shape, x), shape=x.shape) if g.chance() else y
        y = g.step("Sub", x, unary(g, y) if g.chance(0.3) else y)
    return y


@motif()
def filled(g, x):
    require(x.rank)
    fill = numpy_helper.from_array(np.float32([g.choice([0, 1, 2])]))
    return g.step(g.choice(["Add", "Mul"]), x, g.emit("ConstantOfShape", g.emit("Shape", x), value=fill))


def windows(g, x, kernel, pad, stride):
    slack = [dim + 2 * pad - kernel if is_static(dim) else 1 + 2 * pad - kernel for dim in x.shape[2:]]
    require(min(slack) >= 0)
    return [room // stride + 1 if is_static(dim) else g.name() for dim, room in zip(x.shape[2:], slack)]


@motif(5)
def convolution(g, x):
    require(x.rank in (3, 4) and is_static(x.shape[1]))
    channels, spatial, kernel, pad, stride = (
        x.shape[1],
        x.rank - 2,
        g.choice([1, 3]),
        g.choice([0, 1]),
        g.choice([1, 2]),
    )
    group = g.choice([1, 2 - channels % 2, channels])
    maps = group * g.choice([1, 2]) if group > 1 else g.choice([2, 4, 8])
    bias = [g.weight(maps)] if g.chance() else []
    settings = {"group": group, "pads": [pad] * 2 * spatial, "strides": [stride] * spatial}
    if g.chance(0.25):
        require(kernel > 2 * pad)
        sizes = [(dim - 1) * stride + kernel - 2 * pad if is_static(dim) else g.name() for dim in x.shape[2:]]
        weight = g.weight(channels, maps // group, *[kernel] * spatial) / kernel
        return g.step("ConvTranspose", x, weight, *bias, **settings, shape=(x.shape[0], maps, *sizes))
    weight = g.constant(g.weight(maps, channels // group, *[kernel] * spatial) / kernel)
    shape = (x.shape[0], maps, *windows(g, x, kernel, pad, stride))
    if g.chance(0.15):
        g.step("Conv", g.partner(x), weight, **settings, shape=shape)
    return g.step("Conv", x, weight, *bias, **settings, shape=shape)


@motif()
def pool(g, x):
    require(x.rank in (3, 4))
    spatial, kernel, stride = x.rank - 2, g.choice([1, 2, 3]), g.choice([1, 2])
    pad = g.choice([0, 1]) if kernel > 1 else 0
    op, more = g.choice([("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})])
    window = {"kernel_shape": [kernel] * spatial, "pads": [pad] * 2 * spatial, "strides": [stride] * spatial}
    return g.step(op, x, **window, **more, shape=(*x.shape[:2], *windows(g, x, kernel, pad, stride)))


@motif(2)
def batch_normalization(g, x):
    require(x.rank > 1 and is_static(size := x.shape[1]))
    return g.step("BatchNormalization", x, g.weight(size), g.weight(size), g.weight(size), abs(g.weight(size)))


@motif(5)
def product(g, x):
    require(x.rank > 1 and is_static(depth := x.shape[-1]))
    width, rows = g.choice([depth, 4, 6]), x
    if g.chance():
        return g.step("MatMul", x, g.weight(depth, width) / depth**0.5, shape=(*x.shape[:-1], width))
    if x.rank > 2:
        rows = g.reshape(x, (g.name(), depth))
    flipped = g.chance()
    weight = g.weight(depth, width) / depth**0.5
    settings = {"alpha": g.near(1.0, 0.5), "beta": g.near(1.0, 2.0), "transB": int(flipped)}
    y = g.step("Gemm", rows, weight.T if flipped else weight, g.weight(width), **settings, shape=(rows.shape[0], width))
    return g.reshape(y, (*x.shape[:-1], width), x) if x.rank > 2 else y


def multiplied(g, *factors):
    """In a random order and grouping."""
    factors = g.sample(factors, len(factors))
    while len(factors) > 1:
        first = factors.pop(next(index for index, factor in enumerate(factors) if isinstance(factor, Tensor)))
        other = factors.pop()
        is_division = isinstance(other, float) and g.chance(0.3)
        factors.append(g.step("Div", first, 1 / other) if is_division else g.step("Mul", first, other))
    return factors[0]


@motif(3)
def activation(g, x):
    gated, kind = g.near(x, g.partner(x)), g.choice(["erf", "tanh", "hard", "mish", "leaky"])
    if kind == "hard":
        ramp = g.step("Clip", g.step("Add", x, 3.0), min=0.0, max=g.near(6.0, 4.0))
        return multiplied(g, ramp, 1 / 6, *[gated] * g.chance(0.7))
    if kind == "mish":
        softplus = g.step("Log", g.step("Add", g.step("Exp", g.step("Tanh", x)), g.near(1.0, 2.0)))
        return multiplied(g, g.step("Tanh", softplus if g.chance() else g.step("Softplus", x)), gated)
    if kind == "leaky":
        return g.step("Max", gated, multiplied(g, x, g.near(0.2, 1.5)))
    if kind == "erf":
        gate = g.step("Erf", multiplied(g, x, g.near(0.5**0.5, 0.7)))
    else:
        cubic = multiplied(g, g.near(0.044715, 0.04), *([x, x, x] if g.chance() else [g.step("Pow", x, 3.0)]))
        gate = g.step("Tanh", multiplied(g, g.step("Add", x, cubic), (2 / math.pi) ** 0.5))
    return multiplied(g, gated, g.step("Add", gate, 1.0), 0.5)


def reduced(g, op, x, axes):
    shape = [1 if axis in axes else dim for axis, dim in enumerate(x.shape)]
    return g.step(op, x, axes=[g.spelled(axis, x.rank) for axis in axes], shape=shape)


@motif(2)
def softmax(g, x):
    axis = g.axis(x)
    if g.chance(0.4):
        return g.step(g.choice(["Softmax", "LogSoftmax"]), x, axis=axis)
    shifted = g.step("Sub", x, reduced(g, "ReduceMax", x, [axis]))
    exp = g.step("Exp", g.step("Clip", shifted, min=-9.0) if g.chance(0.2) else shifted)
    total = reduced(g, "ReduceSum", exp, g.near([axis], sorted({0, axis})))
    return g.step("Div", exp, total) if g.chance(0.7) else g.step("Sub", shifted, g.step("Log", total))


@motif(3)
def normalization(g, x):
    axes = g.choice([[x.rank - 1], [g.axis(x)], list(range(g.axis(x), x.rank))])
    centred = g.step("Sub", x, reduced(g, "ReduceMean", x, axes)) if g.chance(0.7) else x
    squares = g.step("Pow", centred, g.near(2.0, 4.0)) if g.chance() else g.step("Mul", centred, centred)
    root = g.step("Sqrt", g.step("Add", reduced(g, "ReduceMean", squares, g.near(axes, [0])), 0.05))
    y = g.step("Div", centred, root) if g.chance() else g.step("Mul", centred, g.step("Reciprocal", root))
    if is_static(x.shape[-1]) and g.chance():
        y = g.step("Add", g.step("Mul", y, g.weight(x.shape[-1])), g.weight(x.shape[-1]))
    return y


@motif()
def group_normalization(g, x):
    require(x.rank > 2 and is_static(x.shape[1]) and x.shape[1] % 2 == 0)
    groups = g.reshape(x, (x.shape[0], 2, g.name()))
    return g.reshape(g.step("InstanceNormalization", groups, g.weight(2), g.weight(2), epsilon=0.05), x.shape, x)


@motif()
def pixel_shuffle(g, x):
    require(x.rank == 4 and is_static(*x.shape[1:]) and x.shape[1] % 4 == 0)
    batch, channels, height, width = x.shape
    blocks, perm = g.choice([((2, 2, channels // 4), [0, 3, 4, 1, 5, 2]), ((channels // 4, 2, 2), [0, 1, 4, 2, 5, 3])])
    moved = g.transpose(g.reshape(x, (batch, *blocks, height, width)), g.near(perm, [0, 1, 4, 3, 5, 2]))
    return g.reshape(moved, (batch, channels // 4, 2 * height, 2 * width))


@motif(3)
def attention(g, x):
    require(x.rank == 3 and is_static(width := x.shape[2]) and width % 4 == 0)
    (batch, length, _), size = x.shape, width // 2

    def heads():
        projected = g.step("MatMul", g.step("Tanh", x), g.weight(width, width) / width)
        return g.transpose(g.reshape(projected, (batch, length, 2, size)), [0, 2, 1, 3])

    def rotated(part):
        angles = np.tile(g.weight(length, size // 2), 2) if g.chance(0.9) else g.weight(length, size)
        low, high = (g.emit("Slice", part, starts=[a], ends=[a + size // 2], axes=[3]) for a in (0, size // 2))
        turned = g.step("Concat", g.emit("Neg", high), low, axis=3, shape=part.shape)
        return g.step("Add", g.step("Mul", part, np.cos(angles)), g.step("Mul", turned, np.sin(angles)))

    query, key = (rotated(heads()) if is_static(length) and g.chance() else heads() for _ in "qk")
    query = g.step("Mul", query, 0.7) if g.chance() else query
    scores = g.step("MatMul", query, g.transpose(key, [0, 1, 3, 2]), shape=(batch, 2, length, length))
    scores = g.step("Div", scores, g.near(2.0, -2.0)) if g.chance() else scores
    silence, kind = g.choice([-math.inf, float(np.finfo(np.float32).min), -1e4]), g.choice(["none", "causal", "data"])
    masked = scores.name
    if kind == "causal" and is_static(length):
        masked = g.emit("Add", scores, np.triu(np.full((length, length), silence), g.near(1, 2)))
    elif kind == "data":
        seen = g.emit("Greater", g.emit("Gather", g.tensors[0], [0], axis=0), 0.0)
        require(g.tensors[0].shape == x.shape)
        seen = g.emit("Unsqueeze", g.emit("Gather", seen, np.int64(0), axis=2), axes=[1, g.choice([2, 3])])
        masked = (
            g.emit("Add", scores, g.emit("Where", seen, 0.0, silence))
            if g.chance()
            else g.emit("Where", seen, scores, silence)
        )
    weights = g.emit("Softmax", masked, axis=g.near(3, 2))
    if silence == -math.inf or g.chance():
        weights = g.emit("Where", g.emit("IsNaN", weights), 0.0, weights)
    return g.reshape(g.transpose(g.step("MatMul", weights, heads()), [0, 2, 1, 3]), x.shape)


@motif()
def branch(g, x):
    def body(name):
        outer, visible = g.nodes, list(g.tensors)
        g.nodes = []
        try:
            y = unary(g, g.choice([activation, combination, softmax, unary])(g, x))
            return helper.make_graph(g.nodes, name, [], [helper.make_tensor_value_info(y.name, 1, [None] * y.rank)])
        finally:
            g.nodes, g.tensors[:] = outer, visible

    size = g.emit("Gather", g.emit("Shape", x), np.int64(g.axis(x)))
    test = g.emit("Greater", size, 2)
    test = g.emit("Not", test) if g.chance() else test
    return g.step("If", test, then_branch=body("yes"), else_branch=body("no"), shape=x.shape)


@motif()
def loop(g, x):
    outer, visible = g.nodes, list(g.tensors)
    trip, go, carried = g.name(), g.name(), Tensor(g.name(), x.shape)
    g.nodes = []
    g.tensors.append(carried)
    try:
        y = g.step("Tanh", g.choice([activation, combination, softmax, normalization])(g, carried))
        declare = helper.make_tensor_value_info
        inputs = [declare(trip, 7, []), declare(go, 9, []), declare(carried.name, 1, [None] * x.rank)]
        outputs = [declare(g.emit("Identity", go), 9, []), declare(y.name, 1, [None] * x.rank)]
        body = helper.make_graph(g.nodes, "step", inputs, outputs)
    finally:
        g.nodes, g.tensors[:] = outer, visible
    return g.step("Loop", np.int64(2), True, x, body=body)
