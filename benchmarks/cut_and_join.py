"""The peak memory of cutting Kokoro-82M (326 MB) in two and joining the halves again.

Usage: python benchmarks/cut_and_join.py
"""

import json
import tempfile
from pathlib import Path

from processes import ONNXTEXT, measure, print_table
from published_models import download

CUT = '"/encoder/bert_encoder/Add_output_0"'


def cut_and_join(model, folder):
    """The cost of each command. The last writes `joined.onnx`."""
    front, back, joined = (folder / f"{name}.onnx" for name in ("front", "back", "joined"))
    shared = " ".join(f"connect {{ from: {name} to: {name} }}" for name in (CUT, '"input_ids"'))
    commands = {
        "extract the front": (model, f"extract {{ outputs: {CUT} }}", front),
        "extract the back": (
            model,
            f'extract {{ inputs: [{CUT}, "input_ids", "style", "speed"] }}',
            back,
        ),
        "append": (front, f"append {{ model: {json.dumps(str(back))} {shared} }}", joined),
    }
    return {
        name: measure(ONNXTEXT, "patch", source, "-e", steps, "-o", target)
        for name, (source, steps, target) in commands.items()
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print_table(["command", "cost"], cut_and_join(download("kokoro"), Path(scratch)).items())
