import json

import pytest
from faulty_samples import ERRORS, MODEL, WARNINGS, changed

from onnxtext.cli import run


@pytest.fixture
def check(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    texts = {
        "good": MODEL,
        "odd": WARNINGS["numeric-symbol"],
        "bad": ERRORS["unknown-operator: misspelt"],
        "syntax": changed("dim_value: 1", "dim_param: 1"),
        "a,b:c%": changed('"Relu"', '"100%\\n::error::"'),
    }
    for name, text in texts.items():
        (tmp_path / f"{name}.txtpb").write_text(text)

    def call(*names, form="text"):
        status = run(["check", *(f"{name}.txtpb" for name in names), "--format", form])
        return status, *capfd.readouterr()

    return call


def test_warnings_do_not_fail(check):
    status, out, err = check("good", "odd")
    assert (status, out) == (0, "")
    assert err.startswith("good.txtpb: valid\nodd.txtpb:5:64: warning[numeric-symbol]")
    assert err.endswith("odd.txtpb: valid, 1 warning\n")


def test_every_file_is_checked_and_the_worst_status_counts(check):
    assert check("syntax", "good")[0] == 1
    status, _, err = check("absent", "syntax", "bad", "good")
    assert status == 2
    assert "dim_value: 1" in err
    assert err.endswith("bad.txtpb: 1 error\ngood.txtpb: valid\n")


def test_json(check):
    assert check("good", form="json") == (0, "[]\n", "")
    status, out, err = check("bad", "absent", form="json")
    place = {"line": 14, "column": 19, "end_line": 14, "end_column": 25}
    first, second = json.loads(out)
    assert (status, err) == (2, "")
    assert first == {
        "file": "bad.txtpb",
        **place,
        "severity": "error",
        "code": "unknown-operator",
        "message": 'ONNX has no operator "Rleu"',
        "subject": "relu#Rleu",
        "where": 'Rleu node "relu"',
        "hint": 'did you mean Relu? set_node { match { name: "relu" } op_type: "Relu" }',
        "related": [],
        "fix": {"text": '"Relu"', **place},
    }
    assert (second["file"], second["line"], second["code"]) == ("absent.txtpb", None, "unreadable")


def test_github_annotations_are_one_line_each(check):
    status, out, _ = check("a,b:c%", "odd", form="github")
    error, warning = out.splitlines()
    assert status == 1
    assert error.startswith("::error file=a%2Cb%3Ac%25.txtpb,line=14,endLine=14,col=19,endColumn=")
    assert 'title=unknown-operator::ONNX has no operator "100%25\\n::error::"%0Aat ' in error
    assert warning.startswith("::warning file=odd.txtpb,line=5,")
