"""What a `Document` tells of its model."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import build, noise

import onnxtext
from onnxtext.codec.weights import storage

GRAPH = """g (float[n, 64] x, bool c, float[64, 64] w, seq(int64[2]) s) => (float[n, ?] y) {
    [product] h = MatMul(x, w)
    [twice] d = Concat<axis = 0>(h, h)
    k = Constant<value = int64[2] {3, 4}>()
    v = vendor.Op<mode = "fast", sizes = [1, 2], rate = 0.5>(h)
    [choice] y = If(c) <
        then_branch = a () => (float[n, 64] t) { [inner] t = Relu(h) },
        else_branch = b () => (float[n, 64] e) { e = Identity(x) }> }"""


@pytest.fixture
def document(tmp_path):
    model = build(GRAPH, imports=', "vendor" : 1')
    model.graph.initializer.append(numpy_helper.from_array(noise(64, 64), "w"))
    onnx.save(model, tmp_path / "m.onnx")
    return onnxtext.load(tmp_path / "m.onnx")


def described(values):
    return [(value.name, value.type, value.dims) for value in values]


def test_the_interface_is_the_declared_one(document):
    assert described(document.inputs) == [
        ("x", "FLOAT", ("n", 64)),
        ("c", "BOOL", ()),
        ("s", "sequence(INT64[2])", None),
    ]
    assert described(document.outputs) == [("y", "FLOAT", ("n", None))]


def test_values_have_inferred_types(document):
    assert described(map(document.value, "hdtv")) == [
        ("h", "FLOAT", ("n", 64)),
        ("d", "FLOAT", ("2*n", 64)),
        ("t", "FLOAT", ("n", 64)),
        ("v", None, None),
    ]
    assert document.value("h").producer == document.nodes[0]
    assert document.value("x").producer is None
    assert [node.op_type for node in document.value("h").readers] == ["Concat", "Op", "Relu"]


def test_nodes_and_attributes(document):
    _, _, constant, vendors, choice = document.nodes
    assert (vendors.domain, vendors.inputs, vendors.outputs) == ("vendor", ("h",), ("v",))
    assert vendors.attrs == {"mode": "fast", "sizes": [1, 2], "rate": 0.5}
    assert constant.attrs["value"].tolist() == [3, 4]
    assert [node.name for node in choice.attrs["then_branch"].nodes] == ["inner"]
    with pytest.raises(AttributeError):
        choice.name = "other"


def test_only_tensor_reads_weights(document, monkeypatch):
    sizes = []
    monkeypatch.setattr(storage, "observers", [sizes.append])
    assert '"x"  FLOAT[n, 64]' in repr(document) and "7 nodes" in repr(document)
    assert document.value("w").dims == (64, 64) and repr([it.attrs for it in document.nodes])
    assert not sizes
    document.tensor("w")[:] = 0
    assert sizes and np.array_equal(document.tensor("w"), noise(64, 64))


def test_a_patched_document_shows_the_result_and_leaves_the_original(document):
    new = document.patch('rename { from: "h" to: "z" } set_dim { symbol: "n" to: 3 }')
    assert new.value("d").dims == (6, 64) and new.nodes[0].outputs == ("z",)
    assert document.value("h").dims == ("n", 64)


@pytest.mark.parametrize(
    ("method", "name", "message"),
    [
        ("value", "ww", 'did you mean "w"'),
        ("tensor", "h", "is computed"),
        ("value", "", "no value"),
    ],
)
def test_wrong_names(document, method, name, message):
    with pytest.raises(onnxtext.Error, match=message):
        getattr(document, method)(name)


def test_a_graph_attribute_without_its_graph():
    model = build("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    model.graph.node[0].attribute.add(name="body", type=onnx.AttributeProto.GRAPH)
    assert onnxtext.load(model).nodes[0].attrs == {"body": None}


def test_a_node_shows_no_control_characters():
    model = build("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    model.graph.node[0].op_type = "A\x1b[2J\n"
    assert repr(onnxtext.load(model).nodes[0]).isprintable()


def test_a_name_that_is_not_utf8_is_found_as_it_is_shown():
    model = build("g (float[1] QQx) => (float[1] y) <float[1] QQw = {3}> { y = Add(QQx, QQw) }")
    document = onnxtext.load(model.SerializeToString().replace(b"QQ", b"\xff\xfe"))
    assert document.value(document.inputs[0].name).readers == document.nodes
    assert document.tensor(document.nodes[0].inputs[1]).tolist() == [3]
