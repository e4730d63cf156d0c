"""A validated rename of an input, binary to binary, beside the scripts that people write."""

import sys
import tempfile
from functools import partial
from pathlib import Path
from shutil import copyfile

import onnx
import peer_rename
from processes import ONNXTEXT, measure, medians, print_table
from published_models import download

INPUTS = {"minilm": "input_ids", "piper": "input", "kokoro": "input_ids"}


def essentials(path):
    graph = onnx.load(path).graph
    reads = sorted(name for node in graph.node for name in node.input)
    return [entry.name for entry in graph.input], reads


def compare(name, folder):
    source, old = copyfile(download(name), folder / "source.onnx"), INPUTS[name]
    outputs = {who: folder / f"{who}.onnx" for who in ("onnxtext", "cp", *peer_rename.PEERS)}
    steps = f'rename {{ from: "{old}" to: "renamed" }}'
    commands = {
        "onnxtext": [ONNXTEXT, "patch", source, "-e", steps, "-o", outputs["onnxtext"]],
        "cp": ["cp", source, outputs["cp"]],
    }
    for peer in peer_rename.PEERS:
        script = [sys.executable, peer_rename.__file__]
        commands[peer] = [*script, peer, source, outputs[peer], old, "renamed"]

    def afresh(who):
        outputs[who].unlink(missing_ok=True)
        return measure(*commands[who])

    costs = medians({who: partial(afresh, who) for who in commands})
    assert outputs["onnxtext"].read_bytes() == outputs["onnx"].read_bytes()
    for peer in peer_rename.PEERS:
        assert essentials(outputs[peer]) == essentials(outputs["onnxtext"]), peer
    ours = costs["onnxtext"]
    peers = [costs[peer] for peer in peer_rename.PEERS]
    fastest = min(peers)
    ratios = [
        f"{fastest.seconds / ours.seconds:.1f}x",
        f"{ours.megabytes / fastest.megabytes:.0%}",
        f"{ours.seconds / costs['cp'].seconds:.1f}x",
    ]
    return [name, ours, *peers, *ratios]


def compare_set_batch(folder):
    source = copyfile(download("minilm"), folder / "source.onnx")
    steps = {"rename": 'rename { from: "input_ids" to: "ids" }', "batch": "set_batch { to: 4 }"}
    patch = partial(measure, ONNXTEXT, "patch", source, "-o", folder / "out.onnx", "-e")
    rename, batch = medians({name: partial(patch, step) for name, step in steps.items()}).values()
    assert (
        onnx.load(folder / "out.onnx").graph.output[0].type.tensor_type.shape.dim[0].dim_value == 4
    )
    return ["minilm", rename, batch, f"{batch.seconds / rename.seconds:.2f}x"]


def main():
    with tempfile.TemporaryDirectory() as scratch:
        header = ["Model", "onnxtext", *peer_rename.PEERS, "Speed-up", "Memory", "Time over cp"]
        print_table(header, [compare(name, Path(scratch)) for name in INPUTS])
        print_table(["Model", "rename", "set_batch", "Ratio"], [compare_set_batch(Path(scratch))])
    modules = ("onnx", "onnx_graphsurgeon", "onnx_ir")
    imports = {name: partial(measure, sys.executable, "-c", f"import {name}") for name in modules}
    print_table(["Import alone", "Cost"], medians(imports).items())


if __name__ == "__main__":
    main()
