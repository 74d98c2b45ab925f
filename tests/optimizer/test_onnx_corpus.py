"""onnx's own operator test cases: whatever ONNX Runtime passes before the optimizer, it passes after.

A seeded sample of the operators by default, and all of them with ZOOSMITH_TEST_WHOLE_CORPUS=1.
"""

import importlib
import os
import pkgutil
import random
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case import node as corpus

from tests.models import PASSES, optimize_unchecked
from tests.shapes import size_in_run
from zoosmith.optimizer.driver.pipeline import run_pass
from zoosmith.optimizer.errors import ModelError
from zoosmith.optimizer.files.reading import load
from zoosmith.optimizer.ir.model import imported_opsets
from zoosmith.optimizer.options import Options
from zoosmith.optimizer.passes.upgrade_opset.support import least_ir_version, newest_opset
from zoosmith.optimizer.runtime.sessions import open_session

SAMPLE_SIZE = 40
MODULES = sorted(
    module.name for module in pkgutil.walk_packages(corpus.__path__, f"{corpus.__name__}.") if not module.ispkg
)
if not os.environ.get("ZOOSMITH_TEST_WHOLE_CORPUS"):
    MODULES = sorted(random.Random(0).sample(MODULES, SAMPLE_SIZE))


def cases_of(module):
    """Importing a module computes its cases, which is the slow part."""
    known = len(corpus._NodeTestCases)
    with warnings.catch_warnings(action="ignore"):
        importlib.import_module(module)
    return corpus._NodeTestCases[known:]


def as_array(data):
    if isinstance(data, onnx.TensorProto):
        return numpy_helper.to_array(data)
    return np.asarray(data) if isinstance(data, np.generic) else data


def run(model, feed):
    return open_session(model.SerializeToString(), optimize=False).run(None, feed)


def assert_close(actual, expected, rtol, atol):
    if isinstance(expected, list | tuple):
        for a, b in zip(actual, expected, strict=True):
            assert_close(a, as_array(b), rtol, atol)
    elif isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol, atol, strict=True)
    else:
        assert np.shape(actual) == np.shape(expected)
        np.testing.assert_array_equal(actual, expected)


def is_valid(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def copy_of(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def with_constants(model, feed, keep):
    """The first `keep` inputs stay inputs, and the other tensors become initializers."""
    model, feed = copy_of(model), dict(feed)
    model.ir_version = max(model.ir_version, 4)
    for value in list(model.graph.input)[keep:]:
        if value.type.HasField("tensor_type"):
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(feed.pop(value.name)), value.name))
            model.graph.input.remove(value)
    return model, feed


def with_symbolic_dims(model, feed):
    model = copy_of(model)
    for index, value in enumerate(model.graph.input):
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            dim.dim_param = f"d{index}_{axis}"
    return model, feed


def at_opset(model, opset):
    """Cases are written for each operator's newest version. Relabelled, many are cases for its older ones too."""
    model = copy_of(model)
    model.ir_version = max(model.ir_version, least_ir_version(opset))
    for entry in model.opset_import:
        if entry.domain == "":
            entry.version = opset
    return model


def assert_inferred_facts_hold(model, feed, outputs, folder):
    onnx.save(model, folder / "model.onnx")
    live = load(folder / "model.onnx")
    for name in ("prepare", "fold_constants"):
        run_pass(live, PASSES[name], Options())
    tensors = [value for value in live.graph.inputs if value.dims is not None]
    pairs = [pair for value in tensors for pair in zip(value.dims, np.shape(feed[value.name]))]
    sizes = {dim.atom: size for dim, size in pairs if not isinstance(dim, int)}
    for value, actual in zip(live.graph.outputs, outputs, strict=True):
        if isinstance(actual, np.ndarray):
            assert value.dtype in (0, onnx.helper.np_dtype_to_tensor_dtype(actual.dtype))
            if value.dims is not None:
                assert len(value.dims) == actual.ndim, f"inferred {value}, got {actual.shape}"
                holds = all(size_in_run(dim, sizes) in (None, size) for dim, size in zip(value.dims, actual.shape))
                assert holds, f"inferred {value}, got {actual.shape}"


def variants(case):
    """Each with its feed, and the opset to ask for."""
    model = case.model
    feed = {value.name: as_array(data) for value, data in zip(model.graph.input, case.data_sets[0][0])}
    yield "as it is", model, feed, None
    yield "constant", *with_constants(model, feed, keep=0), None
    yield "symbolic", *with_symbolic_dims(model, feed), None
    if len(feed) > 1:
        yield "symbolic with constant settings", *with_symbolic_dims(*with_constants(model, feed, keep=1)), None
    own = imported_opsets(model).get("", 0)
    for opset in sorted({own, 7, 9, 11, 13, 17, 21}):
        if 7 <= opset <= own and is_valid(older := at_opset(model, opset)):
            for target in (21, newest_opset()):
                if opset < target:
                    yield f"from opset {opset} to {target}", older, feed, target


def check(case, model, feed, opset, folder):
    """Returns whether the runtime passed the case before, so that there was something to check."""
    expected = case.data_sets[0][1]
    try:
        outputs = run(model, feed)
        assert_close(outputs, expected, case.rtol, case.atol)
    except Exception:
        return False
    if opset is None:
        assert_inferred_facts_hold(model, feed, outputs, folder)
    try:
        result = optimize_unchecked(model, Options(opset=opset)).model
    except ModelError as error:
        assert opset is not None and "ONNX Runtime cannot run" in str(error), str(error)
        with pytest.raises(Exception, match="NOT_IMPLEMENTED"):
            run(at_opset(model, opset), feed)
        return True
    assert_close(run(result, feed), expected, case.rtol, case.atol)
    if is_valid(model):
        onnx.checker.check_model(result, full_check=True)
    return True


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.rpartition(".")[2])
def test_what_the_runtime_passes_before_it_passes_after(module, tmp_path):
    faults, checked = [], 0
    for case in cases_of(module):
        for name, *variant in variants(case):
            try:
                checked += check(case, *variant, tmp_path)
            except Exception as error:
                faults.append(f"{case.name}, {name}: {type(error).__name__}: {' '.join(str(error).split())[:300]}")
    assert not faults, "\n".join(faults)
    if not checked:
        pytest.skip("ONNX Runtime passes none of these cases")
