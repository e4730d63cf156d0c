"""What a recorded patch says, where it replays, and where it is refused."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from recordings import assert_law, node_called, recorded, sample_model, save
from support import cli, noise, patched, refusal

import onnxtext

RELU = 'node { op_type: "Relu" input: "@in" output: "@out" }'
RENUMBER = 'rename { from: ["a", "b"] to: ["b", "a"] }'
HIGH_LEVEL = [
    ('rename { from: ["a", "w", "x"] to: ["hidden", "kernel", "image"] }', "rename"),
    ('rename { from: ["a", "b"] to: ["b", "a"] }', "rename"),
    ('rename { from: "p" to: "@@p" }', "rename"),
    ('rename { kind: NODE from: "act" to: "leaky" }', "rename { kind: NODE"),
    ('rename { kind: DIM from: "N" to: "batch" }', "rename { kind: DIM"),
    ('set_dim { symbol: "N" to: 3 }', "set_dim"),
    ('set_node { match { name: "act" } attrs { alpha: 0.3 } }', "attrs { alpha: 0.3 }"),
    ('set_node { match { name: "act" } op_type: "Relu" unset: "alpha" }', 'unset: "alpha"'),
    ('set_node { match { name: "dense" } attrs { beta: 2 } }', "attrs { beta: 2 }"),
    ('set_node { match { name: "negate" } op_type: "Abs" }', 'op_type: "Abs"'),
    ('set_tensor { name: "shape" values: [0, 4, 8] }', "values: [0, 4, 8]"),
    ('set_tensor { name: "two" values: 0.1 }', "values: [0.1]"),
    ('set_meta { key: "labels" value: "dog" }', "set_meta"),
    ('set_meta { key: "new" value: "1" } set_meta { unset: "author" }', "set_meta"),
    ('remove { match { name: "drop" } }', "remove"),
    ('remove { match { name: "scale" } }', "remove"),
    (f'insert {{ after: "a" {RELU} }}', 'insert { after: "a"'),
    (f'insert {{ after: "y" {RELU} }}', 'insert { after: "y"'),
    (f'insert {{ after: "a" {RELU} }} rename {{ from: "a_relu" to: "r" }}', "insert"),
    (f'insert {{ before {{ name: "drop" }} {RELU} }}', "insert { before"),
    ('add_output { name: "a" }', "add_output"),
]


@pytest.mark.parametrize(("steps", "expected"), HIGH_LEVEL)
def test_high_level_steps_say_what_they_can(steps, expected, tmp_path):
    text = assert_law(sample_model(), patched(sample_model(), steps), tmp_path)
    assert expected in text and "amend" not in text, text
    assert len(text) < 1000
    retrained = sample_model(seed=7)
    assert patched(retrained, tmp_path / "edit.onnxpatch") == patched(retrained, steps)


def rewire(model):
    node_called(model, "scale").input[0] = "b"


def drop_weights(model):
    del node_called(model, "dense").input[2], model.graph.initializer[1]


def describe_weights(model):
    model.graph.initializer[0].doc_string = "kernel"


def reorder(model):
    model.graph.initializer.reverse()


def retrain(model):
    model.graph.initializer[0].raw_data = noise(32, 32, seed=99).tobytes()


def halve(model):
    weights = numpy_helper.to_array(model.graph.initializer.pop(0)).astype(np.float16)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w16"))
    model.graph.node.insert(0, helper.make_node("Cast", ["w16"], ["w"], to=1))


def edited(edit, seed=0):
    model = sample_model(seed)
    edit(model)
    return model


@pytest.mark.parametrize("edit", [rewire, drop_weights, describe_weights, reorder])
def test_amend_replays_on_other_weights(edit, tmp_path):
    text = assert_law(sample_model(), edited(edit), tmp_path)
    assert "amend" in text and len(text) < 1000
    assert not (tmp_path / "onnx-weights").exists()
    assert patched(sample_model(7), tmp_path / "edit.onnxpatch") == edited(edit, 7)


def test_entries_are_found_wherever_they_have_moved(tmp_path):
    patch = recorded(sample_model(), edited(rewire), tmp_path)
    grown = patched(sample_model(), f'insert {{ after: "a" {RELU} }}')
    assert node_called(patched(grown, patch), "scale").input == ["b", "two"]


@pytest.mark.parametrize("edit", [retrain, halve])
def test_new_weights_fit_only_the_old_ones(edit, tmp_path):
    assert len(assert_law(sample_model(), edited(edit), tmp_path)) < 1000
    assert len(list((tmp_path / "onnx-weights").iterdir())) == 1
    assert "differs in its data" in refusal(sample_model(7), tmp_path / "edit.onnxpatch")


@pytest.mark.parametrize(
    ("steps", "drift"),
    [
        ('set_node { match { name: "act" } attrs { alpha: %s } }', None),
        ('set_node { match { name: "dense" } attrs { beta: %s } }', None),
        ('set_tensor { name: "two" values: %s }', None),
        ('set_meta { key: "labels" value: "%s" }', None),
        ('set_meta { key: "new" value: "%s" }', None),
        ('set_model { producer_name: "%s" }', None),
        ('remove { match { name: "scale" } }', 'set_tensor { name: "two" values: 3 }'),
        (
            'remove { match { name: "act" } }',
            'set_node { match { name: "act" } attrs { alpha: 1 } }',
        ),
        (
            'set_node { match { name: "negate" } input: "a" }',
            'set_node { match { name: "negate" } input: "c" }',
        ),
        (
            'set_node { match { name: "negate" } input: "a" }',
            'set_node { match { name: "negate" } op_type: "Abs" }',
        ),
        (
            'remove { match { name: "scale" } }',
            'set_node { match { name: "scale" } input: ["two", "c"] }',
        ),
        (f'insert {{ after: "a" {RELU} }}', RENUMBER),
        ('add_output { name: "a" }', RENUMBER),
        ('set_node { match { name: "fold" } input: ["a", "shape"] }', RENUMBER),
    ],
)
def test_drift_under_a_step_is_refused(steps, drift, tmp_path):
    model = sample_model()
    patch = recorded(model, patched(model, steps.replace("%s", "4")), tmp_path)
    assert "edit.onnxpatch:" in refusal(patched(model, drift or steps.replace("%s", "5")), patch)


def test_a_removed_node_must_still_have_its_defaults(tmp_path):
    model = patched(sample_model(), 'set_node { match { name: "act" } unset: "alpha" }')
    patch = recorded(model, patched(model, 'remove { match { name: "act" } }'), tmp_path)
    assert "its alpha is 0.1" in refusal(sample_model(), patch)


def test_defaults_are_found_without_the_onnx_package(tmp_path):
    new = patched(sample_model(), 'set_node { match { name: "dense" } attrs { beta: 2 } }')
    paths = save(sample_model(), tmp_path / "a.onnx"), save(new, tmp_path / "b.onnx")
    assert b"attrs { beta: 1 }" in cli("diff", *paths, "--format", "patch").stdout


@pytest.mark.skipif(os.name == "nt", reason="no file there can have such a name")
def test_names_stay_text_in_comments(tmp_path):
    old = save(sample_model(), tmp_path / "a\nstrip { what: [DOC_STRINGS] }\x1b.onnx")
    result = cli("diff", old, old, "--format", "patch")
    assert result.returncode == 0
    assert result.stdout.splitlines()[1:] == [b"version: 2"] and b"\x1b" not in result.stdout


def test_standard_output_holds_the_weights(tmp_path):
    old, new = save(sample_model(), tmp_path / "a.onnx"), save(edited(retrain), tmp_path / "b.onnx")
    result = cli("diff", old, new, "--format", "patch", cwd=tmp_path)
    assert result.returncode == 1 and not (tmp_path / "onnx-weights").exists()
    assert cli("patch", old, "-", "-o", "-", input=result.stdout).stdout == new.read_bytes()


def test_a_tensor_that_leaves_the_store_leaves_no_trace(tmp_path):
    steps = 'set_tensor { name: "w" values: [1, 2] }'
    onnxtext.load(sample_model()).save(tmp_path / "m.txtpb")
    text = onnxtext.load(tmp_path / "m.txtpb").patch(steps).text
    assert "data_type: 1  # FLOAT\n    float_data: [1, 2]\n    #@ raw\n  }" in text


def test_a_text_keeps_its_comments(tmp_path):
    patch = recorded(sample_model(), edited(lambda m: (rewire(m), reorder(m))), tmp_path)
    text = onnxtext.load(sample_model()).text.replace(
        '  node { op_type: "Mul"', '  # why\n  node { op_type: "Mul"'
    )
    text = text.replace('  initializer { name: "shape"', '  # how\n  initializer { name: "shape"')
    result = onnxtext.loads(text).patch(patch).text
    assert (
        '# why\n  node { op_type: "Mul"' in result
        and '# how\n  initializer { name: "shape"' in result
    )


@pytest.mark.parametrize("edit", [rewire, retrain, drop_weights, reorder])
def test_models_with_data_files(edit, tmp_path):
    for name, model in (("a", sample_model()), ("b", edited(edit))):
        (tmp_path / name).mkdir()
        options = {"save_as_external_data": True, "location": "data", "size_threshold": 100}
        onnx.save(model, tmp_path / name / "m.onnx", **options)
    (tmp_path / "out").mkdir()
    cli("diff", "a/m.onnx", "b/m.onnx", "--format", "patch", "-o", "p.onnxpatch", cwd=tmp_path)
    onnxtext.load(tmp_path / "a/m.onnx").patch(tmp_path / "p.onnxpatch").save(
        tmp_path / "out/m.onnx"
    )
    for name in ("m.onnx", "data"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


def test_one_operator_of_a_real_model_replays_on_other_weights(real_model, tmp_path):
    model = onnx.load(real_model("minilm"))
    original = model.SerializeToString()
    node = next(node for node in model.graph.node if node.op_type == "Erf")
    node.op_type = "Tanh"
    assert len(assert_law(original, model, tmp_path)) < 1000
    for tensor in model.graph.initializer:
        tensor.raw_data = tensor.raw_data[4:] + tensor.raw_data[:4]
    expected = model.SerializeToString()
    node.op_type = "Erf"
    is_equal = onnxtext.load(model).patch(tmp_path / "edit.onnxpatch").to_bytes() == expected
    assert is_equal
