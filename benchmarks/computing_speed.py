"""Folding and float16, binary to binary, beside the tools that people use for them.

PEER_PYTHON names another interpreter for the peers.
"""

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from shutil import copyfile

import numpy as np
import onnx
import peer_computing
from onnx import TensorProto, helper
from processes import ONNXTEXT, measure, medians, print_table
from published_models import download

PEER = [os.environ.get("PEER_PYTHON", sys.executable), peer_computing.__file__]
HALVE = "set_precision { from: FLOAT to: FLOAT16 }"
FIX = 'set_dim { symbol: "batch_size" to: 1 } set_dim { symbol: "sequence_length" to: 128 }'
SHAPES = [f"{name}=1,128" for name in ("input_ids", "attention_mask", "token_type_ids")]


def compare(folder, name, steps, peers, *shapes, is_done):
    source = copyfile(download(name), folder / "source.onnx")
    outputs = {who: folder / f"{who}.onnx" for who in ("onnxtext", *peers)}
    commands = {"onnxtext": [ONNXTEXT, "patch", source, "-e", steps, "-o", outputs["onnxtext"]]}
    commands |= {peer: [*PEER, peer, source, outputs[peer], *shapes] for peer in peers}

    def afresh(who):
        outputs[who].unlink(missing_ok=True)
        return measure(*commands[who])

    ours, *others = medians({who: partial(afresh, who) for who in commands}, rounds=3).values()
    for who, output in outputs.items():
        assert is_done(source, output), who
    fastest = min(others)
    ratios = f"{fastest.seconds / ours.seconds:.1f}x", f"{ours.megabytes / fastest.megabytes:.0%}"
    return [name, ours, *others, *ratios]


def folding(folder):
    def has_no_shape(_, output):
        return all(node.op_type != "Shape" for node in onnx.load(output).graph.node)

    peers = peer_computing.FOLDERS
    row = compare(folder, "minilm", FIX + "fold { }", peers, *SHAPES, is_done=has_no_shape)
    print_table(["Fix dims and fold", "onnxtext", *peers, "Speed-up", "Memory"], [row])


def float16(folder):
    def is_halved(source, output):
        return output.stat().st_size < 0.51 * source.stat().st_size

    peers = peer_computing.CONVERTERS
    rows = [compare(folder, name, HALVE, peers, is_done=is_halved) for name in ("minilm", "kokoro")]
    print_table(["To float16", "onnxtext", *peers, "Speed-up", "Memory"], rows)


def gigabytes(folder):
    size, count = 4096, 80
    weights = np.random.default_rng(0).standard_normal((size, size), np.float32) / 64
    ends = [
        helper.make_tensor_value_info(f"t{at}", TensorProto.FLOAT, [1, size]) for at in (0, count)
    ]
    graph = helper.make_graph([], "chain", ends[:1], ends[1:])
    with open(folder / "a.data", "wb") as data:
        for at in range(count):
            tensor = graph.initializer.add(name=f"w{at}", dims=weights.shape, data_type=1)
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": "a.data", "offset": data.tell(), "length": weights.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            data.write(np.roll(weights, at, 0))
            graph.node.append(helper.make_node("MatMul", [f"t{at}", tensor.name], [f"t{at + 1}"]))
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    (folder / "a.onnx").write_bytes(model.SerializeToString())
    cost = measure(ONNXTEXT, "patch", folder / "a.onnx", "-e", HALVE, "-o", folder / "b.onnx")
    halves = np.memmap(folder / "b.onnx.data", np.float16, "r", shape=(count, size, size))
    for at in (0, count - 1):
        assert np.array_equal(halves[at], np.roll(weights, at, 0).astype(np.float16))
    print_table(["With 5 GiB of external data", "One run"], [["To float16", cost]])


def main():
    parts = {part.__name__: part for part in (folding, float16, gigabytes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for part in [parts[only]] if only else parts.values():
        with tempfile.TemporaryDirectory() as scratch:
            part(Path(scratch))


if __name__ == "__main__":
    main()
