"""An error in the text neither hides an unrelated fault of the model nor causes others."""

import random
import re

import pytest
from slip_samples import MENDABLE, MODEL, OTHERS, WAYS_TO_SAVE, changed

import onnxtext
from onnxtext.cli import run

SLIPS = MENDABLE | OTHERS
UNKNOWN_OPERATOR = ('"Softmax"', '"Sofmax"')


def errors_of(text):
    try:
        found = onnxtext.loads(text).check()
    except onnxtext.Error as error:
        found = error.diagnostics
    return [item for item in found if item.severity == "error"]


@pytest.mark.parametrize("name", SLIPS)
def test_a_slip_causes_no_errors_in_the_graph(name):
    assert len(errors_of(SLIPS[name])) == 1 + (name == "one brace missing and another surplus")


@pytest.mark.parametrize(
    "slip",
    [
        ('"Add"', "“Add”"),
        ('"sum"\n  }', '"sum"'),
        ('output: "sum"', 'ouput: "sum"'),
        ('output: "positive"', 'ouput: "positive"'),
        ('node { op_type: "Add"', 'nod { op_type: "Add"'),
        ("dim_value: 4", "dim_param: 4"),
        ("data_type", "dtype"),
        ('name: "net"', 'nam: "net"'),
        ("ir_version: 8", 'ir_version: 8 producer: "me"'),
        (
            '    output: "sum"\n',
            '<<<<<<< a\n    output: "s"\n=======\n    output: "t"\n>>>>>>> b\n',
        ),
    ],
)
def test_a_slip_hides_no_unrelated_fault(slip):
    first, second = errors_of(changed(*slip, *UNKNOWN_OPERATOR))
    assert "Sofmax" not in first.message
    assert "Sofmax" in second.message


@pytest.mark.parametrize(
    "slip",
    [("graph {", "grap {"), ("opset_import", "opset"), ("version: 13", "verison: 13"), ("8", "x")],
)
def test_damage_to_the_whole_model_is_the_only_error(slip):
    assert len(errors_of(changed(*slip))) == 1


def test_shapes_are_doubted_only_downstream_of_the_damage():
    wrong_bias = ("dims: 4", "dims: [2, 2]")
    assert len(errors_of(changed(*wrong_bias))) == 1
    assert len(errors_of(changed(*wrong_bias, "i: 1", "ii: 1"))) == 2
    assert len(errors_of(changed("dim { dim_value", "din { dim_value"))) == 1


def test_encode_reports_both_kinds_and_writes_nothing(tmp_path, capsys):
    (tmp_path / "net.txtpb").write_text(changed('"bias"]', '"bias",]', *UNKNOWN_OPERATOR))
    assert run(["encode", str(tmp_path / "net.txtpb"), "-o", str(tmp_path / "net.onnx")]) == 1
    assert re.findall(r"txtpb:(\d+):\d+: error", capsys.readouterr().err) == ["17", "24"]
    assert not (tmp_path / "net.onnx").exists()


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_a_patch_file_applies_however_it_is_saved(tmp_path, way):
    steps = '# New names.\nrename {\n  from: "x"\n  to: "image"\n}\n'
    (tmp_path / "edit.onnxpatch").write_bytes(WAYS_TO_SAVE[way](steps))
    result = onnxtext.loads(MODEL).patch(tmp_path / "edit.onnxpatch")
    assert result.text == MODEL.replace('"x"', '"image"')


def test_a_misspelt_field_in_a_decoded_model_is_one_error(corpus):
    generator = random.Random(5)
    small = [path for path in corpus if path.stat().st_size < 4000]
    counts = []
    for path in generator.sample(small, 120):
        text = onnxtext.load(path).text
        if not errors_of(text):
            fields = list(re.finditer(r"(?m)(?:^|(?<= ))(?<!# )[a-z_]+(?=: | \{)", text))
            for field in generator.sample(fields, 4):
                counts.append(len(errors_of(f"{text[: field.end()]}q{text[field.end() :]}")))
    assert counts.count(1) >= 0.99 * len(counts) > 400
