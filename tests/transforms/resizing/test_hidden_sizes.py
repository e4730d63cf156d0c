"""Sizes that no broadcast reveals: in tables that are looked up, in numbers, and in padding."""

import numpy as np
import pytest
from onnx.helper import make_tensor_value_info
from size_oracle import assert_gives, assert_resizes, model_of, step_for
from support import dims, noise, patched, refusal

END = 1 << 62
IMAGES = (16, 16), (24, 32), (8, 24)
POOL = "p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) "
FOLLOW = 'follow { name: "y" }'
floats = np.float32


def image(h, w, body, channels=1, **constants):
    return model_of(f"float[1,{channels},{h},{w}] x", body, **constants)


def tokens(n, body, **constants):
    return model_of(f"float[1,{n},4] x", body, **constants)


def cells(h, w):
    return floats(np.stack(np.meshgrid(range(w // 2), range(h // 2)), -1)).reshape(-1, 2)


def best_anchors(h, w):
    body = POOL + "r = Reshape(p, flat) v, i = TopK(r, k) y = Gather(anchors, i)"
    return image(h, w, body, flat=[-1], k=[5], anchors=cells(h, w))


def best_of_the_best(h, w):
    body = """r = Reshape(p, flat) v, i = TopK(r, k) u, j = TopK(v, fewer) both = Gather(i, j)
        rows = Unsqueeze(both, one) y = GatherND(anchors, rows)"""
    return image(h, w, POOL + body, flat=[-1], k=[9], fewer=[3], one=[1], anchors=cells(h, w))


def anchors_above_a_threshold(h, w):
    body = """r = Reshape(p, flat) a = Greater(r, least) i = NonZero(a) g = Gather(anchors, i)
        y = ReduceSum(g)"""
    return image(h, w, POOL + body, flat=[-1], least=floats(1), anchors=cells(h, w))


def anchors_after_suppression(h, w):
    body = """t = Transpose<perm=[0,2,3,1]>(p) b = Reshape(t, flat) m = ReduceMax<axes=[2]>(b)
        s = Transpose<perm=[0,2,1]>(m) n = NonMaxSuppression(b, s, k) i = Gather<axis=1>(n, two)
        y = Gather(anchors, i)"""
    return image(h, w, POOL + body, 4, flat=[1, -1, 4], k=[2], two=2, anchors=cells(h, w))


def large_anchor_boxes(h, w):
    corners = np.outer([9, 11.339, 14.287], [-1.4, -0.7, 1.4, 0.7])
    boxes = (np.tile(cells(h, w), 2)[:, None] + 0.5) * 2 + corners
    body = POOL + "t = Transpose<perm=[0,2,3,1]>(p) r = Reshape(t, flat) y = Add(r, boxes)"
    return image(h, w, body, 12, flat=[-1, 4], boxes=floats(boxes).reshape(-1, 4))


def two_shifted_windows(h, w):
    regions = np.zeros((h, w))
    regions[-4:] += 1
    regions[:, -4:] += 2
    windows = regions[::4, ::4].reshape(h // 8, 2, w // 8, 2).swapaxes(1, 2).reshape(-1, 4)
    windows = windows.repeat(2, 1)
    mask = floats(windows[:, None] != windows[..., None]) * -100
    body = """p = MaxPool<kernel_shape=[2,2], strides=[8,8]>(x) r = Reshape(p, flat)
        y = Add(r, mask)"""
    return image(h, w, body, flat=[-1, 1, 1], mask=mask[None])


def columns_to_image(h, w):
    body = "r = Reshape(x, flat) y = Col2Im<strides=[2,2]>(r, to, block)"
    return image(h, w, body, 4, opset=18, flat=[1, 4, -1], to=[2 * h, 2 * w], block=[2, 2])


def constant_offsets(h, w):
    body = "y = DeformConv(x, kernel, offsets)"
    offsets = np.full((1, 2, h, w), 0.75, "f")
    return image(h, w, body, opset=19, kernel=noise(1, 1, 1, 1), offsets=offsets)


@pytest.mark.parametrize(
    "make",
    [
        best_anchors,
        best_of_the_best,
        anchors_above_a_threshold,
        anchors_after_suppression,
        large_anchor_boxes,
        two_shifted_windows,
        columns_to_image,
        constant_offsets,
    ],
)
def test_what_lies_along_the_image_is_made_anew(make):
    assert_resizes(make, (16, 16), (24, 32), (32, 16))


def test_a_skip_connection_is_trimmed_at_both_ends():
    def make(h, w):
        body = "c = Conv(x, kernel) s = Slice(x, starts, ends, axes) y = Add(s, c)"
        bounds = {"starts": [6, 6], "ends": [h - 6, w - 6], "axes": [2, 3]}
        return image(h, w, body, kernel=noise(1, 1, 13, 13), **bounds)

    assert_resizes(make, (30, 30), (40, 34))


def test_the_last_rows_of_a_table_follow():
    def make(n):
        body = "s = Slice(table, start, end) y = Add(x, s)"
        return tokens(n, body, table=noise(40, 4), start=[-n], end=[END])

    assert_resizes(make, (12,), (20,), (7,))


def row_of_the_peak(h, w):
    body = "r = Reshape(p, flat) i = ArgMax<axis=1>(r) c = Cast<to=1>(i) y = Div(c, width)"
    return image(h, w, POOL + body, flat=[1, -1], width=floats(w // 2))


def offsets_of_channels(h, w):
    body = """r = Reshape(p, rows) v, i = TopK(r, k) y = Add(i, offsets) f = Reshape(r, flat)
        z = Gather(f, y)"""
    offsets = np.arange(4)[:, None] * (h * w // 4)
    return image(h, w, POOL + body, 4, outputs="z", rows=[4, -1], k=[3], flat=[-1], offsets=offsets)


def unfolded(h, w):
    return image(h, w, "y = Gather<axis=3>(x, i)", i=np.arange(3)[:, None] + np.arange(w - 2))


def frames(h, w):
    places = np.arange(0, w - 1, 2)[:, None] + np.arange(2)
    return image(h, w, "y = Gather<axis=3>(x, places)", places=places)


def traced_same_padding(h, w):
    body = """s = Shape<start=2>(x) both = Sub(total, s) a = Div(both, two) b = Sub(both, a)
        pads = Concat<axis=0>(none, a, none, b) y = Pad(x, pads) z = Conv<strides=[2,2]>(y, k)"""
    sizes = {"total": [h + 1, w + 1], "two": [2], "none": [0, 0]}
    return image(h, w, body, outputs="z", k=noise(1, 1, 3, 3), **sizes)


def spectrum(h, w):
    body = "u = Unsqueeze(x, last) y = DFT<axis=3, onesided=1>(u, length)"
    return image(h, w, body, last=[4], length=w)


def rows_up_to_the_end(h, w):
    body = "y = Slice(table, start, end) z = Add(x, y)"
    return image(h, w, body, outputs="z", table=noise(50), start=[50 - w], end=[50])


@pytest.mark.parametrize(
    "make",
    [
        row_of_the_peak,
        offsets_of_channels,
        unfolded,
        frames,
        traced_same_padding,
        spectrum,
        rows_up_to_the_end,
    ],
)
def test_it_is_asked_and_follows_when_told(make):
    assert FOLLOW in refusal(make(16, 16), step_for(dims(make(24, 32).graph.input[0])))
    assert_resizes(make, *IMAGES, answers=FOLLOW, to_symbols=make is not offsets_of_channels)


def test_relative_positions_keep_their_centre():
    def make(n):
        body = """rows = Slice(table, start, end) t = Transpose(rows) m = MatMul(x, t)
            p = Pad(m, pads) r = Reshape(p, shift) s = Slice(r, one, rest, one)
            b = Reshape(s, back) y = Slice(b, zero, count, two)"""
        sizes = {"start": [30 - n], "end": [29 + n], "shift": [1, 2 * n, n], "count": [n]}
        fixed = {"pads": [0, 0, 1, 0, 0, 0], "zero": [0], "one": [1], "two": [2], "rest": [END]}
        return tokens(n, body, table=noise(59, 4), back=[1, n, 2 * n - 1], **sizes, **fixed)

    assert "their centre stays" in refusal(make(12), step_for([1, 20, 4]))
    assert_resizes(make, (12,), (20,), (7,), answers='follow { op_type: "Slice" }')


@pytest.mark.parametrize(
    "numbers",
    [
        lambda h, w: [w, h, w, h, 1, 1],
        lambda h, w: [0, 0, w - 1, h - 1, 0, 0],
        lambda h, w: [0, 0, w, h, 0, 0],
        lambda h, w: [2 / (w - 1), 2 / (h - 1), 1, 1, 1, 1],
        lambda h, w: [1 / w, 1 / h, 1, 1, 1, 1],
    ],
)
def test_numbers_follow_in_the_form_that_they_have(numbers):
    def make(h, w):
        body = "t = Transpose<perm=[0,2,3,1]>(x) y = Mul(t, scale)"
        return image(h, w, body, 6, scale=floats(numbers(h, w)))

    assert FOLLOW in refusal(make(20, 30), step_for([1, 6, 24, 40]))
    assert_resizes(make, (20, 30), (24, 40), answers=FOLLOW, to_symbols=False)


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ("y = Mul(p, n)", {"n": floats(1 / 8)}),
        ("y = Mul(p, n)", {"n": floats(64 / 63)}),
        ("y = Div(p, n)", {"n": floats(3 * 64)}),
        ("r = Reshape(p, flat) y = Mul(r, n)", {"flat": [3, -1], "n": np.full(64, 1 / 8, "f")}),
        ("y = RoiAlign(p, box, first)", {"box": floats([[0, 0, 16, 16]]), "first": [0]}),
        (
            "s = Shape(p) c = Cast<to=1>(s) d = Div(to, c) y = Resize(p, , d)",
            {"to": floats([1, 3, 16, 16])},
        ),
        (
            "s = Shape(p) d = Sub(to, s) pads = Concat<axis=0>(none, d) y = Pad(p, pads)",
            {"to": [1, 3, 14, 14], "none": [0] * 4},
        ),
        (
            "y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(p, places)",
            {"places": np.zeros((1, 3, 8, 8), "i8")},
        ),
    ],
)
def test_what_was_computed_from_the_size_is_not_passed_over(body, constants):
    assert 'node "y"' in refusal(
        image(16, 16, POOL + body, 3, **constants), step_for([1, 3, 24, 24])
    )


def test_a_grid_of_one_cell_is_asked_about_and_a_bias_is_not():
    def make(h, w, added):
        body = "p = MaxPool<kernel_shape=[2,2], strides=[8,8]>(x) y = Add(p, added)"
        return image(h, w, body, 2, added=floats(added).reshape(1, 2, 1, -1))

    assert "one cell" in refusal(make(8, 8, [0.5, 0.5]), step_for([1, 2, 16, 16]))
    assert "one cell" in refusal(make(8, 24, [0, 1, 2, 0, 0, 0]), step_for([1, 2, 16, 32]))
    assert_resizes(lambda h, w: make(h, w, [0.3, 0.7]), (8, 8), (16, 16))


@pytest.mark.parametrize(("kernel", "old", "new"), [(3, 9, 12), (2, 8, 11)])
def test_even_pads_from_tensorflow_may_be_same(kernel, old, new):
    def make(n, producer="tf2onnx"):
        both = kernel - 2 + n % 2
        pads = [both // 2] * 2 + [both - both // 2] * 2
        body = f"y = MaxPool<kernel_shape=[{kernel},{kernel}], strides=[2,2], pads={pads}>(x)"
        model = image(n, n, body)
        model.producer_name = producer
        return model

    assert "SAME" in refusal(make(old), step_for([1, 1, new, new]))
    assert_resizes(make, (old,), (new,), answers=FOLLOW)
    assert_resizes(make, (old,), (old + 4,), to_symbols=False)
    result = patched(make(old, "pytorch"), step_for([1, 1, new, new]))
    assert result.graph.node == make(old).graph.node


@pytest.mark.parametrize(
    ("shape", "axis", "body", "constants"),
    [
        (
            [1, 3, 8],
            2,
            "y = Attention<q_num_heads=2, kv_num_heads=2>(x, k, k)",
            {"k": noise(1, 5, 8)},
        ),
        ([1, 3, 8], 2, "y = RotaryEmbedding<num_heads=2>(x, t, t)", {"t": noise(1, 3, 2)}),
        ([1, 8, 2], 2, "y = DFT(x)", {}),
        ([5, 3], 1, "y = ReverseSequence(x, lengths)", {"lengths": [2, 1, 4]}),
        ([1, 3, 4], 2, "y = SoftmaxCrossEntropyLoss(x, labels)", {"labels": [[2, 0, 1, 0]]}),
        (
            [1, 6],
            1,
            "q = QuantizeLinear<block_size=2>(x, scales, zeros) y = Cast<to=1>(q)",
            {"scales": floats([[0.3, 0.1, 0.2]]), "zeros": np.zeros((1, 3), "u1")},
        ),
        ([1, 3], 1, "a, b, c = Split<axis=1, num_outputs=3>(x) y = Sum(a, b, c)", {}),
    ],
)
def test_a_node_that_is_made_for_the_old_size_is_in_the_way(shape, axis, body, constants):
    model = model_of(f"float{shape} x", body, opset=23, **constants)
    doubled = [size * 2 if at == axis else size for at, size in enumerate(shape)]
    assert "in the way" in refusal(model, step_for(doubled))


def with_table(values):
    body = "t = Neg(table) a = Add(x, table) y = Mul(a, t)"
    return model_of(f"float[1,{len(values)}] x", body, table=floats(values))


SET = 'set_tensor { name: "table" values: [5, 2, 7] }'


def test_set_tensor_counts_from_anywhere_in_the_patch():
    steps = step_for([1, 3]) + 'rename { from: "a" to: "sum" }' + SET
    assert_gives(patched(with_table(noise(10)), steps), with_table([5, 2, 7]))


def test_a_constant_is_not_folded_before_it_has_its_values():
    said = refusal(with_table(noise(10)), step_for([1, 3]) + "fold { }" + SET)
    assert "not yet made for the new size" in said


def test_a_constant_that_is_set_later_must_suit_all_its_readers():
    body = "y = Add(x, table) z = MatMul(other, table)"
    model = model_of("float[1,10] x, float[1,10] other", body, "y z", table=noise(10))
    assert "not all that read it" in refusal(model, step_for([1, 3]) + SET)


def as_default(model, name):
    tensor = next(it for it in model.graph.initializer if it.name == name)
    model.graph.input.append(make_tensor_value_info(name, tensor.data_type, tensor.dims))
    return model


def test_positions_that_are_a_default_can_not_outgrow_their_table():
    body = "y = com.microsoft.RotaryEmbedding(x, ids, cos, sin)"
    model = tokens(10, body, ids=np.arange(10)[None], cos=noise(20, 2), sin=noise(20, 2))
    assert "at most 20" in refusal(as_default(model, "ids"), step_for([1, 30, 4]))


def test_a_size_in_a_default_of_narrow_floats_is_asked_about():
    body = "a = Cast<to=10>(x) b = Div(a, count) y = Cast<to=1>(b)"
    model = as_default(model_of("float[1,40] x", body, count=np.float16(40)), "count")
    assert "may come from the size 40" in refusal(model, step_for([1, 30]))


def test_a_pattern_leaves_out_the_inputs_that_have_a_default():
    model = as_default(model_of("float[1,4] x", "y = Add(x, bias)", bias=floats([[2]])), "bias")
    for step in (
        'set_size { name { regex: "." } dims: [3, 4] }',
        'set_batch { input { regex: "." } to: 3 }',
    ):
        assert patched(model, step).graph.input[0].type.tensor_type.shape.dim[0].dim_value == 3
