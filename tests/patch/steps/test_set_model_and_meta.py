import numpy as np
import pytest
from support import build, patched, refusal, run, session

PLAIN = "g (float[2] x) => (float[2] y) <float w = {2}> { y = Mul(x, w) }"


def test_scalar_fields_are_set():
    steps = 'set_model { producer_name: "me" model_version: 3 doc_string: "é" ir_version: 7 }'
    result = patched(build(PLAIN, ir_version=10), steps)
    assert (result.producer_name, result.model_version, result.doc_string) == ("me", 3, "é")
    assert result.ir_version == 7


def test_ir_3_gets_its_input_entries():
    result = patched(build(PLAIN), "set_model { ir_version: 3 }")
    assert [entry.name for entry in result.graph.input] == ["x", "w"]
    assert run(result, x=np.float32([1, 2]))[0].tolist() == [2, 4]


def test_the_first_ir_versions_get_their_implied_import():
    model = build("g (float[2] x) => (float[2] y) { y = Relu(x) }", ir_version=2)
    del model.opset_import[:]
    assert "set_model { ir_version: 3 }" in refusal(model, "set_opset { to: 13 }")
    result = patched(model, "set_model { ir_version: 3 } set_opset { to: 13 }")
    assert run(result, x=np.float32([-1, 2]))[0].tolist() == [0, 2]


FUNCTION = '<domain: "l", opset_import: ["" : 19]> F (a) => (b) { b = Neg(a) }'
BRANCH = "b () => (float[2] u) <float[2] k = {1, 2}> { u = Neg(k) }"


@pytest.mark.parametrize(
    ("body", "functions", "version", "expected"),
    [
        ("y = Neg(x)", "", 2, "opset_import needs IR version 3"),
        ("t = Cast <to = 17> (x) y = Cast <to = 1> (t)", "", 8, "FLOAT8E4M3FN"),
        (f"y = If(c) <then_branch = {BRANCH}, else_branch = {BRANCH}>", "", 3, '"k" of a subgraph'),
        ("y = l.F(x)", FUNCTION, 7, "functions"),
    ],
)
def test_a_version_too_low_for_the_contents_is_refused(body, functions, version, expected):
    graph = f"g (float[2] x, bool c) => (float[2] y) {{ {body} }} {functions}"
    model = build(graph, 19, 9, ', "l" : 1')
    assert expected in refusal(model, f"set_model {{ ir_version: {version} }}")
    assert patched(model, f"set_model {{ ir_version: {version + 1} }}").ir_version == version + 1


def test_metadata_is_set_in_place_and_dropped():
    steps = """set_meta { key: "a" value: "1" } set_meta { key: "b" value: "2" }
    set_meta { key: "c" value: "" } set_meta { key: "a" value: $new } set_meta { unset: "b" }"""
    result = patched(build(PLAIN), steps, new=64)
    assert [entry.key for entry in result.metadata_props] == ["a", "c"]
    assert session(result).get_modelmeta().custom_metadata_map == {"a": "64", "c": ""}


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("set_model { }", "needs one of the fields"),
        ("set_model { ir_version: 99 }", "knows IR versions 1 to"),
        ('set_meta { key: "a" }', "needs one of the fields value"),
        ('set_meta { key: "labels" value: "" } set_meta { unset: "label" }', 'mean "labels"'),
    ],
)
def test_wrong_steps(steps, expected):
    assert expected in refusal(build(PLAIN), steps)
