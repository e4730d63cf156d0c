import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper
from support import ONNX_VERSION, build, noise, patched, refusal, run

import onnxtext

SHUFFLE = 'rewrite { rule: "pixel_shuffle" } expect { max_rank: 4 }'
UNSHUFFLE = 'rewrite { rule: "pixel_unshuffle" } expect { max_rank: 4 }'
CRD, DCR = [0, 1, 4, 2, 5, 3], [0, 3, 4, 1, 5, 2]


def shuffling(image, split, perm, target, opset=13, as_nodes=False, outputs=""):
    constants = {"s": split, "t": target}
    tensors = {
        name: (f"int64[{len(entries)}]", "{" + ",".join(map(str, entries)) + "}")
        for name, entries in constants.items()
    }
    if as_nodes:
        head = "{" + " ".join(f"{n} = Constant<value = {t} {d}>()" for n, (t, d) in tensors.items())
    else:
        head = "<" + ", ".join(f"{t} {n} = {d}" for n, (t, d) in tensors.items()) + "> {"
    return build(
        f"""g (float[{image}] x) => (float[{",".join("?" * len(target))}] y{outputs}) {head}
            a = Reshape(x, s)  b = Transpose<perm = {perm}>(a)  y = Reshape(b, t)
        }}""",
        opset,
    )


def rewritten(model, steps, *shape):
    """The only node of the patched model, which must give the old numbers."""
    result = patched(model, steps)
    assert_array_equal(run(result, x=noise(*shape)), run(model, x=noise(*shape)), strict=True)
    assert not result.graph.initializer
    [node] = result.graph.node
    return node


@pytest.mark.parametrize("as_nodes", [False, True])
@pytest.mark.parametrize(
    ("batch", "entry", "size"),
    [(1, 1, 1), (2, -1, 2), ("N", -1, 3), ("N", 0, 3), ("N", 1, 1), ("?", -1, 3)],
)
@pytest.mark.parametrize(("channels", "perm"), [([3, 2, 2], CRD), ([2, 2, 3], DCR)])
def test_pixel_shuffle(channels, perm, batch, entry, size, as_nodes):
    split, target = [entry, *channels, 4, 5], [entry, 3, 8, 10]
    model = shuffling(f"{batch},12,4,5", split, perm, target, as_nodes=as_nodes)
    assert rewritten(model, SHUFFLE, size, 12, 4, 5).op_type == "DepthToSpace"


def test_open_channel_entry():
    model = shuffling("N,12,4,5", [0, -1, 2, 2, 4, 5], CRD, [0, -1, 8, 10])
    rewritten(model, SHUFFLE, 2, 12, 4, 5)


@pytest.mark.parametrize(
    ("image", "result"), [("N,4,H,W", "N,1,tall,wide"), ("?,4,?,?", "?,?,?,?")]
)
def test_targets_computed_from_an_open_shape(image, result):
    model = build(f"""g (float[{image}] x) => (float[{result}] y)
        <int64[1] two = {{2}}, int64[1] one = {{1}}, int64[1] three = {{3}}> {{
        n = Shape<end=1>(x)  all = Shape(x)  h = Slice(all, two, three)  w = Gather(all, three)
        s = Concat<axis=0>(n, one, two, two, h, w)
        hh = Mul(h, two)  ww = Mul(two, w)  t = Concat<axis=0>(n, one, hh, ww)
        a = Reshape(x, s)  b = Transpose<perm=[0,1,4,2,5,3]>(a)  y = Reshape(b, t)
    }}""")
    rewritten(model, SHUFFLE, 2, 4, 3, 5)
    swapped = patched(model, 'set_node { match { output: "t" } input: ["n", "one", "ww", "hh"] }')
    assert "], and must be" in refusal(swapped, SHUFFLE)


@pytest.mark.parametrize(
    ("image", "split", "target", "reason"),
    [
        ("1,12,4,5", [1, 3, 2, 2, 4, 5], [1, 3, 10, 8], '"y" is [1, 3, 10, 8], and must be'),
        ("1,12,4,5", [1, 3, 2, 2, 4, 5], [3, 8, 10], '"y" is [3, 8, 10], and must be'),
        ("1,12,5,4", [1, 3, 2, 2, 4, 5], [1, 3, 8, 10], '"x" is [1, 12, 5, 4], and must be'),
        ("1,12,H,W", [1, 3, 2, 2, 4, 5], [1, 3, 8, 10], "set_dim"),
        ("N,12,4,5", [-1, 1, 2, 2, 4, 5], [-1, 1, 8, 10], '"x" is [N, 12, 4, 5], and must be'),
        ("1,12,4,5", [1, 2, 3, 2, 4, 5], [1, 2, 12, 10], "the blocks are [3, 2]"),
    ],
)
def test_other_shapes_are_no_match(image, split, target, reason):
    assert reason in refusal(shuffling(image, split, CRD, target), SHUFFLE)


def test_in_a_branch_with_outer_constants():
    model = build("""g (float[1,8,2,3] x) => (float[1,2,4,6] y)
        <bool c = {1}, int64[6] s = {1,2,2,2,2,3}, int64[4] t = {1,2,4,6}> {
        y = If(c) <
            then_branch = one () => (float[1,2,4,6] p) {
                a = Reshape(x, s)  b = Transpose<perm=[0,1,4,2,5,3]>(a)  p = Reshape(b, t)
            },
            else_branch = two () => (float[1,2,4,6] q) { q = Reshape(x, t) }>
    }""")
    result, x = patched(model, SHUFFLE), noise(1, 8, 2, 3)
    assert [tensor.name for tensor in result.graph.initializer] == ["c", "t"]
    assert_array_equal(run(result, x=x), run(model, x=x))


def test_other_order_of_axes_is_no_match():
    model = shuffling("1,12,4,5", [1, 3, 2, 2, 4, 5], [0, 1, 4, 3, 5, 2], [1, 3, 8, 10])
    assert "its perm is [0, 1, 4, 3, 5, 2]" in refusal(model, SHUFFLE)


def test_inner_value_that_is_an_output_is_no_match():
    outputs = ", float[1,3,4,2,5,2] b"
    model = shuffling("1,12,4,5", [1, 3, 2, 2, 4, 5], CRD, [1, 3, 8, 10], outputs=outputs)
    assert 'the inner value "b" is an output' in refusal(model, SHUFFLE)


def test_a_target_that_is_an_input_too_points_to_strip():
    model = shuffling("1,12,4,5", [1, 3, 2, 2, 4, 5], CRD, [1, 3, 8, 10])
    model.graph.input.append(helper.make_tensor_value_info("s", TensorProto.INT64, [6]))
    strip = "strip { what: INITIALIZER_INPUTS }"
    assert strip in refusal(model, SHUFFLE)
    rewritten(model, strip + SHUFFLE, 1, 12, 4, 5)


def test_opset_10_has_only_one_order():
    model = shuffling("1,12,4,5", [1, 3, 2, 2, 4, 5], CRD, [1, 3, 8, 10], 10)
    assert "set_opset { to: 11 }" in refusal(model, SHUFFLE)
    model = shuffling("1,12,4,5", [1, 2, 2, 3, 4, 5], DCR, [1, 3, 8, 10], 10)
    rewritten(model, SHUFFLE, 1, 12, 4, 5)


@pytest.mark.parametrize(("channels", "perm"), [(3, [0, 3, 5, 1, 2, 4]), (1, [0, 1, 3, 5, 2, 4])])
def test_pixel_unshuffle(channels, perm):
    split, target = [-1, channels, 4, 2, 5, 2], [-1, channels * 4, 4, 5]
    model = shuffling(f"N,{channels},8,10", split, perm, target)
    assert rewritten(model, UNSHUFFLE, 2, channels, 8, 10).op_type == "SpaceToDepth"


@pytest.mark.skipif(ONNX_VERSION < (1, 23), reason="needs opset 28")
def test_pixel_unshuffle_in_pytorch_order_needs_the_mode():
    from onnx.reference import ReferenceEvaluator

    arguments = "1,3,8,10", [1, 3, 4, 2, 5, 2], [0, 1, 3, 5, 2, 4], [1, 12, 4, 5]
    assert "set_opset { to: 28 }" in refusal(shuffling(*arguments), UNSHUFFLE)
    result, x = patched(shuffling(*arguments, 28), UNSHUFFLE), noise(1, 3, 8, 10)
    expected = run(shuffling(*arguments), x=x)
    assert_array_equal(ReferenceEvaluator(result).run(None, {"x": x}), expected)


def test_comment_above_the_pattern_stays():
    text = onnxtext.load(shuffling("1,4,1,1", [1, 1, 2, 2, 1, 1], CRD, [1, 1, 2, 2])).text
    text = text.replace("  node {", "  # Upscale.\n  node {", 1)
    assert (
        '# Upscale.\n  node { op_type: "DepthToSpace"' in onnxtext.loads(text).patch(SHUFFLE).text
    )


def test_unknown_rule():
    model = shuffling("1,4,1,1", [1, 1, 2, 2, 1, 1], CRD, [1, 1, 2, 2])
    assert "write pixel_shuffle" in refusal(model, 'rewrite { rule: "pixelshuffle" }')
