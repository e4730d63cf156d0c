"""Has a released checkout decode, patch and record models, and this one open what it stored."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import onnx
from published_models import MODELS, download

import onnxtext
from onnxtext.cli import program


def edits_of(model):
    first = onnx.load(model).graph.input[0].name
    identity = 'node { op_type: "Identity" input: "@in" output: "@out" }'
    return {
        "rename": f'rename {{ from: "{first}" to: "renamed" }}',
        "insert": f'insert {{ after: "{first}" {identity} }}',
        "set_batch": "set_batch { to: 3 }",
        "set_opset": "set_opset { to: 21 }",
        "infer_shapes": "infer_shapes { all: true }",
    }


def store(model, folder):
    """Runs in the released checkout. An edit that it refuses leaves no files."""
    document = onnxtext.load(model)
    program(["decode", str(model), "-o", str(folder / "model.txtpb")], standalone_mode=False)
    for name, steps in edits_of(model).items():
        edited, recording = folder / f"{name}.onnx", folder / f"{name}.onnxpatch"
        try:
            document.patch(steps).save(edited)
        except onnxtext.Error:
            continue
        line = ["diff", str(model), str(edited), "--format", "patch", "-o", str(recording)]
        program(line, standalone_mode=False)


def computation(data):
    """All but the declared shapes, which may come out more exact."""
    model = onnx.ModelProto.FromString(data)
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return model.SerializeToString()


def outcome(make, expected):
    try:
        found = make().to_bytes()
    except onnxtext.Error as error:
        return "refused", str(error).splitlines()[0]
    if found == expected:
        return "same bytes", ""
    return "other declarations" if computation(found) == computation(expected) else "different", ""


def reopen(model, folder):
    yield "text", *outcome(lambda: onnxtext.load(folder / "model.txtpb"), model.read_bytes())
    document = onnxtext.load(model)
    for name, steps in edits_of(model).items():
        if (edited := folder / f"{name}.onnx").exists():
            recording, expected = edited.with_suffix(".onnxpatch"), edited.read_bytes()
            yield "recording", *outcome(lambda it=recording: document.patch(it), expected)
            yield name, *outcome(lambda it=steps: document.patch(it), expected)


def main():
    from processes import print_table

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=lambda path: Path(path).resolve(), help="its folder")
    parser.add_argument("zoo", type=Path, help="a folder with further models")
    arguments = parser.parse_args()
    paths = [arguments.release, Path(__file__).parent.resolve(), *sys.path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    script = (
        "import sys, pathlib, stored_by_release as it; it.store(*map(pathlib.Path, sys.argv[1:]))"
    )
    counts = defaultdict(Counter)
    for model in [*map(download, MODELS), *sorted(arguments.zoo.resolve().glob("*.onnx"))]:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-c", script, model, folder]
            subprocess.run(command, env=environment, cwd=folder, check=True, capture_output=True)
            for kind, result, reason in reopen(model, Path(folder)):
                counts[kind][result] += 1
                if result in ("refused", "different"):
                    print(f"{model}, {kind}: {result} {reason}", file=sys.stderr)
    results = ["same bytes", "other declarations", "different", "refused"]
    rows = [[kind, *(count[result] for result in results)] for kind, count in counts.items()]
    print_table(["Stored or written for the release", *results], rows)
    sys.exit(any(count["refused"] or count["different"] for count in counts.values()))


if __name__ == "__main__":
    main()
