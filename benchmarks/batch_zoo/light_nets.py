"""Gives the ONNX corpus's `light/` nets seeded random weights.

As published they fill each weight with one number, so every class gets the same score whatever
the input, and mixed-up samples would pass.
"""

import math
import tarfile
from pathlib import PurePosixPath

import numpy as np
import onnx
from judge import make_samples, open_session
from onnx import helper, numpy_helper


def read_light_nets(corpus):
    """Yields (name, model) from the corpus's folder or tar archive."""
    if corpus.is_dir():
        for path in sorted(corpus.glob("light/*.onnx")):
            yield path.stem, onnx.load(path)
        return
    with tarfile.open(corpus) as archive:
        for member in archive:
            path = PurePosixPath(member.name)
            if path.match("light/*.onnx"):
                yield path.stem, onnx.load_from_string(archive.extractfile(member).read())


def randomize(model):
    """Replaces, in place, each ConstantOfShape and float initializer by random weights."""
    graph = model.graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    shapes = {name: array.shape for name, array in stored.items() if array.dtype == np.float32}
    for node in list(graph.node):
        if node.op_type == "ConstantOfShape":
            shapes[node.output[0]] = tuple(stored[node.input[0]].tolist())
            graph.node.remove(node)

    uses = _uses(graph)
    random = np.random.default_rng(0)
    weights = {name: array for name, array in stored.items() if name in uses}
    weights |= {name: _draw(random, shapes[name], uses[name]) for name in shapes if name in uses}

    inputs = [value for value in graph.input if value.name not in stored]
    del graph.input[:], graph.initializer[:]
    graph.input.extend(inputs)
    for name, array in weights.items():
        graph.initializer.append(numpy_helper.from_array(array, name))
        # IR version 3 requires every initializer to be an input too.
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(helper.make_tensor_value_info(name, element_type, array.shape))
    _tame_logits(model)


def _uses(graph):
    """Maps each value to (operator, input position), looking through reshapes of weights."""
    uses = {}
    for node in reversed(graph.node):
        for position, name in enumerate(node.input):
            uses[name] = (node.op_type, position)
        if node.op_type in ("Unsqueeze", "Reshape") and node.output[0] in uses:
            uses[node.input[0]] = uses[node.output[0]]
    return uses


def _draw(random, shape, use):
    noise = random.standard_normal(shape, dtype=np.float32)
    if use in (("Conv", 1), ("Gemm", 1)):
        # He's scaling keeps the signal's size from layer to layer.
        fan_in = math.prod(shape[1:]) if use[0] == "Conv" else shape[-1]
        return noise * math.sqrt(2 / fan_in)
    if use[0] == "Mul" or use in (("BatchNormalization", 1), ("BatchNormalization", 4)):
        return np.exp(noise * 0.05)
    return noise * 0.01


def _tame_logits(model):
    """Scales the last layer so that Softmax neither saturates nor goes flat."""
    graph = model.graph
    last = next(node for node in reversed(graph.node) if node.op_type in ("Conv", "Gemm"))
    graph.output.append(helper.make_tensor_value_info(last.output[0], onnx.TensorProto.FLOAT, None))
    session = open_session(model.SerializeToString())
    graph.output.pop()
    spread = session.run([last.output[0]], make_samples(session)[0])[0].std()

    reshaped = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Reshape"}
    name = reshaped.get(last.input[1], last.input[1])
    weight = next(tensor for tensor in graph.initializer if tensor.name == name)
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) / spread, name))
