from pathlib import Path

import numpy as np
import pytest
from support import build, dims, noise, patched, refusal, run

import onnxtext

X = noise(2)
FORK = "g (float[2] x) => (float[2] y) { t = Neg(x)  a = Abs(t)  y = Sub(a, t) }"
RELU = 'node { op_type: "Relu" input: "@in" output: "@out" }'
RESIZE = """insert {
  after: "y"
  node { op_type: "Resize" inputs { X: "@in" sizes: "target" } output: "@out"
    attrs { mode: "nearest" } }
  initializer { name: "target" data_type: INT64 values: [1, 3, $side, $side] }
}"""


@pytest.mark.parametrize(("opset", "ir_version"), [(11, 3), (11, 6), (13, 7)])
def test_a_resize_with_only_sizes_behind_the_output(opset, ir_version):
    graph = (
        "g (float[1, 2, 2, 3] x) => (float[1, 3, 2, 2] y) { y = Transpose<perm = [0, 3, 1, 2]>(x) }"
    )
    result = patched(build(graph, opset, ir_version), RESIZE, side=4)
    assert (result.graph.output[0].name, dims(result.graph.output[0])) == ("y", [1, 3, 4, 4])
    assert result.ir_version == ir_version
    x = noise(1, 2, 2, 3)
    np.testing.assert_array_equal(
        run(result, x=x)[0], x.transpose(0, 3, 1, 2).repeat(2, 2).repeat(2, 3)
    )


@pytest.mark.parametrize(
    ("place", "expected"),
    [
        ('after: "x"', 2 * X.clip(0)),
        ('after: "t"', 0 * X),
        ('before { op_type: "Sub" } input: 1', X.clip(0)),
        ('before { output: "y" } input: "B"', X.clip(0)),
        ('before { input: "t" } count: ALL', (-X).clip(0) + X),
    ],
)
def test_places(place, expected):
    result = patched(build(FORK), f"insert {{ {place} {RELU} }}")
    np.testing.assert_array_equal(run(result, x=X), [expected])


def test_a_branch_that_captures_the_value_reads_the_new_one():
    model = build("""g (float[2] x, bool c) => (float[2] y) {
        y = If(c) <then_branch = p () => (float[2] r) { r = Neg(x) },
                   else_branch = q () => (float[2] x_relu) { x_relu = Abs(x) }> }""")
    result = patched(model, f'insert {{ after: "x" {RELU} }} insert {{ after: "r" {RELU} }}')
    np.testing.assert_array_equal(run(result, x=X, c=np.array(True)), [0 * X])
    np.testing.assert_array_equal(run(result, x=X, c=np.array(False)), [X.clip(0)])


def test_own_names_stay_unless_they_clash():
    steps = """insert { after: "t"
      node { op_type: "Mul" input: ["own", "a"] output: "@out" }
      node { op_type: "Identity" input: "@in" output: "own" }
      initializer { name: "a" data_type: FLOAT values: [3] } }"""
    result = patched(build(FORK), steps)
    assert result.graph.node[2].input == ["own", "a_2"]
    np.testing.assert_allclose(run(result, x=X), [6 * X.clip(0)])


def test_blocks_as_written_repair_a_model_and_refuse_a_clash():
    broken = build("g (float[2] x) => (float[2] y) { y = Neg(t) }")
    steps = 'insert { node { op_type: "Abs" input: "x" output: "t" } }'
    np.testing.assert_array_equal(run(patched(broken, steps), x=X), [-abs(X)])
    assert 'a value called "t" already' in refusal(build(FORK), steps)


def test_a_constant_in_a_function_is_a_node():
    model = build(
        """g (float[2] x) => (float[2] y) { y = local.F(x) }
        <domain: "local", opset_import: ["" : 17]> F (p) => (r) { r = Neg(p) }""",
        imports=', "local" : 1',
    )
    steps = """insert { after: "r" node { op_type: "Add" input: ["@in", "one"] output: "@out" }
      initializer { name: "one" values: [1.0] } }"""
    np.testing.assert_array_equal(run(patched(model, steps), x=X), [1 - X])


def test_shorthand_in_attributes_and_the_import_of_a_domain():
    steps = """insert { after: "y"
      node { op_type: "Constant" output: "@c" attrs { value { data_type: FLOAT values: [2] } } }
      node { op_type: "Mul" input: ["@in", "@c"] output: "@twice" }
      node { op_type: "Binarizer" domain: "ai.onnx.ml" input: "@twice" output: "@bit"
        attrs { threshold: 0 } }
      node { op_type: "Cast" input: "@bit" output: "@out" attrs { to: BOOL } } }"""
    np.testing.assert_array_equal(run(patched(build(FORK), steps), x=X), [X > 0])


def test_a_tensor_from_a_file_beside_the_patch(tmp_path):
    weight = noise(2, 500)
    np.save(tmp_path / "w.npy", np.asfortranarray(weight).astype(">f4"))
    patch = tmp_path / "p.onnxpatch"
    patch.write_text("""insert { after: "y" initializer { name: "w" file: "w.npy" }
      node { op_type: "MatMul" input: ["@in", "w"] output: "@out" } }""")
    np.testing.assert_allclose(
        run(patched(build(FORK), patch), x=X)[0], 2 * X.clip(0) @ weight, rtol=1e-6
    )
    np.save(tmp_path / "w.npy", np.array([Path()]))
    assert "no plain .npy file" in refusal(build(FORK), patch)


def test_a_patch_file_may_not_read_outside_its_folder(tmp_path):
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "w.npy", X)
    patch = tmp_path / "in" / "p.onnxpatch"
    patch.write_text('insert { initializer { name: "w" file: "../w.npy" } }')
    assert "bad-path" in refusal(build(FORK), patch)


def test_an_escaped_name_and_a_parameter_are_no_placeholders():
    steps = """rename { from: "x" to: "@@in" }
      insert { after: "y" node { op_type: "Sum" input: ["@in", "@@in", $other] output: "@out" } }"""
    result = patched(build(FORK), steps, other="@in")
    np.testing.assert_allclose(run(result, **{"@in": X}), [2 * X.clip(0) + 2 * X])


def test_comments_come_along():
    steps = f'insert {{ after: "t"\n  # Only positives.\n  {RELU}\n}}'
    text = onnxtext.loads(onnxtext.load(build(FORK)).text).patch(steps).text
    assert '  # Only positives.\n  node { op_type: "Relu"\n' in text


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('op_type: "Relu" input: "@inn" output: "@out"', 'did you mean "@in"'),
        ('op_type: "Relu" input: "@in" output: "z"', 'no block writes "@out"'),
        ('op_type: "Elu" input: "@in" output: "@out" attrs { alfa: 1 }', "did you mean alpha"),
        ('op_type: "Add" inputs { B: "@in" } output: "@out"', "needs the input A"),
        ('op_type: "Not" input: "@in" output: "@out"', "brought in by this step (<steps>:2:1)"),
    ],
)
def test_refusals(node, message):
    steps = (
        f'expect {{ name: "t" }}\ninsert {{ after: "t" node {{ {node} }} }}\nexpect {{ name: "y" }}'
    )
    assert message in refusal(build(FORK), steps)


def test_a_placeholder_never_takes_a_name_that_the_blocks_spell_out():
    first = 'node { op_type: "Neg" input: "@in" output: "@m" }'
    last = 'node { op_type: "Sub" input: ["m", "@m"] output: "@out" }'
    middle = 'node { op_type: "Abs" input: "@m" output: "m" }'
    result = patched(build(FORK), f'insert {{ after: "y" {first} {middle} {last} }}')
    (y,) = run(build(FORK), x=X)
    np.testing.assert_array_equal(run(result, x=X)[0], abs(y) + y)
    assert 'nothing defines the value "m"' in refusal(
        build(FORK), f'insert {{ after: "y" {first} {last} }}'
    )


def test_a_declaration_of_an_output_changes_the_output_itself():
    steps = """insert { after: "y"
      node { op_type: "Count" domain: "acme" input: "@in" output: "@out" }
      value_info { name: "@out"
        type { tensor_type { elem_type: 7 shape { dim { dim_value: 1 } } } } }
    }"""
    graph = patched(build(FORK), steps).graph
    assert (graph.output[0].type.tensor_type.elem_type, dims(graph.output[0])) == (7, [1])
    assert not graph.value_info


def test_the_former_source_of_an_output_goes_when_nothing_reads_it():
    steps = 'insert { after: "y" node { op_type: "Relu" input: "t" output: "@out" } }'
    assert [node.op_type for node in patched(build(FORK), steps).graph.node] == ["Neg", "Relu"]


def test_an_input_of_a_later_opset_names_the_first_that_has_it():
    graph = "g (float[1, 3, 2, 2] x) => (float[1, 3, 2, 2] y) { y = Neg(x) }"
    assert "set_opset { to: 11 }" in refusal(build(graph, 10), RESIZE, side=4)


def test_a_call_must_give_an_attribute_the_type_that_the_function_needs():
    function = """<domain: "local", opset_import: ["" : 17]>
        Leak<slope>(v) => (w) { w = LeakyRelu<alpha: float = @slope>(v) }"""
    model = build(FORK + function, imports=', "local" : 1')
    steps = """insert { after: "y"
      node { op_type: "Leak" domain: "local" input: "@in" output: "@out" attrs { slope: $x } }
    }"""
    assert '"slope" as FLOAT, not INT' in refusal(model, steps, x=2)
    run(patched(model, steps, x=2.0), x=X)
