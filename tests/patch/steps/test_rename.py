import numpy as np
import onnx
import pytest
from onnx import helper
from support import build, dims, noise, patched, refusal, run

import onnxtext

X = noise(2)
CHAIN = "g (float[N] x) => (float[N] y) <float[N] a> { [first] a = Neg(x)  [second] y = Sub(a, x) }"


def looping(carried="acc"):
    return build(f"""g (float[2] x) => (float[2] y) <int64 n = {{3}}, bool go = {{1}}> {{
        start = Abs(x)
        y = Loop(n, go, start) <body = b (int64 i, bool c, float[2] {carried})
          => (bool d, float[2] o) {{
            d = Identity(c)
            t = If(c) <then_branch = p () => (float[2] r) {{ r = Neg(x) }},
                       else_branch = q () => (float[2] r) {{ r = Abs(x) }}>
            o = Mul({carried}, t)
        }}> }}""")


def test_a_capture_is_renamed_at_every_depth():
    result = patched(looping(), 'rename { from: "x" to: "image" }')
    np.testing.assert_array_equal(run(result, image=X), run(looping(), x=X))


@pytest.mark.parametrize("selection", ['from: "x"', 'regex: "^x$"'])
def test_a_shadowing_input_stays_and_the_reverse_restores_the_bytes(selection):
    model = looping("x")
    result = patched(model, f'rename {{ {selection} to: "image" }}')
    assert result.graph.node[1] == model.graph.node[1]
    assert patched(result, 'rename { from: "image" to: "x" }') == model


@pytest.mark.parametrize(("old", "new"), [("x", "acc"), ("acc", "x"), ("start", "t"), ("x", "y")])
def test_a_clash_is_refused(old, new):
    assert "would clash" in refusal(looping(), f'rename {{ from: "{old}" to: "{new}" }}')


def test_a_value_in_two_subgraphs_needs_its_owner():
    assert "within" in refusal(looping(), 'rename { from: "r" to: "s" }')
    steps = 'rename { from: "r" to: "s" within { op_type: "If" graph: "else_branch" } }'
    branches = patched(looping(), steps).graph.node[1].attribute[0].g.node[1].attribute
    assert [branch.g.output[0].name for branch in branches] == ["r", "s"]


def test_lists_swap():
    result = patched(build(CHAIN), 'rename { from: ["x", "a"] to: ["a", "x"] }')
    assert result.graph.value_info[0].name == "x"
    np.testing.assert_array_equal(run(result, a=X), [-2 * X])


@pytest.mark.parametrize(
    ("regex", "to"), [("(.*)", r"\\1_v"), ("$", "_v"), ("^(.+)$", r"\\g<1>_v")]
)
def test_a_suffix_is_added_once_and_an_empty_slot_is_no_name(regex, to):
    model = build("""g (float[1, 1, 2] x) => (float[1, 1, 4] y) <float[3] s = {1, 1, 2}> {
        y = Resize(x, "", s) }""")
    result = patched(model, f'rename {{ regex: "{regex}" to: "{to}" }}')
    assert result.graph.node[0].input == ["x_v", "", "s_v"]


def test_the_input_entry_of_an_initializer_follows_in_ir_3():
    graph = "g (float[2] x, float[2] w = {1, 2}) => (float[2] y) { y = Add(x, w) }"
    result = patched(build(graph, opset=9, ir_version=3), 'rename { from: "w" to: "bias" }')
    assert (result.ir_version, result.graph.input[1].name) == (3, "bias")
    np.testing.assert_array_equal(run(result, x=X), [X + np.float32([1, 2])])


def test_names_outside_nodes_follow():
    model = build("g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }")
    annotation = model.graph.quantization_annotation.add(tensor_name="w")
    annotation.quant_parameter_tensor_names.add(key="w", value="w")
    model.graph.node[0].device_configurations.add().sharding_spec.add(tensor_name="w")
    training = model.training_info.add()
    training.algorithm.node.append(helper.make_node("Neg", ["w"], ["next"]))
    training.update_binding.add(key="w", value="next")
    gradient = helper.make_node(
        "Gradient", ["x"], ["dw"], xs=["w"], y="y", domain="ai.onnx.preview.training"
    )
    model.graph.node.append(gradient)
    model.opset_import.add(domain=gradient.domain, version=1)
    text = onnxtext.load(model).patch('rename { from: "w" to: "bias" }').text
    assert text.count('"bias"') == 8
    assert text.count('"w"') == text.count('key: "w"') == 1


def test_a_sparse_initializer_and_a_function_value():
    model = build(
        """g (float[2] x) => (float[2] y) { y = local.F(x, w) }
        <domain: "local", opset_import: ["" : 17]> F (p, q) => (r) { r = Add(p, q) }""",
        imports=', "local" : 1',
    )
    values, indices = helper.make_tensor("w", 1, [1], [5]), helper.make_tensor("", 7, [1], [1])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2]))
    steps = 'rename { from: ["w", "p", "r"] to: ["bias", "left", "sum"] }'
    result = onnxtext.load(model).patch(steps).to_proto()
    assert (result.functions[0].input, result.functions[0].output) == (["left", "q"], ["sum"])
    np.testing.assert_array_equal(run(result, x=X), [X + np.float32([0, 5])])


def test_nodes_and_dims():
    steps = 'rename { kind: NODE from: "first" to: "n" } rename { kind: DIM from: "N" to: "batch" }'
    graph = patched(build(CHAIN), steps).graph
    assert graph.node[0].name == "n"
    assert [dims(entry) for entry in (*graph.input, *graph.output, *graph.value_info)] == [
        ["batch"]
    ] * 3
    assert "two nodes" in refusal(build(CHAIN), 'rename { kind: NODE from: "first" to: "second" }')


def test_metadata_that_holds_the_name_gets_a_warning(tmp_path):
    model = build(CHAIN)
    onnx.helper.set_model_props(model, {"main_input": "x"})
    warnings = onnxtext.load(model).patch('rename { from: "x" to: "z" }').save(tmp_path / "m.onnx")
    assert [warning.code for warning in warnings] == ["name-in-string"]


def test_kokoro_keeps_its_known_problem_and_refuses_a_new_one(real_model, tmp_path):
    source = real_model("kokoro")
    steps = (
        'rename { regex: "STFT" to: "fourier" } rename { kind: NODE regex: "STFT" to: "fourier" }'
    )
    warnings = onnxtext.load(source).patch(steps).save(tmp_path / "m.txtpb")
    assert any("fourier" in str(warning) for warning in warnings)
    back = steps.replace('"STFT" to: "fourier"', '"fourier" to: "STFT"')
    document = onnxtext.load(tmp_path / "m.txtpb")
    assert document.patch(back).to_bytes() == source.read_bytes()
    fault = 'insert { after: "speed" node { op_type: "Not" input: "@in" output: "@out" } }'
    with pytest.raises(onnxtext.Error, match="Not"):
        document.patch(fault).save(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (r'regex: "(x)" to: "\1_new"', r'write "\\1"'),
        ('regex: "(x)" to: "$1_new"', r'write "\\1"'),
        (r'regex: "\w" to: "z"', "each backslash twice"),
        ('kind: DIM from: "N" to: "M" within { op_type: "If" }', "in all graphs"),
    ],
)
def test_fields_that_would_not_do_what_they_say_are_refused(fields, words):
    assert words in refusal(build(CHAIN), f"rename {{ {fields} }}")


def test_a_name_that_is_written_twice_stays_one_name():
    model = build("g (float[2] x) => (float[2] y) { t = Neg(x)  t = Abs(x)  y = Relu(t) }")
    result = onnxtext.load(model).patch('rename { from: "t" to: "u" }').to_proto()
    assert [node.output[0] for node in result.graph.node] == ["u", "u", "y"]


def test_nodes_that_share_a_name_are_numbered():
    model = build("""g (float[2] x) => (float[2] y) {
        [n] a = Relu(x)  [n] b = Neg(a)  [n_2] c = Abs(b)  d = Abs(c)
        e = Abs(d)  [n] y = Neg(e) }""")
    result = patched(model, "rename { kind: NODE unique: true }")
    assert [node.name for node in result.graph.node] == ["n", "n_3", "n_2", "", "", "n_4"]
    assert patched(result, "rename { kind: NODE unique: true }") == result
    assert "goes with kind: NODE" in refusal(model, "rename { unique: true }")
