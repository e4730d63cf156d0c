"""The judge for set_size: a function of the sizes that builds the model, as an exporter would."""

import json

import numpy as np
import onnx
from support import assert_close, build, dims, noise, run

import onnxtext


def model_of(inputs, body, outputs="y", opset=17, functions="", **constants):
    """Each node is named as its first output. The outputs are declared without sizes."""
    imports = ', "local": 1' if functions else ""
    imports += ', "com.microsoft": 1' if "com.microsoft" in body else ""
    results = ", ".join(f"float[] {name}" for name in outputs.split())
    model = build(f"g ({inputs}) => ({results}) {{ {body} }} {functions}", opset, imports=imports)
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    for node in model.graph.node:
        node.name = node.output[0]
    for output, array in zip(model.graph.output, run(model, **feeds_of(model)), strict=True):
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, 1, array.shape))
    return model


def feeds_of(model):
    feeds = {}
    for seed, entry in enumerate(model.graph.input):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(entry.type.tensor_type.elem_type)
        sizes = [size if isinstance(size, int) else 2 for size in dims(entry)]
        feeds[entry.name] = noise(*sizes, seed=seed).astype(dtype)
    return feeds


def step_for(shape, answers=""):
    return f'set_size {{ name: "x" dims: {json.dumps(shape)} {answers} }}'


def assert_gives(model, wanted):
    feeds = feeds_of(wanted)
    for actual, expected in zip(run(model, **feeds), run(wanted, **feeds), strict=True):
        assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def assert_resizes(make, old, *others, answers="", to_symbols=True):
    """`make(*old)` must become `make(*sizes)` for each of the others, and for all at once."""
    document, models = onnxtext.load(make(*old)), [make(*sizes) for sizes in (old, *others)]
    shapes = [dims(model.graph.input[0]) for model in models]
    for shape, wanted in zip(shapes[1:], models[1:], strict=True):
        result = onnx.load_from_string(document.patch(step_for(shape, answers)).to_bytes())
        assert_gives(result, wanted)
        assert list(map(dims, result.graph.input)) == list(map(dims, wanted.graph.input))
        if "N" not in shape:
            assert list(map(dims, result.graph.output)) == list(map(dims, wanted.graph.output))
    axes = enumerate(zip(*shapes, strict=True))
    shape = [f"size{axis}" if len({*sizes}) > 1 else sizes[0] for axis, sizes in axes]
    if to_symbols:
        result = document.patch(step_for(shape, answers)).to_bytes()
        for wanted in models:
            assert_gives(result, wanted)
