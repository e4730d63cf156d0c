"""Copies of a model that compute the same, with declarations as exporters and people leave them."""

import random

import onnx
from model_copies import copy_of, with_free_dims


def _declarations(model):
    return [*model.graph.input, *model.graph.output, *model.graph.value_info]


def _inferred(model):
    try:
        return onnx.shape_inference.infer_shapes(model)
    except onnx.shape_inference.InferenceError:
        return copy_of(model)


def stale_value_info(model):
    """As if the inputs had had other sizes, and with a few ranks wrong."""
    copy, choices = _inferred(model), random.Random(0)
    for value in copy.graph.value_info:
        dims = value.type.tensor_type.shape.dim
        for dim in dims:
            if choices.random() < 0.4:
                dim.dim_value = choices.choice([1, 1, 2, 7])
        if dims and choices.random() < 0.1:
            del dims[-1]
    return copy


def reused_symbols(model):
    """Each output calls all its axes but the first by one of the inputs' symbols."""
    copy = copy_of(model)
    dims = (dim for value in copy.graph.input for dim in value.type.tensor_type.shape.dim)
    symbol = next((dim.dim_param for dim in dims if dim.dim_param), "N")
    for value in copy.graph.output:
        for dim in value.type.tensor_type.shape.dim[1:]:
            dim.dim_param = symbol
    return copy


def _unnamed(model, field, spelling):
    copy = _inferred(model)
    for value in _declarations(copy):
        for dim in value.type.tensor_type.shape.dim:
            if not dim.HasField("dim_value"):
                setattr(dim, field, spelling)
    return copy


DIRT = {
    "stale": stale_value_info,
    "reused": reused_symbols,
    "question-marks": lambda model: _unnamed(model, "dim_param", "?"),
    "minus-one": lambda model: _unnamed(model, "dim_value", -1),
}


def freed_and_dirty(dirt, model):
    """The corpus has fixed sizes, which would leave most kinds of dirt nothing to work on."""
    return DIRT[dirt](_inferred(with_free_dims(model)))
