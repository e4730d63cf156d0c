import os

import numpy as np
import onnx
import pytest
from fold_judge import FOLDED, LEFT, judge_frozen
from guarded_runtime import GuardedRuntime
from numpy.testing import assert_array_equal
from onnx import numpy_helper
from random_nodes import KINDS, RandomNode
from support import (
    assert_close,
    build,
    calls_made,
    cli,
    noise,
    patched,
    refusal,
    reports,
    run,
    with_constants,
)

import onnxtext


def operators(graph):
    return [node.op_type for node in graph.node]


def folded(model, steps="fold { }", **feeds):
    result = patched(model, steps)
    assert patched(result, steps[steps.index("fold") :]) == result
    for old, new in zip(run(model, **feeds), run(result, **feeds), strict=True):
        assert_close(new, old, 1e-6)
    return result


FLATTENING = """g (float[n,3,h,w] x) => (float[n,3,k] y) <int64[1] zero = {0}, int64[1] one = {1},
        int64[1] two = {2}, int64[1] rest = {-1}> {
    s = Shape(x)  b = Slice(s, zero, one)  c = Slice(s, one, two)
    target = Concat<axis=0>(b, c, rest)  y = Reshape(x, target) }"""


def test_shape_arithmetic_goes_as_far_as_dims_are_known():
    model, x = build(FLATTENING), noise(2, 3, 4, 5)
    assert operators(folded(model, x=x).graph) == ["Shape", "Slice", "Concat", "Reshape"]
    steps = 'set_dim { symbol: "n" to: 2 } fold { }'
    assert operators(folded(model, steps, x=x).graph) == ["Reshape"]
    assert "fold: 4 nodes fewer: 2 Slice, 1 Shape, 1 Concat" in reports(model, steps)


def test_a_stale_declaration_decides_nothing():
    model = build("""g (float[n] x) => (int64[1] y) <float[7] r> { r = Relu(x)  y = Shape(r) }""")
    assert operators(patched(model, "fold { }").graph) == ["Relu", "Shape"]


def test_sizes_that_were_folded_in_are_judged_when_they_change_again():
    steps = 'set_shape { name: "x" dims: [2, 3, 4, 4] } fold { }'
    assert refusal(build(FLATTENING), steps + 'set_shape { name: "x" dims: [4, 3, 4, 4] }')


def test_an_evaluated_condition_decides_nested_branches():
    model = build(
        """g (float[2] x) => (float[2] y) <float[20] w = {1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,2},
                float limit = {1.5}> {
            top = ReduceMax<keepdims=0>(w)  c = Greater(top, limit)
            y = If(c) <else_branch = e () => (float[2] n) { n = Neg(x) },
                then_branch = t () => (float[2] r) { d = Not(c)
                    r = If(d) <then_branch = u () => (float[2] a) { a = Abs(x) },
                               else_branch = v () => (float[2] b) { b = Relu(x) }> }> }"""
    )
    result = folded(model, x=noise(2))
    assert operators(result.graph) == ["Relu"] and not result.graph.initializer


@pytest.mark.parametrize("ir_version", [3, 8])
def test_a_loops_body_folds_but_not_what_it_carries(ir_version):
    model = build(
        """g (float[2] x) => (float[2] y) {
            n = Constant<value=int64{3}>()  start = Constant<value=float[2]{1, 2}>()
            go = Constant<value=bool{1}>()
            y = Loop(n, go, start) <body = l (int64 i, bool c, float[2] v) => (bool d, float[2] u) {
                d = Identity(c)  k = Exp(start)  m = Mul(v, k)  u = Add(m, x) }> }""",
        opset=11,
        ir_version=ir_version,
    )
    body = folded(model, x=noise(2)).graph.node[-1].attribute[0].g
    assert "Exp" not in operators(body) and operators(body)[-2:] == ["Mul", "Add"]


IDLE = {
    "Reshape(r, same)": [],
    "Expand(r, same)": [],
    "Cast<to=1>(r)": [],
    "Transpose<perm=[0,1]>(r)": [],
    "Dropout(r)": [],
    "Concat<axis=0>(r)": [],
    "Slice(r, zeros, same)": [],
    "Transpose(r)": ["Transpose"],
    "Slice(r, last, before, both, last)": ["Slice"],
    "Pad(r, shift)": ["Pad"],
}


@pytest.mark.parametrize("node", IDLE)
def test_only_nodes_that_do_nothing_go(node):
    model = build(f"g (float[3,3] x) => (float[3,3] y) {{ r = Abs(x)  m = {node}  y = Neg(m) }}")
    lists = {"same": [3, 3], "zeros": [0, 0], "last": [-1, -1], "before": [-9, -9], "both": [0, 1]}
    model = with_constants(model, shift=[1, 0, -1, 0], **lists)
    assert operators(folded(model, x=noise(3, 3)).graph) == ["Abs", *IDLE[node], "Neg"]


def test_what_stays_is_reported_with_its_reason():
    model = build(
        """g (float[4] bias) => (float[4] w, float[4] b, float[4] r, float[600,600] big, string s) {
            w = DequantizeLinear(q, scale)  b = Neg(bias)  r = RandomUniform<shape=[4]>()
            big = Expand(scale, size)  s = Cast<to=8>(scale) }"""
    )
    constants = {"q": np.ones(4, "b"), "scale": np.float32(0.5), "size": [600, 600]}
    model = with_constants(model, bias=noise(4), **constants)
    assert patched(model, "fold { }") == model
    report = reports(model, "fold { }")
    for reason in ("quantize", "callers may feed", "random", "max_growth", "no evaluator"):
        assert reason in report
    assert "Expand" not in operators(patched(model, "fold { max_growth: 2000000 }").graph)


def test_a_shared_weight_is_not_stored_twice():
    model = build(
        """g (float[1,600] x) => (float[1,600] y) {
            t = Transpose(w)  p = MatMul(x, w)  y = MatMul(p, t) }"""
    )
    model = with_constants(model, w=noise(600, 600))
    assert patched(model, "fold { }") == model


def test_match_and_keep_narrow_it():
    model = build(
        """g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> {
            a = Neg(w)  [m] b = Exp(a)  c = Abs(w)  y = Sum(x, b, c) }"""
    )
    assert operators(patched(model, 'fold { match { name: "m" } }').graph) == ["Abs", "Sum"]
    kept = patched(model, 'fold { keep { op_type: "Neg" } }')
    assert operators(kept.graph) == ["Neg", "Exp", "Sum"]


@pytest.mark.parametrize(
    ("node", "a", "b"),
    [
        ("Mul", [np.inf, -0.0], [0.0, 1.0]),
        ("Sub", [np.inf, 1], [np.inf, 1]),
        ("Div", [1.0, -1.0], [0.0, -0.0]),
        ("Max", [np.inf, 0.1], [1.0, 0.2]),
        ("Add", [2.0**24, 0.1], [1.0, 0.2]),
    ],
)
def test_small_floats_fold_as_a_runtime_computes_them(node, a, b):
    model = build(f"g () => (float[2] y) {{ y = {node}(a, b) }}")
    model = with_constants(model, a=np.float32(a), b=np.float32(b))
    (found,), (expected,) = run(patched(model, "fold { }")), run(model)
    assert_array_equal(found, expected)
    assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[expected == 0]))


def test_a_sign_of_zero_survives():
    model = build("g () => (float y) <float z = {0}> { n = Neg(z)  y = Reciprocal(n) }")
    assert run(patched(model, "fold { }")) == [-np.inf]


@pytest.mark.parametrize("kind", KINDS)
def test_random_nodes_fold_to_what_onnxruntime_gives(kind, runtime):
    outcomes = []
    for seed in range(24):
        model, feeds = RandomNode(seed).model_and_feeds(kind)
        model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in model.graph.node[0].output)
        feeds = [abs(noise(*it.shape, seed=slot)) for slot, it in enumerate(feeds)]
        if result := judge_frozen(runtime, model, feeds):
            assert result[0] in (FOLDED, LEFT), (seed, result)
            outcomes.append(result[0])
    assert FOLDED in outcomes


@pytest.fixture(scope="module")
def runtime():
    with GuardedRuntime() as guarded:
        yield guarded


def test_comments_and_order_of_what_stays_are_kept():
    text = onnxtext.load(build(FLATTENING)).text
    marked = text.replace('op_type: "Reshape"', 'op_type: "Reshape"  # flattens')
    result = onnxtext.loads(marked).patch('set_dim { symbol: "n" to: 2 } fold { }').text
    assert 'op_type: "Reshape"  # flattens' in result


def test_weights_are_edited_without_the_reference(tmp_path):
    model = build(
        "g (float[1,64] x) => (float[1,2] y) { g = Gather<axis=1>(w, i)  y = MatMul(x, g) }"
    )
    onnx.save(with_constants(model, w=noise(64, 100), i=[3, 7]), tmp_path / "m.onnx")
    arguments = "patch", "m.onnx", "-e", "fold { }", "-o", "out.onnx"
    result = cli(*arguments, cwd=tmp_path, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    assert "numpy" in result.stderr and "onnx.reference" not in result.stderr
    (weights,) = onnx.load(tmp_path / "out.onnx").graph.initializer
    assert_array_equal(numpy_helper.to_array(weights), noise(64, 100)[:, [3, 7]])


def test_work_grows_linearly_where_each_result_reveals_the_next_shape():
    def work(count):
        layers = "".join(
            f"""s{n} = Shape(v{n})  f{n} = Cast<to=1>(s{n})  r{n} = Round(f{n})
            t{n} = Cast<to=7>(r{n})  a{n} = Reshape(v{n}, t{n})  v{n + 1} = Relu(a{n}) """
            for n in range(count)
        )
        document = onnxtext.load(
            build(f"g (float[2,3] v0) => (float[?,?] v{count}) {{ {layers} }}")
        )
        assert set(operators(document.patch("fold { }").to_proto().graph)) == {"Relu"}
        return calls_made(lambda: document.patch("fold { }"))

    assert work(40) < 5 * work(10)


def test_without_an_ir_version_a_default_stays_one():
    graph = "g (float[2] x, float[2] w = {1, 2}) => (float[2] y) { t = Neg(w) y = Add(x, t) }"
    new = patched(build(graph, ir_version=0), "fold { } set_model { ir_version: 8 }")
    assert_array_equal(run(new, x=np.zeros(2, "f"), w=np.ones(2, "f"))[0], [-1, -1])
