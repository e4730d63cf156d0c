"""The text parser against protoc: both accept the same texts, and encode them alike."""

from harness import fuzz  # isort: split

import io
import json
from contextlib import suppress

from oracles import protoc
from samples import samples

import onnxtext
from onnxtext.codec.schema import MODEL
from onnxtext.codec.text import protoc_mode
from onnxtext.codec.weights.storage import Memory

SPELLINGS = rb"""ir_version: 0x8; graph < name: 'a' "\x41\101\u00e9", node: [{ input: [] }, {}]
initializer { float_data: [1f, -.5e+3, - inf, NaN] double_data: 1e-320 data_location: 1 } > # end"""


def target(data):
    with suppress(onnxtext.Error):
        onnxtext.loads(data.decode(errors="surrogateescape")).check()
    stream = io.BytesIO()
    try:
        protoc_mode.encode(MODEL, Memory(data), stream)
        ours = stream.getvalue()
    except onnxtext.Error as error:
        ours = None
        if error.diagnostics[0].code == "too-deep":
            return
    # The documented differences: other encodings are read, and CR alone may not end a comment.
    if json.detect_encoding(data) == "utf-8" and b"\r" not in data.replace(b"\r\n", b""):
        assert ours == protoc("encode", data)


# Short texts, so that far more of them are tried.
NODES = [f"graph {{ node {{ {node} }} }}".encode() for node in samples()[0].graph.node]
fuzz(target, [SPELLINGS, *NODES], longest=300)
