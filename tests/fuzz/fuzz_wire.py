"""The binary reader against upb: both accept the same files, and read them alike."""

from harness import fuzz  # isort: split

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from samples import samples

import onnxtext
from onnxtext.codec.binary.reader import read_binary
from onnxtext.codec.revision import Revision
from onnxtext.codec.weights.storage import Memory
from onnxtext.patch.engine import Draft


def normal(data):
    return onnx.ModelProto.FromString(data).SerializeToString()


def target(data):
    try:
        expected = normal(data)
    except DecodeError:
        expected = None
    try:
        skeleton = read_binary(Memory(data), Path("model").absolute(), "model")
    except onnxtext.Error:
        assert expected is None, "upb reads this"
        return
    assert expected is not None, "upb refuses this"
    document = onnxtext.Document(Draft(Revision(skeleton, "model")))
    codes = {diagnostic.code for diagnostic in document.check()}
    if any(code.startswith("weights-") for code in codes):
        return
    written = document.to_bytes(check=False)
    assert normal(written) == expected
    assert written == data or "normalised" in codes
    assert onnxtext.loads(document.text).to_bytes() == written


fuzz(target, [model.SerializeToString() for model in samples()])
