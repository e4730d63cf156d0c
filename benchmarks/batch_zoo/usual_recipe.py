"""The usual advice for changing a batch size, as the baseline.

It gets every benefit that a rule of thumb can give: weights listed as inputs are left alone,
Constant nodes count as targets, stale `value_info` is dropped, and no target gets two -1s.
"""

import onnx
from onnx import numpy_helper


def rebatch(source, destination, target):
    """Sets the first dim of inputs and outputs, and each Reshape target's leading 1."""
    model = onnx.load(source)
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for value in (*graph.input, *graph.output):
        dims = value.type.tensor_type.shape.dim
        if dims and value.name not in constants:
            setattr(dims[0], "dim_param" if isinstance(target, str) else "dim_value", target)
    del graph.value_info[:]

    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            constants[node.output[0]] = node.attribute[0].t
    for node in graph.node:
        if node.op_type == "Reshape" and node.input[1] in constants:
            _rewrite_target(node, constants[node.input[1]], target)
    onnx.save(model, destination)


def _rewrite_target(reshape, tensor, target):
    shape = numpy_helper.to_array(tensor).copy()
    if shape.size and shape[0] == 1:
        if isinstance(target, str):
            shape[0] = 0 if -1 in shape else -1
        else:
            shape[0] = target
        tensor.CopyFrom(numpy_helper.from_array(shape, tensor.name))
    if shape.size and shape[0] == 0:
        # A 0 copies the input's dim only while `allowzero` is off.
        for attribute in reshape.attribute:
            if attribute.name == "allowzero":
                attribute.i = 0
