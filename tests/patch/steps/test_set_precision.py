import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator
from support import build, noise, patched, refusal, reports, run, with_constants

import onnxtext

FLOAT, FLOAT16, DOUBLE = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE
HALVE = "set_precision { from: FLOAT to: FLOAT16 }"
LOWEST = np.finfo("f").min


def net(body, outputs="float[2,4] y", opset=18, **constants):
    arrays = {name: np.float32(it) if type(it) is float else it for name, it in constants.items()}
    return with_constants(build(f"g (float[2,4] x) => ({outputs}) {{ {body} }}", opset), **arrays)


def types(model):
    return {tensor.name: tensor.data_type for tensor in model.graph.initializer}


def operators(graph):
    return [node.op_type for node in graph.node]


def converted(model, steps=HALVE, tolerance=1e-2, **feeds):
    """onnxruntime computes in FLOAT where it has no kernel, so the reference judges too."""
    result, feeds = patched(model, steps), feeds or {"x": noise(2, 4)}
    onnx.checker.check_model(result, full_check=True)
    with np.errstate(all="ignore"):
        strict = ReferenceEvaluator(result).run(None, feeds)
    for found in (run(result, **feeds), strict):
        for old, new in zip(run(model, **feeds), found, strict=True):
            assert old.dtype == new.dtype
            np.testing.assert_allclose(new, old, atol=tolerance * np.abs(old).max())
    return result


def test_casts_stand_only_at_the_ends():
    model = net("p = MatMul(x, w)  s = Add(p, b)  y = Abs(s)", w=noise(4, 4), b=noise(4))
    result = converted(model)
    assert operators(result.graph) == ["Cast", "MatMul", "Add", "Abs", "Cast"]
    assert types(result) == {"w": FLOAT16, "b": FLOAT16}
    assert patched(result, HALVE) == result


def test_the_way_back_leaves_no_cast():
    model = net("y = MatMul(x, w)", w=noise(4, 4))
    result = converted(model, HALVE + "set_precision { from: FLOAT16 to: FLOAT }")
    assert operators(result.graph) == ["MatMul"] and types(result) == {"w": FLOAT}


def test_the_interface_changes_on_request():
    model = net("y = MatMul(x, w)", w=noise(4, 4))
    result = patched(model, "set_precision { from: FLOAT to: DOUBLE interface: true }")
    assert operators(result.graph) == ["MatMul"]
    assert run(result, x=noise(2, 4).astype("d"))[0].dtype == np.float64


def test_kept_nodes_keep_their_weights():
    model = net("p = MatMul(x, a)  y = Add(p, b)", a=noise(4, 4), b=noise(4))
    steps = 'set_precision { from: FLOAT to: FLOAT16 keep { op_type: "Add" } }'
    assert types(converted(model, steps)) == {"a": FLOAT16, "b": FLOAT}


def test_a_constant_that_is_a_size_and_a_factor_gets_both_types():
    body = "m = Mul(x, s)  r = Resize(m, , s2)  y = Mul(r, s2)"
    model = net(body, "float[2,2] y", s=noise(4), s2=np.float32([1, 0.5]))
    assert types(converted(model)) == {"s": FLOAT16, "s2": FLOAT, "s2_float16": FLOAT16}


def test_attributes_that_hold_types_follow():
    body = """s = Shape(x)  z = ConstantOfShape(s)  o = ConstantOfShape<value=float[1]{2}>(s)
        c = Constant<value_float=0.5>()  p = Greater(x, c)  f = Cast<to=1>(p)
        y = Sum(x, z, o, f)"""
    result = converted(net(body))
    assert operators(result.graph).count("Cast") == 3


TRAPS = {
    "scales": ("a = Mul(x, c)  b = Mul(a, d)  y = Relu(b)", {"c": 1e-9, "d": 1e9}),
    "a tiny result": ("a = Mul(x, c)  y = Relu(a)", {"c": 1e-9}),
    "a huge result": ("a = Mul(x, c)  y = Relu(a)", {"c": 6e4}),
    "factors that add up": ("a = Mul(x, c)  b = Mul(a, c)  y = Div(b, c)", {"c": 900.0}),
    "a small divisor": ("a = Div(x, c)  y = Mul(a, c)", {"c": 2e-5}),
    "one tiny channel": (
        "a = Mul(x, c)  y = Div(a, c)",
        {"c": np.float32([1, 1, 1e-9, 1])},
    ),
    "a tiny channel and a huge weight": (
        "a = Mul(x, c)  y = MatMul(a, w)",
        {"c": np.float32([1, 1, 1e-8, 1]), "w": np.diag(np.float32([1, 1, 1e8, 1]))},
    ),
    "tiny weights": ("a = MatMul(x, w)  y = Mul(a, c)", {"w": noise(4, 4) * 1e-8, "c": 1e8}),
    "an epsilon": ("z = Sub(x, x)  e = Add(z, c)  y = Log(e)", {"c": 1e-12}),
    "a lower bound": ("z = Sub(x, x)  e = Clip(z, c)  y = Log(e)", {"c": 1e-10}),
    "an epsilon for each channel": (
        "z = Sub(x, x)  e = Add(z, c)  y = Log(e)",
        {"c": np.float32([1e-10, 1, 1, 1])},
    ),
    "a bound next to 1": ("b = Clip(x, lo, hi)  y = Atanh(b)", {"lo": -0.99999, "hi": 0.99999}),
    "a computed bound next to 1": (
        "hi = Sub(one, c)  b = Min(x, hi)  d = Sub(one, b)  y = Log(d)",
        {"one": 1.0, "c": 1e-5},
    ),
    "a step": ("p = Mul(c, d)  f = Floor(p)  y = Add(x, f)", {"c": 0.1, "d": 10.0}),
    "a base": ("a = Abs(x)  e = Add(a, a)  p = Pow(c, e)  y = Log(p)", {"c": 1000.0}),
    "a bound in an attribute": ("b = Clip<min=1e-10>(x)  y = Log(b)", {"opset": 10}),
    "an attribute next to 1": (
        "b = Clip<min=-0.99999, max=0.99999>(x)  y = Atanh(b)",
        {"opset": 10},
    ),
    "an offset": ("a = Add(x, c)  r = Relu(a)  y = Sub(r, c)", {"c": 1000.0}),
    "an angle": ("a = Mul(x, c)  y = Sin(a)", {"c": 1000.0}),
    "positions": (
        "p = ArgMax(x)  q = Mul(p, n)  f = Cast<to=1>(q)  a = Mul(f, c)  s = Cos(a)  y = Add(x, s)",
        {"n": np.int64(3001), "c": 0.3},
    ),
    "an exponent": ("a = Mul(x, c)  e = Exp(a)  y = Log(e)", {"c": 12.0}),
    "a power": ("a = Mul(x, d)  p = Pow(a, c)  y = Log(p)", {"c": 12.0, "d": 2.0}),
    "a mask that reaches the output": ("y = Add(x, c)", {"c": np.float32([0, 0, 0, -1e9])}),
    "a shift that is no mask": ("a = Add(x, c)  y = Softmax(a)", {"c": -4e4}),
    "a reduction that onnxruntime lacks": (
        'y = ScatterElements<reduction="add">(x, i, x)',
        {"i": np.zeros((2, 4), "i8")},
    ),
    "a factor in an attribute": ("a = Gemm<alpha=1e6>(x, w)  y = Relu(a)", {"w": noise(4, 4)}),
    "a slope in an attribute": ("a = LeakyRelu<alpha=1e6>(x)  y = Neg(a)", {}),
    "a filling": (
        "s = Shape(x)  f = ConstantOfShape<value=float[1]{1e8}>(s)  y = Mul(x, f)",
        {},
    ),
    "a variance": (
        "a = Mul(x, c)  y = BatchNormalization<epsilon=1e-12>(a, one, zero, zero, v)",
        {
            "c": 1e-4,
            "one": np.ones(4, "f"),
            "zero": np.zeros(4, "f"),
            "v": np.float32([1e-8, 1, 1, 1]),
        },
    ),
    "an integer": ("f = Cast<to=1>(n)  a = Mul(x, f)  y = Div(a, f)", {"n": np.int64(10**6)}),
}


@pytest.mark.parametrize("trap", TRAPS)
def test_numbers_that_float16_cannot_hold_keep_their_nodes(trap):
    body, constants = TRAPS[trap]
    model = net(body, **constants)
    converted(model)
    assert "still FLOAT" in reports(model, HALVE)


def test_a_mask_is_clamped_and_named():
    body = "o = Sub(one, m)  big = Mul(o, lowest)  a = Add(x, big)  y = Softmax(a)"
    model = build(f"g (float[2,4] x, float[2,4] m) => (float[2,4] y) {{ {body} }}")
    model = with_constants(model, one=np.float32(1), lowest=LOWEST)
    result = converted(model, x=noise(2, 4), m=np.float32([[1, 1, 0, 0], [1, 0, 0, 0]]))
    assert set(types(result).values()) == {FLOAT16}
    assert 'clamped at -32752: "lowest"' in reports(model, HALVE)


NORMALIZATIONS = {
    "by a division": "y0 = Div(big, root)",
    "by an inverse": "i = Reciprocal(root)  y0 = Mul(big, i)",
}


@pytest.mark.parametrize("form", NORMALIZATIONS)
def test_layers_behind_a_normalization_convert_whatever_came_before(form):
    body = f"""big = Mul(x, c)  sq = Pow(big, two)  m = ReduceMean<axes=[1]>(sq)  e = Add(m, eps)
        root = Sqrt(e)  {NORMALIZATIONS[form]}  g = Mul(y0, gain)  y = MatMul(g, w)"""
    gain = np.float32([1, 2, 1e-7, 1])
    model = net(body, opset=17, c=5e4, two=2.0, eps=1e-12, gain=gain, w=noise(4, 4))
    assert types(converted(model))["w"] == FLOAT16


@pytest.mark.parametrize("square", ["Pow(x, two)", "Mul(x, x)"])
def test_a_norm_takes_data_whose_squares_overflow(square):
    body = f"q = {square}  m = ReduceMean(q)  r = Sqrt(m)  n = Div(x, r)  y = MatMul(n, w)"
    result = converted(net(body, two=2.0, w=noise(4, 4)), x=noise(2, 4) * 5000)
    assert types(result)["w"] == FLOAT16


def test_weights_of_many_chunks_are_surveyed_and_converted_whole():
    weights = noise(700, 1000)
    model = build("g (float[1,700] x) => (float[1,1000] y) { y = MatMul(x, w) }")
    document = onnxtext.load(with_constants(model, w=weights))
    (tensor,) = document.patch(HALVE).to_proto().graph.initializer
    assert tensor.raw_data == weights.astype("e").tobytes()
    weights[-1, -1] = 1e6
    model.graph.initializer[0].raw_data = weights.tobytes()
    assert types(onnxtext.load(model).patch(HALVE).to_proto()) == {"w": FLOAT}


def test_sizes_are_not_rounded():
    body = """s = Shape(x)  f = Cast<to=1>(s)  h = Mul(f, half)  n = Cast<to=7>(h)
        y = Slice(x, zero, n)"""
    model = build(f"g (float[N] x) => (float[M] y) {{ {body} }}")
    converted(with_constants(model, half=np.float32(0.5), zero=[0]), x=noise(4102))


def test_subgraphs_and_functions_follow():
    model = build(
        """g (float[2,4] x, bool c) => (float[2,4] y) <int64 n = {2}> {
            a = local.Scale(x)
            b = If(c) <then_branch = t () => (float[2,4] r) <float k = {3}> { r = Mul(a, k) },
                       else_branch = e () => (float[2,4] s) { s = Neg(a) }>
            y = Loop(n, , b) <body = l (int64 i, bool go, float[2,4] v) => (bool on, float[2,4] u) {
                on = Identity(go)  u = Add(v, a) }> }
        <domain: "local", opset_import: ["": 17]> Scale (i) => (o) {
            h = Constant<value=float{0.5}>()  o = Mul(i, h) }""",
        imports=', "local": 1',
    )
    result, feeds = patched(model, HALVE), {"x": noise(2, 4), "c": np.array(True)}
    np.testing.assert_allclose(run(result, **feeds), run(model, **feeds), atol=1e-2)
    assert operators(result.graph) == ["Cast", "Scale", "If", "Loop", "Cast"]
    assert result.functions[0].node[0].attribute[0].t.data_type == FLOAT16


def with_function(main, function, outputs="float[?,?] y", **constants):
    graph = f"""g (float[2,4] x) => ({outputs}) {{ {main} }}
        <domain: "local", opset_import: ["": 17]> F {function}"""
    arrays = {name: np.float32(it) for name, it in constants.items()}
    return with_constants(build(graph, imports=', "local": 1'), **arrays)


CALLS = {
    "a later call overflows": (
        "a = Exp(x)  b = local.F(a, k)  c = local.F(b, k)  d = local.F(c, k)  e = local.F(d, k)"
        "  y = Log(e)",
        "(i, f) => (o) { o = Mul(i, f) }",
        20,
    ),
    "an offset": ("y = local.F(x, k)", "(i, f) => (o) { s = Add(i, f)  o = Sub(s, f) }", 1000),
    "an angle": ("a = Mul(x, k)  y = local.F(a)", "(i) => (o) { o = Sin(i) }", 1000),
}


@pytest.mark.parametrize("case", CALLS)
def test_what_a_call_passes_counts_in_the_function(case):
    main, function, number = CALLS[case]
    converted(with_function(main, function, k=number))


def test_a_call_may_omit_an_input():
    model = with_function("y = local.F(x)", "(i, low) => (o) { o = Clip(i, low) }")
    np.testing.assert_allclose(run(patched(model, HALVE), x=noise(2, 4))[0], noise(2, 4), 1e-2)


@pytest.mark.parametrize(
    ("main", "function"),
    [
        ("y = local.F(x, k)", "(i, s) => (o) { o = Resize(i, , s) }"),
        ("s = local.F(k)  y = Resize(x, , s)", "(i) => (o) { o = Abs(i) }"),
        (
            """m = ReduceMax<keepdims=0>(x)  c = IsNaN(m)
            s = If(c) <then_branch = t () => (float[2] u) { u = Neg(k) },
                       else_branch = e () => (float[2] v) { v = Abs(k) }>
            y = Resize(x, , s)""",
            "(i) => (o) { o = Abs(i) }",
        ),
    ],
)
def test_scales_are_not_rounded_on_their_way_through_a_body(main, function):
    result = patched(with_function(main, function, k=[1, 1.9999]), HALVE)
    assert run(result, x=noise(2, 4))[0].shape == (2, 7)


@pytest.mark.parametrize(
    ("body", "constant"),
    [
        ("y = Add(x, c)", 2**31 - 9),
        ("y = Mul(x, c)", 50000),
        ("p = ReduceProd(c)  y = Add(x, p)", [2000, 2000, 2000]),
        ("y = MatMul(x, c)", [[2**30, 1], [2**30, 1]]),
    ],
)
def test_integers_that_a_constant_takes_beyond_32_bits_stay(body, constant):
    model = build(f"g (int64[2] x) => (int64[2] y) {{ {body} }}")
    model, x = with_constants(model, c=np.int64(constant)), np.int64([50000, 3])
    result = patched(model, "set_precision { from: INT64 to: INT32 }")
    np.testing.assert_array_equal(run(result, x=x), run(model, x=x))


@pytest.mark.parametrize(("op_type", "rounds", "step"), [("Mul", 6, 10), ("Add", 5000, 0.01)])
def test_a_loop_that_changes_its_state_again_and_again_stays(op_type, rounds, step):
    model = build(
        f"""g (float[2,4] x) => (float[2,4] y) <int64 n = {{{rounds}}}, float k = {{{step}}}> {{
          y = Loop(n, , x) <body = l (int64 i, bool go, float[2,4] v) => (bool on, float[2,4] u) {{
            on = Identity(go)  w = {op_type}(v, k)  u = Identity(w) }}> }}"""
    )
    x = noise(2, 4)
    np.testing.assert_allclose(run(patched(model, HALVE), x=x), run(model, x=x), 1e-2)


def test_an_unknown_operator_keeps_its_type():
    model = build(
        """g (float[4] x) => (float[4] y) <float[4] b> {
            a = Relu(x)  b = vendor.Thing(a)  y = Neg(b) }""",
        imports=', "vendor": 1',
    )
    assert operators(patched(model, HALVE).graph) == [
        *("Cast", "Relu", "Cast", "Thing", "Cast", "Neg", "Cast")
    ]


def test_int32_keeps_targets_and_the_end_of_a_slice():
    model = build(
        """g (int64[6] x) => (int64[2,2] y) {
            a = Add(x, one)  s = Slice(a, two, end)  y = Reshape(s, target) }"""
    )
    model = with_constants(model, one=[1], two=[2], end=[2**63 - 1], target=[2, 2])
    result = converted(model, "set_precision { from: INT64 to: INT32 }", 0, x=np.arange(6))
    found = {it.name: numpy_helper.to_array(it) for it in result.graph.initializer}
    assert found["end"].tolist() == [2**31 - 1] and found["one"].dtype == np.int32
    assert found["target"].dtype == np.int64


def test_int32_leaves_large_numbers_alone():
    model = build("g (int64[3] x) => (int64[3] y) { a = Mul(x, big)  y = Mod(a, prime) }")
    model = with_constants(model, big=[2654435761], prime=[1000003])
    converted(model, "set_precision { from: INT64 to: INT32 }", 0, x=np.arange(3) + 70000)


def test_bfloat16_rounds_to_the_nearest_even():
    import ml_dtypes

    weights = np.concatenate([noise(1000), np.float32([1.00390625, 1.01171875, np.inf, np.nan])])
    model = with_constants(
        build("g (float[1004] x) => (float[1004] y) { y = Add(x, w) }"), w=weights
    )
    result = patched(model, "set_precision { from: FLOAT to: BFLOAT16 }")
    assert result.graph.initializer[0].raw_data == weights.astype(ml_dtypes.bfloat16).tobytes()


def test_verify_takes_the_tolerance_of_the_narrower_type():
    old = onnxtext.load(net("y = MatMul(x, w)", w=noise(4, 4)))
    new = old.patch(HALVE)
    assert onnxtext.verify(old, new).verdict == "equal"
    assert onnxtext.verify(old, new, tolerance=1e-6).verdict != "equal"


@pytest.mark.parametrize(
    ("fields", "message"),
    [("from: FLOAT to: INT8", "can't go from FLOAT to INT8"), ("from: FLOAT to: FLOAT", "same")],
)
def test_other_pairs_of_types_are_refused(fields, message):
    assert message in refusal(net("y = Relu(x)"), f"set_precision {{ {fields} }}")
