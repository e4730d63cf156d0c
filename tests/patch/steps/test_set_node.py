import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import build, dims, noise, patched, refusal, run

import onnxtext

LEAKY = """g (float[2,3] x, float[2,3] z) => (float[2,3] y) {
    [act] a = LeakyRelu<alpha=0.5>(x)
    [sum] y = Add(a, z)
}"""
X, Z = noise(2, 3), noise(2, 3, seed=1)


def test_operator_changes_and_attribute_goes():
    model = patched(
        build(LEAKY), 'set_node { match { name: "act" } op_type: "Relu" unset: "alpha" }'
    )
    assert_allclose(run(model, x=X, z=Z)[0], np.maximum(X, 0) + Z)


def test_attributes_are_typed_by_the_schema():
    model = patched(build(LEAKY), 'set_node { match { name: "act" } attrs { alpha: 2 } }')
    assert_allclose(run(model, x=X, z=Z)[0], np.where(X < 0, 2 * X, X) + Z)


def test_output_follows_an_attribute():
    model = build("g (float[2,3,4] x) => (float[2,4,3] y) { y = Transpose<perm=[0,2,1]>(x) }")
    model = patched(model, 'set_node { match { output: "y" } attrs { perm: [2, 0, 1] } }')
    assert dims(model.graph.output[0]) == [4, 2, 3]


@pytest.mark.parametrize("inputs", ['input: ["x", "z"]', 'inputs { A: "x" }'])
def test_what_loses_its_reader_goes(inputs):
    model = patched(build(LEAKY), f'set_node {{ match {{ name: "sum" }} {inputs} }}')
    assert [node.name for node in model.graph.node] == ["sum"]
    assert_allclose(run(model, x=X, z=Z)[0], X + Z)


@pytest.mark.parametrize("opset", [11, 13])
def test_resize_goes_from_scales_to_sizes(opset):
    model = build(
        """g (float[1,1,2,2] x) => (float[1,1,4,4] y)
        <float[0] roi = {}, float[4] s = {1,1,2,2}> { y = Resize(x, roi, s) }""",
        opset,
    )
    model = patched(
        model,
        """insert { initializer { name: "size" values: [1, 1, 6, 6] } }
        set_node { match { op_type: "Resize" } inputs { scales: "" sizes: "size" } }""",
    )
    assert run(model, x=noise(1, 1, 2, 2))[0].shape == (1, 1, 6, 6)


def test_domain_is_imported_and_dropped_again():
    plain = build("g (float[3] x) => (float[3] y) { y = Gelu(x) }", 20, 9)
    vendor = patched(plain, 'set_node { match { op_type: "Gelu" } domain: "com.microsoft" }')
    assert_allclose(run(vendor, x=X[0])[0], run(plain, x=X[0])[0], rtol=1e-6)
    back = patched(vendor, 'set_node { match { op_type: "Gelu" } domain: "" }')
    assert [entry.domain for entry in back.opset_import] == [""]


def test_nodes_in_subgraphs_and_functions():
    model = build(
        """g (float[3] x, bool c) => (float[3] y) {
            y = If(c) <then_branch = t () => (float[3] a) { a = Neg(x) },
                       else_branch = e () => (float[3] b) { b = local.F(x) }>
        }
        <domain: "local", opset_import: ["" : 17]> F (p) => (q) { q = Neg(p) }""",
        imports=', "local" : 1',
    )
    model = patched(model, 'set_node { match { op_type: "Neg" } count: 2 op_type: "Abs" }')
    for condition in (True, False):
        assert_array_equal(run(model, x=X[0], c=np.array(condition))[0], abs(X[0]))


def test_only_the_changed_token_differs_in_the_text():
    text = onnxtext.load(build(LEAKY)).text.replace("f: 0.5 type: FLOAT }", "f: 0.5 type: 1 } # a")
    assert "# a" in text
    result = onnxtext.loads(text).patch('set_node { match { name: "act" } attrs { alpha: 0.25 } }')
    assert result.text == text.replace("0.5", "0.25")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ('unset: "alpah"', 'did you mean "alpha"?'),
        ('name: "sum"', 'two nodes would be called "sum"'),
        ('input: "y"', '"y" is computed from this node'),
        ('input: "xx"', 'LeakyRelu node "act" can see no value "xx"'),
        ("attrs { beta: 1 }", 'LeakyRelu has no attribute "beta"'),
        ('op_type: "Relu"', "alpha"),
        ("", "set_node needs one of the fields"),
    ],
)
def test_refusals(fields, message):
    assert message in refusal(build(LEAKY), f'set_node {{ match {{ name: "act" }} {fields} }}')


POOL = """g (float[1, 1, 4] x) => (float[1, 1, 2] y) {
    [pool] p = MaxPool<kernel_shape = [2], strides = [2]>(x)  y = Neg(p) }"""


@pytest.mark.parametrize("fields", ['outputs { Indices: "at" }', 'output: ["p", "at"]'])
def test_an_optional_output_can_be_exposed(fields):
    steps = f'set_node {{ match {{ name: "pool" }} {fields} }} add_output {{ name: "at" }}'
    result = patched(build(POOL), steps)
    assert run(result, x=np.float32([[[0, 1, 3, 2]]]))[1].tolist() == [[[1, 2]]]
    undone = (
        'remove_output { name: "at" } set_node { match { name: "pool" } outputs { Indices: "" } }'
    )
    assert patched(result, undone) == build(POOL)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ('outputs { Indices: "y" }', 'a value "y" already'),
        ('outputs { Indices: "p" }', "twice"),
        ('outputs { indices: "at" }', "did you mean Indices?"),
        ('outputs { Y: "other" }', "undefined-value"),
        ("output: []", "no output"),
    ],
)
def test_outputs_that_are_refused(fields, message):
    assert message in refusal(build(POOL), f'set_node {{ match {{ name: "pool" }} {fields} }}')
