"""What an old onnx crashes on, or passes, is an error with every onnx."""

import pytest
from support import build

import onnxtext

IMAGE = "float[1, 1, 4, 4] x"
NODES = [
    (IMAGE, "MaxPool<kernel_shape = [2, 2], strides = [0, 1]>(x)", 17),
    (f"{IMAGE}, float[1, 1, 2, 2] w", "Conv<strides = [1, 0]>(x, w)", 17),
    (f"{IMAGE}, float w", "ConvTranspose<kernel_shape = [2, 2]>(x, w)", 17),
    ("uint8[1, 3, 3] x, uint8[1, 1, 2, 2] w", "ConvInteger(x, w)", 17),
    (f"{IMAGE}, int64 i", "MaxUnpool<kernel_shape = [2, 2]>(x, i)", 17),
    (f"{IMAGE}, int64[2, 1] i", "GatherND<batch_dims = -9>(x, i)", 17),
    ("float[3] x, float[3, 3] w", 'Einsum<equation = "...a,...a->...">(x, w)', 17),
    ("float x, float[1, 2, 2] w", "RNN<hidden_size = 2>(x, w, w)", 6),
    ("float[2, 4, 6] x", "Attention<kv_num_heads = 0, q_num_heads = 3>(x, x, x)", 23),
]


@pytest.mark.parametrize(("inputs", "node", "opset"), NODES)
def test_the_node_is_named(inputs, node, opset):
    graph = f"g ({inputs}) => (int64 y) {{ [faulty] a = {node}  y = Size(a) }}"
    found = onnxtext.load(build(graph, opset)).check()
    assert [item.subject for item in found if item.severity == "error"] == ["faulty"]


def test_within_a_function():
    graph = """g (float[1, 1, 4] x) => (float[1, 1, 2] y) { y = local.Pool(x) }
        <domain: "local", opset_import: ["" : 17]>
        Pool (a) => (b) { b = MaxPool<kernel_shape = [2], strides = [0]>(a) }"""
    found = onnxtext.load(build(graph, imports=', "local" : 1')).check()
    assert any(item.severity == "error" for item in found)


def test_one_of_two_functions_with_one_name_can_go():
    graph = "g (float[1] x) => (float[1] y) { a = local.F(x)  y = Neg(a) }"
    function = '<domain: "local", opset_import: ["" : 17]> F (a) => (b) { b = Relu(a) }'
    document = onnxtext.load(build(graph + 2 * function, imports=', "local" : 1'))
    assert "duplicate-function" in [item.code for item in document.check()]
    left = document.patch('remove { match { op_type: "F" } }').check()
    assert "duplicate-function" not in [item.code for item in left]
