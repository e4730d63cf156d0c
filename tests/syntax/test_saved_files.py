"""Files as people save them, and files that are something else than their name says."""

import codecs
import gzip
import io
import os
import pickle
import random
import struct
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf import json_format
from slip_samples import MODEL, WAYS_TO_SAVE, read

from onnxtext.codec.binary.writer import model_pieces
from onnxtext.codec.revision import read_file, read_storage
from onnxtext.codec.weights.destination import Destination
from onnxtext.codec.weights.storage import Memory
from onnxtext.diagnostics import Error

SNAPSHOT = Path(__file__).with_name("file_messages.txt")
BINARY = b"".join(model_pieces(read(MODEL)[0].skeleton, Destination()))
PROTO = onnx.ModelProto.FromString(BINARY)


def zipped(name):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr(zipfile.ZipInfo(name), BINARY)
    return archive.getvalue()


def as_powershell_redirects(data):
    return codecs.BOM_UTF16_LE + data.decode("cp437").replace("\n", "\r\n").encode("utf-16-le")


HEADER = b'{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}'
NO_MODEL_IN_EITHER_FORM = {
    "empty": b"",
    "only a BOM and a line end": codecs.BOM_UTF16_LE + b"\r\0\n\0",
    "an LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:12ab\nsize 90\n",
    "a web page": b"\n<!DOCTYPE html>\n<html><head><title>404 Not Found</title></head></html>",
    "a server's JSON": b'{"error":"Invalid username or password."}',
    "a model in JSON": json_format.MessageToJson(PROTO).encode(),
    "ONNX's other syntax": onnx.printer.to_text(PROTO).encode(),
    "a zip archive": zipped("model.onnx"),
    "a PyTorch checkpoint": zipped("archive/data.pkl"),
    "gzip": gzip.compress(BINARY),
    "safetensors": struct.pack("<Q", len(HEADER)) + HEADER + bytes(4),
    "a pickle": pickle.dumps({"weight": [1.0]}),
    "zeros": bytes(4096),
    "redirected by PowerShell": as_powershell_redirects(BINARY),
    "saved as UTF-8 with a BOM": BINARY.decode("cp437").encode("utf-8-sig"),
}
NO_BINARY_MODEL = {
    "a text": MODEL.encode(),
    "a text in UTF-16": MODEL.encode("utf-16"),
    "a server's words": b"Entry not found",
    "cut short": BINARY[:100],
    "cut short and padded": BINARY[:100] + bytes(len(BINARY) - 100),
    "CRLF": BINARY.replace(b"\n", b"\r\n"),
    "U+FFFD": BINARY.decode(errors="replace").encode(),
    "a tensor": PROTO.graph.initializer[0].SerializeToString(),
    "a graph": PROTO.graph.SerializeToString(),
    "a SavedModel": b"\x08\x01\x12\x08\x0a\x06\x22\x04main",
    "external data": np.linspace(1, 2, 500, dtype="<f4").tobytes(),
}


def refusal(data, name):
    with pytest.raises(Error) as caught:
        read_storage(Memory(data), Path(name), name, as_text=name.endswith(".txtpb"))
    [diagnostic] = caught.value.diagnostics
    assert diagnostic.hint
    return diagnostic


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_a_text_reads_the_same_however_it_is_saved(tmp_path, way):
    data = WAYS_TO_SAVE[way](MODEL)
    (tmp_path / "net.txtpb").write_bytes(data)
    revision = read_file(tmp_path / "net.txtpb")
    assert b"".join(model_pieces(revision.skeleton, Destination())) == BINARY
    assert b"".join(revision.fork().render(Destination())) == data


@pytest.mark.parametrize("kind", NO_MODEL_IN_EITHER_FORM)
def test_the_cause_is_named_under_either_extension(kind):
    data = NO_MODEL_IN_EITHER_FORM[kind]
    assert refusal(data, "net.onnx").message == refusal(data, "net.txtpb").message


def test_messages_match_the_snapshot():
    files = NO_MODEL_IN_EITHER_FORM | NO_BINARY_MODEL
    sections = [f"=== {kind}\n{refusal(data, 'net.onnx')}\n" for kind, data in files.items()]
    sections.append(f"=== a binary\n{refusal(BINARY, 'net.txtpb')}\n")
    if os.environ.get("UPDATE_SNAPSHOTS"):
        SNAPSHOT.write_text("\n".join(sections), "utf-8")
    assert "\n".join(sections) == SNAPSHOT.read_text("utf-8")


def test_a_cut_anywhere_in_the_graph_is_called_so():
    assert {refusal(BINARY[:size], "net.onnx").code for size in range(3, len(BINARY) - 4)} == {
        "truncated"
    }


def test_random_bytes_are_refused():
    generator = random.Random(4)
    for _ in range(300):
        refusal(generator.randbytes(generator.randint(20, 300)), "net.onnx")


@pytest.mark.parametrize("missing", ["ir_version", "graph", "opset_import"])
def test_an_incomplete_model_still_opens(missing):
    model = onnx.ModelProto.FromString(BINARY)
    model.ClearField(missing)
    storage = Memory(model.SerializeToString())
    assert read_storage(storage, Path("m"), "m", as_text=False).skeleton.proto == model


def test_what_befalls_a_real_model_is_named(real_model):
    with open(real_model("minilm"), "rb") as file:
        data = file.read(1 << 20)
    assert refusal(data, "net.onnx").code == "truncated"
    assert refusal(data, "net.txtpb").code == "wrong-form"
    assert "CRLF" in refusal(data.replace(b"\n", b"\r\n"), "net.onnx").message
    assert "U+FFFD" in refusal(data.decode(errors="replace").encode(), "net.onnx").message
    assert "UTF-16" in refusal(as_powershell_redirects(data), "net.onnx").message
