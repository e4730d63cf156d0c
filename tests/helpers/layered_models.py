"""A model of alike layers, faults to seed in it, and the rewrites that tools make of it."""

import numpy as np
import onnx
from diff_support import copied, scrambled
from onnx import TensorProto, helper, numpy_helper
from support import noise

WIDTH = 6


def layered(count, *, fused=False):
    """Each layer has a dense part, a scale, a computed Reshape and a normalisation."""
    nodes, tensors = [], []

    def node(op_type, inputs, name, **attributes):
        nodes.append(helper.make_node(op_type, inputs, [name], f"/{name}", **attributes))
        return name

    def constant(name, values):
        return node("Constant", [], name, value=numpy_helper.from_array(values))

    def weight(name, *shape):
        tensors.append(numpy_helper.from_array(noise(*shape, seed=len(tensors)), name))
        return name

    x = "x"
    for at in (f"layer.{index}." for index in range(count)):
        dense = node("MatMul", [x, weight(at + "w", WIDTH, WIDTH)], at + "dense")
        scaled = node("Mul", [dense, constant(at + "k", np.float32(0.25))], at + "scaled")
        shape = node("Shape", [x], at + "shape")
        shaped = node("Reshape", [scaled, shape], at + "shaped")
        active = node("LeakyRelu", [shaped], at + "active", alpha=0.5)
        rest = node("Sub", [active, x], at + "rest")
        gain, bias = weight(at + "gain", WIDTH), weight(at + "bias", WIDTH)
        if fused:
            x = node("LayerNormalization", [rest, gain, bias], at + "out")
        else:
            normal = node("MeanVarianceNormalization", [rest], at + "normal", axes=[1])
            x = node("Add", [node("Mul", [normal, gain], at + "gained"), bias], at + "out")
    node("Neg", [x], "y")
    ends = ([helper.make_tensor_value_info(it, TensorProto.FLOAT, [WIDTH, WIDTH])] for it in "xy")
    graph = helper.make_graph(nodes, "layers", *ends, tensors)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def with_initializers(model):
    """Small constants move out of their nodes, and equal ones are shared."""
    model, names, shared = copied(model), {}, {}
    for node in [node for node in model.graph.node if node.op_type == "Constant"]:
        tensor = node.attribute[0].t
        if (key := tensor.SerializeToString()) not in shared:
            shared[key] = f"val_{len(shared)}"
            model.graph.initializer.add().CopyFrom(tensor)
            model.graph.initializer[-1].name = shared[key]
        names[node.output[0]] = shared[key]
        model.graph.node.remove(node)
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    return model


def with_folded_shapes(model):
    model = copied(model)
    for node in [node for node in model.graph.node if node.op_type == "Shape"]:
        model.graph.initializer.append(numpy_helper.from_array(np.int64([WIDTH] * 2), *node.output))
        model.graph.node.remove(node)
    return model


def _with_matrices(model, convert):
    """`convert` gives the tensors that stand for a matrix, and the nodes that restore it."""
    model = copied(model)
    for old in [tensor for tensor in model.graph.initializer if len(tensor.dims) == 2]:
        arrays, op_type, attributes = convert(numpy_helper.to_array(old))
        names = [f"{old.name}_{part}" for part in range(len(arrays))]
        model.graph.initializer.extend(map(numpy_helper.from_array, arrays, names))
        model.graph.node.insert(0, helper.make_node(op_type, names, [old.name], **attributes))
        model.graph.initializer.remove(old)
    return model


def quantised(model):
    def convert(matrix):
        scale = np.float32(np.abs(matrix).max() / 127)
        return [np.round(matrix / scale).astype(np.int8), scale, np.int8(0)], "DequantizeLinear", {}

    return _with_matrices(model, convert)


def halved(model):
    return _with_matrices(model, lambda it: ([it.astype("f2")], "Cast", {"to": TensorProto.FLOAT}))


def transposed(model):
    return _with_matrices(model, lambda matrix: ([matrix.T], "Transpose", {"perm": [1, 0]}))


def retrained(model):
    model = copied(model)
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and tensor.dims:
            values = numpy_helper.to_array(tensor) * np.float32(1.01)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    return model


REWRITES = [with_initializers, with_folded_shapes, quantised, halved, transposed, retrained]
REWRITES += [scrambled]


def with_fault(model, rng):
    """One small edit, which may or may not change the numbers, or leave a model that runs."""
    model = copied(model)
    graphs = [model.graph, *model.functions]
    for graph in graphs:
        graphs += [item.g for it in graph.node for item in it.attribute if item.HasField("g")]
    nodes = [node for graph in graphs for node in graph.node]
    tensors = [it for graph in graphs for it in getattr(graph, "initializer", ())]
    tensors += [node.attribute[0].t for node in nodes if node.op_type == "Constant"]
    node = rng.choice([node for node in nodes if node.input])
    twin = rng.choice([other for other in nodes if other.op_type == node.op_type])
    slot, kind = rng.randrange(len(node.input)), rng.randrange(8)
    numbers = [item for item in node.attribute if item.type in (item.FLOAT, item.INT, item.INTS)]
    if kind == 0 and len(node.input) > 1:
        node.input[-1], node.input[-2] = node.input[-2], node.input[-1]
    elif kind == 1 and slot < len(twin.input):
        node.input[slot] = twin.input[slot]
    elif kind == 2 and slot < len(twin.input):
        node.input[slot], twin.input[slot] = twin.input[slot], node.input[slot]
    elif kind == 3 and numbers:
        _change_attribute(rng.choice(numbers), rng)
    elif kind == 4:
        node.op_type = rng.choice(["Add", "Sub", "Mul"] if node.input[1:] else ["Abs", "Neg"])
        node.ClearField("attribute")
    elif kind < 6 or not tensors:
        node.input[slot] = rng.choice(
            [name for it in nodes[: nodes.index(node) + 1] for name in it.input]
        )
    else:
        tensor = rng.choice(tensors)
        values = numpy_helper.to_array(tensor).copy()
        if values.size:
            values.flat[rng.randrange(values.size)] += np.array(rng.choice([1, 2]), values.dtype)
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    return model


def _change_attribute(item, rng):
    if item.type == onnx.AttributeProto.FLOAT:
        item.f *= rng.choice([0.5, 2])
    elif item.type == onnx.AttributeProto.INT:
        item.i += rng.choice([-1, 1])
    else:
        item.ints[:] = [rng.choice([0, 1]) for _ in item.ints[:1]] + item.ints[:0:-1]
