"""Judges a rebatched model in onnxruntime: each sample must get what it got before."""

import numpy as np
import onnx
from support import dims, session

import onnxtext

SIZE = 5


def rebatched(model, to, fields=""):
    target = f'"{to}"' if isinstance(to, str) else to
    document = onnxtext.load(model).patch(f"set_batch {{ to: {target} {fields} }}")
    return onnx.ModelProto.FromString(document.to_bytes())


def data_inputs(model):
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def draw(random, value, shape):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    if dtype.kind == "f":
        return random.standard_normal(shape).astype(dtype)
    return random.integers(0, 3, shape).astype(dtype)


def assert_per_sample(old, new, size=SIZE, open_dim=6, distinct=True):
    """Runs `new` on `size` samples, and `old` on each alone, repeated to fill its batch."""
    random = np.random.default_rng(0)
    together, alone, filled = {}, [{} for _ in range(size)], 1
    for before, after in zip(data_inputs(old), data_inputs(new), strict=True):
        pairs = list(zip(dims(before), dims(after), strict=True))
        axis = next((axis for axis, (a, b) in enumerate(pairs) if a != b), None)
        shape = [dim if isinstance(dim, int) and dim >= 0 else open_dim for dim, _ in pairs]
        if axis is None:
            parts = [draw(random, before, shape)] * size
            together[before.name] = parts[0]
        else:
            filled = max(pairs[axis][0], 1) if isinstance(pairs[axis][0], int) else 1
            shape[axis] = 1
            parts = [draw(random, before, shape) for _ in range(size)]
            together[before.name] = np.concatenate(parts, axis)
            parts = [np.repeat(part, filled, axis) for part in parts]
        for feeds, part in zip(alone, parts, strict=True):
            feeds[before.name] = part
    original = session(old)
    expected = zip(*(original.run(None, feeds) for feeds in alone), strict=True)
    results = session(new).run(None, together)
    for declared, wanted, actual in zip(new.graph.output, expected, results, strict=True):
        if distinct and size > 1:
            assert any(not np.array_equal(wanted[0], other) for other in wanted[1:])
        _assert_output(wanted, actual, filled)
        for dim, true in zip(dims(declared), actual.shape, strict=True):
            assert dim == true or not isinstance(dim, int) or dim < 0
    return results


def _assert_output(wanted, actual, filled):
    if actual.ndim > wanted[0].ndim:
        wanted = [part[None] for part in wanted]
    changed = [axis for axis in range(actual.ndim) if actual.shape[axis] != wanted[0].shape[axis]]
    whole = wanted[0]
    if changed:
        (axis,) = changed
        whole = np.concatenate([np.split(part, filled, axis)[0] for part in wanted], axis)
    else:
        assert all(np.array_equal(whole, part, equal_nan=True) for part in wanted)
    assert actual.shape == whole.shape
    np.testing.assert_allclose(actual, whole, rtol=1e-3, atol=1e-4)


def check(model, fields=""):
    """Takes a model to a static and a symbolic batch, judges both, and returns them."""
    static, symbolic = rebatched(model, SIZE, fields), rebatched(model, "N", fields)
    assert_per_sample(model, static)
    for size in (1, 3):
        assert_per_sample(model, symbolic, size)
    return static, symbolic


def constants(model):
    """The data of the main graph's initializers and Constant nodes, by name."""
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Constant":
            tensors[node.output[0]] = node.attribute[0].t
    return {name: onnx.numpy_helper.to_array(tensor).tolist() for name, tensor in tensors.items()}


def operators(model):
    return [node.op_type for node in model.graph.node]
