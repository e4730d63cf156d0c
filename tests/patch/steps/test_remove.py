import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from support import build, cli, dims, noise, patched, refusal, run

X = noise(3)
REMOVE_IDENTITY = 'remove { match { op_type: "Identity" } count: ALL }'


def operators(graph):
    return [node.op_type for node in graph.node]


def test_output_keeps_its_name():
    model = build("""g (float[3] x) => (float[3] y, float[3] z) <float[3] t> {
        t = Relu(x)  z = Neg(t)  u = Identity(t)  y = Identity(u)
    }""")
    result = patched(model, REMOVE_IDENTITY)
    assert [(node.input, node.output) for node in result.graph.node] == [
        (["x"], ["y"]),
        (["y"], ["z"]),
    ]
    assert not result.graph.value_info
    assert_array_equal(run(result, x=X), run(model, x=X))


def test_output_takes_the_type_of_what_replaces_it():
    model = build("""g (float[N,3] x) => (int64[3,N] y) {
        t = Relu(x)  u = Transpose(t)  y = Cast<to=7>(u)
    }""")
    result = patched(model, 'remove { match { output: "u" } } remove { match { output: "y" } }')
    assert dims(result.graph.output[0]) == ["N", 3]
    assert_array_equal(run(result, x=X[None])[0], np.maximum(X[None], 0))


def test_capture_counts_as_a_use():
    model = build("""g (float[3] x, bool c) => (float[3] y) {
        r = Relu(x)  t = Identity(r)
        y = If(c) <then_branch = a () => (float[3] p) { n = Neg(t)  p = Identity(n) },
                   else_branch = b () => (float[3] q) { q = Abs(x) }>
    }""")
    result = patched(model, REMOVE_IDENTITY)
    assert operators(result.graph) == ["Relu", "If"]
    assert operators(result.graph.node[1].attribute[0].g) == ["Neg"]
    assert_array_equal(run(result, x=X, c=np.array(True))[0], -np.maximum(X, 0))


def test_in_a_function():
    model = build(
        """g (float[3] x) => (float[3] y) { y = local.F(x) }
        <domain: "local", opset_import: ["" : 17]> F (p) => (q) { n = Neg(p)  q = Identity(n) }""",
        imports=', "local" : 1',
    )
    result = patched(model, REMOVE_IDENTITY)
    assert operators(result.functions[0]) == ["Neg"]
    assert_array_equal(run(result, x=X)[0], -X)


def test_only_what_the_node_alone_read_goes_with_it():
    model = build("""g (float[3] x) => (float[3] y) <float k = {2}, float idle = {3}> {
        dead = Abs(x)  s = Sqrt(k)  m = Mul(x, s)  y = Neg(m)
    }""")
    result = patched(model, 'remove { match { op_type: "Mul" } }')
    assert operators(result.graph) == ["Abs", "Neg"]
    assert [tensor.name for tensor in result.graph.initializer] == ["idle"]


def test_data_that_a_constant_first_input_cuts_off_is_named(tmp_path):
    graph = "g (float[3] x) => (float[3] y) <float[3] b = {1,2,3}> { t = Add(b, x)  y = Neg(t) }"
    onnx.save(build(graph), tmp_path / "m.onnx")
    steps = 'remove { match { op_type: "Add" } }'
    result = cli("patch", "m.onnx", "-e", steps, "--in-place", cwd=tmp_path)
    assert 'cut off: "x" at Add node' in result.stderr


@pytest.mark.parametrize(
    ("graph", "op_type", "message"),
    [
        ("(float[3] y) { y = Identity(x) }", "Identity", 'output "y" from "x", an input'),
        ("(float[3] y, float[3] t) { t = Neg(x) y = Abs(t) }", "Abs", "an output too"),
        (
            "(float[3] y, bool[3] n) { t, m = Dropout(x) y = Abs(t) n = Not(m) }",
            "Dropout",
            'Not node that writes "n" needs its further output "m"',
        ),
        (
            "(float[3] y) { k = Constant<value_float=1.0>() y = Add(x, k) }",
            "Constant",
            "has no input to take its place",
        ),
        (
            """(float[3] y) { y = If(c) <then_branch = a () => (float[3] p) { p = Abs(x) },
                                         else_branch = b () => (float[3] q) { q = Neg(x) }> }""",
            "Abs",
            "a value of an outer graph",
        ),
        (
            """(float[3] y) <int64 n = {2}> {
                t = Abs(x)
                y = Loop(n, c, t) <body = b (int64 i, bool k, float[3] x) => (bool l, float[3] s) {
                    l = Identity(k)  s = Add(x, t)
                }>
            }""",
            "Abs",
            '"x" means another value for Loop node',
        ),
    ],
)
def test_refusals(graph, op_type, message):
    model = build(f"g (float[3] x, bool c) => {graph}")
    found = refusal(model, f'remove {{ match {{ op_type: "{op_type}" }} }}')
    assert message in found
    assert f"{op_type} node" in found
    assert "hint:" in found


REMOVE_MUL = 'remove { match { op_type: "Mul" } }'


def scaled(annotated, constant="<float scale = {2}> {"):
    model = build(f"g (float[3] x) => (float[3] y) {constant} t = Mul(x, scale) y = Neg(t) }}")
    annotation = model.graph.quantization_annotation.add(tensor_name=annotated)
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    return model


def test_a_scale_that_an_annotation_names_outlives_its_last_reader():
    model = scaled("y")
    assert patched(model, REMOVE_MUL).graph.initializer == model.graph.initializer


@pytest.mark.parametrize("more", ["", "prune { }", 'extract { outputs: "y" }'])
def test_so_does_one_that_is_a_node(more):
    model = scaled("y", "{ scale = Constant <value_float = 2.0> ()")
    assert operators(patched(model, REMOVE_MUL + more).graph) == ["Constant", "Neg"]


def test_an_annotation_and_its_scale_go_with_their_value():
    graph = patched(scaled("t"), REMOVE_MUL).graph
    assert not graph.initializer
    assert not graph.quantization_annotation


def test_a_weight_that_training_assigns_to_outlives_its_last_reader():
    model = build("g (float[3] x) => (float[3] y) <float w = {2}> { t = Mul(x, w) y = Neg(t) }")
    training = model.training_info.add()
    training.algorithm.CopyFrom(onnx.parser.parse_graph("t () => (float n) { n = ReduceSum(x) }"))
    training.update_binding.add(key="w", value="n")
    assert patched(model, REMOVE_MUL).graph.initializer == model.graph.initializer


def test_an_old_recording_drops_the_scale_as_its_release_did():
    graph = patched(scaled("y"), f"# Recorded from a.onnx\n{REMOVE_MUL}").graph
    assert (len(graph.initializer), len(graph.quantization_annotation)) == (0, 1)
