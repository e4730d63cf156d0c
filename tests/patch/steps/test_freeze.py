import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from support import build, cli, dims, noise, patched, refusal, reports, run

import onnxtext

X = noise(3)
RATES = """g (float[3] x, int64 sr, float[3] extra) => (float[3] y)
    <int64 wide = {16000}, float low = {8}> {
    is_wide = Equal(sr, wide)
    y = If(is_wide) <
        then_branch = a () => (float[3] p) <float high = {16}, float[3] t> {
            t = Mul(x, high)  p = Neg(t)
        },
        else_branch = b () => (float[3] q) { t = Mul(x, low)  q = Add(t, extra) }>
}"""


def operators(graph):
    return [node.op_type for node in graph.node]


def frozen(model, name, value, **feeds):
    """The model with one input frozen, which must give the numbers that it gave for that data."""
    values = str(value.ravel().tolist())
    result = patched(model, f'freeze {{ name: "{name}" values: {values} }}')
    for new, old in zip(run(result, **feeds), run(model, **feeds, **{name: value}), strict=True):
        assert_array_equal(new, old, strict=True)
    return result


@pytest.mark.parametrize(
    ("rate", "nodes", "constant"), [(16000, ["Mul", "Neg"], "high"), (8000, ["Mul", "Add"], "low")]
)
def test_decided_if_becomes_its_branch(rate, nodes, constant):
    graph = frozen(build(RATES), "sr", np.array(rate), x=X, extra=X).graph
    assert operators(graph) == nodes
    assert [tensor.name for tensor in graph.initializer] == [constant]
    assert [entry.name for entry in graph.input] == ["x", "extra"]


def test_nested_and_chained_ifs_with_equal_names():
    model = build("""g (float[3] x, bool c, bool d) => (float[3] y) {
        u, e = If(c) <
            then_branch = a () => (float[3] r, bool no) {
                [n] t = Neg(x)
                no = Not(c)
                r = If(no) <then_branch = aa () => (float[3] s) { s = Abs(t) },
                            else_branch = ab () => (float[3] s) { [n] u = Exp(t)  s = Add(u, t) }>
            },
            else_branch = b () => (float[3] r, bool no) { r = Abs(x)  no = Identity(d) }>
        v = If(e) <then_branch = c () => (float[3] r) { r = Sin(u) },
                   else_branch = d () => (float[3] r) { [n] t = Cos(u)  r = Mul(t, u) }>
        [n] y = If(d) <then_branch = e () => (float[3] r) { t = Neg(v)  r = Relu(t) },
                       else_branch = f () => (float[3] r) { r = Abs(v) }>
    }""")
    graph = frozen(model, "c", np.array(True), x=X, d=np.array(True)).graph
    assert operators(graph) == ["Neg", "Exp", "Add", "Cos", "Mul", "If"]
    assert graph.node[-1].name == "n"


def test_if_in_a_loop_body():
    model = build("""g (float[3] x, bool c) => (float[3] y) <int64 n = {3}, bool go = {1}> {
        y = Loop(n, go, x) <body = l (int64 i, bool k, float[3] v) => (bool m, float[3] w) {
            m = Identity(k)
            w = If(c) <then_branch = a () => (float[3] p) { p = Add(v, x) },
                       else_branch = b () => (float[3] q) { q = Mul(v, x) }>
        }>
    }""")
    graph = frozen(model, "c", np.array(False), x=X).graph
    assert operators(graph.node[0].attribute[0].g) == ["Identity", "Mul"]


def test_branch_that_gives_a_constant_and_one_value_twice():
    branch = "() => (float k, float[3] t, float[3] t) <float k = {4}> { t = Neg(x) }"
    model = build(f"""g (float[3] x, bool c) => (float a, float[3] b, float[3] d) {{
        a, b, d = If(c) <then_branch = one {branch}, else_branch = two {branch}>
    }}""")
    result = patched(model, 'freeze { name: "c" values: true }')
    assert [value.tolist() for value in run(result, x=X)] == [4, (-X).tolist(), (-X).tolist()]


def test_if_that_was_decided_before_stays():
    model = build("""g (float[3] x, float k) => (float[3] y) <bool c = {1}> {
        y = If(c) <then_branch = a () => (float[3] p) { p = Add(x, k) },
                   else_branch = b () => (float[3] q) { q = Neg(x) }>
    }""")
    assert operators(frozen(model, "k", np.array(2, np.float32), x=X).graph) == ["If"]


def test_output_keeps_a_shape_that_only_its_declaration_tells():
    model = build(
        """g (float[3] x, bool c) => (float[3] y) {
        y = If(c) <then_branch = a () => (float[3] p) { t = com.microsoft.Gelu(x)  p = Neg(t) },
                   else_branch = b () => (float[3] q) { q = Neg(x) }>
        }""",
        imports=', "com.microsoft" : 1',
    )
    assert dims(frozen(model, "c", np.array(True), x=X).graph.output[0]) == [3]


def test_open_dim_follows_from_the_values_and_shapes_follow():
    model = build("g (float[3] x, int64[R] s) => (float[?,?] y) { y = Expand(x, s) }")
    assert dims(frozen(model, "s", np.array([2, 3]), x=X).graph.output[0]) == [2, 3]


def test_ir_3_keeps_the_input_entry():
    model = build("g (float[3] x, float[N,3] k) => (float[N,3] y) { y = Add(x, k) }", 8, 3)
    result = frozen(model, "k", np.ones((2, 3), np.float32), x=X)
    assert (result.ir_version, len(result.graph.input)) == (3, 2)


def test_an_if_that_stays_is_named(tmp_path):
    at_least = build(RATES.replace("Equal(", "GreaterOrEqual("))
    assert "If" not in operators(frozen(at_least, "sr", np.array(8000), x=X, extra=X).graph)
    condition = "s = Sign(sr)  is_wide = Equal(s, wide)"
    onnx.save(build(RATES.replace("is_wide = Equal(sr, wide)", condition)), tmp_path / "m.onnx")
    steps = 'freeze { name: "sr" values: 8000 }'
    result = cli("patch", "m.onnx", "-e", steps, "--in-place", cwd=tmp_path)
    assert 'is not decided: If node that writes "y"' in result.stderr


def test_new_data_for_a_constant_of_ir_3_is_verified(tmp_path):
    model = build("g (float[3] x, float k = {2}) => (float[3] y) { y = Add(x, k) }", 8, 3)
    onnx.save(model, tmp_path / "m.onnx")
    steps = 'freeze { name: "k" values: 3 }'
    result = cli("patch", "m.onnx", "-e", steps, "--in-place", "--verify", cwd=tmp_path)
    assert "outputs-differ" in result.stderr
    assert "set_model { ir_version: 4 }" in refusal(model, 'remove_input { name: "k" }')


def test_default_becomes_the_constant():
    model = build("g (float[3] x, float k) => (float[3] y) <float k = {2}> { y = Mul(x, k) }")
    result = patched(model, 'freeze { name: "k" }')
    assert len(result.graph.input) == 1
    assert_array_equal(run(result, x=X)[0], X * 2)


def test_comments_leave_the_branch_with_their_nodes():
    text = onnxtext.load(build(RATES)).text.replace(
        'node { op_type: "Neg"', '# Flip.\n node { op_type: "Neg"'
    )
    result = onnxtext.loads(text).patch('freeze { name: "sr" values: 16000 }')
    assert '  # Flip.\n  node { op_type: "Neg"' in result.text


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ('name: "sr"', "has no default"),
        ('name: "x" values: [1, 2]', '"x" is FLOAT[3], and the data is FLOAT[2]'),
        ('name: "sr" values: 1 data_type: FLOAT', "leave data_type out"),
        ('name: "low" values: 1', 'the model has no input "low"'),
    ],
)
def test_refusals(fields, message):
    assert message in refusal(build(RATES), f"freeze {{ {fields} }}")


def test_a_vendors_if_is_not_reported_as_undecided():
    graph = "g (float[3] x, bool c) => (float[3] y) { y = vendor.If(c, x) }"
    model = build(graph, imports=', "vendor": 1')
    assert "not decided" not in reports(model, 'freeze { name: "c" values: [1] }')
