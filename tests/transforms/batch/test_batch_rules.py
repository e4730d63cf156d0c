"""One small model for each way in which an operator takes the batch."""

import numpy as np
import pytest
from batch_oracle import assert_per_sample, check, constants, operators, rebatched
from onnx import helper, numpy_helper
from random_graphs import RandomGraph
from support import build, dims, noise, session

import onnxtext


def model_of(inputs, body, opset=17, **tensors):
    """Lists are integer constants, and tuples the shapes of random weights. The output is `y`."""
    model = build(f"g ({inputs}) => (float y) {{ {body} }}", opset=opset, ir_version=10)
    for seed, (name, given) in enumerate(tensors.items()):
        array = noise(*given, seed=seed) if isinstance(given, tuple) else np.asarray(given)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    model.graph.output[0].ClearField("type")
    feeds = {
        value.name: np.zeros(
            [dim if isinstance(dim, int) else 6 for dim in dims(value)],
            helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type),
        )
        for value in model.graph.input
    }
    (result,) = session(model).run(None, feeds)
    is_open = any(isinstance(dim, str) for value in model.graph.input for dim in dims(value))
    shape = [None] * result.ndim if is_open else result.shape
    elem = helper.np_dtype_to_tensor_dtype(result.dtype)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", elem, shape))
    return model


IMAGE, TOKENS, ROW = "float[1, 2, 4, 4] x", "float[1, 3, 4] x", "float[1, 4] x"
OPEN = "float[1, S, 4] x"
FLOATS = np.float32

CASES = {
    "constant node": (TOKENS, "t = Constant <value = int64[2] {1, 12}> () y = Reshape(x, t)", {}),
    "constant list": (TOKENS, "t = Constant <value_ints = [1, 12]> () y = Reshape(x, t)", {}),
    "resize sizes": (IMAGE, 'y = Resize <mode = "linear"> (x, "", "", s)', {"s": [1, 2, 8, 6]}),
    "resize scales": (IMAGE, 'y = Resize(x, "", s)', {"s": FLOATS([1, 1, 2, 2])}),
    "resize axes": (IMAGE, 'y = Resize <axes = [2, 3]> (x, "", "", s)', {"s": [8, 6], "opset": 18}),
    "expand": ("float[1, 1, 4] x", "y = Expand(x, s)", {"s": [1, 3, 4]}),
    "expand that suits only a batch of 1": (ROW, "y = Expand(x, s)", {"s": [1, 2, 3, 4]}),
    "mask that suits only a batch of 1": (f"{IMAGE}, float[1, 4] m", "y = Add(x, m)", {}),
    "slice bounds": (TOKENS, "y = Slice(x, a, b)", {"a": [0, 1], "b": [1, 3]}),
    "slice attributes": (TOKENS, "y = Slice <starts = [0, 1], ends = [1, 3]> (x)", {"opset": 9}),
    "class token": (TOKENS, "y = Concat <axis = 1> (c, x)", {"c": (1, 1, 4)}),
    "token at opset 7": (TOKENS, "y = Concat <axis = 1> (c, x)", {"c": (1, 1, 4), "opset": 7}),
    "two batches joined and split": (
        ROW,
        "n = Sin(x) j = Concat <axis = 0> (x, n) m = MatMul(j, w) a, b = Split(m, s) y = Sub(a, b)",
        {"w": (4, 2), "s": [1, 1]},
    ),
    "bias over folded heads": (
        TOKENS,
        "a = Reshape(x, s) b = Add(a, c) y = Reshape(b, t)",
        {"s": [3, 4], "c": (3, 4), "t": [1, 12]},
    ),
    "table behind the sequence": (
        TOKENS,
        "p = Transpose <perm = [1, 0, 2]> (x) a = Reshape(p, s) b = Add(a, c) y = Reshape(b, t)",
        {"s": [3, 4], "c": (3, 4), "t": [3, 1, 4]},
    ),
    "transpose written as reshape": (TOKENS, "y = Reshape(x, s)", {"s": [3, 1, 4]}),
    "dropped transpose": (
        "float[1, 1, 4] x",
        '"", y = GRU <hidden_size = 2> (x, w, r)',
        {"w": (1, 6, 4), "r": (1, 6, 2)},
    ),
    "lstm state": (
        TOKENS,
        't = Transpose <perm = [1, 0, 2]> (x) y = LSTM <hidden_size = 2> (t, w, r, "", "", h, h)',
        {"w": (1, 8, 4), "r": (1, 8, 2), "h": (1, 1, 2)},
    ),
    "squeeze then product": (
        IMAGE,
        "p = GlobalAveragePool(x) s = Squeeze(p) m = MatMul(s, w) y = Softmax <axis = 0> (m)",
        {"w": (2, 3)},
    ),
    "squeeze to a scalar": ("float[1, 1] x", "y = Squeeze(x)", {}),
    "squeeze and back": (
        TOKENS,
        "s = Squeeze(x, a) t = Transpose(s) y = Unsqueeze(t, a)",
        {"a": [0]},
    ),
    "flatten from the front": (TOKENS, "y = Flatten <axis = 0> (x)", {}),
    "first sample": (TOKENS, "y = Gather(x, i)", {"i": 0}),
    "mask lookup": (ROW, "y = GatherND(x, i)", {"i": [[[0, 3], [-1, -2]]]}),
    "flat lookup": (
        "float[1, 3, 4] x, int32[1] i",
        "f = Flatten <axis = 2> (x) y = Gather(f, i)",
        {},
    ),
    "slice assignment": (
        TOKENS,
        "u = ReduceMax <axes = [1]> (x) y = ScatterND(x, i, u)",
        {"i": [[[0, 1]]]},
    ),
    "assignment into zeros": (
        TOKENS,
        "y = ScatterND(z, i, x)",
        {"z": (1, 5, 4), "i": [[[0, 0], [0, 2], [0, 4]]]},
    ),
    "embedding": ("int64[1, 3] x", "y = Gather(w, x)", {"w": (3, 4)}),
    "one hot": ("int64[1, 3] x", "y = OneHot <axis = 0> (x, d, v)", {"d": 3, "v": (2,)}),
    "top k": (
        TOKENS,
        "v, i = TopK <axis = 1> (x, k) y = GatherElements <axis = 1> (x, i)",
        {"k": [2]},
    ),
    "einsum": (TOKENS, 'y = Einsum <equation = "...ij,...kj->...ik"> (x, x)', {}),
    "gemm from the right": (ROW, "y = Gemm <transB = 1> (w, x, c)", {"w": (3, 4), "c": (3, 1)}),
    "attention": (IMAGE, "y = Attention(x, x, x, m)", {"m": (1, 1, 4, 4), "opset": 23}),
    "rotary": (
        IMAGE,
        "y = RotaryEmbedding(x, c, s)",
        {"c": (1, 4, 2), "s": (1, 4, 2), "opset": 23},
    ),
    "grid sample": (IMAGE, "y = GridSample(x, g)", {"g": (1, 3, 3, 2)}),
    "affine grid": ("float[1, 2, 3] x", "y = AffineGrid(x, s)", {"s": [1, 2, 3, 3], "opset": 20}),
    "quantization": (
        IMAGE,
        "q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)",
        {"s": FLOATS([0.1, 0.2])},
    ),
    "fourier": ("float[1, 4, 1] x", "y = DFT(x)", {}),
    "triangle": (IMAGE, "y = Trilu(x)", {}),
    "cast like": (ROW, "c = CastLike(i, x) y = Mul(x, c)", {"i": [1, 2, 3, 4]}),
    "batch size as a number": (
        ROW,
        "s = Size(x) f = Cast <to = 1> (s) y = Div(x, f)",
        {},
    ),
    "shape as data": (
        "int64[1, S] x",
        "s = Shape(x) f = Reshape(x, t) y = Concat <axis = 0> (f, s)",
        {"t": [-1]},
    ),
    "open length": (
        OPEN,
        "s = Shape <start = 1, end = 2> (x) t = Concat <axis = 0> (a, s, b) y = Reshape(x, t)",
        {"a": [1], "b": [2, 2]},
    ),
    "open length and rest": (OPEN, "y = Reshape(x, t)", {"t": [1, -1, 2]}),
    "open length folded": (
        OPEN,
        """s = Shape <start = 1> (x) f = Reshape(x, s) m = Softmax(f)
        t = Concat <axis = 0> (a, s) y = Reshape(m, t)""",
        {"a": [1]},
    ),
    "open length lookup": (OPEN, "f = Flatten <axis = 2> (x) y = Gather(f, i)", {"i": [[-1, 0]]}),
}


@pytest.mark.parametrize("name", CASES)
def test_each_sample_keeps_its_result(name):
    inputs, body, tensors = CASES[name]
    check(model_of(inputs, body, **tensors))


@pytest.mark.parametrize(
    ("filler", "tensors"),
    [
        ("Expand(c, s)", {"c": (1, 1, 4), "s": [1, 1, 4]}),
        ("Tile(c, s)", {"c": (1, 1, 2), "s": [1, 1, 2]}),
        ("ConstantOfShape(s)", {"s": [1, 1, 4]}),
    ],
)
def test_a_node_that_fills_a_tensor_fills_a_larger_one(filler, tensors):
    model = model_of(TOKENS, f"f = {filler} y = Concat <axis = 1> (f, x)", **tensors)
    static, _ = check(model)
    assert operators(static) == operators(model)
    assert constants(static)["s"] == [5, *tensors["s"][1:]]


def test_sizes_that_come_from_the_batch_already_need_no_edit():
    body = """b = Shape <end = 1> (x) t = Concat <axis = 0> (b, rest) f = Expand(c, t)
        j = Concat <axis = 1> (f, x) m = Mul(b, four) u = Concat <axis = 0> (m, four)
        y = Reshape(j, u)"""
    model = model_of(TOKENS, body, rest=[1, 4], c=(1, 1, 4), four=[4])
    for new in check(model):
        assert new.graph.node == model.graph.node
        assert new.graph.initializer == model.graph.initializer


def test_a_concat_of_sizes_changes_in_the_part_that_holds_the_batch():
    inputs, body, tensors = CASES["open length"]
    static, _ = check(model_of(inputs, body, **tensors))
    assert constants(static) == {"a": [5], "b": [2, 2]}


def test_a_large_constant_is_expanded_and_not_read():
    model = model_of("float[1, 1, 512] x", "y = Concat <axis = 1> (c, x)", c=(1, 64, 512))
    static, _ = check(model)
    assert operators(static) == ["Expand", "Concat"]
    assert static.graph.initializer[0] == model.graph.initializer[0]


def test_a_dropped_batch_comes_back_as_the_first_axis():
    static, symbolic = check(model_of("float[1, 3, 1] x", "y = Squeeze(x)"))
    assert dims(static.graph.output[0]) == [5, 3]
    assert dims(symbolic.graph.output[0]) == ["N", 3]


@pytest.mark.parametrize("directions", [1, 2])
def test_a_state_that_is_an_input_gets_the_batch_on_its_own_axis(directions):
    body = f"""t = Transpose <perm = [1, 0, 2]> (x)
        "", y = RNN <hidden_size = 2, direction = "{["forward", "bidirectional"][directions - 1]}">
        (t, w, r, "", "", h)"""
    inputs = f"{TOKENS}, float[{directions}, 1, 2] h"
    static, _ = check(model_of(inputs, body, w=(directions, 2, 4), r=(directions, 2, 2)))
    assert dims(static.graph.input[1]) == [directions, 5, 2]


@pytest.mark.parametrize(("batch", "least"), [(1, 100), (2, 30)])
def test_random_graphs_come_out_right_or_are_refused(batch, least):
    accepted = 0
    for seed in range(200):
        graph = RandomGraph(seed, batch)
        model = graph.model(is_open=seed % 3 == 0)
        try:
            new = rebatched(model, "N" if seed % 2 else 5)
        except onnxtext.Error as error:
            assert error.diagnostics[0].code == "step-refused"
            continue
        accepted += 1
        assert_per_sample(model, new, open_dim=graph.first_shape[-1], distinct=False)
    assert accepted >= least
