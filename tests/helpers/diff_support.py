"""Edits that the tests of pairing and diff share, made with onnx alone."""

import random

import onnx
from onnx import helper

import onnxtext

HOSTILE_NAMES = [
    "a`b```c",
    "```",
    "a|b",
    'say "hi" it\'s \\',
    "<img src=x onerror=alert(1)>",
    "\x1b[31mred\x1b]0;title\x07",
    "line\n```\n# heading",
    '"]:::x --> y["',
    "**bold** _it_ [link](x) $$x$$ &amp; #35;",
    "direction LR",
    "%%{init: {}}%% fa:fa-car",
    "\u202eend\u2028 größe",
]


def copied(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            for inner in [attribute.g] * attribute.HasField("g") + list(attribute.graphs):
                yield from graphs(inner)


def scrambled(model, seed=0):
    """A copy in which every node and inner value has a random name."""
    model, generator = copied(model), random.Random(seed)
    names = {entry.name: entry.name for entry in (*model.graph.input, *model.graph.output)}
    names[""] = ""

    def rename(name):
        return names.setdefault(name, f"v{generator.getrandbits(48):x}")

    for graph in graphs(model.graph):
        for entry in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
            entry.name = rename(entry.name)
        for node in graph.node:
            node.name = f"n{generator.getrandbits(48):x}"
            node.input[:], node.output[:] = [*map(rename, node.input)], [*map(rename, node.output)]
    return model


def model_of(nodes, inputs=("x",), outputs=("y",), initializers=()):
    def declared(names):
        return [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in names]

    graph = helper.make_graph(nodes, "g", declared(inputs), declared(outputs), initializers)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def exported_chain(operators, named=True):
    """A chain whose nodes and values are numbered by position, as exporters do."""
    names = ["x", *map(str, range(1, len(operators))), "y"]
    return model_of(
        helper.make_node(operator, [names[at]], [names[at + 1]], f"{operator}_{at}" * named)
        for at, operator in enumerate(operators)
    )


def changes(old, new, *sections):
    found = onnxtext.diff(old, new).to_dict()["changes"]
    return [change for change in found if not sections or change["section"] in sections]


def entries(old, new):
    """The lines of the text report behind its summary."""
    return str(onnxtext.diff(old, new)).split("\n\n", 2)[2].splitlines()


def outline(old, new, *sections):
    return [(item["action"], item["kind"], item["name"]) for item in changes(old, new, *sections)]
