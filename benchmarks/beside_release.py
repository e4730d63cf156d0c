"""Times this checkout beside another, such as the last release, on the work of the benchmarks."""

import argparse
import compileall
import os
import re
import sys
import tempfile
from functools import partial
from pathlib import Path
from shutil import copyfile

import scaling
from patch_speed import INPUTS
from processes import measure, medians, print_table
from published_models import download

OURS = Path(__file__).resolve().parents[1]
ON_MODELS = {
    "rename": "patch a.onnx rename.onnxpatch -o out.onnx",
    "decode": "decode a.onnx -o out.txtpb",
    "encode": "encode a.txtpb -o out.onnx",
    "check": "check a.onnx",
}


def run(checkout, folder, line):
    os.chdir(folder)
    os.environ["PYTHONPATH"] = str(checkout)
    status = int(line.startswith("diff") or (line.startswith("check") and "kokoro" in folder.name))
    return measure(sys.executable, "-m", "onnxtext", *line.split(), status=status)


def work(scratch):
    for model, name in INPUTS.items():
        (folder := scratch / model).mkdir()
        copyfile(download(model), folder / "a.onnx")
        (folder / "rename.onnxpatch").write_text(f'rename {{ from: "{name}" to: "renamed" }}')
        run(OURS, folder, "decode a.onnx -o a.txtpb")
        yield from ((f"{model}, {what}", folder, line) for what, line in ON_MODELS.items())
    (scratch / "minilm/batch.onnxpatch").write_text("set_batch { to: 4 }")
    yield "minilm, set_batch", scratch / "minilm", scaling.COMMANDS["patch, set_batch"]
    folder = scaling.prepare(scratch / "chain", 10_000)
    yield from ((f"chain, {what}", folder, line) for what, line in scaling.COMMANDS.items())
    for kind in scaling.STEPS:
        for count in (1, 200):
            yield f"chain, {count} {kind}", folder, scaling.repeated(folder, kind, count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=lambda path: Path(path).resolve(), help="its folder")
    parser.add_argument("--only", default="", help="a regular expression for the rows")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    compileall.compile_dir(arguments.other / "onnxtext", quiet=1)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, folder, line in work(Path(scratch)):
            if re.search(arguments.only, name):
                runs = {it: partial(run, it, folder, line) for it in (arguments.other, OURS)}
                old, new = medians(runs, arguments.rounds).values()
                rows.append(
                    [name, old, new, *(f"{b / a:.2f}" for a, b in zip(old, new, strict=True))]
                )
    print_table(["Work", "Other", "This", "Time", "Memory"], rows)


if __name__ == "__main__":
    main()
