"""Differences that show only on data which is ordinary, but which noise never hits."""

import numpy as np
import pytest
from support import noise
from verify_support import model, shapes_fed, verdict, verify_patch, zeroed

import onnxtext
from onnxtext.running import comparison, feeds
from onnxtext.running.runtime import CannotRun

INTEGERS = "g (int64[n, 4] x) => (int64[n, 4] y) <int64 k = {3}, int64 top = {100}> { @ }"
FLOATS = "g (float[n, 4] x) => (float[n, 4] y) <float k = {-1}, float h = {0.5}> { @ }"
ROUNDED = "g (float x, float[40] v) => (float[40] y) <float k = {3}, float r = {0.3333333}> { @ }"
STEPS = """g (float[1, s, 4] x) => (float[] y)
    <int64[1] zero = {0}, int64[1] one = {1}, int64[1] end = {128}> { @ }"""
MASK = "g (int64[n, s] mask) => (int64[n, s] y) <int64 one = {1}> { @  y = Mul(c, mask) }"
IMPUTER = "y = ai.onnx.ml.Imputer<imputed_value_floats=[{}], replaced_value_float=-999.0>(x)"


def pair(graph, *bodies):
    return [model(graph.replace("@", body)) for body in bodies]


@pytest.mark.parametrize(
    ("graph", "old", "new"),
    [
        (INTEGERS, "y = Abs(x)", "y = Identity(x)"),
        ("g (int64 x) => (int64 y) { y = @(x) }", "Abs", "Identity"),
        (INTEGERS, "y = Mod(x, k)", "y = Mod<fmod=1>(x, k)"),
        (INTEGERS, "y = Min(x, top)", "y = Identity(x)"),
        (INTEGERS, "y = Identity(x)", "a = Cast<to=10>(x)  y = Cast<to=7>(a)"),
        (FLOATS, "c = Equal(x, k)  y = Where(c, h, x)", "y = Identity(x)"),
        (FLOATS, "c = IsNaN(x)  y = Where(c, h, x)", "y = Identity(x)"),
        (FLOATS, IMPUTER.format(1.0), IMPUTER.format(2.0)),
        (FLOATS, "y = Round(x)", "a = Add(x, h)  y = Floor(a)"),
        (ROUNDED, "a = Abs(x)  b = Mul(a, v)  y = Div(b, k)", "b = Mul(x, v)  y = Mul(b, r)"),
        (STEPS, "y = Squeeze(x, zero)", "y = Squeeze(x)"),
        (STEPS, "y = Identity(x)", "y = Slice(x, zero, end, one)"),
        (MASK, "c = CumSum(mask, one)", "a = Max(mask, one)  c = CumSum(a, one)"),
    ],
)
def test_edges_of_the_data_are_tried(graph, old, new):
    assert verdict(*pair(graph, old, new)) == "different"


def test_integers_stay_within_a_narrower_type():
    narrowed = "a = Cast<to=6>(x)  b = Mul(a, a)  y = Cast<to=7>(b)"
    assert onnxtext.verify(*pair(INTEGERS, "y = Mul(x, x)", narrowed))


def test_a_divisor_stays_positive():
    report = onnxtext.verify(*pair(INTEGERS, "y = Mod(top, x)", "y = Mod<fmod=1>(top, x)"))
    assert report
    assert report.inputs[0].extremes[0] == 1


def test_a_word_that_holds_len_is_no_length():
    graph = """g (int64[n] valence, float[n, s] x) => (int64[n] y, float[n, s] z)
        { y = @(valence)  z = Neg(x) }"""
    assert verdict(*pair(graph, "Identity", "Abs")) == "different"


def test_a_threshold_is_not_hit_when_one_model_rounds_it():
    (graph,) = pair(FLOATS.replace("-1", "0.3"), "c = Equal(x, k)  y = Where(c, h, x)")
    assert verify_patch(graph, "set_precision { from: FLOAT to: FLOAT16 }")


def test_images_shrink_for_attention_over_all_pixels(monkeypatch):
    monkeypatch.setattr(feeds, "_LARGEST_VALUE", 1 << 20)
    graph = model("""g (float[1, 1, h, w] x) => (float y) <int64[2] row = {1, -1}> {
        a = Reshape(x, row)  b = Transpose(a)  c = MatMul(b, a)  y = ReduceMax<keepdims=0>(c) }""")
    report = onnxtext.verify(graph, graph)
    assert report
    assert all(h * w <= 1 << 10 for _, _, h, w in shapes_fed(report)["x"])


@pytest.mark.parametrize(("size", "is_excused"), [(10**8, True), (10**12, False)])
def test_a_lack_of_memory_says_nothing_against_a_model(size, is_excused):
    cause = RuntimeError(f"Failed to allocate memory for requested buffer of size {size}")
    assert CannotRun(cause).is_unsupported == is_excused


DECODER = """g (float[1, p, 4] cache, float[1, s, 4] x) => (float[1, t, 4] all, float[1, s, 4] y)
    <int64 one = {1}> {
    all = Concat<axis=1>(cache, x)  dims = Shape(cache)  n = Gather(dims, one)
    @  f = Cast<to=1>(m)  y = Add(x, f) }"""


def test_a_decoder_runs_with_an_empty_cache_and_with_one_token():
    sound, faulty = pair(DECODER, "m = Identity(n)", "m = Max(n, one)")
    report = onnxtext.verify(sound, sound)
    assert report
    assert [1, 0, 4] in shapes_fed(report)["cache"]
    assert [1, 1, 4] in shapes_fed(report)["x"]
    assert [1, 0, 4] not in shapes_fed(report)["x"]
    assert verdict(sound, faulty) == "different"


def test_an_input_that_is_declared_empty_is_no_gap():
    graph = model("g (float[0] x, float[2] v) => (float[2] y) { y = Concat<axis=0>(x, v) }")
    assert onnxtext.verify(graph, graph)


@pytest.mark.parametrize(("most", "gap"), [(64, '"w" had no effect'), (4, "too many constants")])
def test_harmless_constants_do_not_hide_one_that_no_run_reached(monkeypatch, most, gap):
    def shifting(step, weights):
        sums = " ".join(f"h{at + 1} = Add(h{at}, c{at})" for at in range(10))
        return model(
            f"""g (float[2, 8] h0) => (float[2, 8] y)
            {{ {sums}  s = Sub(h10, far)  a = Relu(s)  y = MatMul(a, w) }}""",
            far=np.float32([0] * 6 + [1e6] * 2),
            w=weights,
            **{f"c{at}": np.float32([step * (-1) ** at] + [0] * 7) for at in range(10)},
        )

    monkeypatch.setattr(comparison, "_MOST_CONSTANTS_TRIED", most)
    report = onnxtext.verify(shifting(0, noise(8, 8)), shifting(1, zeroed(noise(8, 8), [6, 7])))
    assert (report.verdict, gap in str(report)) == ("partly compared", True)


@pytest.mark.parametrize("sizes", [{}, {"n": 5}])
def test_a_dim_that_is_freed_at_a_cut_must_run_at_another_size(sizes):
    def models(shape):
        end = "y = Reshape(a, s) }"
        whole = model("g (float[1, 8] x) => (float[?, 4] y) { a = Sin(x) " + end, s=shape)
        return whole, model("g (float[n, 8] a) => (float[?, 4] y) { " + end, s=shape)

    report = onnxtext.verify(*models([2, 4]), sizes=sizes)
    assert [found.code for found in report.diagnostics] == ["freed-dim-fails"]
    report = onnxtext.verify(*models([-1, 4]), sizes=sizes)
    assert report
    assert f'also runs with "a" [{sizes.get("n", 2)}, 8]' in str(report)
