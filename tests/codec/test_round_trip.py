"""Decoding and encoding give the same bytes, and protoc agrees with both styles."""

import io
import random
import struct

import numpy as np
import onnx
import pytest
from google.protobuf.descriptor import FieldDescriptor
from onnx import TensorProto, helper, numpy_helper
from oracles import protoc, protoc_process
from support import ONNX_VERSION, ROOT, cli, run

import onnxtext
from onnxtext.codec.schema import MODEL
from onnxtext.codec.text import protoc_mode
from onnxtext.codec.weights.storage import Memory
from onnxtext.codec.wire import delimited


def as_protoc(convert, data):
    stream = io.BytesIO()
    convert(MODEL, Memory(data), stream)
    return stream.getvalue()


def round_trip(data):
    text = onnxtext.load(data).text
    assert onnxtext.loads(text).to_bytes(check=False) == data
    return text


def record(number, payload):
    assert number < 16 and len(payload) < 128
    return bytes([number << 3 | 2, len(payload)]) + payload


def in_graph(field, payload):
    return b"\x08\x08" + record(7, record(field, payload))


def meaning(data):
    """A model with each tensor's data in one form, whichever field held it."""
    from onnxtext.codec.tensors import all_tensors

    model = onnx.ModelProto.FromString(data)
    for tensor in all_tensors(model):
        if tensor.data_type != TensorProto.STRING:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    return model.SerializeToString()


@pytest.mark.parametrize("part", range(4))
def test_corpus(corpus, part):
    for path in corpus[part::4]:
        data = path.read_bytes()
        readable, plain = round_trip(data), as_protoc(protoc_mode.decode, data)
        assert plain == protoc("decode", data), path
        assert onnxtext.loads(plain.decode()).to_bytes(check=False) == data, path
        assert meaning(protoc("encode", readable.encode())) == meaning(data), path


AWKWARD = {
    "unknown varint": b"\x08\x08\xf8\x07\x2a",
    "unknown bytes that look like a message": b"\x08\x08\xfa\x07\x02hi",
    "unknown fixed and group": b"\x08\x08\xfd\x07abcd\xf9\x07abcdefgh\xfb\x07\x08\x01\xfc\x07",
    "unknown field between known ones": b"\x08\x08\x48\x01" + record(14, record(1, b"k")),
    "unknown enum value": in_graph(1, record(5, record(1, b"a") + b"\xa0\x01\x63")),
    "known field of another wire type": in_graph(1, b"\x18\x05"),
    "negative NaN": in_graph(1, record(5, b"\x15" + struct.pack("<I", 0xFFC00000))),
    "signalling NaN": in_graph(5, b"\x10\x01" + record(4, struct.pack("<2I", 0x7F800001, 0))),
    "NaN payload of a double": in_graph(
        5, b"\x10\x0b" + record(10, struct.pack("<Q", 0x7FF8 << 48 | 5))
    ),
    "NaN payload in raw data": in_graph(5, b"\x10\x01" + record(9, struct.pack("<I", 0x7FC01234))),
    "packed dims": in_graph(5, record(1, b"\x02\x03") + b"\x10\x01"),
    "unpacked data": in_graph(5, b"\x08\x02\x10\x07\x38\x01\x38\x02"),
    "two runs": in_graph(5, b"\x10\x07" + record(7, b"\x01\x02") + record(7, b"\x03")),
    "proto3": in_graph(1, record(5, record(1, b"pads") + record(8, b"\x01\x00") + b"\xa0\x01\x07")),
    "invalid UTF-8": in_graph(1, record(2, b"\xff\xfe") + record(3, b"a\xc3")),
    "bytes in an attribute": in_graph(1, record(5, record(4, b"\xff\x00\xfe"))),
    "float that needs nine digits": in_graph(
        5, b"\x10\x01" + record(4, struct.pack("<I", 0x15AE43FD))
    ),
    "bool that is neither 0 nor 1": in_graph(5, b"\x08\x01\x10\x09" + record(9, b"\x07")),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_bytes(case):
    data = AWKWARD[case]
    assert protoc("encode", round_trip(data).encode()) is not None
    assert as_protoc(protoc_mode.decode, data) == protoc("decode", data)


def test_fields_out_of_order_are_normalised_with_one_warning():
    result = cli("decode", input=record(2, b"p") + b"\x08\x88\x00" + record(7, b""))
    assert result.stderr.count("warning[normalised]") == 1
    assert onnxtext.loads(result.stdout.decode()).to_proto().ir_version == 8


def with_integers(payload):
    tensor = delimited(b"\x2a", b"\x10\x07" + delimited(b"\x3a", payload))
    return b"\x08\x08" + delimited(b"\x3a", tensor)


def test_a_padded_number_in_a_large_tensor_is_normalised():
    document = onnxtext.load(with_integers(b"\x81\x00" + bytes(2000)))
    assert "normalised" in [found.code for found in document.check()]
    assert document.to_bytes(check=False) == with_integers(b"\x01" + bytes(2000))


@pytest.mark.parametrize("size", [2000, 100_000])
def test_a_damaged_number_in_a_large_tensor_is_refused(size):
    with pytest.raises(onnxtext.Error, match="damaged"):
        assert onnxtext.load(with_integers(b"\x81" * 11 + b"\x01" * size)).text


@pytest.mark.parametrize("data_type", sorted(set(TensorProto.DataType.values()) - {0, 8}))
@pytest.mark.parametrize("count", [0, 5, 6000])
def test_every_data_type(data_type, count, tmp_path):
    values = np.resize([1, 0, 1, 1], count).astype(helper.tensor_dtype_to_np_dtype(data_type))
    tensors = [numpy_helper.from_array(values, "raw")]
    tensors.append(helper.make_tensor("typed", data_type, [count], values))
    data = helper.make_model(helper.make_graph([], "g", [], [], tensors)).SerializeToString()
    assert meaning(protoc("encode", round_trip(data).encode())) == meaning(data)
    onnxtext.load(data).save(tmp_path / "m.txtpb", check=False)
    assert onnxtext.load(tmp_path / "m.txtpb").to_bytes(check=False) == data
    assert (tmp_path / "onnx-weights").exists() == (count == 6000)


def random_scalar(field, rng):
    kind = FieldDescriptor
    if field.type == kind.TYPE_ENUM:
        return rng.choice(field.enum_type.values).number
    if field.type == kind.TYPE_BYTES:
        return rng.randbytes(rng.choice([0, 1, 4, 8, 2000]))
    if field.type == kind.TYPE_STRING:
        return "".join(rng.choices("ab \"'\\\n#@{}é\u2028\x00\x1b漢", k=rng.randrange(5)))
    if field.type == kind.TYPE_FLOAT:
        return struct.unpack("<f", rng.randbytes(4))[0]
    if field.type == kind.TYPE_DOUBLE:
        return struct.unpack("<d", rng.randbytes(8))[0]
    low, high = {kind.TYPE_INT32: (-(2**31), 2**31), kind.TYPE_UINT64: (0, 2**64)}.get(
        field.type, (-(2**63), 2**63)
    )
    return rng.choice([0, 1, 2, rng.randrange(29), low, high - 1, rng.randrange(low, high)])


def fill(message, rng, depth):
    message.SetInParent()
    for field in message.DESCRIPTOR.fields:
        if rng.random() > (0.4 if depth > 1 else 0.8) or (field.message_type and depth > 5):
            continue
        holder = getattr(message, field.name)
        if not hasattr(holder, "extend"):
            if field.message_type:
                fill(holder, rng, depth + 1)
            else:
                setattr(message, field.name, random_scalar(field, rng))
        elif field.message_type:
            for _ in range(rng.randrange(3)):
                fill(holder.add(), rng, depth + 1)
        else:
            holder.extend(random_scalar(field, rng) for _ in range(rng.choice([1, 2, 3, 3, 300])))
    if rng.random() < 0.05:
        message.MergeFromString(b"\xf8\x07\x2a")


def random_model(rng):
    model = onnx.ModelProto(ir_version=8)
    fill(model, rng, 0)
    return model


@pytest.mark.parametrize("seed", range(40))
def test_generated_messages(seed, tmp_path):
    data = random_model(random.Random(seed)).SerializeToString()
    assert protoc("encode", round_trip(data).encode()) is not None
    assert as_protoc(protoc_mode.decode, data) == protoc("decode", data)
    onnxtext.load(data).save(tmp_path / "m.txtpb", check=False)
    assert onnxtext.load(tmp_path / "m.txtpb").to_bytes(check=False) == data


@pytest.mark.parametrize("seed", range(40))
def test_a_text_can_be_spliced_into_any_other_model(seed):
    from onnxtext.codec.weights.destination import Destination

    rng = random.Random(seed)
    old, new = (random_model(rng).SerializeToString() for _ in range(2))
    plain = seed % 2 and b"\xf8\x07\x2a" not in old
    text = as_protoc(protoc_mode.decode, old).decode() if plain else onnxtext.load(old).text
    revision = onnxtext.loads(text)._draft.revision.fork()
    wanted = onnxtext.load(new)._draft.revision.skeleton
    revision.skeleton.proto.CopyFrom(wanted.proto)
    revision.skeleton.weights.update(wanted.weights)
    spliced = b"".join(revision.render(Destination())).decode()
    assert onnxtext.loads(spliced).to_bytes(check=False) == new


def test_the_schema_file_is_current():
    if ONNX_VERSION != (1, 24):
        pytest.skip("onnx.proto is generated from onnx 1.24")
    assert cli("schema").stdout == (ROOT / "onnx.proto").read_bytes()


REAL_FEEDS = {
    "minilm": lambda: {
        name: np.array([values])
        for name, values in [
            ("input_ids", [101, 7592, 102]),
            ("attention_mask", [1, 1, 1]),
            ("token_type_ids", [0, 0, 0]),
        ]
    },
    # Without its two noise scales, piper draws no random numbers.
    "piper": lambda: {
        "input": np.array([[1, 20, 59, 24, 2]]),
        "input_lengths": np.array([5]),
        "scales": np.float32([0, 1, 0]),
    },
    "kokoro": lambda: {
        "input_ids": np.array([[0, 50, 83, 0]]),
        "style": np.full((1, 256), 0.1, np.float32),
        "speed": np.float32([2]),
    },
}


@pytest.mark.parametrize("name", REAL_FEEDS)
def test_published_models(name, real_model, tmp_path):
    source, text = real_model(name), tmp_path / "m.txtpb"
    data = source.read_bytes()
    decoded, encoded = cli("decode", source, "-o", text), cli("encode", text)
    assert encoded.stdout == data
    assert ("STFT" in decoded.stderr and "STFT" in encoded.stderr) == (name == "kokoro")
    assert name != "minilm" or text.stat().st_size < 500_000
    (tmp_path / "stock.onnx").write_bytes(protoc("encode", text.read_bytes()))
    feeds = REAL_FEEDS[name]()
    np.testing.assert_array_equal(run(tmp_path / "stock.onnx", **feeds)[0], run(data, **feeds)[0])
    plain = cli("decode", source, "--style", "protoc").stdout
    assert plain == protoc_process("-I.", "--decode=onnx.ModelProto", "onnx.proto", input=data)
    assert cli("encode", "--no-check", input=plain).stdout == data
