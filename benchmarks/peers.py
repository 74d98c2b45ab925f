"""A command line for the peers that are only libraries: `peers.py NAME SOURCE RESULT [OPTION]`.

Each imports what it needs by itself, so that none pays for another.
"""

import sys
from pathlib import Path
from types import SimpleNamespace


def has_data_file(source: str) -> bool:
    import onnx

    weights = onnx.load(source, load_external_data=False).graph.initializer
    return any(weight.external_data for weight in weights)


def onnxscript(source: str, result: str) -> None:
    import onnx_ir
    from onnxscript.optimizer import optimize

    model = onnx_ir.load(source)
    # It is timed, so it does not read the file a second time.
    is_external = any(
        isinstance(each.const_value, onnx_ir.ExternalTensor) for each in model.graph.initializers.values()
    )
    optimize(model)
    onnx_ir.save(model, result, external_data="data" if is_external else None)


def ort_basic(source: str, result: str) -> None:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = result
    if has_data_file(source):
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "data")
    ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def ort_transformers(source: str, result: str, model_type: str = "bert") -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    sys.modules.setdefault("torch", SimpleNamespace(version=None))  # it imports PyTorch only to choose a kind of GPU
    optimize_model(source, model_type).save_model_to_file(result, use_external_data_format=has_data_file(source))


def ort_quantizer(source: str, result: str, kind: str) -> None:
    import numpy as np
    from onnxruntime import quantization
    from onnxruntime.quantization import matmul_nbits_quantizer as nbits

    quantization.quant_pre_process(source, result, skip_symbolic_shape=True)
    if kind == "dynamic":
        quantization.quantize_dynamic(result, result, ["MatMul", "Gemm", "Gather"], per_channel=True)
    elif kind == "static":
        feeds = (dict(np.load(file)) for file in Path(source).parent.glob("samples/*.npz"))
        reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(feeds, None)})()
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(result, result, reader, per_channel=True, activation_type=unsigned)
    else:
        config = nbits.DefaultWeightOnlyQuantConfig(block_size=128, is_symmetric=True, accuracy_level=4, bits=8)
        quantizer = nbits.MatMulNBitsQuantizer(result, bits=8, algo_config=config)
        quantizer.process()
        quantizer.model.save_model_to_file(result)


PEERS = {
    "onnxscript": onnxscript,
    "ort-basic": ort_basic,
    "ort-transformers": ort_transformers,
    "ort-quantizer": ort_quantizer,
}

if __name__ == "__main__":
    PEERS[sys.argv[1]](*sys.argv[2:])
