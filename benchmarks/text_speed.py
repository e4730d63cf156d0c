"""Decoding and then encoding, beside a native protoc: the one on PATH, or that PROTOC names."""

import filecmp
import os
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from processes import ONNXTEXT, Cost, measure, medians, print_table
from published_models import download

ROOT = Path(__file__).parent.parent
PROTOC = shutil.which(os.environ.get("PROTOC", "protoc"))


def through_text(decode, encode, source, folder):
    """The commands are given the source, the text and the result as $1, $2 and $3."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    files = [source, folder / "model.txtpb", folder / "model.onnx"]
    costs = [measure("sh", "-c", f"exec {command}", "sh", *files) for command in (decode, encode)]
    assert filecmp.cmp(source, files[2], shallow=False)
    return Cost(sum(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))


def compare(name, folder):
    source = shutil.copyfile(download(name), folder / "source.onnx")
    protoc, encode = f'"{PROTOC}" -I"{ROOT}" onnx.proto', f'"{ONNXTEXT}" encode "$2" -o "$3"'
    ways = {
        "protoc": (
            f'{protoc} --decode=onnx.ModelProto <"$1" >"$2"',
            f'{protoc} --encode=onnx.ModelProto <"$2" >"$3"',
        ),
        "store": (f'"{ONNXTEXT}" decode "$1" -o "$2"', encode),
        "inline": (f'"{ONNXTEXT}" decode "$1" -o "$2" --style protoc', encode + " --no-check"),
    }
    runs = {way: partial(through_text, *pair, source, folder / way) for way, pair in ways.items()}
    peer, store, inline = medians(runs).values()
    texts = [folder / way / "model.txtpb" for way in ("protoc", "inline")]
    assert filecmp.cmp(*texts, shallow=False)
    ratios = [f"{peer.seconds / cost.seconds:.1f}x" for cost in (store, inline)]
    return [name, peer, store, ratios[0], inline, ratios[1]]


def main():
    if not PROTOC:
        print("Skipped the comparison with protoc: there is none on PATH, and PROTOC is not set.\n")
        return
    version = subprocess.check_output([PROTOC, "--version"], text=True).strip()
    with tempfile.TemporaryDirectory() as scratch:
        rows = [compare(name, Path(scratch)) for name in ("minilm", "piper", "kokoro")]
    print_table(
        ["Model", version, "With the store", "Speed-up", "--style protoc", "Speed-up"], rows
    )


if __name__ == "__main__":
    main()
