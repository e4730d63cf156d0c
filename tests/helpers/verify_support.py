"""Small models with weights, for the tests of verify."""

import numpy as np
from onnx.numpy_helper import from_array
from support import build

import onnxtext


def model(graph, opset=17, **constants):
    """Each node is named for its operator and first output, as in `Relu_y`."""
    domains = {"com.microsoft": 1, "ai.onnx.ml": 3, "local": 1}
    imports = "".join(f', "{name}": {n}' for name, n in domains.items() if f"{name}." in graph)
    built = build(graph, opset, imports=imports)
    built.graph.initializer.extend(from_array(np.asarray(v), k) for k, v in constants.items())
    graphs = [built.graph]
    for node in (node for each in graphs for node in each.node):
        node.name = f"{node.op_type}_{node.output[0]}"
        graphs += [item.g for item in node.attribute if item.HasField("g")]
    return built


def zeroed(array, index):
    copy = array.copy()
    copy[index] = 0
    return copy


def verdict(old, new, **options):
    return onnxtext.verify(old, new, **options).verdict


def verify_patch(source, steps, **options):
    document = onnxtext.load(source)
    return onnxtext.verify(document, document.patch(steps), **options)


def shapes_fed(report):
    """The shapes that each input had, by its name."""
    return {entry["name"]: entry["shapes"] for entry in report.to_dict()["inputs"]}
