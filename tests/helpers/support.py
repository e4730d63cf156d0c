"""What the tests share: building small models, running them, and calling the command line."""

import cProfile
import os
import pstats
import subprocess
import sys
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from unittest import SkipTest

import numpy as np
import onnx
import onnx.parser

import onnxtext

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "fixtures"
ONNX_VERSION = tuple(map(int, onnx.__version__.split(".")[:2]))


def build(graph, opset=17, ir_version=8, imports=""):
    """A model from a graph in ONNX's own compact syntax, which is independent of our parser."""
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}{imports}]>'
    try:
        return onnx.parser.parse_model(f"{header}\n{graph}")
    except onnx.parser.ParseError as error:
        if ONNX_VERSION >= (1, 22):
            raise
        raise SkipTest("the parser of this onnx can't read the sample") from error


def with_constants(model, **arrays):
    """The model, with these as further initializers."""
    tensors = (onnx.numpy_helper.from_array(np.asarray(it), name) for name, it in arrays.items())
    model.graph.initializer.extend(tensors)
    return model


def require_runtime():
    """Skips in a way that `except Exception` does not take for a refusal of the runtime."""
    if not find_spec("onnxruntime"):
        import pytest

        pytest.skip("needs onnxruntime")


def assert_close(actual, expected, rtol, atol=0):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, rtol, atol)


def session(model):
    require_runtime()
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run(model, **feeds):
    """The outputs of a proto, bytes or a path in onnxruntime."""
    # An old onnxruntime gives views of inputs that it does not keep alive.
    return deepcopy(session(model).run(None, feeds))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def dims(declaration):
    shape = declaration.type.tensor_type.shape
    return [getattr(dim, dim.WhichOneof("value") or "", None) for dim in shape.dim]


def patched(model, steps, **params):
    """The validated result of a patch, which must be the same whether made on binary or text."""
    binary = onnxtext.load(model)
    result = binary.patch(steps, params=params)
    data = result.to_bytes()
    through_text = onnxtext.loads(binary.text).patch(steps, params=params).text
    assert onnxtext.loads(through_text).to_bytes() == data
    return onnx.ModelProto.FromString(data)


def reports(model, steps):
    """What the command line says of a patch."""
    return "\n".join(onnxtext.load(model).patch(steps)._draft.reports)


def refusal(model, steps, **params):
    """The rendered diagnostics of a patch that must be refused."""
    try:
        onnxtext.load(model).patch(steps, params=params).to_bytes()
    except onnxtext.Error as error:
        return str(error)
    raise AssertionError("the patch was not refused")


def calls_made(action):
    """A measure of work that does not depend on the machine's load."""
    with cProfile.Profile() as profile:
        action()
    return pstats.Stats(profile).total_calls


def cli(*arguments, input=b"", cwd=None, env=None):
    """Run the command line as a process. Its `stdout` is bytes, and its `stderr` text."""
    command = [sys.executable, "-m", "onnxtext", *map(str, arguments)]
    result = subprocess.run(command, input=input, cwd=cwd, env=env, capture_output=True)
    result.stderr = result.stderr.decode(errors="replace").replace(os.linesep, "\n")
    assert "Traceback" not in result.stderr, result.stderr
    return result
