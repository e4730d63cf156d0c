"""What set_size settles by itself, and what it asks, operator by operator."""

import numpy as np
import pytest
from size_oracle import assert_gives, assert_resizes, model_of, step_for
from support import dims, noise, patched, refusal

END = 1 << 62
IMAGES = (8, 8), (12, 12), (4, 16), (12, 4)
LENGTHS = (10,), (17,), (6,)


def image(h, w, body, channels=2, **constants):
    return model_of(f"float[1,{channels},{h},{w}] x", body, **constants)


def tokens(n, body, **constants):
    return model_of(f"float[1,{n},4] x", body, **constants)


def grid(h, w):
    return np.stack(np.meshgrid(range(w), range(h))).reshape(1, 2, -1).astype("f") + 0.5


def there_and_back(h, w):
    body = """f = Reshape(x, flat) t = Transpose<perm=[0,2,1]>(f) s = MatMul(t, f) m = MatMul(f, s)
        y = Reshape(m, back)"""
    return image(h, w, body, 8, flat=[1, 8, h * w], back=[1, 8, h, w])


def class_token(h, w):
    body = """f = Reshape(x, flat) c = Concat<axis=2>(token, f) s = Softmax(c)
        p = Slice(s, one, count, two) y = Reshape(p, back)"""
    sizes = {"flat": [1, 2, -1], "count": [h * w + 1], "back": [1, 2, h, w]}
    return image(h, w, body, token=noise(1, 2, 1), one=[1], two=[2], **sizes)


def levels(h, w):
    body = """p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) a = Reshape(x, flat)
        b = Reshape(p, flat) c = Concat<axis=2>(a, b) u = Unsqueeze(c, one) k = Conv(u, kernel)
        s = Squeeze(k, one) d = Add(s, anchors) e = Mul(d, strides)
        first, second = Split<axis=2>(e, parts) y = Reshape(second, back)"""
    parts = [h * w, h * w // 4]
    return image(
        *(h, w, body),
        flat=[1, 2, -1],
        one=[1],
        kernel=noise(1, 1, 1, 1),
        anchors=np.concatenate([grid(h, w), grid(h // 2, w // 2)], 2),
        strides=np.repeat(np.float32([8, 16]), parts),
        parts=parts,
        back=[1, 2, h // 2, w // 2],
    )


def skip_connection(h, w):
    body = "p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) u = Resize(p, , , to) y = Add(u, x)"
    return image(h, w, body, to=[1, 2, h, w])


def pooled_and_scaled_back(h, w):
    body = "p = GlobalAveragePool(x) u = Resize(p, , scales) y = Concat<axis=1>(u, x)"
    return image(h, w, body, scales=np.float32([1, 1, h, w]))


def windows_with_a_bias(h, w):
    body = """r = Reshape(x, cut) t = Transpose<perm=[0,1,2,4,3,5]>(r) f = Reshape(t, rows)
        a = Add(f, bias) y = Softmax(a)"""
    cut, rows = [1, 2, h // 2, 2, w // 2, 2], [h * w // 2, 4]
    return image(h, w, body, cut=cut, rows=rows, bias=noise(4))


def cut_twice(h, w):
    body = """a = Reshape(x, pairs) b = Add(a, two) c = ReduceSum<keepdims=0>(b, last)
        d = Reshape(c, again) y = Add(d, two)"""
    pairs, again = [1, 2, h, w // 2, 2], [1, 2, h, w // 4, 2]
    return image(h, w, body, pairs=pairs, again=again, two=noise(2), last=[-1])


def transposed_convolution(h, w):
    body = f"y = ConvTranspose<strides=[2,2], output_shape=[{2 * h},{2 * w}]>(x, kernel)"
    return image(h, w, body, kernel=noise(2, 1, 2, 2))


def assignment_to_a_slice(h, w):
    indices = np.stack(np.meshgrid([0], [1], range(h), range(w), indexing="ij"), -1)
    ones = np.full((1, 1, h, w), 0.25, "f") * 3
    return image(h, w, "y = ScatterND(x, indices, ones)", indices=indices, ones=ones)


def sampling_grid(h, w):
    places = np.stack(np.meshgrid(np.linspace(-1, 1, w), np.linspace(-1, 1, h)), -1)
    body = "t = Transpose<perm=[0,2,3,1]>(x) g = Add(t, places) y = GridSample(x, g)"
    return image(h, w, body, places=places[None].astype("f"))


def cell_centres(h, w):
    return image(h, w, "y = Add(x, centres)", centres=(2 * np.arange(w, dtype="f") + 1) / w - 1)


def shifted_windows(h, w):
    mask = np.zeros((h, w), "f")
    mask[-1] += 3
    mask[:, -1] += 5
    return image(h, w, "y = Add(x, mask)", mask=mask)


@pytest.mark.parametrize(
    "make",
    [
        there_and_back,
        class_token,
        levels,
        skip_connection,
        pooled_and_scaled_back,
        windows_with_a_bias,
        cut_twice,
        assignment_to_a_slice,
        sampling_grid,
        cell_centres,
        shifted_windows,
    ],
)
def test_an_image_takes_another_size(make):
    assert_resizes(make, *IMAGES)


def test_a_size_in_an_attribute_takes_no_symbol():
    assert_resizes(transposed_convolution, *IMAGES, to_symbols=False)
    said = refusal(transposed_convolution(8, 8), step_for([1, 2, "H", 8]))
    assert "output_shape as an attribute" in said


def attention(n, mask):
    body = "t = Transpose<perm=[0,2,1]>(x) s = MatMul(x, t) m = Add(s, mask) y = Softmax(m)"
    return tokens(n, body, mask=mask.astype("f"))


def causal(n):
    return attention(n, np.triu(np.full((n, n), -1e9), 1))


def sliding_window(n):
    return attention(n, -1e9 * (abs(np.arange(n) - np.arange(n)[:, None]) > 2))


def position_ids(n):
    return tokens(
        n, "p = Gather(table, ids) y = Add(x, p)", table=noise(20, 4), ids=np.arange(n) + 2
    )


def counted_positions(n):
    body = "ids = Range(zero, count, one) p = Gather(table, ids) y = Add(x, p)"
    return tokens(n, body, table=noise(20, 4), zero=0, count=n, one=1)


def sliced_table(n):
    body = "p = Slice(table, zero, count) y = Add(x, p)"
    return tokens(n, body, table=noise(20, 4), zero=[0], count=[n])


def rotary_angles(n):
    angles = np.arange(n, dtype="f")[:, None] * np.float32([1, 0.3, 1, 0.3])
    return tokens(n, "c = Cos(angles) y = Mul(x, c)", angles=angles)


def sinusoids(n):
    angles = np.arange(n)[:, None] * [1, 0.01]
    waves = np.stack([np.sin(angles), np.cos(angles)], -1).reshape(n, 4)
    return tokens(n, "y = Add(x, waves)", waves=waves.astype("f"))


def filled_and_repeated(n):
    body = """c = ConstantOfShape<value=float[1]{2}>(full) e = Expand(row, full)
        t = Tile(row, times) y = Concat<axis=2>(x, c, e, t)"""
    return tokens(n, body, full=[1, n, 4], row=noise(1, 1, 4), times=[1, n, 1])


def flipped(n):
    body = "y = Slice(x, last, front, one, back)"
    return tokens(n, body, last=[n - 1], front=[-n - 1], one=[1], back=[-1])


def rolled_and_back(n):
    body = """a = Slice(x, two, end, one) b = Slice(x, zero, two, one) r = Concat<axis=1>(a, b)
        s = CumSum(r, axis) c = Slice(s, rest, end, one) d = Slice(s, zero, rest, one)
        y = Concat<axis=1>(c, d)"""
    return tokens(n, body, zero=[0], one=[1], two=[2], rest=[n - 2], end=[END], axis=1)


def normalised_count(n):
    body = (
        """c = Cast<to=1>(counts) last = Slice(c, back, end, one) p = Div(c, last) y = Add(x, p)"""
    )
    return tokens(n, body, counts=np.arange(1, n + 1)[None, :, None], back=[-1], end=[END], one=[1])


def one_frequency(n):
    cos = np.cos(np.arange(n, dtype="f"))[:, None].repeat(2, 1)
    return tokens(n, "t = Tile(cos, twice) y = Mul(x, t)", cos=cos, twice=[1, 2])


def distances_cut_to_length(n):
    body = "s = Sign(distances) c = Slice(s, zero, count) f = Cast<to=1>(c)"
    body += " m = MatMul(f, x) y = Add(m, x)"
    return tokens(n, body, distances=np.arange(n)[:, None] - np.arange(n), zero=[0], count=[n])


def one_hot(n):
    body = "a = ArgMax<axis=1, keepdims=0>(x) h = OneHot<axis=1>(a, depth, marks) y = Mul(x, h)"
    return tokens(n, body, depth=n, marks=np.float32([0, 1]))


def quantized_weights(n):
    body = "w = DequantizeLinear(packed, scale) y = MatMul(x, w)"
    return tokens(n, body, packed=np.arange(40, dtype="i1").reshape(4, 10), scale=np.float32(0.37))


def recurrent(n):
    body = "t = Transpose<perm=[1,0,2]>(x) y = RNN<hidden_size=3>(t, w, r, , lengths)"
    return tokens(n, body, w=noise(1, 3, 4), r=noise(1, 3, 3), lengths=np.int32([n]))


def reversed_sequence(n):
    return tokens(n, "y = ReverseSequence<batch_axis=0, time_axis=1>(x, lengths)", lengths=[n])


def mask_as_input(n):
    body = "m = Reshape(mask, column) y = Mul(x, m)"
    return model_of(f"float[1,{n},4] x, float[1,{n}] mask", body, column=[1, n, 1])


def free_batch(n):
    body = "r = Reshape(x, heads) s = Softmax(r) y = Reshape(s, back)"
    return model_of(f"float[N,{n},4] x", body, heads=[-1, n, 2, 2], back=[-1, n, 4])


def in_a_branch(n):
    body = """total = ReduceSum<keepdims=0>(x) positive = Greater(total, zero)
        y = If(positive)<then_branch = a () => (float[] p) { p = Reshape(x, rows) },
                         else_branch = b () => (float[] q) { m = Neg(x) q = Reshape(m, rows) }>"""
    return tokens(n, body, zero=np.float32(0), rows=[n, 4])


def in_a_function(n):
    function = f"""<domain: "local", opset_import: ["": 17]> Rows (a) => (b) {{
        rows = Constant<value_ints=[{n}, 4]>() b = Reshape(a, rows) }}"""
    return tokens(n, "y = local.Rows(x)", functions=function)


def fused_attention(n):
    body = "y = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x, , , bias)"
    return tokens(n, body, bias=np.triu(np.full((1, 2, n, n), -1e4, "f"), 1))


def fused_rotation(n):
    body = "y = com.microsoft.RotaryEmbedding(x, ids, cos, sin)"
    return tokens(n, body, ids=np.arange(n)[None], cos=noise(20, 2), sin=noise(20, 2, seed=1))


@pytest.mark.parametrize(
    "make",
    [
        causal,
        sliding_window,
        position_ids,
        counted_positions,
        sliced_table,
        rotary_angles,
        sinusoids,
        filled_and_repeated,
        flipped,
        rolled_and_back,
        normalised_count,
        one_frequency,
        distances_cut_to_length,
        one_hot,
        quantized_weights,
        recurrent,
        reversed_sequence,
        mask_as_input,
        free_batch,
        in_a_branch,
        in_a_function,
        fused_attention,
        fused_rotation,
    ],
)
def test_a_sequence_takes_another_length(make):
    assert_resizes(make, *LENGTHS)


def same_padding(size):
    both = 2 - (size + 1) % 2
    return both // 2, both - both // 2


def padded_convolution(h, w):
    (top, bottom), (left, right) = same_padding(h), same_padding(w)
    body = f"y = Conv<strides=[2,2], pads=[{top},{left},{bottom},{right}]>(x, kernel)"
    return image(h, w, body, kernel=noise(1, 2, 3, 3))


def pad_before_convolution(h, w):
    (top, bottom), (left, right) = same_padding(h), same_padding(w)
    body = "y = Pad(x, pads) z = Conv<strides=[2,2]>(y, kernel)"
    pads = [0, 0, top, left, 0, 0, bottom, right]
    return image(h, w, body, outputs="z", kernel=noise(1, 2, 3, 3), pads=pads)


def whole_pool(h, w):
    return image(h, w, f"y = AveragePool<kernel_shape=[{h},{w}]>(x)")


def doubled(h, w):
    return image(h, w, "r = Relu(x) y = Resize(r, , , to)", to=[1, 2, 2 * h, 2 * w])


def patches(h, w):
    return image(h, w, "y = Reshape(x, cut)", cut=[2, h // 2, 2, w // 2, 2])


def shrunk_to_one(h, w):
    body = "p = MaxPool<kernel_shape=[2,2], strides=[8,8]>(x) y = Reshape(p, flat)"
    return image(h, w, body, flat=[1, 2, -1])


def last_token(_, n):
    return tokens(n, "y = Gather<axis=1>(x, last)", last=n - 1)


def halves(_, n):
    return tokens(n, "y = Slice(x, start, end, one)", start=[-n // 2], end=[END], one=[1])


def mean_by_division(_, n):
    return tokens(n, "s = ReduceSum(x, one) y = Div(s, count)", one=[1], count=np.float32(n))


def counted_loop(_, n):
    body = """y = Loop(count, , zero)<body = b (int64 i, bool go, float[1,4] sum)
        => (bool on, float[1,4] more) {
        on = Identity(go) row = Gather<axis=1>(x, i) more = Add(sum, row) }>"""
    return tokens(n, body, count=n, zero=np.zeros((1, 4), "f"))


def divided_by_its_length(_, n):
    return tokens(n, "y = Div(x, count)", count=np.float32(n))


def viewed_the_other_way(_, n):
    return tokens(n, "y = Reshape(x, other)", other=[1, 4, n])


def all_sorted(_, n):
    return tokens(n, "y, where = TopK<axis=1>(x, k)", k=[n])


def padded_to_twenty(_, n):
    return tokens(n, "y = Pad(x, pads)", pads=[0, 0, 0, 0, 20 - n, 0])


def behind_a_cache(_, n):
    body = "y = Gather(table, position) z = Concat<axis=1>(x, y)"
    return tokens(n, body, outputs="z", table=noise(20, 4), position=[[n]])


@pytest.mark.parametrize(
    "make",
    [
        whole_pool,
        doubled,
        patches,
        shrunk_to_one,
        last_token,
        halves,
        mean_by_division,
        counted_loop,
        divided_by_its_length,
        viewed_the_other_way,
        all_sorted,
        padded_to_twenty,
        behind_a_cache,
    ],
)
def test_what_may_be_a_size_is_asked_and_follows_when_told(make):
    said = refusal(make(8, 8), step_for(dims(make(12, 16).graph.input[0])))
    assert 'keep { name: "y" }' in said
    assert 'follow { name: "y" }' in said
    assert_resizes(make, (8, 8), (12, 16), (4, 6), answers='follow { name: "y" }')


@pytest.mark.parametrize("make", [padded_convolution, pad_before_convolution])
def test_same_padding_is_asked_only_where_it_would_differ(make):
    assert_resizes(make, (8, 8), (12, 6), to_symbols=False)
    assert "SAME" in refusal(make(8, 8), step_for([1, 2, 8, 9]))
    assert_resizes(make, (8, 8), (8, 9), (11, 6), answers='follow { name: "y" }')


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ("r = Relu(x) y = Resize(r, , , to)", {"to": [1, 2, 16, 16]}),
        ("y = AveragePool<kernel_shape=[8,8]>(x)", {}),
        ("y = Gather<axis=3>(x, some)", {"some": [7, 5]}),
        ("y = GatherND(x, some)", {"some": [[0, 1, 5, 6]]}),
        ("y = ScatterND(x, some, one)", {"some": [[0, 1, 5, 6]], "one": np.float32([1])}),
        ("y = Resize(x, , scales)", {"scales": np.float32([1, 1, 1.75, 1.75])}),
    ],
)
def test_a_kept_node_stays_as_it_is(body, constants):
    def make(h, w):
        return image(h, w, body, **constants)

    assert 'keep { name: "y" }' in refusal(make(8, 8), step_for([1, 2, 12, 16]))
    assert_resizes(make, (8, 8), (12, 16), answers='keep { name: "y" }')


def test_a_kept_bound_is_a_limit():
    def make(n):
        body = "s = Slice(x, zero, most, one) y = Reshape(s, rows)"
        return tokens(n, body, zero=[0], most=[10], one=[1], rows=[min(n, 10), 4])

    assert_resizes(make, *LENGTHS, answers='keep { name: "s" }', to_symbols=False)


def test_a_kept_cut_keeps_the_number_of_its_runs():
    def make(n):
        return tokens(n, "y = Reshape(x, runs)", runs=[2, n // 2, 4])

    assert_resizes(make, (10,), (16,), answers='keep { name: "y" }')


def test_the_side_that_stays_is_not_taken_for_the_other():
    assert_resizes(doubled, (8, 8), (8, 16), answers='follow { name: "y" }')


def test_an_image_that_was_one_window_is_asked_about():
    model = model_of("float[1,7,7,8] x", "y = Reshape(x, cut)", cut=[1, 1, 7, 1, 7, 8])
    assert "one window" in refusal(model, step_for([1, 14, 14, 8]))


def test_an_uneven_cut_of_a_symbol_fails_at_run_time():
    result = patched(windows_with_a_bias(8, 8), step_for([1, 2, "H", "W"]))
    odd = image(8, 3, "y = Identity(x)")
    with pytest.raises(Exception, match="Reshape"):
        assert_gives(result, odd)
