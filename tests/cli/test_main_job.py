"""The command line and the API, as users meet them."""

import copy
import os
import shutil
import stat

import onnx
import pytest
from faults import posix
from oracles import protoc, protoc_process
from support import FIXTURES, cli

import onnxtext

MODEL = FIXTURES / "classifier.onnx"
RENAME = 'rename { from: "input.1" to: "image" }'
HAND_MADE = (
    "# mine\r\nir_version:8;graph<name:'g'\r\n"
    "\tnode{input:'x',output:\"y\" op_type:'Relu'}   # the x of it\r\n"
    "\tinput{name:'x' type{tensor_type{elem_type:FLOAT shape{dim{dim_param:'N'}}}}}\r\n"
    "\toutput:[{name:'y' type{tensor_type{elem_type:0x1 shape{dim{dim_param:'N'}}}}}]>\r\n"
    "opset_import{version:13}"
)


@pytest.fixture
def folder(tmp_path):
    shutil.copy(MODEL, tmp_path / "m.onnx")
    return tmp_path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_patch_leaves_every_other_byte_of_a_text_alone(encoding, tmp_path):
    path = tmp_path / "m.txtpb"
    path.write_bytes(HAND_MADE.encode(encoding))
    steps = 'rename { from: "x" to: "in" } set_dim { symbol: "N" to: 2 }'
    onnxtext.load(path).patch(steps).save(path)
    expected = HAND_MADE.replace("'x'", "'in'").replace("dim_param:'N'", "dim_value: 2")
    assert path.read_bytes() == expected.encode(encoding)


def test_new_lines_take_the_line_ends_of_the_text():
    steps = 'insert { after: "y" node { op_type: "Neg" input: "@in" output: "@out" } }'
    text = onnxtext.loads(HAND_MADE).patch(steps).text
    assert "\r\n\tnode { op_type" in text
    assert text.count("\n") == text.count("\r\n")


def test_a_document_never_changes():
    document = onnxtext.load(MODEL)
    renamed = document.patch(RENAME)
    assert renamed.patch('rename { from: "image" to: "input.1" }').to_bytes() == MODEL.read_bytes()
    assert renamed.to_proto().graph.input[0].name == "image"
    assert document.to_proto() == document.patch("").to_proto() == onnx.load(MODEL)
    assert copy.deepcopy(document).check() == []


@posix
def test_in_place_keeps_permissions(folder):
    (folder / "m.onnx").chmod(0o640)
    result = cli("patch", "m.onnx", "-e", RENAME, "--in-place", cwd=folder)
    assert (result.returncode, result.stdout) == (0, b"")
    assert result.stderr == 'rename: "input.1" to "image"\n'
    assert stat.S_IMODE((folder / "m.onnx").stat().st_mode) == 0o640
    assert onnx.load(folder / "m.onnx").graph.input[0].name == "image"


def test_a_dry_run_prints_the_change_and_writes_nothing(folder):
    lines = (
        cli("patch", "m.onnx", "-e", RENAME, "--dry-run", cwd=folder).stdout.decode().split("\n")
    )
    assert [line for line in lines[2:] if line.startswith("+")] == [
        '+  input { name: "image"',
        '+    input: ["image", "conv.weight"]',
    ]
    assert os.listdir(folder) == ["m.onnx"]


def test_a_device_is_written_to_and_not_replaced():
    assert cli("decode", MODEL, "-o", os.devnull).returncode == 0
    assert stat.S_ISCHR(os.stat(os.devnull).st_mode)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["decode", "cut.onnx", "-o", "old.txtpb"], 1, "truncated"),
        (["encode", "old.txtpb", "-o", "m.onnx"], 1, "old.txtpb:2:"),
        (["patch", "m.onnx", "-e", 'rename { from: "z" to: "w" }', "--in-place"], 1, "no value"),
        (["patch", "m.onnx", "-e", RENAME, "-o", "absent/m.onnx"], 2, "can't write"),
        (["decode", "m.onnx", "-o", "absent/m.txtpb"], 2, "can't write"),
        (["decode", "absent.onnx"], 2, "can't read"),
        (["decode", "m.onnx", "-o", "m.onnxtext"], 2, "other text syntax"),
        (["decode", "m.onnx", "-o", "m.onnx"], 2, ".txtpb"),
        (["patch", "m.onnx", "-e", RENAME], 2, "one of -o"),
        (["patch", "m.onnx", "-e", RENAME, "--set", "n=1", "--in-place"], 2, 'no parameter "n"'),
        (["--decode=ModelProto", "onnx.proto"], 2, 'did you mean "onnx.ModelProto"'),
    ],
)
def test_a_failure_is_clear_and_changes_no_file(arguments, status, message, folder):
    (folder / "cut.onnx").write_bytes(MODEL.read_bytes()[:3000])
    (folder / "old.txtpb").write_text("ir_version: 8\ngraph { name: }\n")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = cli(*arguments, cwd=folder)
    assert (result.returncode, result.stdout) == (status, b"")
    assert message in result.stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_only_new_problems_block_an_encode():
    model = onnx.load(MODEL)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    text = onnxtext.load(model).text
    assert onnxtext.loads(text).to_bytes() == model.SerializeToString()
    renamed = onnxtext.loads(text).patch('rename { from: "logits" to: "y" }').text
    assert onnxtext.loads(renamed).to_bytes()
    broken = text.replace('"Relu"', '"Not"').encode()
    assert cli("encode", input=broken).returncode == 1
    assert cli("encode", "--no-check", input=broken).returncode == 0


@pytest.mark.parametrize(
    "spelling",
    [["--{}=onnx.GraphProto", "onnx.proto"], ["-I.", "onnx.proto", "--{}", "onnx.GraphProto"]],
)
def test_the_command_line_of_protoc(spelling):
    data = onnx.load(MODEL).graph.SerializeToString()
    text = cli(*(word.format("decode") for word in spelling), input=data).stdout
    assert text == protoc("decode", data, "onnx.GraphProto")
    # protoc drops a reserved name without a word.
    text += b"ir_version: 3"
    assert cli(*(word.format("encode") for word in spelling), input=text).stdout == data


def test_decoding_by_field_numbers():
    data = MODEL.read_bytes()
    assert cli("--decode_raw", input=data).stdout == protoc_process("--decode_raw", input=data)


def test_a_text_on_standard_input_is_taken_as_one():
    assert cli("check", "-", input=HAND_MADE.encode()).returncode == 0
    steps = 'rename { from: "x" to: "z" }'
    result = cli("patch", "-", "-e", steps, "-o", "-", input=HAND_MADE.encode())
    assert result.stdout.decode() == HAND_MADE.replace("'x'", "'z'")


def test_a_comment_inside_a_list_is_not_taken_for_one_above_it():
    dims = "\r\n\tdim: [\r\n\t# the batch\r\n\t{dim_param:'N'}\r\n\t]\r\n"
    document = onnxtext.loads(HAND_MADE.replace("dim{dim_param:'N'}", dims))
    scalar = document.patch('set_shape { name: "x" dims: [] }')
    assert onnxtext.loads(scalar.text).to_bytes() == scalar.to_bytes()


def test_a_missing_folder_is_reported_for_the_output_and_not_for_its_weights(tmp_path):
    result = cli("decode", MODEL, "-o", tmp_path / "absent" / "m.txtpb")
    assert result.returncode == 2
    assert "m.txtpb: error[unwritable]" in result.stderr


def test_a_device_has_no_room_for_external_data():
    with pytest.raises(onnxtext.Error, match="no folder"):
        onnxtext.load(MODEL).save(os.devnull, external_data="data.bin")
