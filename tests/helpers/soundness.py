"""Holds what the analysis proves against what onnxruntime computes, for every inner value."""

import numpy as np
import onnx
from guarded_runtime import RuntimeFailure
from model_copies import exposing_all, frozen, required_inputs, with_free_dims
from onnx import helper

from onnxtext.analysis.walk import Analysis
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.graph.model import Model
from onnxtext.ops.dims import substitute, symbols_in
from onnxtext.ops.types import Ratio


def proven_facts(model):
    """By name, for the main graph."""
    return Analysis(Model(Skeleton(model))).main.facts


def falsehoods(runtime, model, feeds):
    """A line for each proven fact that a run contradicts. None if the model does not run."""
    exposed = exposing_all(model)
    try:
        results = runtime.run(exposed.SerializeToString(), feeds)
    except RuntimeFailure:
        return None
    graph, facts, sizes = exposed.graph, proven_facts(model), {}
    actual = dict(zip((value.name for value in graph.output), results, strict=True))
    actual |= dict(zip((value.name for value in required_inputs(graph)), feeds, strict=True))
    pairs = [(name, fact, actual[name]) for name, fact in facts.items() if name in actual]
    found = ((name, fact, _fault(fact.type, fact.data, it, sizes)) for name, fact, it in pairs)
    return [
        f"{name} is {fault}, not {fact.type} {fact.data}" for name, fact, fault in found if fault
    ]


def _fault(proven, data, actual, sizes):
    if proven and proven.element and actual is not None:
        items = actual if proven.other == b"sequence_type" else [actual]
        return next(filter(None, (_fault(proven.element, None, it, sizes) for it in items)), "")
    if proven is None or not isinstance(actual, np.ndarray):
        return ""
    # onnxruntime hands over the types that numpy lacks as plain integers.
    is_plain = 0 < proven.elem < onnx.TensorProto.BFLOAT16
    if is_plain and helper.tensor_dtype_to_np_dtype(proven.elem) != actual.dtype:
        return str(actual.dtype)
    if proven.dims is not None and not _agree(proven.dims, actual.shape, sizes):
        return str(actual.shape)
    if data is not None and not _agree(data, actual.ravel().tolist(), sizes):
        return str(actual.tolist())
    return ""


def _agree(entries, numbers, sizes):
    """A symbol, or a size that only a run tells, gets its number where it is first met alone."""
    if len(entries) != len(numbers):
        return False
    for entry, number in zip(entries, numbers, strict=True):
        dim, divisor = entry if isinstance(entry, Ratio) else (entry, 1)
        found = substitute(dim, sizes)
        if isinstance(found, int | float):
            if found != number if divisor == 1 else not np.isclose(found / divisor, number):
                return False
        elif len(symbols := symbols_in(found)) == 1 and divisor == 1:
            is_alone = all(
                substitute(found, dict.fromkeys(symbols, n)) == n for n in (0, 1, 5, 1000)
            )
            sizes |= dict.fromkeys(symbols, int(number)) if is_alone else {}
    return True


def variants(model, feeds):
    """The model as it is, with constant inputs, and with free dims at two sizes; with feeds."""
    yield "as it is", model, feeds
    if not feeds or not all(isinstance(feed, np.ndarray) for feed in feeds):
        return
    yield "frozen", frozen(model, feeds), []
    yield "free", with_free_dims(model), feeds
    first, free = feeds[0], with_free_dims(frozen(model, feeds, keep=1))
    yield "free, with constants", free, [first]
    for axis in range(first.ndim if first.size else 0):
        longer = np.take(first, np.arange(first.shape[axis] + 3) % first.shape[axis], axis)
        yield f"free, with axis {axis} longer", free, [longer]
