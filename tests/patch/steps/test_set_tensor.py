import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from support import build, dims, noise, patched, refusal, run

import onnxtext
from onnxtext.graph.constants import constant_of

X = noise(2, 6)
TARGETS = {
    "initializer": "<int64[2] s = {3,4}> {",
    "value": "{ s = Constant<value = int64[2] {3,4}>()",
    "value_ints": "{ s = Constant<value_ints = [3,4]>()",
}


def reshaping(kind):
    return build(f"g (float[2,6] x) => (float[3,4] y) {TARGETS[kind]} y = Reshape(x, s) }}")


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("target", [[1, -1], [2, 2, 3]])
def test_each_kind_of_constant(kind, target):
    model = patched(reshaping(kind), f'set_tensor {{ name: "s" values: {target} }}')
    assert_array_equal(run(model, x=X)[0], X.reshape(target))
    assert dims(model.graph.output[0]) == list(X.reshape(target).shape)


@pytest.mark.parametrize("kind", TARGETS)
def test_setting_the_same_values_changes_no_byte(kind):
    model = reshaping(kind)
    assert patched(model, 'set_tensor { name: "s" values: [3, 4] }') == model


def test_constant_node_changes_its_form_where_it_must():
    model = build("""g (float[2,6] x) => (float[2,6] y) {
        k = Constant<value_float = 1.0>()  y = Mul(x, k)
    }""")
    model = patched(model, 'set_tensor { name: "k" values: [2, 3] dims: [2, 1] }')
    assert_array_equal(run(model, x=X)[0], X * np.float32([[2], [3]]))


def test_input_entry_of_ir_3_follows():
    graph = "g (float[2,6] x, float[1] k) => (float[2,6] y) <float[1] k = {1}> { y = Mul(x, k) }"
    model = patched(build(graph, 8, 3), 'set_tensor { name: "k" values: [2, 3] dims: [2, 1] }')
    assert dims(model.graph.input[1]) == [2, 1]
    assert_array_equal(run(model, x=X)[0], X * np.float32([[2], [3]]))


def test_sparse_initializer():
    model = build("g (float[2,6] x) => (float[2,6] y) { y = Mul(x, k) }")
    values = onnx.numpy_helper.from_array(np.float32([1]), "k")
    indices = onnx.numpy_helper.from_array(np.int64([0]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 1]))
    model = patched(model, 'set_tensor { name: "k" values: [2, 3] }')
    assert_array_equal(run(model, x=X)[0], X * np.float32([[2], [3]]))


def test_large_weight_from_a_file(tmp_path):
    model = build("g (float[2,6] x) => (float[2,100] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(noise(6, 100), "w"))
    new = noise(6, 200, seed=1)
    np.save(tmp_path / "w.npy", new)
    np.save(tmp_path / "double.npy", new.astype(np.float64))
    steps = 'set_tensor { name: "w" file: $file }'
    result = patched(model, steps, file=tmp_path / "w.npy")
    assert_array_equal(onnx.numpy_helper.to_array(result.graph.initializer[0]), new)
    assert dims(result.graph.output[0]) == [2, 200]
    assert "the file holds DOUBLE" in refusal(model, steps, file=tmp_path / "double.npy")


def test_constant_in_one_branch():
    model = build("""g (bool c) => (float y) {
        [pick] y = If(c) <then_branch = a () => (float k) { k = Constant<value_float = 1.0>() },
                          else_branch = b () => (float k) { k = Constant<value_float = 2.0>() }>
    }""")
    assert "2 subgraphs" in refusal(model, 'set_tensor { name: "k" values: 5 }')
    steps = 'set_tensor { name: "k" values: 5 within { name: "pick" graph: "else_branch" } }'
    model = patched(model, steps)
    assert [run(model, c=np.array(c))[0] for c in (True, False)] == [1, 5]


def test_comments_stay():
    text = onnxtext.load(reshaping("initializer")).text.replace("[3, 4]", "[3, 4]  # rows")
    result = onnxtext.loads(text).patch('set_tensor { name: "s" values: [3, -1] }')
    assert result.text == text.replace("[3, 4]", "[3, -1]")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ('name: "x" values: 1', "freeze makes an input constant"),
        ('name: "y" values: 1', "Reshape node"),
        ('name: "s" values: [1.5, 8]', "do not suit INT64"),
        ('name: "s" values: [5, 5]', "Reshape node"),
    ],
)
def test_refusals(fields, message):
    assert message in refusal(reshaping("initializer"), f"set_tensor {{ {fields} }}")


def with_sparse(indices):
    model = build("g (float[2,3] x) => (float[2,3] y) { y = Mul(x, k) }")
    values = onnx.numpy_helper.from_array(np.float32([7]), "k")
    places = onnx.numpy_helper.from_array(np.int64(indices))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [2, 3]))
    return model


LAST_IS_SEVEN = 'expect { name: "k" values: [0, 0, 0, 0, 0, 7] }'


@pytest.mark.parametrize("indices", [[5], [[1, 2]]])
def test_a_sparse_constant_is_read_as_a_dense_one(indices):
    model = with_sparse(indices)
    assert onnxtext.load(model).tensor("k").tolist() == [[0, 0, 0], [0, 0, 7]]
    assert patched(model, LAST_IS_SEVEN) == model


@pytest.mark.parametrize("indices", [[6], [-1], [[0, 5]], [[2, -1]], [[5]], [0, 1]])
def test_a_sparse_constant_with_stray_indices_has_no_numbers(indices):
    model = with_sparse(indices)
    with pytest.raises(onnxtext.Error, match="can't be read"):
        onnxtext.load(model).tensor("k")
    assert "no constant with these values" in refusal(model, LAST_IS_SEVEN)
    assert constant_of(onnxtext.load(model)._draft.model.main.find("k")) is None
