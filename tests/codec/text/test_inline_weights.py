"""Long `raw_data` lines are streamed, and mean to us what they mean to protoc."""

import io
import random

import pytest
from onnx import ModelProto
from oracles import protoc

import onnxtext
from onnxtext.codec.schema import MODEL
from onnxtext.codec.text import inline_weights, protoc_mode
from onnxtext.codec.weights.storage import Memory
from onnxtext.syntax.literals import escape, escape_in_bulk

USUAL = [rb"\000", rb"\377", rb"\\", rb"\"", rb"\'", rb"\n", b"a", b"7", b" ", b"#", b"'", rb"\1"]
UNUSUAL = [
    rb"\?",
    rb"\u00e9",
    rb"\x4",
    rb"\400",
    rb"\8",
    b'" "',
    b'"\n"',
    b'"',
    b"\n",
    b"\0",
    b"\\",
]


@pytest.fixture(autouse=True)
def short_windows(monkeypatch):
    monkeypatch.setattr(inline_weights, "LONG_LINE", 64)


def text_with(inside):
    return b'graph { initializer {\n  raw_data: "' + inside + b'"\r\n  name: "w" } }\n'


def test_a_long_literal_is_not_in_the_text_that_is_parsed():
    texts = []

    def read(source):
        texts.append(source.text)
        return bytes(source.literals.popitem()[1])

    text = Memory(text_with(rb"\\\"\001" * 1000))
    assert inline_weights.read_hollow(text, "", read) == b'\\"\x01' * 1000
    assert [(len(text) < 100, text.count("\n")) for text in texts] == [(True, 3)]


@pytest.mark.parametrize("seed", range(150))
def test_literals_against_protoc(seed):
    rng = random.Random(seed)
    pieces = rng.choices(rng.sample(USUAL, rng.randint(1, 6)), k=rng.choice([40, 300, 1500]))
    if seed % 2:
        pieces.insert(rng.randint(0, len(pieces)), rng.choice(UNUSUAL))
    text, stream = text_with(b"".join(pieces)), io.BytesIO()
    try:
        protoc_mode.encode(MODEL, Memory(text), stream)
    except onnxtext.Error:
        assert protoc("encode", text) is None
    else:
        assert stream.getvalue() == protoc("encode", text)


@pytest.mark.parametrize("other", [b"float_data: 1", b"data_location: 0", b"data_location: 1"])
def test_a_long_literal_beside_other_fields(other):
    text, stream = text_with(b"a" * 2000).replace(b'name: "w"', other), io.BytesIO()
    protoc_mode.encode(MODEL, Memory(text), stream)
    assert stream.getvalue() == protoc("encode", text)


def test_escaping_in_bulk():
    every_pair = b"".join(pair.to_bytes(2, "big") for pair in range(1 << 16))
    for data in (every_pair, b"", b"\xff", b"\x00" * 70_001):
        assert b"".join(escape_in_bulk(data)).decode() == escape(data)


def test_megabytes_of_weights_are_printed_as_by_protoc():
    tensors = [{"raw_data": random.Random(size).randbytes(size)} for size in (2001, 3_000_001)]
    data, stream = ModelProto(graph={"initializer": tensors}).SerializeToString(), io.BytesIO()
    protoc_mode.decode(MODEL, Memory(data), stream)
    assert stream.getvalue() == protoc("decode", data)
