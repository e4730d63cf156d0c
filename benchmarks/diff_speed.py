"""How fast `onnxtext diff` is: against loading both models, and as graphs grow.

Run: python benchmarks/diff_speed.py [ROUNDS]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import onnx
from onnx import helper, numpy_helper
from processes import ONNXTEXT, measure, medians, print_table
from published_models import download

LOAD_BOTH = "import onnx, sys; models = [onnx.load(path) for path in sys.argv[1:]]"
SIZES = (10_000, 100_000)


def change_an_operator(graph):
    next(node for node in graph.node if node.op_type == "Sin").op_type = "Cos"


def rename_everything(graph):
    change_an_operator(graph)
    names = {entry.name: entry.name for entry in (*graph.input, *graph.output)} | {"": ""}

    def renamed(name):
        return names.setdefault(name, str(len(names)))

    for entry in (*graph.initializer, *graph.value_info):
        entry.name = renamed(entry.name)
    for node in graph.node:
        node.ClearField("name")
        node.input[:], node.output[:] = [*map(renamed, node.input)], [*map(renamed, node.output)]


def retrain(graph):
    for tensor in graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.CopyFrom(
                numpy_helper.from_array(numpy_helper.to_array(tensor) * 0.99, tensor.name)
            )


def chain(size, inserted):
    """Unnamed Relu nodes with numbered values. A node in the middle renumbers those behind it."""
    operators = ["Relu"] * size
    operators[size // 2 : size // 2] = ["Tanh"] * inserted
    names = ["x", *map(str, range(1, len(operators))), "y"]
    return [helper.make_node(op, [names[at]], [names[at + 1]]) for at, op in enumerate(operators)]


def fan(size, inserted):
    """Unnamed Relu nodes that all read the input, and of which no name survives."""
    nodes = [helper.make_node("Relu", ["x"], [f"{inserted}_{at}"]) for at in range(size + inserted)]
    return [*nodes, helper.make_node("Sum", [node.output[0] for node in nodes], ["y"])]


def save_graph(nodes, path):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    onnx.save(helper.make_model(helper.make_graph(nodes, "graph", [x], [y])), path)
    return path


def diff(old, new):
    return partial(measure, ONNXTEXT, "diff", old, new, status=1)


def kokoro_rows(folder, rounds):
    old, new = download("kokoro"), folder / "variant.onnx"
    for label, edit in (
        ("one operator changed", change_an_operator),
        ("that, and everything renamed", rename_everything),
        ("every weight changed", retrain),
    ):
        model = onnx.load(old)
        edit(model.graph)
        onnx.save(model, new)
        load = partial(measure, sys.executable, "-c", LOAD_BOTH, old, new)
        ours, theirs = medians({"diff": diff(old, new), "load": load}, rounds).values()
        yield label, ours, theirs, f"{ours.seconds / theirs.seconds:.2f}"


def growth_rows(folder, rounds):
    for shape in (chain, fan):
        contenders = {
            size: diff(*(save_graph(shape(size, n), folder / f"{size}-{n}.onnx") for n in (0, 1)))
            for size in SIZES
        }
        small, large = medians(contenders, rounds).values()
        yield shape.__name__, small, large, f"{large.seconds / small.seconds:.1f}"


def main(rounds=5):
    with tempfile.TemporaryDirectory() as folder:
        header = ["Kokoro-82M against a copy with", "onnxtext diff", "onnx.load of both", "Ratio"]
        print_table(header, kokoro_rows(Path(folder), rounds))
        header = ["Identical, unnamed nodes", *(f"{size:,}" for size in SIZES), "Ratio"]
        print_table(header, growth_rows(Path(folder), rounds))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
