"""Fixes the dims of the free zoo and MiniLM, folds, and counts what is left, beside two peers.

OpenCV's DNN module then runs the convolutional nets. It fails if a result of fold is wrong.
"""

import argparse
import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
import published_models
from guarded_runtime import GuardedRuntime, RuntimeFailure
from model_copies import copy_of
from peer_computing import FOLDERS
from processes import print_table
from zoo_feeds import distance, feeds_of

import onnxtext

COLUMNS = "Models", "Same numbers", "Nodes", "Shape", "If", "Only constant inputs"
CONVOLUTIONAL = "lenet", "resnet", "squeeze_excite", "shufflenet", "unet", "super_resolution"
MOST_DISTANCE = 1e-4


def fixed(model, shapes, then=""):
    steps = [f"set_shape {{ name: {json.dumps(name)} dims: {it} }}" for name, it in shapes.items()]
    return onnx.ModelProto.FromString(onnxtext.load(model).patch("".join(steps) + then).to_bytes())


def folded(model, shapes):
    result = fixed(model, shapes, "fold { }")
    assert fixed(result, {}, "fold { }") == result, "folding again changes it"
    return result


def census(graph, constants=frozenset()):
    constants, count = constants | {tensor.name for tensor in graph.initializer}, Counter()
    for node in graph.node:
        bodies = [item.g for item in node.attribute if item.HasField("g")]
        count.update(["Nodes", node.op_type])
        if not bodies and constants.issuperset(filter(None, node.input)):
            constants |= set(node.output)
            count["Only constant inputs"] += 1
        for body in bodies:
            count += census(body, constants)
    return count


def in_opencv(model, feeds):
    import cv2

    net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
    net.setInput(feeds[0])
    return [net.forward()]


def models(zoo):
    for note in sorted(zoo.glob("*.json")):
        yield "zoo", note.stem, note.with_suffix(".onnx"), json.loads(note.read_text())["shapes"]
    shapes = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], [1, 128])  # noqa: RUF024
    yield "MiniLM", "minilm", published_models.download("minilm"), shapes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="the folder that batch_zoo/export_free.py filled")
    parser.add_argument("--alone", action="store_true", help="without the peers and OpenCV")
    arguments = parser.parse_args()
    tools = {"as exported": lambda model, _: model, "onnxtext": folded}
    tools |= {} if arguments.alone else FOLDERS
    counts, engine_rows = defaultdict(Counter), []
    with GuardedRuntime() as runtime:
        for group, name, path, shapes in models(arguments.zoo):
            model = onnx.load(path)
            feeds = feeds_of(model, shapes)
            try:
                expected = runtime.run(model.SerializeToString(), feeds)
            except RuntimeFailure as failure:
                print(f"{name} does not run as it is: {failure}", file=sys.stderr)
                continue
            for tool, fold in tools.items():
                counts[group, tool]["Models"] += 1
                try:
                    result = fold(copy_of(model), shapes)
                    found = distance(expected, runtime.run(result.SerializeToString(), feeds))
                except Exception as error:
                    print(f"{name}, {tool}: {str(error)[:600]}", file=sys.stderr)
                    continue
                count = census(result.graph) + Counter({"Same numbers": found <= MOST_DISTANCE})
                counts[group, tool] += count
                if tool != "as exported":
                    print(f"{name}, {tool}:", *map(count.__getitem__, COLUMNS[1:]), file=sys.stderr)
                if fold is folded and name.split("-")[0] in CONVOLUTIONAL and not arguments.alone:
                    engine_rows.append([name, distance(expected, in_opencv(result, feeds))])
    rows = [[*key, *(f"{count[it]:,}" for it in COLUMNS)] for key, count in counts.items()]
    print_table(["Set", "Tool", *COLUMNS], rows)
    print_table(["In OpenCV", "Distance"], [[name, f"{it:.1g}"] for name, it in engine_rows])
    ours = [count for (_, tool), count in counts.items() if tool == "onnxtext"]
    is_right = all(count["Models"] == count["Same numbers"] for count in ours)
    sys.exit(not is_right or any(found > MOST_DISTANCE for _, found in engine_rows))


if __name__ == "__main__":
    main()
