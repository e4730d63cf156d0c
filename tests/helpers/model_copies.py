"""Copies of a model with other inputs or declarations."""

import onnx
from onnx import numpy_helper


def copy_of(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def required_inputs(graph):
    constants = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in constants]


def undeclared(model):
    """A copy that declares nothing but its inputs, and its outputs' element types."""
    copy = copy_of(model)
    del copy.graph.value_info[:]
    for output in copy.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    return copy


def exposing_all(model):
    copy = undeclared(model)
    present = {output.name for output in copy.graph.output}
    written = (name for node in copy.graph.node for name in node.output)
    copy.graph.output.extend(onnx.ValueInfoProto(name=n) for n in written if n and n not in present)
    return copy


def with_free_dims(model):
    """A copy with a symbol of its own on each axis of each input."""
    copy = undeclared(model)
    for slot, value in enumerate(required_inputs(copy.graph)):
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            dim.dim_param = f"d{slot}_{axis}"
    return copy


def frozen(model, feeds, keep=0):
    """A copy in which the inputs behind the first `keep` are constants."""
    copy = copy_of(model)
    copy.ir_version = max(copy.ir_version, 4)
    for value, data in list(zip(required_inputs(copy.graph), feeds, strict=True))[keep:]:
        copy.graph.initializer.append(numpy_helper.from_array(data, value.name))
        copy.graph.input.remove(value)
    return copy
