"""What a person reads for each fault. Set UPDATE_SNAPSHOTS=1 to renew messages.txt, and read it."""

import os
import re
from pathlib import Path

import onnx
import pytest
from faulty_samples import (
    ERRORS,
    MODEL,
    WARNINGS,
    WITH_BRANCHES,
    WITH_CALL,
    changed,
    codes,
    problems,
)
from google.protobuf import text_format
from support import ONNX_VERSION

import onnxtext

SNAPSHOT = Path(__file__).with_name("messages.txt")


def rendered(text):
    # The newest opset is the installed onnx's.
    return re.sub(r"opsets 1 to \d+", "opsets 1 to N", "\n".join(map(str, problems(text))))


@pytest.mark.skipif(ONNX_VERSION != (1, 24), reason="some messages quote onnx 1.24")
def test_messages_match_the_snapshot():
    text = "\n".join(
        f"=== {name}\n{rendered(each)}\n" for name, each in (ERRORS | WARNINGS).items()
    )
    if os.environ.get("UPDATE_SNAPSHOTS"):
        SNAPSHOT.write_text(text, "utf-8")
    assert text == SNAPSHOT.read_text("utf-8")


@pytest.mark.parametrize("text", [MODEL, changed(*WITH_BRANCHES), changed(*WITH_CALL)])
def test_a_sound_model_has_no_problems(text):
    assert problems(text) == []


@pytest.mark.parametrize("name", ERRORS)
def test_one_fault_is_one_error_with_a_line(name):
    (error,) = [item for item in problems(ERRORS[name]) if item.severity == "error"]
    assert error.code == name.partition(":")[0]
    assert error.span


@pytest.mark.parametrize("name", ERRORS)
def test_a_binary_has_the_same_fault(name):
    text = ERRORS[name]
    binary = onnxtext.load(onnxtext.loads(text).to_proto())
    assert [(item.code, item.subject) for item in binary.check()] == [
        (item.code, item.subject) for item in problems(text)
    ]


@pytest.mark.parametrize("name", WARNINGS)
def test_warnings_are_for_models_that_the_checker_passes(name):
    onnx.checker.check_model(text_format.Parse(WARNINGS[name], onnx.ModelProto()), full_check=True)
    (warning,) = problems(WARNINGS[name])
    assert (warning.severity, warning.code) == ("warning", name.partition(":")[0])


def fix_of(text):
    return next((item.fix for item in problems(text) if item.fix), None)


@pytest.mark.parametrize(
    "name",
    [
        "unknown-operator: misspelt",
        "unknown-operator: from another framework",
        "missing-opset: misspelt",
        "domain-spelling",
        "unknown-attribute: misspelt",
        "bad-option",
        "undefined-value: a misspelt read",
        "undefined-value: a renamed input",
        "undefined-value: an output",
    ],
)
def test_the_offered_fix_repairs_the_text(name):
    text = ERRORS[name]
    (_, start, end), new = fix_of(text)
    assert codes(text[:start] + new + text[end:]) == []


def test_the_names_that_a_trial_gives_to_nodes_are_not_shown():
    cast = '"Cast" attribute { name: "to" i: 99 type: INT }'
    (error,) = problems(changed('"Relu"', cast))
    assert error.message.endswith("in node Cast")


def test_a_broadcast_that_fails_for_a_negative_dim_says_so():
    (error,) = problems(changed("dim_value: 4", "dim_value: -1"))
    assert "dim_value: -1" in error.hint


def test_bits_that_do_not_fit_a_half_are_reported():
    half = 'initializer { name: "h" data_type: 10 int32_data: 70000 } initializer { name: "bias"'
    found = problems(changed('initializer { name: "bias"', half))
    assert "out-of-range" in [item.code for item in found]
