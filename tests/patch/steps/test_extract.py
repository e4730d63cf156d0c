import numpy as np
import onnx
import pytest
from support import build, dims, noise, patched, refusal, run
from verify_support import verify_patch

import onnxtext

CHAIN = build("""g (float[N,3] p, float[N,3] q) => (float[N,3] y, float[N,3] early)
  <float[3] w = {1, 2, 3}, float[3] v = {4, 5, 6}> {
  a = Mul(p, w)
  b = Mul(q, v)
  early = Neg(p)
  y = Add(a, b)
}""")
P, Q = noise(2, 3), noise(2, 3, seed=1)


def names(entries):
    return [entry.name for entry in entries]


def test_outputs_alone_keep_the_needed_inputs():
    result = patched(CHAIN, 'extract { outputs: "b" }')
    assert (names(result.graph.input), names(result.graph.initializer)) == (["q"], ["v"])
    assert dims(result.graph.output[0]) == ["N", 3]
    np.testing.assert_array_equal(run(result, q=Q)[0], Q * np.float32([4, 5, 6]))


def test_inputs_alone_keep_the_outputs_they_lead_to():
    result = patched(CHAIN, 'extract { inputs: ["b", "a"] }')
    assert (names(result.graph.input), names(result.graph.output)) == (["b", "a"], ["y"])
    assert not result.graph.initializer
    np.testing.assert_array_equal(run(result, a=P, b=Q)[0], P + Q)


def test_a_missing_value_is_named():
    message = refusal(CHAIN, 'extract { inputs: "a" outputs: "y" }')
    assert 'need "b", which comes from the input "q"' in message
    assert 'Add node that writes "y"' in message
    assert 'add "q" to inputs, or cut at "b" too' in message


@pytest.mark.parametrize("ir_version", [3, 8])
def test_a_constant_can_become_an_input(ir_version):
    model = patched(CHAIN, f"set_model {{ ir_version: {ir_version} }}")
    result = patched(model, 'extract { inputs: ["p", "w", "q"] outputs: "y" }')
    assert names(result.graph.input) == ["p", "w", "q", "v"][: 4 if ir_version == 3 else 3]
    np.testing.assert_array_equal(run(result, p=P, q=Q * 0, w=P[0])[0], P * P[0])


def test_one_output_of_a_node_can_be_cut_off():
    model = build("g (float[4] x) => (float[2] y) { a, b = Split(x) y = Sub(a, b) }", 13)
    result = patched(model, 'extract { inputs: ["x", "a"] }')
    x = np.float32([1, 2, 3, 4])
    assert run(result, x=x, a=x[:2] * 10)[0].tolist() == [7, 16]


BRANCH = build("""g (bool c, float[2] x) => (float[2] z) {
  t = Neg(x)
  y = If(c) <then_branch = a () => (float[2] u) { u = Relu(t) },
             else_branch = b () => (float[2] v) { v = Constant <value_floats = [0.0, 0.0]> () }>
  z = Abs(y)
}""")


def test_a_capture_counts_as_a_use():
    result = patched(BRANCH, 'extract { outputs: "y" }')
    assert run(result, c=np.array(True), x=np.float32([-1, 1]))[0].tolist() == [1, 0]
    assert 'need "t"' in refusal(BRANCH, 'extract { inputs: "c" }')
    assert names(patched(BRANCH, 'extract { inputs: ["c", "t"] }').graph.output) == ["z"]


def test_a_value_of_a_subgraph_is_refused():
    assert "exists only within If node" in refusal(BRANCH, 'extract { outputs: "u" }')


@pytest.mark.parametrize("steps", ['extract { outputs: "p" }', 'add_output { name: "p" }'])
def test_a_name_in_two_subgraphs_does_not_ask_for_within(steps):
    model = build("""g (float[2] x, bool c) => (float[2] y) {
        y = If(c) <then_branch = a () => (float[2] p) { p = Abs(x) },
                   else_branch = b () => (float[2] p) { p = Neg(x) }> }""")
    assert "exists only within If node" in refusal(model, steps)


def test_training_info_is_neither_cut_nor_joined(tmp_path):
    plain = "g (float[2] x) => (float[2] y) { t = Neg(x)  y = Abs(t) }"
    trained = build(plain)
    trained.training_info.add()
    path = tmp_path / "trained.onnx"
    path.write_bytes(trained.SerializeToString())
    assert "training_info" in refusal(trained, 'extract { outputs: "t" }')
    steps = 'param { name: "other" } append { model: $other }'
    assert "training_info" in refusal(build(plain), steps, other=str(path))


def test_metadata_and_reachable_functions_stay():
    model = build(
        """g (float[2] x) => (float[2] y) { t = one.Outer(x) y = two.Other(t) }
        <domain: "one", opset_import: ["one" : 1]> Outer (a) => (b) { b = one.Inner(a) }
        <domain: "one", opset_import: ["" : 17]> Inner (a) => (b) { b = Neg(a) }
        <domain: "two", opset_import: ["" : 17]> Other (a) => (b) { b = Abs(a) }""",
        imports=', "one" : 1, "two" : 1, "idle" : 1',
    )
    onnx.helper.set_model_props(model, {"labels": "cat"})
    result = patched(model, 'extract { outputs: "t" }')
    assert names(result.functions) == ["Outer", "Inner"]
    assert [entry.domain for entry in result.opset_import] == ["", "one", "idle"]
    assert result.metadata_props == model.metadata_props
    assert run(result, x=np.float32([1, 2]))[0].tolist() == [-1, -2]


def test_declarations_move_to_the_interface_or_go():
    model = onnx.shape_inference.infer_shapes(CHAIN)
    result = patched(model, 'extract { outputs: "a" }')
    assert not result.graph.value_info
    assert result.graph.output[0] == model.graph.value_info[0]


def test_an_unknown_type_asks_for_set_shape():
    graph = "g (float[2] x) => (float[2] y) { t = acme.Gelu(x) y = Neg(t) }"
    model = build(graph, imports=', "acme" : 1')
    assert 'set_shape { name: "t" type: FLOAT' in refusal(model, 'extract { inputs: "t" }')
    result = patched(model, 'set_shape { name: "t" type: FLOAT dims: 2 } extract { inputs: "t" }')
    assert run(result, t=np.float32([1, 2]))[0].tolist() == [-1, -2]


def test_a_long_chain_needs_no_recursion():
    body = " ".join(f"v{at + 1} = Neg(v{at})" for at in range(10_000))
    model = build(f"g (float[1] v0) => (float[1] v10000) {{ {body} }}")
    result = onnxtext.load(model).patch('extract { inputs: "v10" outputs: "v9991" }').to_bytes()
    assert run(result, v10=np.float32([2]))[0].tolist() == [-2]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("", "needs inputs or outputs"),
        ('outputs: ["a", "a"]', "listed twice"),
        ('outputs: "erly"', 'did you mean "early"'),
    ],
)
def test_wrong_lists(fields, expected):
    assert expected in refusal(CHAIN, f"extract {{ {fields} }}")


IDENTITY = 'node { op_type: "Identity" input: "@in" output: "@out" }'


@pytest.mark.parametrize(
    ("step", "inner"),
    [
        (f'insert {{ after: "y" {IDENTITY} }}', "y_before_identity"),
        ('set_type { name: "y" to: DOUBLE }', "y_float"),
        ("set_precision { from: FLOAT to: FLOAT16 }", "y_float16"),
    ],
)
def test_a_cut_at_the_value_that_gave_its_name_to_an_output_is_verified(step, inner):
    model = build("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    assert verify_patch(model, f'{step} extract {{ inputs: "{inner}" }}').verdict == "equal"


def test_an_added_output_is_still_compared_behind_a_cast():
    steps = 'add_output { name: "a" } set_type { name: "a" to: DOUBLE }'
    assert 'output "a"' in str(report := verify_patch(CHAIN, steps))
    assert "not compared" not in str(report)
