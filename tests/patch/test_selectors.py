"""Selecting nodes, and values by pattern."""

from support import build, patched, refusal

CHAIN = "g (float[2] x) => (float[2] y) { h0 = Relu(x)  h1 = Neg(h0)  h2 = Abs(h1)  y = Tanh(h2) }"


def test_a_repeated_op_type_is_any_of_them():
    model = patched(build(CHAIN), 'remove { match { op_type: ["Abs", "Relu"] } count: 2 }')
    assert [node.op_type for node in model.graph.node] == ["Neg", "Tanh"]


def test_an_empty_selector_is_every_node():
    patched(build(CHAIN), "expect { match { } count: 4 }")
    assert "matches 4 nodes" in refusal(build(CHAIN), "remove { match { } }")
    assert "empty list" in refusal(build(CHAIN), "remove { match { input: [] } count: ALL }")
