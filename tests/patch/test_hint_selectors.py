"""The selector in a hint finds its node, and no other."""

import pytest
from support import build, patched

import onnxtext
from onnxtext.graph.hints import set_node_step


@pytest.mark.parametrize("names", [("a", "b"), ("same", "same"), ("@a", "b"), ("@@a", "@a")])
def test_a_selector_finds_only_its_node(names):
    built = build("g (float[2] x) => (float[2] y) { t = Neg(x)  y = Neg(t) }")
    for node, name in zip(built.graph.node, names, strict=True):
        node.name = name
    node = onnxtext.load(built)._draft.model.main.nodes[0]
    result = patched(built, set_node_step(node, 'op_type: "Abs"'))
    assert [it.op_type for it in result.graph.node] == ["Abs", "Neg"]
