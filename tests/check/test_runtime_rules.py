"""What `check` says of onnxruntime's operators, and of those that nobody knows."""

import onnx
import pytest
from support import FIXTURES, build, cli, dims, noise, patched, refusal, run

import onnxtext

DECODER = (FIXTURES / "decoder.txtpb").read_text()
VENDORS = ', "com.microsoft": 1, "acme": 1'


def found_in(old, new, text=DECODER):
    assert old in text
    found = onnxtext.loads(text.replace(old, new, 1)).check()
    return [it for it in found if it.code != "runtime-operator"]


def test_a_decoder_gets_one_warning_and_no_offer_to_change_its_norm():
    (warning,) = onnxtext.loads(DECODER).check()
    assert (warning.code, warning.severity, warning.hint) == ("runtime-operator", "warning", "")


@pytest.mark.parametrize(
    ("old", "new", "code", "words"),
    [
        (
            '"GroupQueryAttention"',
            '"GroupQueryAtention"',
            "unknown-operator",
            "GroupQueryAttention?",
        ),
        ('"SimplifiedLayerNorm', '"SimplifedLayerNorm', "unknown-operator", "mean SimplifiedLayer"),
        ('"num_heads"', '"num_head"', "unknown-attribute", '"num_heads"'),
        ('"kv_num_heads" i: 1', '"kv_num_heads" i: 3', "cannot-run", "can't share 3"),
        (
            '"kv_num_heads" i: 1 type: INT',
            '"kv_num_heads" f: 1 type: FLOAT',
            "attribute-type",
            "INT",
        ),
        ('"seqlens_k", "total_length"]', '"seqlens_k"]', "input-count", "takes 7 to"),
        ('"seqlens_k", "total_length"]', '"one", "total_length"]', "wrong-type", "INT32"),
    ],
)
def test_a_slip_is_one_error_in_its_node(old, new, code, words):
    (error,) = [it for it in found_in(old, new) if it.severity == "error"]
    assert error.code == code and words in str(error)
    assert "/model/layers.0/" in error.where
    assert abs(error.span.start - DECODER.index(old)) < 500


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"GroupQueryAttention"', '"RingAttention"'),
        ('attribute { name: "num_heads"', 'attribute { name: "ring" i: 1 type: INT } \\0'),
        (
            'attribute { name: "num_heads"',
            'attribute { name: "k_quant_type" s: "MX" type: STRING } \\0',
        ),
    ],
)
def test_a_name_from_a_newer_onnxruntime_is_only_a_warning(old, new):
    assert [it.severity for it in found_in(old, new.replace("\\0", old))] == ["warning"]


def test_the_first_releases_texts_are_not_locked_by_these_rules():
    option = (
        'attribute { name: "k_quant_type" s: "NOME" type: STRING } attribute { name: "num_head"'
    )
    text = DECODER.replace('attribute { name: "num_heads"', option, 1)
    with pytest.raises(onnxtext.Error, match="NOME"):
        onnxtext.loads(text).to_bytes()
    assert onnxtext.loads(text.replace("#@ rules 2\n", "")).to_bytes()


def test_a_false_shape_behind_them_is_a_warning_whose_hint_mends_it():
    text = DECODER.replace("dim_value: 12", "dim_value: 13")
    (warning,) = found_in("", "", text)
    assert warning.code == "stale-shape" and '"logits"' in warning.message
    assert not found_in("", "", onnxtext.loads(text).patch(warning.hint.partition(": ")[2]).text)


def test_a_misspelt_domain_is_named():
    graph = "g (float[2] x) => (float[2] y) { y = com.microsft.FastGelu(x) }"
    (warning,) = onnxtext.load(build(graph, imports=', "com.microsft": 1')).check()
    assert warning.hint == 'did you mean the domain "com.microsoft"?'


def test_an_attribute_from_a_newer_onnxruntime_turns_the_rules_off():
    graph = "g (float[1,4] x) => (float[1,4] y) { y = com.microsoft.QuickGelu<along = 0>(x) }"
    assert "no rule" in refusal(build(graph, imports=VENDORS), 'set_batch { to: "N" }')


def test_attrs_and_inputs_go_by_the_signature():
    graph = "g (float[2] x) => (float[2] y) { t = com.microsoft.QuickGelu(x) y = Neg(t) }"
    new = patched(
        build(graph, imports=VENDORS),
        """set_node { match { op_type: "QuickGelu" } attrs { alpha: 1 } }
        insert { after: "t" node { op_type: "BiasGelu" domain: "com.microsoft"
                                   inputs { B: "x" A: "@in" } output: "@out" } }""",
    )
    assert new.graph.node[0].attribute[0] == onnx.helper.make_attribute("alpha", 1.0)
    assert new.graph.node[1].input[1] == "x"
    assert run(new, x=noise(2))[0].shape == (2,)
    steps = 'set_node { match { op_type: "QuickGelu" } attrs { alpah: 1 } }'
    assert "did you mean alpha?" in refusal(new, steps)


UNKNOWN = build(
    """g (float[b,s,8] x) => (float[b,s,16] y) <float[b,s,16] t>
    { t = acme.Widen<gain = 1.5, taps = [0.5]>(x) y = Relu(t) }""",
    imports=VENDORS,
)


def test_an_attribute_of_an_unknown_operator_keeps_its_type():
    new = patched(UNKNOWN, 'set_node { match { op_type: "Widen" } attrs { gain: 2 taps: 3 n: 4 } }')
    values = [onnx.helper.get_attribute_value(it) for it in new.graph.node[0].attribute]
    assert repr(values) == "[2.0, [3.0], 4]"


@pytest.mark.parametrize(("indices", "expected"), [("[1]", ["b", None, 16]), ("[]", [None] * 3)])
def test_declarations_behind_an_unknown_operator_are_loosened_aloud(indices, expected, tmp_path):
    steps = f"""insert {{ before {{ op_type: "Widen" }}
        initializer {{ name: "last" values: [-1] dims: {indices} }}
        node {{ op_type: "Gather" input: ["@in", "last"] output: "@out" attrs {{ axis: 1 }} }} }}"""
    onnx.save(UNKNOWN, tmp_path / "m.onnx")
    said = cli("patch", "m.onnx", "-e", steps, "--in-place", cwd=tmp_path).stderr
    assert "warning[uncertain-shape]" in said and "Widen node" in said
    assert dims(onnx.load(tmp_path / "m.onnx").graph.output[0]) == expected


PLUGINS = build(
    """g (float[2,8] x) => (float[2,16] y)
    { t = acme.Mix(x)  u = Relu(t)  v = ReduceMax<axes = [0]>(u)  y = acme.Widen(v) }""",
    opset=17,
    imports=VENDORS,
)
BEHIND_MIX = 'insert { after: "t" node { op_type: "%s" input: "@in" output: "@out" } }'


@pytest.mark.parametrize(
    ("steps", "is_in_doubt"),
    [
        (BEHIND_MIX % "Transpose", True),
        ('remove { match { op_type: "Mix" } }', True),
        ('set_node { match { op_type: "Relu" } op_type: "Transpose" }', True),
        ('set_node { match { op_type: "ReduceMax" } attrs { keepdims: 0 } }', True),
        ('set_node { match { op_type: "Widen" } input: "u" }', True),
        (BEHIND_MIX % "Tanh", False),
        ('rename { from: "u" to: "w" } remove { match { op_type: "Relu" } }', False),
        ('set_shape { name: "t" type: FLOAT dims: [2, 8] }', False),
        ("set_opset { to: 21 }", False),
    ],
)
def test_an_edit_between_unknown_operators_is_seen_without_types(steps, is_in_doubt, tmp_path):
    result = onnxtext.load(PLUGINS).patch(steps)
    codes = [it.code for it in result.save(tmp_path / "m.onnx")]
    assert ("uncertain-shape" in codes) == is_in_doubt
    assert result.outputs[0].dims == ((None, None) if is_in_doubt else (2, 16))


def test_an_old_recording_keeps_the_declarations_that_it_counts_on():
    steps = """# Recorded from "a.onnx" to "b.onnx".
version: 1
set_node { match { op_type: "ReduceMax" } attrs { axes: [1] } }"""
    assert dims(patched(PLUGINS, steps).graph.output[0]) == [2, 16]


def test_one_scale_for_a_whole_tensor_needs_no_axis():
    model = build(
        """g (uint8[1,2] x) => (float[1,2] y) <float s = {0.5}>
        { y = com.microsoft.DequantizeLinear<axis = 3>(x, s) }""",
        imports=VENDORS,
    )
    assert not onnxtext.load(model).check()


def test_a_norm_that_gives_its_statistics_is_rebatched():
    model = build(
        """g (float[1,3,2] x) => (float[1,3,2] y, float[1,3,1] deviation) <float[2] w = {1, 2}>
        { y, deviation = SimplifiedLayerNormalization(x, w) }"""
    )
    new, samples = patched(model, "set_batch { to: 4 }"), noise(4, 3, 2)
    assert dims(new.graph.output[1]) == [4, 3, 1]
    assert (run(new, x=samples)[1][3:] == run(model, x=samples[3:])[1]).all()


def test_binding_a_symbol_casts_no_doubt(tmp_path):
    result = onnxtext.load(UNKNOWN).patch('set_dim { symbol: "s" to: 3 }')
    assert [it.code for it in result.save(tmp_path / "m.onnx")] == ["unchecked-operator"]
    assert dims(result.to_proto().graph.output[0]) == ["b", 3, 16]


def test_the_hint_beside_a_plain_cast_gives_the_cut(tmp_path):
    model = onnxtext.load(FIXTURES / "recipes/integer-interface/quantised.txtpb")
    (warning,) = model.patch('set_type { name: "image" to: UINT8 }').save(tmp_path / "m.onnx")
    cut = model.patch(warning.hint.partition(": ")[2])
    assert [(it.name, it.type) for it in cut.inputs] == [("image_quantized", "UINT8")]
