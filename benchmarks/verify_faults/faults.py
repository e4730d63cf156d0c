"""Seeding one fault. Each function gives the nodes at fault, or None if it found no place."""

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

COMMUTATIVE = {"Add", "Mul", "And", "Or", "Equal", "Max", "Min", "Sum"}
WORDS = {b"nearest": b"linear", b"linear": b"nearest", b"CRD": b"DCR", b"DCR": b"CRD"}
WORDS |= {b"none": b"tanh", b"tanh": b"none", b"constant": b"edge", b"forward": b"reverse"}
WORDS |= {b"half_pixel": b"asymmetric", b"asymmetric": b"half_pixel", b"floor": b"ceil"}
FLAG = "use_first_branch"


def swapped_inputs(graph, random):
    nodes = [n for n in graph.node if len({*n.input} - {""}) > 1 and n.op_type not in COMMUTATIVE]
    if nodes:
        node = random.choice(nodes)
        first, second = random.sample([at for at, name in enumerate(node.input) if name], 2)
        node.input[first], node.input[second] = node.input[second], node.input[first]
        return [node]
    return None


def changed_attribute(graph, random):
    numeric = (AttributeProto.INT, AttributeProto.FLOAT)
    places = [
        (node, item)
        for node in graph.node
        for item in node.attribute
        if node.op_type != "Constant" and (item.type in numeric or item.ints or item.s in WORDS)
    ]
    if not places:
        return None
    node, item = random.choice(places)
    if item.type == AttributeProto.FLOAT:
        item.f = item.f * random.choice([0.5, 2, 1000]) or 0.5
    elif item.type == AttributeProto.INT:
        item.i += random.choice([-1, 1])
    elif item.ints:
        first, second = (random.randrange(len(item.ints)) for _ in range(2))
        if item.ints[first] == item.ints[second]:
            item.ints[first] += 1
        else:
            item.ints[first], item.ints[second] = item.ints[second], item.ints[first]
    else:
        item.s = WORDS[item.s]
    return [node]


def wrong_constant(graph, random):
    def change(array):
        place = random.randrange(array.size)
        if array.dtype.kind == "f":
            with np.errstate(over="ignore"):
                array.flat[place] = array.flat[place] * random.choice([0.9, 2, -1]) or 0.5
        else:
            array.flat[place] = int(array.flat[place]) ^ 1

    return _change_constant(graph, random, range(1, 17), change)


def zeroed_part(graph, random):
    """From one row or column to half of them."""

    def change(array):
        axis = random.choice([axis for axis, size in enumerate(array.shape) if size > 1])
        size = array.shape[axis]
        length = max(1, size // random.choice([2, 4, 16, 64]))
        start = random.randrange(size - length + 1)
        np.moveaxis(array, axis, 0)[start : start + length] = 0

    return _change_constant(graph, random, range(17, 1 << 40), change)


def broken_branch(graph, random):
    """Any other fault, in one branch of a model from `with_branches`."""
    branch = random.choice(graph.node[0].attribute).g
    return random.choice(list(PLAIN_FAULTS.values()))(branch, random)


def _change_constant(graph, random, sizes, change):
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    names = [n for n, t in tensors.items() if t.data_type and int(np.prod(t.dims)) in sizes]
    if not names:
        return None
    tensor = tensors[name := random.choice(names)]
    array = numpy_helper.to_array(tensor).copy()
    change(array)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    return [node for node in graph.node if name in node.input]


def with_branches(model):
    """The model twice, in the branches of an If, as in a merged decoder."""
    graph, branches = model.graph, {}
    inputs = {entry.name for entry in graph.input}
    for role in ("then_branch", "else_branch"):
        body = onnx.GraphProto(
            name=role, node=graph.node, initializer=graph.initializer, output=graph.output
        )
        for entry in (*body.node, *body.initializer, *body.output):
            entry.name = f"{role}/{entry.name}" if entry.name else ""
        for names in (names for node in body.node for names in (node.input, node.output)):
            names[:] = [f"{role}/{n}" if n and n not in inputs else n for n in names]
        branches[role] = body
    choice = helper.make_node("If", [FLAG], [it.name for it in graph.output], "choice", **branches)
    flag = helper.make_tensor_value_info(FLAG, onnx.TensorProto.BOOL, [1])
    merged = helper.make_graph([choice], graph.name, [*graph.input, flag], graph.output)
    return helper.make_model(merged, opset_imports=model.opset_import, ir_version=model.ir_version)


PLAIN_FAULTS = {
    "swapped inputs": swapped_inputs,
    "changed attribute": changed_attribute,
    "wrong constant": wrong_constant,
    "zeroed part of a weight": zeroed_part,
}
FAULTS = PLAIN_FAULTS | {"broken branch": broken_branch}
