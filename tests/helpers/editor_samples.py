"""Models and texts that the tests of the formatter and the language server share."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from support import build

import onnxtext
from onnxtext.codec.revision import read_storage
from onnxtext.codec.schema import MODEL
from onnxtext.codec.text.protoc_style import ProtocPrinter
from onnxtext.codec.weights.destination import Destination
from onnxtext.codec.weights.storage import Memory

NESTED = """
main (float[N, 4] x, bool flag) => (float[N, 2] y)
<float[4, 2] weight = {1, 2, 3, 4, 5, 6, 7, 8}, int64 steps = {3}>
{
    [relu] active = Relu(x)
    [project] scores = MatMul(active, weight)
    [loop] total = Loop(steps, flag, scores) <body = body (int64 i, bool go, float[N, 2] x)
        => (bool again, float[N, 2] next) {
        again = Identity(go)
        next = Add(x, scores)
    }>
    [soft] soft = Softmax<axis = 1>(total)
    [cast] wide = Cast<to = 11>(soft)
    [back] narrow = Cast<to = 1>(wide)
    [call] y = local.Twice(narrow)
}
<domain: "local", opset_import: ["" : 17]>
Twice (x) => (doubled) { doubled = Add(x, x) }
"""


def nested_model():
    return build(NESTED, imports=', "local" : 1')


def nested_text():
    return onnxtext.load(nested_model()).text


def odd_model():
    """With all that needs a generated comment: raw data, bit patterns, NaNs, unknown fields."""
    model = nested_model()
    nan = np.array([0x7FC00001, 0], np.uint32).view(np.float32)
    arrays = {"nan": nan, "half": np.float16([1.5, 2]), "long": np.arange(300, dtype=np.int64)}
    tensors = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    tensors.append(helper.make_tensor("wrapped", onnx.TensorProto.INT32, [1100], range(1100)))
    model.graph.initializer.extend(tensors)
    model.doc_string = "größe # {\n"
    for message in (model, model.graph.node[0], model.graph.initializer[0]):
        message.MergeFromString(b"\xf8\x07\x01\xf0\x07\x02")
    return model


def protoc_text(data, owner):
    skeleton = read_storage(Memory(data), owner, owner.name, as_text=False).skeleton
    printer = ProtocPrinter(skeleton.weights, Destination())
    return printer.complete(printer.print(MODEL, skeleton.proto.SerializeToString()))
