"""How time and memory grow with nodes, steps and gigabytes."""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from processes import ONNXTEXT, measure, medians, print_table

RENAME = 'rename { from: "x" to: "image" }'
COMMANDS = {
    "decode": "decode a.onnx -o out.txtpb",
    "encode": "encode a.txtpb -o out.onnx",
    "patch": "patch a.onnx rename.onnxpatch -o out.onnx",
    "patch, text": "patch a.txtpb rename.onnxpatch -o out.txtpb",
    "patch, set_batch": "patch a.onnx batch.onnxpatch -o out.onnx",
    "check": "check a.onnx",
    "diff": "diff a.onnx b.onnx",
    "diff --format patch": "diff a.onnx b.onnx --format patch",
    "merge": "merge a.onnx b.onnx c.onnx -o out.onnx",
    "show": "show a.onnx",
    "info": "info a.onnx",
    "fmt": "fmt --check a.txtpb",
}
STEPS = {
    "rename": 'rename {{ from: "t{0}" to: "u{0}" }}',
    "insert": 'insert {{ after: "t{0}" node {{ op_type: "Abs" input: "@in" output: "@out" }} }}',
    "set_node": 'set_node {{ match {{ name: "n{0}" }} op_type: "Abs" }}',
    "remove": 'remove {{ match {{ name: "n{1}" }} }}',
    "set_tensor": 'set_tensor {{ name: "c{1}" values: [1, 2, 3, 4] }}',
}


def save(path, nodes, tensors, size, output):
    entries = [[helper.make_tensor_value_info(name, 1, [1, size])] for name in ("x", output)]
    graph = helper.make_graph(nodes, "chain", *entries, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    path.write_bytes(model.SerializeToString())


def save_chain(path, count, changed=None):
    """Every tenth node adds a constant of its own."""
    nodes, tensors = [], []
    for index in range(count):
        inputs, operator = [f"t{index - 1}" if index else "x"], "Abs" if index == changed else "Neg"
        if index % 10 == 9:
            tensors.append(numpy_helper.from_array(np.float32([index] * 4), f"c{index}"))
            inputs, operator = [*inputs, f"c{index}"], "Add"
        nodes.append(helper.make_node(operator, inputs, [f"t{index}"], name=f"n{index}"))
    save(path, nodes, tensors, 4, f"t{count - 1}")


def run_in(folder, line):
    os.chdir(folder)
    return measure(ONNXTEXT, *line.split(), status=int(line.startswith("diff")))


def prepare(folder, count):
    folder.mkdir()
    for name, changed in (("a", None), ("b", 100), ("c", 200)):
        save_chain(folder / f"{name}.onnx", count, changed)
    (folder / "rename.onnxpatch").write_text(RENAME)
    (folder / "batch.onnxpatch").write_text("set_batch { to: 4 }")
    run_in(folder, "decode a.onnx -o a.txtpb")
    return folder


def nodes(scratch):
    folders = [prepare(scratch / str(count), count) for count in (10_000, 100_000)]
    rows = []
    for name, line in COMMANDS.items():
        runs = {folder: partial(run_in, folder, line) for folder in folders}
        small, large = medians(runs, rounds=3, warm_up=0).values()
        rows.append(
            [name, small, large, *(f"{b / a:.1f}x" for a, b in zip(small, large, strict=True))]
        )
    print_table(["Command", "10,000 nodes", "100,000 nodes", "Time", "Memory"], rows)


def repeated(folder, kind, count):
    """The command line for a patch that has one kind of step so many times."""
    lines = [STEPS[kind].format(index * 40, index * 40 + 9) for index in range(count)]
    (folder / f"{count}{kind}.onnxpatch").write_text("\n".join(lines))
    return f"patch a.onnx {count}{kind}.onnxpatch -o out.onnx"


def steps(scratch):
    folder = prepare(scratch / "steps", 10_000)
    rows = []
    for kind in STEPS:
        runs = {n: partial(run_in, folder, repeated(folder, kind, n)) for n in (1, 200)}
        one, many = medians(runs, rounds=3).values()
        rows.append([kind, one, many, f"{many.seconds / one.seconds:.1f}x"])
    print_table(["Step, on 10,000 nodes", "Once", "200 times", "Time"], rows)


def gigabytes(scratch):
    size, count = 1 << 24, 80
    nodes, tensors = [], []
    with open(scratch / "a.data", "wb") as data:
        for index in range(count):
            tensor = TensorProto(
                name=f"w{index}", dims=[size], data_type=1, data_location="EXTERNAL"
            )
            for key, value in (
                ("location", "a.data"),
                ("offset", data.tell()),
                ("length", 4 * size),
            ):
                tensor.external_data.add(key=key, value=str(value))
            data.write(np.full(size, index, np.float32))
            tensors.append(tensor)
            inputs = [f"t{index - 1}" if index else "x", tensor.name]
            nodes.append(helper.make_node("Add", inputs, [f"t{index}"]))
    save(scratch / "a.onnx", nodes, tensors, size, f"t{count - 1}")
    (scratch / "rename.onnxpatch").write_text(RENAME)
    (scratch / "other").mkdir()
    lines = [
        "patch a.onnx rename.onnxpatch -o b.onnx",
        "decode a.onnx -o a.txtpb",
        "check a.onnx",
        "patch a.onnx rename.onnxpatch -o other/b.onnx --external-data b.data",
        "diff a.onnx other/b.onnx",
    ]
    rows = [[f"`{line}`", run_in(scratch, line)] for line in lines]
    onnx.checker.check_model(scratch / "b.onnx")
    session = onnxruntime.InferenceSession(scratch / "other" / "b.onnx")
    assert (
        session.run(None, {"image": np.zeros((1, size), np.float32)})[0] == sum(range(count))
    ).all()
    print_table(["With 5 GiB of external data", "One run"], rows)


def main():
    parts = {part.__name__: part for part in (nodes, steps, gigabytes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for part in [parts[only]] if only else parts.values():
        with tempfile.TemporaryDirectory() as scratch:
            part(Path(scratch))
            os.chdir(Path(scratch).parent)


if __name__ == "__main__":
    main()
