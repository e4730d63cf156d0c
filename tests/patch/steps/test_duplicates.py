import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import build, noise, patched, run, with_constants

MERGE = "prune { duplicates: true }"


@pytest.mark.parametrize("ir_version", [3, 8])
def test_branches_share_a_constant_of_their_graph(ir_version):
    model = build(
        """g (float[2] x, bool c) => (float[2] y) {
            y = If(c) <then_branch = t () => (float[2] a) {
                    k = Constant<value=float[2]{1, 2}>()  a = Add(x, k) },
                else_branch = e () => (float[2] b) {
                    k = Constant<value=float[2]{1, 2}>()  b = Mul(x, k) }> }""",
        opset=9,
        ir_version=ir_version,
    )
    result = patched(model, MERGE)
    assert len(result.graph.initializer) == 1
    assert [len(branch.g.node) for branch in result.graph.node[0].attribute] == [1, 1]
    for condition in (True, False):
        feeds = {"x": noise(2), "c": np.array(condition)}
        assert_array_equal(run(result, **feeds), run(model, **feeds))


def test_only_equal_bytes_of_one_type_and_shape_merge():
    model = build(
        """g (float[2] fed) => (float[1,2] y, float[2] given) {
            f = Cast<to=1>(whole)  y = Sum(a, b, signed, row, f, fed, given) }"""
    )
    zeros = np.zeros(2, "f")
    others = {"signed": -zeros, "row": zeros[None], "whole": zeros.view("i4")}
    model = with_constants(model, a=zeros, b=zeros, fed=zeros, given=zeros, **others)
    kept = {tensor.name for tensor in patched(model, MERGE).graph.initializer}
    assert kept == {"a", "fed", "given", *others}
    assert patched(model, "prune { }") == model
