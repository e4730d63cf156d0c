"""A validated rename from Python, beside onnx, in a process that has imported both."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from shutil import copyfile

from patch_speed import INPUTS
from peer_rename import with_onnx
from processes import Cost, medians, print_table
from published_models import download

import onnxtext

SMALL = Path(__file__).parent.parent / "fixtures" / "classifier.onnx"


def with_onnxtext(source, target, old, new):
    onnxtext.load(source).patch(f'rename {{ from: "{old}" to: "{new}" }}').save(target)


WAYS = {"onnxtext": with_onnxtext, "onnx": with_onnx}


def time_once(who, source, target, old):
    """Another model completes the imports, so that no cache knows the one that is timed."""
    for way in WAYS.values():
        way(SMALL, target, "input.1", "renamed")
    Path(target).unlink()
    start = time.perf_counter()
    WAYS[who](source, target, old, "renamed")
    print(time.perf_counter() - start)


def compare(name, folder):
    source = copyfile(download(name), folder / "source.onnx")

    def afresh(who):
        command = [sys.executable, __file__, who, source, folder / f"{who}.onnx", INPUTS[name]]
        return Cost(float(subprocess.check_output(command)), 0)

    ours, peer = medians({who: partial(afresh, who) for who in WAYS}).values()
    assert (folder / "onnxtext.onnx").read_bytes() == (folder / "onnx.onnx").read_bytes()
    times = [f"{cost.seconds:.2f} s" for cost in (ours, peer)]
    return [name, *times, f"{peer.seconds / ours.seconds:.1f}x"]


def main():
    with tempfile.TemporaryDirectory() as scratch:
        print_table(["Model", *WAYS, "Speed-up"], [compare(name, Path(scratch)) for name in INPUTS])


if __name__ == "__main__":
    time_once(*sys.argv[1:]) if sys.argv[1:] else main()
