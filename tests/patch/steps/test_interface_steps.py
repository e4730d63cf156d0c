import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from support import build, dims, noise, patched, refusal, run

import onnxtext

X = noise(2, 3)
CHAIN = """g (float[N,3] x, float[3] idle) => (float[N,3] y, float[3,N] z) <float k = {2}> {
    r = Relu(x)  y = Neg(r)  m = Mul(r, k)  z = Transpose(m)
}"""
BRANCHES = """g (float[3] x, bool c) => (float[3] y) {
    t = Relu(x)
    y = If(c) <then_branch = a () => (float[3] p) { n = Neg(t)  p = Relu(n) },
               else_branch = b () => (float[3] q) <float w = {2}> { q = Mul(t, w) }>
}"""
PLUG_IN = "g (float[N,3] x) => (float[] y) { [nms] p = trt.Plug(x)  y = Relu(p) }"


def names(entries):
    return [entry.name for entry in entries]


def plug_in():
    return build(PLUG_IN, imports=', "trt" : 1')


def test_add_output_infers_type_and_shape():
    model = patched(build(CHAIN), 'add_output { name: ["r", "y", "m"] }')
    assert names(model.graph.output) == ["y", "z", "r", "m"]
    assert dims(model.graph.output[2]) == ["N", 3]
    assert_array_equal(run(model, x=X, idle=X[0])[3], np.maximum(X, 0) * 2)


def test_add_output_then_remove_output_restores_the_model():
    model = build(CHAIN)
    assert patched(model, 'add_output { name: "r" } remove_output { name: "r" }') == model


def test_add_output_by_selector_passes_over_subgraphs_only_for_an_open_count():
    steps = 'add_output { match { op_type: "Relu" } count: $count }'
    assert names(patched(build(BRANCHES), steps, count="ALL").graph.output) == ["y", "t"]
    assert "exists only within If node" in refusal(build(BRANCHES), steps, count=2)


def test_add_output_behind_a_plug_in():
    found = refusal(plug_in(), 'add_output { name: "p" }')
    assert 'Plug node "nms"' in found
    assert "type: FLOAT dims:" in found
    model = patched(plug_in(), 'add_output { name: "p" type: FLOAT dims: ["N", 7] }')
    assert [dims(output) for output in model.graph.output] == [["N", 7], ["N", 7]]


def test_remove_output_drops_what_only_it_needed():
    model = patched(build(CHAIN), 'remove_output { name: "z" }')
    assert [node.op_type for node in model.graph.node] == ["Relu", "Neg"]
    assert not model.graph.initializer
    assert names(model.graph.input) == ["x", "idle"]


def test_remove_output_keeps_what_a_branch_reads():
    model = patched(build(BRANCHES), 'add_output { name: "t" }')
    assert patched(model, 'remove_output { name: "t" }') == build(BRANCHES)


def test_remove_input():
    model = patched(build(CHAIN), 'remove_input { name: "idle" }')
    assert_array_equal(run(model, x=X)[0], -np.maximum(X, 0))


def test_remove_input_takes_its_initializer_along():
    model = build("g (float x, float k) => (float y) <float k = {1}> { y = Neg(x) }", 8, 3)
    model = patched(model, 'remove_input { name: "k" }')
    assert names([*model.graph.input, *model.graph.initializer]) == ["x"]


def test_add_input_for_a_new_reader():
    model = patched(
        build(CHAIN),
        """add_input { name: "s" type: FLOAT dims: ["N", 1] }
        set_node { match { output: "m" } inputs { B: "s" } }""",
    )
    assert_array_equal(run(model, x=X, idle=X[0], s=X[:, :1])[1].T, np.maximum(X, 0) * X[:, :1])


@pytest.mark.parametrize(
    "model",
    [
        build("g (float[2,3] x) => (float[2,3] y) <float k = {2}> { y = Mul(x, k) }"),
        build(
            "g (float[2,3] x, float k) => (float[2,3] y) <float k = {2}> { y = Mul(x, k) }", 8, 3
        ),
        build(
            "g (float[2,3] x) => (float[2,3] y) { k = Constant<value_float=2.0>() y = Mul(x,k) }"
        ),
    ],
)
def test_add_input_in_place_of_a_constant(model):
    model = patched(model, 'add_input { name: "k" }')
    assert names(model.graph.input) == ["x", "k"]
    assert not model.graph.initializer
    assert_array_equal(run(model, x=X, k=np.array(3, np.float32))[0], X * 3)


def test_add_input_in_place_of_a_constant_in_a_branch():
    model = patched(build(BRANCHES), 'add_input { name: "w" dims: [3] }')
    assert_array_equal(run(model, x=abs(X[0]), c=np.array(False), w=X[1])[0], abs(X[0]) * X[1])


def test_sizes_that_a_former_constant_gave_become_unknown():
    model = build("g (float[2,3] x) => (float[6,1] y) <int64[2] s = {6,1}> { y = Reshape(x, s) }")
    model = patched(model, 'add_input { name: "s" }')
    assert dims(model.graph.output[0]) == [None, None]
    assert run(model, x=X, s=np.array([3, 2]))[0].shape == (3, 2)


def test_reorder_moves_comments_along():
    text = onnxtext.load(build(CHAIN)).text.replace(
        '  input { name: "idle"', '  # Unused.\n  input { name: "idle"'
    )
    result = onnxtext.loads(text).patch('reorder { inputs: "idle" outputs: ["z", "y"] }')
    assert '# Unused.\n  input { name: "idle"' in result.text
    assert sorted(result.text.splitlines()) == sorted(text.splitlines())
    graph = onnxtext.loads(result.text).to_proto().graph
    assert (names(graph.input), names(graph.output)) == (["idle", "x"], ["z", "y"])


def test_infer_shapes_fills_outputs_and_keeps_symbols():
    model = build(CHAIN)
    model.graph.output[0].ClearField("type")
    model.graph.output[1].type.tensor_type.ClearField("shape")
    assert patched(model, "infer_shapes { }") == build(CHAIN)


def test_infer_shapes_keeps_what_is_declared():
    model = build("g (float[N,3] x) => (float[rows,?] y) { y = Relu(x) }")
    assert dims(patched(model, "infer_shapes { }").graph.output[0]) == ["rows", 3]


def test_infer_shapes_for_all_values_agrees_with_onnx():
    ours = patched(build(BRANCHES), "infer_shapes { all: true }")
    assert ours == onnx.shape_inference.infer_shapes(build(BRANCHES), strict_mode=True)
    assert names(ours.graph.node[1].attribute[0].g.value_info) == ["n"]


def test_infer_shapes_behind_a_plug_in_points_to_set_shape():
    found = refusal(plug_in(), "infer_shapes { }")
    assert 'Plug node "nms"' in found
    assert 'set_shape { name: "y"' in found


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ('add_output { name: "r" dims: [4] }', '"r" is FLOAT[N, 3], not'),
        ('remove_output { name: ["y", "z"] }', "no output would be left"),
        ('remove_output { name: "r" }', 'it has "y" and "z"'),
        ('remove_input { name: "x" }', 'Relu node that writes "r"'),
        ('remove_input { name: "idel" }', 'did you mean "idle"?'),
        ('add_input { name: "x" }', "is an input already"),
        ('add_input { name: "r" type: FLOAT dims: [] }', "extract cuts a model there"),
        ('add_input { name: "new" }', "give both"),
        ('reorder { inputs: ["x", "x"] }', "listed twice"),
    ],
)
def test_refusals(steps, message):
    assert message in refusal(build(CHAIN), steps)


def test_name_that_is_not_utf_8_is_refused():
    data = build(CHAIN).SerializeToString().replace(b"\x01r", b"\x01\xff")
    assert "not UTF-8" in refusal(data, 'add_output { match { op_type: "Relu" } }')
