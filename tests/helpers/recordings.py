"""What the tests of recorded patches and merges share."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from support import build, noise

import onnxtext
from onnxtext.codec.revision import read_file
from onnxtext.files import Transaction
from onnxtext.review.recording.recorder import Recording

GRAPH = """
net (float[N, 32] x, bool flag) => (float[N, 4, 8] y, float[N, 32] z) {
  [dense] a = Gemm <transB = 1> (x, w, bias)
  [act] b = LeakyRelu <alpha = 0.1> (a)
  [drop] c = Identity (b)
  two = Constant <value = float {2.0}> ()
  [scale] d = Mul (c, two)
  [fold] y = Reshape (d, shape)
  [choose] z = If (flag) <
    then_branch = yes () => (float[N, 32] p) { [negate] p = Neg (b) },
    else_branch = no () => (float[N, 32] q) { q = local.Twice (b) }
  >
}
<domain: "local", opset_import: ["" : 17]>
Twice (u) => (v) { v = Add (u, u) }
"""


def sample_model(seed=0):
    """A subgraph, a function, metadata, and weights that depend on the seed."""
    model = build(GRAPH, imports=', "local" : 1')
    tensors = {
        "w": noise(32, 32, seed=seed),
        "bias": noise(32, seed=seed + 1),
        "shape": np.array([-1, 4, 8]),
    }
    model.graph.initializer.extend(numpy_helper.from_array(t, name) for name, t in tensors.items())
    helper.set_model_props(model, {"author": "a", "labels": "cat"})
    return model


def node_called(model, name):
    return next(node for node in model.graph.node if node.name == name)


def save(model, path):
    path.write_bytes(model.SerializeToString() if isinstance(model, onnx.ModelProto) else model)
    return path


def recorded(old, new, folder):
    """The path of the patch between two protos or byte strings."""
    paths = save(old, folder / "old.onnx"), save(new, folder / "new.onnx")
    with Transaction() as transaction:
        Recording(*map(read_file, paths)).write(folder / "edit.onnxpatch", transaction)
    return folder / "edit.onnxpatch"


def assert_law(old, new, folder):
    """Returns the patch's text."""
    patch = recorded(old, new, folder)
    result = onnxtext.load(folder / "old.onnx").patch(patch).to_bytes(check=False)
    is_equal = result == (folder / "new.onnx").read_bytes()
    assert is_equal, patch.read_text()[:4000]
    return patch.read_text()
