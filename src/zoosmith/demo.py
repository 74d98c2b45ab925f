"""A small zoo of made-up models, written as exporters write them: `python -m zoosmith.demo FOLDER`."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

_CLASSIFIER = """(float[batch, 3, 32, 32] image) => (float[batch, 10] scores)
<float three = {3}, float six = {6}, float zero = {0}, int64 first = {0}, int64[1] axis = {0}, int64[1] rest = {-1}> {
    c1 = Conv <pads = [1, 1, 1, 1]> (image, w1)
    n1 = BatchNormalization(c1, scale1, shift1, mean1, variance1)
    raised = Add(n1, three)
    clipped = Clip(raised, zero, six)
    gated = Mul(n1, clipped)
    swish = Div(gated, six)
    c2 = Conv <strides = [2, 2]> (swish, w2)
    n2 = BatchNormalization(c2, scale2, shift2, mean2, variance2)
    r2 = Relu(n2)
    pooled = GlobalAveragePool(r2)
    shape = Shape(pooled)
    count = Gather(shape, first)
    counts = Unsqueeze(count, axis)
    flat_shape = Concat <axis = 0> (counts, rest)
    flat = Reshape(pooled, flat_shape)
    kept = Dropout(flat)
    columns = Transpose(w3)
    product = MatMul(kept, columns)
    scores = Add(product, bias)
}"""

_ENCODER = """(float[batch, length, 64] tokens) => (float[batch, length, 64] encoded)
<float two = {2}, float epsilon = {1e-5}, float root_two = {1.4142135}, float one = {1}, float half = {0.5},
 int64[1] last = {-1}> {
    mean = ReduceMean(tokens, last)
    centred = Sub(tokens, mean)
    squares = Pow(centred, two)
    variance = ReduceMean(squares, last)
    padded = Add(variance, epsilon)
    deviation = Sqrt(padded)
    normal = Div(centred, deviation)
    scaled = Mul(normal, scale)
    shifted = Add(scaled, shift)
    wide = MatMul(shifted, up)
    argument = Div(wide, root_two)
    erf = Erf(argument)
    gate = Add(erf, one)
    gated = Mul(wide, gate)
    gelu = Mul(gated, half)
    narrow = MatMul(gelu, down)
    same = Cast <to = 1> (narrow)
    encoded = Add(tokens, same)
}"""

_UPSCALER = """(float[batch, 3, height, width] image) => (float[batch, 3, ?, ?] large)
<float[4] taller = {1, 1, 2, 1}, float[4] wider = {1, 1, 1, 2}> {
    features = Conv <pads = [1, 1, 1, 1]> (image, w1)
    last = Transpose <perm = [0, 2, 3, 1]> (features)
    first = Transpose <perm = [0, 3, 1, 2]> (last)
    tall = Resize <mode = "linear"> (first, "", taller)
    wide = Resize <mode = "linear"> (tall, "", wider)
    sharp = Conv <pads = [1, 1, 1, 1]> (wide, w2)
    large = Identity(sharp)
}"""


def write_demo_zoo(folder: Path) -> None:
    """Files that are there already stay, so a second run finds them unchanged."""
    norms = {f"{name}{n}": (16 * n,) for name in ("scale", "shift", "mean", "variance") for n in (1, 2)}
    models = {
        "vision/classifier.onnx": _model(
            _CLASSIFIER, 17, w1=(16, 3, 3, 3), w2=(32, 16, 3, 3), w3=(10, 32), bias=(10,), **norms
        ),
        "vision/upscaler.onnx": _model(_UPSCALER, 17, w1=(8, 3, 3, 3), w2=(3, 8, 3, 3)),
        "text/encoder.onnx": _model(_ENCODER, 20, scale=(64,), shift=(64,), up=(64, 256), down=(256, 64)),
    }
    for name, model in models.items():
        if not (path := folder / name).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            onnx.save(model, path, save_as_external_data=name.startswith("text/"), location=f"{path.name}.data")


def _model(graph: str, opset: int, **shapes: tuple[int, ...]) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> demo {graph}')
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        weight = random.uniform(0.5, 1.5, shape) if len(shape) == 1 else random.normal(0, 0.2, shape)
        model.graph.initializer.append(numpy_helper.from_array(weight.astype(np.float32), name))
    return model


if __name__ == "__main__":
    write_demo_zoo(Path(sys.argv[1]))
