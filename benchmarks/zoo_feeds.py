"""Seeded inputs for the models of the zoos, by position."""

import numpy as np
from model_copies import required_inputs
from onnx import helper

TOKENS, LENGTH, HEAD_SIZE = 50, 8, 16


def feeds_of(model, shapes=None):
    """Without `shapes`, a free batch is 1, a cache is empty, and any other free dim has 8."""
    random, feeds = np.random.default_rng(0), []
    for value in required_inputs(model.graph):
        tensor = value.type.tensor_type
        shape = shapes[value.name] if shapes else list(map(_size, tensor.shape.dim))
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if "mask" in value.name:
            data = np.ones(shape)
            data[..., -1] = "total" in str(tensor.shape)
        elif "position" in value.name:
            data = np.broadcast_to(np.arange(shape[-1]), shape)
        elif dtype.kind == "f":
            data = random.standard_normal(shape)
        else:
            data = random.integers(2 if "type" in value.name else TOKENS, size=shape)
        feeds.append(np.asarray(data).astype(dtype))
    return feeds


def _size(dim):
    if dim.HasField("dim_value"):
        return dim.dim_value
    if dim.dim_param == "kv_cache_dim":
        return HEAD_SIZE
    if "batch" in dim.dim_param:
        return 1
    return 0 if "past" in dim.dim_param and "+" not in dim.dim_param else LENGTH


def distance(old, new):
    """The largest difference in any output, as a share of that output's largest number."""
    worst = 0.0
    for expected, found in zip(old, new, strict=True):
        if expected.shape != found.shape or not np.isfinite(found[np.isfinite(expected)]).all():
            return np.inf
        expected, found = (it[np.isfinite(expected)].astype(float) for it in (expected, found))
        largest = np.abs(expected).max(initial=0) or 1
        worst = max(worst, np.abs(expected - found).max(initial=0) / largest)
    return worst
