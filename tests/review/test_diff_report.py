"""What a reviewer reads: the summary, and one entry for one change."""

import json

import numpy as np
import onnx
import pytest
from diff_support import copied, entries, scrambled
from layered_models import (
    WIDTH,
    halved,
    layered,
    quantised,
    retrained,
    transposed,
    with_folded_shapes,
    with_initializers,
)
from onnx import numpy_helper
from support import build, cli

import onnxtext


def tensor_called(model, name):
    return next(tensor for tensor in model.graph.initializer if tensor.name == name)


def with_scale(model, layer, scale):
    model = copied(model)
    node = next(node for node in model.graph.node if node.output[0] == f"layer.{layer}.k")
    node.attribute[0].t.CopyFrom(numpy_helper.from_array(np.float32(scale)))
    return model


def test_the_summary_counts_weights_and_operators():
    new = layered(4, fused=True)
    tensor_called(new, "layer.0.w").raw_data = bytes(4 * WIDTH * WIDTH)
    new.graph.initializer.append(numpy_helper.from_array(np.ones(99, "f"), "spare"))
    diff = onnxtext.diff(layered(4), new)
    summary = diff.to_dict()["summary"]
    assert summary["weights"] == {"identical": 11, "changed": 1, "new": 1, "gone": 0, "unknown": 0}
    assert summary["operators"]["Mul"] == [8, 4]
    assert np.diff(summary["tensor_bytes"]) == 4 * 99
    for text in (str(diff), diff.to_markdown()):
        assert text.index("11 identical, 1 changed, 1 new") < text.index("Nodes")
    assert onnxtext.diff(new, layered(4)).to_dict()["summary"]["weights"]["gone"] == 1


@pytest.mark.parametrize("rewrite", [with_initializers, with_folded_shapes, scrambled])
def test_moved_constants_and_folded_shapes_are_bookkeeping(rewrite):
    assert entries(layered(4), rewrite(layered(4)))[0] == "Bookkeeping"


def test_a_shape_that_was_folded_wrongly_is_no_bookkeeping():
    new = with_folded_shapes(layered(4))
    tensor_called(new, "layer.2.shape").raw_data = np.int64([1, WIDTH * WIDTH]).tobytes()
    assert entries(layered(4), new)[1].endswith('"/layer.2.shaped": input 1: [6, 6] -> [1, 36]')


def test_a_constant_that_moved_and_changed_comes_first_as_one_change():
    new = quantised(with_initializers(with_scale(layered(4, fused=True), 2, 0.5)))
    lines = entries(layered(4), new)
    assert lines[1] == '~ Mul node "/layer.2.scaled": input 1: 0.25 -> 0.5'
    assert sum("0.25" in line for line in lines) == 1


def test_a_fusion_is_one_entry_and_the_odd_one_stands_out():
    new = layered(5, fused=True)
    norm = [node for node in new.graph.node if node.op_type == "LayerNormalization"][3]
    norm.input[1], norm.input[2] = norm.input[2], norm.input[1]
    text = "\n".join(entries(layered(5), new))
    odd, usual = text.split("\n~ ")[1:]
    assert 'at "/layer.3.normal", unlike 4 others' in odd
    assert 'LayerNormalization("layer.3.rest", "layer.3.bias", "layer.3.gain")' in odd
    assert "likewise 3 more" in usual


@pytest.mark.parametrize(
    ("rewrite", "verb", "error"),
    [(quantised, "quantised", 0.02), (halved, "converted", 1e-3), (transposed, "transposed", 0)],
)
def test_a_weight_in_another_form_is_one_change(rewrite, verb, error):
    found = onnxtext.diff(layered(3), rewrite(layered(3))).to_dict()
    derived = [change for change in found["changes"] if change["action"] == "derived"]
    assert {change["name"] for change in derived} == {f"layer.{at}.w" for at in range(3)}
    for how, values in (change["details"] for change in derived):
        assert how["field"] == verb
        assert values["difference"]["relative"] <= error
    weights = found["summary"]["weights"]
    assert (weights["changed"], weights["new"], weights["gone"]) == (3, 0, 0)


def test_a_weight_that_moved_far_more_than_its_like_stands_alone():
    new = retrained(layered(6))
    tensor_called(new, "layer.4.w").raw_data = bytes(4 * WIDTH * WIDTH)
    text = "\n".join(entries(layered(6), new))
    assert "relative up to 0.01" in text
    assert '~ initializer "layer.4.w"' in text


@pytest.mark.parametrize(
    ("before", "after", "is_same"),
    [
        ("Softmax<axis = 1>(x)", "Softmax<axis = -1>(x)", True),
        ("Softmax<axis = 0>(x)", "Softmax<axis = -1>(x)", False),
        ("Elu(x)", "Elu<alpha = 1.0>(x)", True),
        ("Add(x, z)", "Add(z, x)", True),
        ("Sub(x, z)", "Sub(z, x)", False),
    ],
)
def test_another_spelling_of_the_same_node_is_bookkeeping(before, after, is_same):
    old, new = (
        build(f"g (float[2,2] x, float[2,2] z) => (float[2,2] y) {{ y = {call} }}")
        for call in (before, after)
    )
    assert entries(old, new)[0] == ("Bookkeeping" if is_same else "Nodes")


def test_verify_adds_the_verdict_and_the_first_node_that_differs(tmp_path):
    onnx.save(layered(3), tmp_path / "old.onnx")
    onnx.save(with_initializers(layered(3)), tmp_path / "same.onnx")
    onnx.save(with_scale(layered(3), 1, 0.5), tmp_path / "new.onnx")

    def report(new, *options):
        return cli("diff", "old.onnx", new, *options, cwd=tmp_path)

    assert b"Numbers    equal in 1 output" in report("same.onnx", "--verify").stdout
    text = report("new.onnx", "--verify", "--format", "markdown").stdout.decode()
    assert "Numbers    different" in text
    assert 'first difference: Mul node "/layer.1.scaled"' in text
    found = json.loads(
        report("new.onnx", "--verify", "--tolerance", "9", "--format", "json").stdout
    )
    assert found["verify"]["verdict"] == "equal"
    assert "need --verify" in report("new.onnx", "--seed", "1").stderr
