"""The rarer parts of protoc's command line, with protoc as the judge."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from oracles import protoc, protoc_process
from support import FIXTURES, ROOT, cli, noise

MODEL = (FIXTURES / "classifier.onnx").read_bytes()
DECODE = ["--decode=onnx.ModelProto", "onnx.proto"]


def compiled(folder, schema):
    (folder / "s.proto").write_text(schema)
    protoc_process(f"-I{folder}", f"-o{folder / 's.pb'}", "s.proto", input=b"")
    return f"--descriptor_set_in={folder / 's.pb'}"


def test_arguments_from_a_file_and_flags_without_effect(tmp_path):
    flags = ["--error_format=msvs", "--fatal_warnings", *DECODE]
    (tmp_path / "a b").write_text("\r\n".join(flags) + "\r\n", encoding="utf-8-sig", newline="")
    assert cli(f"@{tmp_path / 'a b'}", input=MODEL).stdout == protoc("decode", MODEL)
    assert "can't read" in cli(f"@{tmp_path / 'absent'}").stderr


def test_a_descriptor_set_must_agree_with_the_built_in_schema(tmp_path):
    schema = cli("schema").stdout.decode()
    arguments = compiled(tmp_path, schema), DECODE[0]
    assert cli(*arguments, input=MODEL).stdout == protoc("decode", MODEL)
    other = compiled(tmp_path, schema.replace("string op_type = 4", "string op_type = 44"))
    assert "NodeProto.op_type" in cli(other, DECODE[0], input=MODEL).stderr
    other = compiled(tmp_path, schema.replace("int64 ints = 8", "int64 ints = 8 [packed = true]"))
    assert "AttributeProto.ints" in cli(other, DECODE[0], input=MODEL).stderr
    other = compiled(tmp_path, schema.replace(" INTS = 7", " WHOLES = 7"))
    assert "AttributeProto.WHOLES" in cli(other, DECODE[0], input=MODEL).stderr
    other = compiled(tmp_path, 'syntax = "proto2";')
    assert "none of ONNX's" in cli(other, DECODE[0], input=MODEL).stderr
    assert cli(f"--descriptor_set_in={ROOT / 'README.md'}", DECODE[0]).returncode == 2


@pytest.mark.parametrize(
    "message",
    [
        numpy_helper.from_list([noise(3), noise(40, 40)], "s"),
        numpy_helper.from_dict({np.int64(-1): noise(2), np.int64(7): noise(2)}, "m"),
        numpy_helper.from_optional([noise(2)], "o"),
    ],
    ids=lambda message: type(message).__name__,
)
def test_the_messages_of_onnx_data(message):
    name, data = message.DESCRIPTOR.full_name, message.SerializeToString()
    schema = f"-I{Path(onnx.__file__).parents[1]}", "onnx/onnx-data.proto"
    text = protoc_process(f"--decode={name}", *schema, input=data)
    assert cli(f"--decode={name}", *schema, input=data).stdout == text
    assert cli(f"--encode={name}", *schema, input=text).stdout == data
