"""Whether a result passes ONNX's full check, as far as its original does."""

from onnx import checker, shape_inference

from zoosmith.optimizer.verify.probe import Probe

_ELSEWHERE = "#"  # the checker does not look for a file of this name


def new_invalidity(original: Probe, result: Probe) -> str | None:
    fault = _fault(result)
    return (
        f"the result fails ONNX's checker, which the original passes: {fault}"
        if fault and not _fault(original)
        else None
    )


def _fault(probe: Probe) -> str | None:
    probe = probe.copy()
    for tensor in probe.stored_tensors():
        next(entry for entry in tensor.external_data if entry.key == "location").value = _ELSEWHERE
    try:
        checker.check_model(probe.proto, full_check=True)
    except (checker.ValidationError, shape_inference.InferenceError, ValueError) as error:
        return " ".join(str(error).split())[:300]
    return None
