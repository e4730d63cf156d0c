"""Selecting nodes, and values by pattern."""

import json

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from support import build, cli, dims, patched, refusal, run

import onnxtext

CHAIN = "g (float[2] x) => (float[2] y) { h0 = Relu(x)  h1 = Neg(h0)  h2 = Abs(h1)  y = Tanh(h2) }"


def test_a_repeated_op_type_is_any_of_them():
    model = patched(build(CHAIN), 'remove { match { op_type: ["Abs", "Relu"] } count: 2 }')
    assert [node.op_type for node in model.graph.node] == ["Neg", "Tanh"]


def test_an_empty_selector_is_every_node():
    patched(build(CHAIN), "expect { match { } count: 4 }")
    assert "matches 4 nodes" in refusal(build(CHAIN), "remove { match { } }")
    assert "empty list" in refusal(build(CHAIN), "remove { match { input: [] } count: ALL }")


def names(entries):
    return [entry.name for entry in entries]


def layers(count=4):
    ports = [f"{n}_{part}" for n in range(count) for part in "kv"]
    inputs, outputs = (", ".join(f"float[b,p] {side}{it}" for it in ports) for side in "pq")
    nodes = " ".join(f"q{it} = Neg(p{it})" for it in ports)
    return build(f"g ({inputs}) => ({outputs}) {{ {nodes} }}")


def test_a_pattern_selects_in_graph_order_and_beside_names():
    model = patched(build(CHAIN), 'extract { outputs: "h1" outputs { regex: "^h" } }')
    assert names(model.graph.output) == ["h1", "h0", "h2"]
    steps = 'add_output { name { regex: "[02]" match { op_type: ["Abs", "Neg"] } } }'
    assert names(patched(build(CHAIN), steps).graph.output) == ["y", "h2"]


def test_output_picks_one_slot():
    model = build("g (float[4] x) => (float[2] y) { a, b = Split(x)  y = Add(a, b) }")
    steps = 'add_output { name { match { op_type: "Split" } output: 1 } }'
    assert names(patched(model, steps).graph.output) == ["y", "b"]


def test_a_pattern_looks_only_at_what_the_field_takes():
    steps = 'remove_output { name { regex: "_v" } } remove_input { name { regex: "_v" } }'
    model = patched(layers(2), steps)
    assert names([*model.graph.input, *model.graph.output]) == ["p0_k", "p1_k", "q0_k", "q1_k"]
    assert "no input matches" in refusal(layers(), 'remove_input { name { regex: "^q" } }')


def test_the_weights_of_an_old_model_are_no_inputs_to_a_pattern():
    text = "g (float[1,2] x, float[2] w) => (float[1,2] y) <float[2] w = {1, 2}> { y = Add(x, w) }"
    model = build(text, opset=8)
    model.ir_version = 3
    steps = 'set_batch { to: 3 input { regex: "." } } set_type { name { regex: "." } to: DOUBLE }'
    assert_allclose(run(patched(model, steps), x=np.zeros((3, 2)))[0], [[1, 2]] * 3)


def test_a_name_that_is_not_utf8_is_not_passed_over():
    document = onnxtext.load(build(CHAIN).SerializeToString().replace(b"h1", b"h\xff"))
    assert len(document.patch('add_output { name { regex: "h[02]" } }').outputs) == 3
    for pattern in ('regex: "^h"', "match { }"):
        with pytest.raises(onnxtext.Error, match="not UTF-8"):
            document.patch(f"add_output {{ name {{ {pattern} }} }}")


def test_a_step_with_one_name_is_repeated():
    node = 'node { op_type: "Add" input: ["@in", "@in"] output: "@out" }'
    model = patched(build(CHAIN), f'insert {{ after {{ regex: "^h[12]" }} {node} }}')
    assert_allclose(run(model, x=np.float32([0.1, -1]))[0], np.tanh([0.4, 0]), atol=1e-6)
    model = patched(layers(), 'set_dim { name { regex: "^p" } axis: 1 to: 7 }')
    assert [dims(value) for value in model.graph.output] == [["b", 7]] * 8


@pytest.mark.parametrize("block", ["", "output: 0", 'regex: "h" output: 0', "match { } output: -1"])
def test_an_incomplete_pattern_is_rejected(block):
    assert "bad-step" in refusal(build(CHAIN), f"add_output {{ name {{ {block} }} }}")


def test_reports_and_info_fold_names_and_json_does_not(tmp_path):
    onnx.save(layers(), path := tmp_path / "m.onnx")
    steps = 'set_dim { name { regex: "^p" } axis: 1 to: 7 }'
    said = cli("patch", path, "-e", steps, "-o", tmp_path / "out.onnx").stderr
    assert said == 'set_dim: "p{0..3}_{k,v}" from [b, p] to [b, 7]\n'
    assert b'"q{0..3}_{k,v}"  FLOAT[b, p]' in cli("info", path).stdout
    assert len(json.loads(cli("info", path, "--format", "json").stdout)["inputs"]) == 8


def test_rename_reports_a_pattern_and_set_batch_takes_one(tmp_path):
    onnx.save(layers(), path := tmp_path / "m.onnx")
    steps = 'rename { regex: "^p" to: "past" } set_batch { input { regex: "^past" } to: 2 }'
    said = cli("patch", path, "-e", steps, "--in-place").stderr
    assert 'rename: "p{0..3}_{k,v}" to "past{0..3}_{k,v}"' in said
    assert 'to 2 in "past{0..3}_{k,v}"' in said


def test_diff_says_once_what_happened_to_every_cache():
    steps = 'rename { regex: "^p" to: "past." } set_type { name { regex: "^q" } to: FLOAT16 }'
    said = str(onnxtext.diff(layers(), patched(layers(), steps)))
    assert '~ input "past.{0..3}_{k,v}": name: "p{0..3}_{k,v}" -> "past.{0..3}_{k,v}"' in said
    assert said.count("= Cast(") == 1
    swapped = patched(layers(), 'rename { regex: "^p([12])" to: "past.\\\\1\\\\1" }')
    assert '"p2_v" -> "past.22_v"' in str(onnxtext.diff(layers(), swapped))
