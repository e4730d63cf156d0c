"""Applies the steps that keep a model's meaning, and judges each result in onnxruntime."""

import json
import traceback
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx
from guarded_runtime import GuardedRuntime, RuntimeFailure
from model_copies import copy_of, required_inputs, undeclared
from onnx import helper, numpy_helper

import onnxtext

SAME, REFUSED, NO_KERNEL, WRONG, CRASHED = OUTCOMES = (
    "same numbers",
    "refused",
    "no kernel",
    "wrong",
    "traceback",
)
NEWEST_OPSET = 28
OPSET_ROUTES = [(NEWEST_OPSET,), (18,), (13,), (11,), (9,), (11, 21), (7, 21)]


class Result(NamedTuple):
    step: str
    model: str
    outcome: str
    reason: str = ""


def opset_patches():
    return {
        "set_opset " + ", then ".join(map(str, route)): "".join(
            f"set_opset {{ to: {opset} }}" for opset in route
        )
        for route in OPSET_ROUTES
    }


def patches_for(graph):
    written = [name for node in graph.node for name in node.output if name]
    results = {output.name for output in graph.output}
    inner = [name for name in written if name not in results]
    inner = inner or [value.name for value in graph.input[:1]] or written
    middle = json.dumps(inner[len(inner) // 2])
    identity = 'node { op_type: "Identity" name: "swept" input: "@in" output: "@out" }'
    kinds = "DOC_STRINGS, NODE_METADATA, VALUE_INFO"
    return {
        "rename": 'rename { regex: "^(.+)$" to: "swept/\\\\1" }',
        "sort (nodes reversed)": "sort { }",
        "prune": "prune { }",
        "strip": f"strip {{ what: [{kinds}, INITIALIZER_INPUTS] }}",
        "infer_shapes": "infer_shapes { all: true }",
        "add_output": f"add_output {{ name: {middle} }}",
        "insert, then remove": f"insert {{ after: {middle} {identity} }}"
        'remove { match { name: "swept" } }',
        **opset_patches(),
    }


def official_feeds():
    """The inputs of ONNX's own node tests, since many operators can't run on random ones."""
    from onnx.backend.test.case.node import collect_testcases

    def plain(value):
        if isinstance(value, onnx.TensorProto):
            return numpy_helper.to_array(value)
        return np.array(value) if isinstance(value, np.generic) else value

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    return {case.name: [plain(value) for value in case.data_sets[0][0]] for case in cases}


def random_feeds(graph):
    random = np.random.default_rng(0)

    def draw(declared):
        if declared.HasField("sequence_type"):
            return [draw(declared.sequence_type.elem_type) for _ in range(2)]
        if not declared.HasField("tensor_type"):
            return None
        tensor = declared.tensor_type
        shape = [dim.dim_value if dim.HasField("dim_value") else 2 for dim in tensor.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        data = (
            random.standard_normal(shape) if dtype.kind == "f" else random.integers(2, size=shape)
        )
        return np.asarray(data).astype(str if dtype.kind == "O" else dtype).astype(dtype)

    return [draw(value.type) for value in required_inputs(graph)]


def with_constants(model, feeds):
    """A copy whose inputs behind the first are constants, as exporters give axes and bounds."""
    inputs = required_inputs(model.graph)
    if len(inputs) < 2 or model.ir_version < 4 or any(type(f) is not np.ndarray for f in feeds):
        return None
    copy = copy_of(model)
    for value, data in zip(inputs[1:], feeds[1:], strict=True):
        copy.graph.initializer.append(numpy_helper.from_array(data, value.name))
        copy.graph.input.remove(value)
    return copy


def reversed_nodes(model):
    copy = copy_of(model)
    copy.graph.node.reverse()
    return copy


def are_same(old, new, exact, share=0):
    """`share` is the part of the largest number by which any number may be off."""
    if isinstance(old, list):
        return len(old) == len(new) and all(
            map(partial(are_same, exact=exact, share=share), old, new)
        )
    if not (isinstance(old, np.ndarray) and isinstance(new, np.ndarray)):
        return type(old) is type(new) and old == new
    if (old.shape, old.dtype) != (new.shape, new.dtype):
        return False
    if old.dtype.kind != "f":
        return np.array_equal(old, new)
    if exact:
        return np.array_equal(old, new, equal_nan=True)
    # Another kernel may round at other places, and mask with the lowest number in place of -inf.
    limits = np.finfo(old.dtype)
    old, new = (np.maximum(array, limits.min) for array in (old, new))
    tolerance = max(1e-5, 4 * limits.eps)
    slack = share * np.abs(old[np.abs(old) < limits.max], dtype=float).max(initial=0)
    return np.allclose(old, new, rtol=tolerance, atol=tolerance + slack, equal_nan=True)


def judge(runtime, model, patch, feeds, expected, is_dirty=False):
    try:
        data = onnxtext.load(model).patch(patch).to_bytes()
    except onnxtext.Error as error:
        first = next(found for found in error.diagnostics if found.severity == "error")
        return REFUSED, f"{first.code}: {first.message}"
    except Exception:
        return CRASHED, traceback.format_exc()
    if data == model.SerializeToString():
        return SAME, ""
    if is_dirty:
        # onnxruntime trusts false declarations, and an edit is not asked to clean them.
        data = undeclared(onnx.ModelProto.FromString(data)).SerializeToString()
    try:
        found = runtime.run(data, feeds)
    except RuntimeFailure as failure:
        return NO_KERNEL if "NOT_IMPLEMENTED" in str(failure) else WRONG, str(failure)
    is_exact = not patch.startswith(("set_opset", "fold"))
    is_same = are_same(expected, found[: len(expected)], is_exact)
    return (SAME, "") if is_same else (WRONG, "the numbers differ")


def first_run(runtime, model, *candidates):
    """The first feeds on which a model runs, with its outputs."""
    for feeds in candidates:
        try:
            return feeds, runtime.run(model.SerializeToString(), feeds)
        except RuntimeFailure:
            continue
    return None


def sweep(paths, known_feeds, dirty=None):
    """`dirty` makes the copy of a model that is patched."""

    def prepare(clean, *candidates):
        model = dirty(clean) if dirty else clean
        return model, first_run(runtime, undeclared(model) if dirty else model, *candidates)

    with GuardedRuntime() as runtime:
        judged = partial(judge, runtime, is_dirty=bool(dirty))
        for path in paths:
            name = path.parent.name if path.stem == "model" else path.stem
            clean = onnx.load(path)
            candidates = [known_feeds[name]] if name in known_feeds else []
            model, ran = prepare(clean, *candidates, random_feeds(clean.graph))
            if not ran:
                continue
            for step, patch in patches_for(model.graph).items():
                source = reversed_nodes(model) if step.startswith("sort") else model
                yield Result(step, name, *judged(source, patch, *ran))
            if fixed := with_constants(clean, ran[0]):
                model, ran = prepare(fixed, ran[0][:1])
                for step, patch in opset_patches().items() if ran else ():
                    yield Result(f"{step} (constants)", name, *judged(model, patch, *ran))
