"""No difference goes unreported: every field of the schema is changed, wherever it can stand."""

import json
import random

import onnx
import pytest
from diff_support import copied
from google.protobuf.descriptor import FieldDescriptor
from onnx import numpy_helper
from support import build, noise

import onnxtext

UNKNOWN_FIELD = b"\xf8\x7f\x01"


def rich_model():
    model = build(
        """g (float[N,2] x, bool c) => (float[N,2] y) <float[2] k = {1, 2}, float[N,2] t> {
            t = Add(x, k)
            n = Constant<value = int64[1] {3}>()
            y, z = Loop(n, c, t) <body = b (int64 i, bool go, float[N,2] s) =>
                (bool go, float[N,2] r) { r = local.F<a = 1.5>(s, "", k) }>
        }
        <domain: "local", opset_import: ["": 17]> F <a> (p) => (q) { q = Elu<alpha: float = @a>(p) }
        """,
        imports=', "local": 1',
    )
    model.graph.initializer.append(numpy_helper.from_array(noise(300), "large"))
    model.graph.sparse_initializer.add().values.CopyFrom(numpy_helper.from_array(noise(2), "few"))
    model.graph.node[0].attribute.add(name="odd").tensors.add(data_type=8, string_data=[b"s"])
    model.functions[0].attribute_proto.add(name="default").g.node.add(op_type="Abs")
    training = model.training_info.add()
    training.algorithm.node.add(op_type="Neg", input=["k"], output=["k2"])
    training.initialization.name = "start"
    training.update_binding.add(key="k", value="k2")
    model.metadata_props.add(key="a", value="b")
    model.graph.quantization_annotation.add(tensor_name="t")
    return model


def is_list(message, field):
    return hasattr(getattr(message, field.name), "extend")


def messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value if is_list(message, field) else [value]:
                yield from messages(inner)


def other_value(field, value):
    if field.enum_type:
        return next(item.number for item in field.enum_type.values if item.number != value)
    if field.type in (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES):
        return "other" if field.type == FieldDescriptor.TYPE_STRING else b"else"
    return (value or 0) + 1


def edit(message, field, how):
    value = getattr(message, field.name)
    if how == "clear":
        message.ClearField(field.name)
    elif not is_list(message, field):
        if field.message_type:
            value.SetInParent()
        else:
            setattr(message, field.name, other_value(field, value) if how == "grow" else value)
    elif how == "grow":
        value.add() if field.message_type else value.append(other_value(field, None))
    elif how == "repeat":
        value.extend(value[:1])
    else:
        value.reverse()


def assert_reported(old, new, what):
    for first, second in ((old, new), (new, old)):
        diff = onnxtext.diff(first, second)
        assert diff, what
    assert len(str(diff).splitlines()) > 4
    json.dumps(diff.to_dict(), allow_nan=False)
    assert "```diff" in diff.to_markdown()


@pytest.mark.parametrize("how", ["clear", "grow", "repeat", "reverse"])
def test_every_field(how):
    old = rich_model()
    for index, message in enumerate(messages(old)):
        for field in message.DESCRIPTOR.fields:
            new = copied(old)
            edit(list(messages(new))[index], field, how)
            if new.SerializeToString() != old.SerializeToString():
                assert_reported(old, new, (index, field.full_name))


def test_unknown_fields_in_every_message():
    old = rich_model()
    for index, message in enumerate(messages(old)):
        new = copied(old)
        list(messages(new))[index].MergeFromString(UNKNOWN_FIELD)
        assert_reported(old, new, (index, message.DESCRIPTOR.name))


def test_packing_is_storage():
    head = b"\x3a\x08\x2a\x06"
    unpacked, packed = head + b"\x08\x01\x08\x01\x10\x01", head + b"\x0a\x02\x01\x01\x10\x01"
    (change,) = onnxtext.diff(unpacked, packed).to_dict()["changes"]
    assert change["action"] == "stored"


def test_names_that_are_not_utf8():
    old = rich_model().SerializeToString()
    for name in (b"large", b"Loop", b"local", b"body", b"default", b"alpha", b"\x01N", b"\x01x"):
        new = old.replace(name, name[:-1] + b"\xff")
        assert_reported(old, new, name)
        assert not onnxtext.diff(new, new)


def test_unrelated_corpus_models(corpus):
    generator = random.Random(0)
    for _ in range(300):
        old, new = generator.sample(corpus, 2)
        assert not onnxtext.diff(old, onnx.load(old)), old
        if old.read_bytes() != new.read_bytes():
            assert_reported(old, new, (old, new))
