"""set_size beside a rename, on the models that batch_zoo/fold_published.py writes."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from processes import ONNXTEXT, measure, medians, print_table

POSITIONS = "/embeddings/position_embeddings/Gather_output_0"
CASES = {
    "minilm-basic": ("input_ids", f'dims: [1, 48] crop: "{POSITIONS}"'),
    "yolov8-basic": ("images", "dims: [1, 3, 480, 640]"),
}


def compare(source, name, fields, output):
    steps = [f'rename {{ from: "{name}" to: "x" }}', f'set_size {{ name: "{name}" {fields} }}']
    patch = partial(measure, ONNXTEXT, "patch", source, "-o", output, "-e")
    rename, resize = medians({step: partial(patch, step) for step in steps}).values()
    return [source.stem, rename, resize, f"{resize.seconds / rename.seconds:.1f}x"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "out.onnx")
        rows = [compare(folder / f"{name}.onnx", *case, output) for name, case in CASES.items()]
    print_table(["Model", "rename", "set_size", "Ratio"], rows)


if __name__ == "__main__":
    main()
