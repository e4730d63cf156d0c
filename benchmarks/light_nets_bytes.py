"""Converts the corpus's nine `light/` nets to opset 13 and makes them take OpenCV's bytes.

Usage: python benchmarks/light_nets_bytes.py CORPUS
The nets get seeded random weights first, and onnxruntime judges each result.
"""

import json
import sys
from pathlib import Path

import numpy as np
from processes import print_table

import onnxtext

sys.path.append(str(Path(__file__).with_name("batch_zoo")))

from judge import open_session
from light_nets import randomize, read_light_nets

PREPROCESSING = Path(__file__).parent.parent / "fixtures/recipes/opencv-bytes/preprocess.txtpb"
TOLERANCE = 1e-5
INSERT = """insert {
  after: $input
  node { op_type: "Gather" input: ["@in", "order"] output: "rgb" attrs { axis: 3 } }
  node { op_type: "Transpose" input: "rgb" output: "planes" attrs { perm: [0, 3, 1, 2] } }
  node { op_type: "Cast" input: "planes" output: "floats" attrs { to: FLOAT } }
  node { op_type: "Div" input: ["floats", "white"] output: "@out" }
  initializer { name: "order" data_type: INT64 values: [2, 1, 0] }
  initializer { name: "white" data_type: FLOAT values: 255 }
}
set_shape { name: $input dims: [1, 224, 224, 3] }
set_type { name: $input to: UINT8 }"""
PREPEND = f"prepend {{ model: {json.dumps(str(PREPROCESSING))} }}"


def outputs(model, samples):
    session = open_session(model)
    (source,) = session.get_inputs()
    return np.stack([session.run(None, {source.name: sample})[0] for sample in samples])


def compare(model):
    """The gap between two images' outputs, and each way's error, by the largest output."""
    randomize(model)
    images = np.random.default_rng(0).integers(256, size=(2, 1, 224, 224, 3), dtype=np.uint8)
    images[1] //= np.uint8([2, 5, 1])
    planes = images[..., ::-1].transpose(0, 1, 4, 2, 3).astype(np.float32) / 255
    expected = outputs(model.SerializeToString(), planes)
    scale = np.abs(expected).max()
    converted = onnxtext.load(model).patch("set_opset { to: 13 }")
    results = (
        converted.patch(INSERT, {"input": model.graph.input[0].name}),
        converted.patch(PREPEND),
    )
    errors = [np.abs(outputs(result.to_bytes(), images) - expected).max() for result in results]
    return np.abs(expected[0] - expected[1]).max() / scale, [error / scale for error in errors]


def is_right(contrast, errors):
    return contrast > 100 * TOLERANCE and max(errors) < TOLERANCE


def main():
    found = {name: compare(model) for name, model in read_light_nets(Path(sys.argv[1]))}
    rows = [[name, *(f"{x:.2g}" for x in (gap, *errors))] for name, (gap, errors) in found.items()]
    print_table(["net", "between two images", "error with insert", "error with prepend"], rows)
    sys.exit(not all(is_right(*figures) for figures in found.values()))


if __name__ == "__main__":
    main()
