import numpy as np
import onnx
import onnx.reference
import pytest
from support import ONNX_VERSION, assert_close, build, dims, noise, patched, refusal, run, session

import onnxtext
from onnxtext import native


def feeds_for(model):
    inputs = session(model).get_inputs()
    shapes = [[size if isinstance(size, int) else 3 for size in item.shape] for item in inputs]
    return {item.name: noise(*shapes[at], seed=at) for at, item in enumerate(inputs)}


def operators(model):
    return [node.op_type for node in model.graph.node]


def converted(model, opset):
    result = patched(model, f"set_opset {{ to: {opset} }}")
    onnx.checker.check_model(result, full_check=True)
    assert result.opset_import[0].version == opset
    assert result.ir_version == model.ir_version
    assert result.graph.output == model.graph.output
    return result


def assert_same_numbers(model, result):
    feeds = feeds_for(model)
    for old, new in zip(run(model, **feeds), run(result, **feeds), strict=True):
        assert_close(new, old, rtol=1e-5, atol=1e-6)


def one_body(body, opset, constants="", rank=4):
    shape = ",".join("?" * rank)
    signature = f"g (float[2,4,5,6] x) => (float[{shape}] y)"
    return build(f"{signature} {f'<{constants}>' * bool(constants)} {{ {body} }}", opset)


SCALES = "float[4] s = {{1, 1, {}, {}}}".format
CHANNELS = "float[4] c = {1, 2, 3, 4}"
ROIS = "float[1,4] r = {0.5, 1, 4, 3.5}, int64[1] b = {1}"
GRID = "float[2,1,2,2] grid = {0.1, -0.3, 0.8, 0.2, -0.9, 0.5, 0.4, 0.4}"
POOL = "kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1"

# The body, its constants, its opset, and the opsets that it is converted to one after the other.
CASES = [
    *[
        (f"y = {op} {axis} (x)", "", start, route)
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for axis in ("", "<axis = 0>", "<axis = 2>", "<axis = -1>", "<axis = -3>")
        for start, route in ((11, [13, 9]), (13, [12, 9, 21]))
    ],
    ("y = Upsample <scales = [1.0, 1.0, 2.0, 1.5]> (x)", "", 7, [9, 10, 11, 13, 10, 7, 19]),
    ('y = Upsample <mode = "linear"> (x, s)', SCALES(2.5, 3), 9, [13, 9, 11]),
    *[
        (f'y = Resize <mode = "{mode}"> (x, s)', SCALES(*scales), 10, [opset])
        for mode in ("nearest", "linear")
        for scales in ((2, 1.7), (0.6, 0.5), (0.6, 1.7))
        for opset in (11, 18)
    ],
    ("r = ReduceMax <keepdims = 0> (x) n = Div(r, r) t = Mul(s, n) y = Resize(x, t)",
     SCALES(0.7, 1.4), 10, [13]),
    ('y = Resize(x, "", "", z)', "int64[4] z = {2, 4, 7, 3}", 13, [11, 18, 11]),
    ("y = Clip <min = -0.5, max = 0.25> (x)", "", 7, [11, 13, 10]),
    ("y = Clip <max = 0.25> (x)", "", 10, [13, 9]),
    ("y = Pad <pads = [0, 0, 1, 2, 0, 1, 0, 0], value = 1.5> (x)", "", 9, [11, 19, 10]),
    ('y = Pad(x, p, "", a)', "int64[4] p = {1, 2, 3, 4}, int64[2] a = {-1, 1}", 18, [17, 9]),
    ("y = Slice <starts = [1, -3], ends = [3, 99], axes = [1, 3]> (x)", "", 9, [10, 13, 9]),
    ("y, i = TopK <k = 2, axis = 2> (x)", "", 9, [10, 11, 9]),
    ("y, mask = Dropout <ratio = 0.3> (x)", "", 7, [10, 13, 7]),
    ("u = Unsqueeze <axes = [-1, 0]> (x) y = Squeeze <axes = [0, -1]> (u)", "", 11, [13, 9]),
    ("u = Unsqueeze <axes = [1]> (x) y = Squeeze(u)", "", 11, [13, 11]),
    ("a, y = Split <axis = -1, split = [2, 4]> (x)", "", 11, [13, 18, 9]),
    ("a, y = Split <axis = 1> (x)", "", 11, [18, 11]),
    ("a, y = Split <axis = 2, num_outputs = 2> (x)", "", 18, [13, 11]),
    *[
        (f"y = Reduce{kind} {axes} (x)", "", 11, [13, 18, 9])
        for kind in ("Sum", "Mean", "Max", "L2", "LogSumExp")
        for axes in ("", "<axes = [-1, 1]>")
    ],
    ("y = Scatter <axis = 3> (x, i, u)",
     "int64[1,1,1,1] i = {2}, float[1,1,1,1] u = {9}", 9, [11, 18, 9]),
    ("y = BatchNormalization <spatial = 1> (x, c, c, c, c)", CHANNELS, 7, [9, 15, 7]),
    ("y = RoiAlign <output_height = 2, output_width = 2> (x, r, b)", ROIS, 10, [16, 13]),
    ('y = GridSample <mode = "bicubic"> (x, grid)', GRID, 16, [20, 16]),
    ("m = ReduceMean <axes = [3]> (x) y = DFT(m)", "", 17, [20, 17]),
    (f"y = AveragePool <{POOL}> (x)", "", 10, [19, 10]),
    (f"y = AveragePool <{POOL}, count_include_pad = 1> (x)", "", 10, [19, 10]),
    (f"y = MaxPool <{POOL}, dilations = [1, 1]> (x)", "", 10, [21, 10]),
    ("y = MaxPool <kernel_shape = [2, 2], dilations = [1, 1], ceil_mode = 0> (x)", "", 12, [7]),
    ("s = Shape <start = 1, end = -1> (x) t = Concat <axis = 0> (s, k) y = Reshape(x, t)",
     "int64[2] k = {3, -1}", 15, [9]),
    ("y = Reshape <allowzero = 1> (x, t)", "int64[4] t = {4, 2, -1, 6}", 14, [13]),
    ("k = Constant <value_floats = [2.0]> () y = Mul(x, k)", "", 13, [9]),
    ("y = LayerNormalization <axis = 2> (x, w, w)",
     "float[1,6] w = {1, 2, 3, 4, 5, 6}", 17, [9, 18]),
    ("y = LayerNormalization <epsilon = 0.1> (x, w)", "float[6] w = {1, 2, 3, 4, 5, 6}", 21, [13]),
    ("y = Gelu(x)", "", 20, [11]),
    ('y = Gelu <approximate = "tanh"> (x)', "", 20, [17]),
    ("h = HardSwish(x) m = Mish(h) y = Swish <alpha = 1.5> (m)", "", 24, [9]),
    ("n = Floor(x) b = GreaterOrEqual(n, k) y = CastLike(b, x)", "float k = {0}", 16, [11]),
]  # fmt: skip


@pytest.mark.parametrize(("body", "constants", "opset", "route"), CASES)
def test_numbers_stay(body, constants, opset, route):
    if "float[1,6] w" in constants and ONNX_VERSION < (1, 22):
        pytest.skip("onnxruntime 1.23 does not broadcast this scale")
    model = result = one_body(body, opset, constants)
    for target in route:
        result = converted(result, target)
        assert_same_numbers(model, result)


def test_restamping_a_softmax_would_change_the_numbers():
    model = one_body("y = Softmax(x)", 11)
    x = noise(2, 4, 5, 6)
    (expected,) = run(model, x=x)
    model.opset_import[0].version = 13
    assert not np.allclose(run(model, x=x)[0], expected)


@pytest.mark.parametrize("shape", ["N,10", "N,10,1,1"])
def test_softmax_over_one_axis_stays_one_node(shape):
    model = build(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Softmax(x) }}", 11)
    result = converted(model, 13)
    assert operators(result) == ["Softmax"]
    assert_same_numbers(model, result)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Add <broadcast = 1, axis = 1> (x, c)", lambda x, c: x + c),
        ("y = PRelu(x, c)", lambda x, c: np.where(x < 0, x * c, x)),
    ],
)
def test_old_broadcasting(body, expected):
    x, c = noise(2, 4, 5, 6), np.float32([1, 2, 3, 4]).reshape(4, 1, 1)
    (y,) = run(converted(one_body(body, 6, CHANNELS), 13), x=x)
    np.testing.assert_allclose(y, expected(x, c))


def test_group_normalization_gets_a_scale_for_each_channel():
    model = one_body("y = GroupNormalization <num_groups = 2> (x, w, w)", 18, "float[2] w = {2, 3}")
    x, w = noise(2, 4, 5, 6), np.float32([2, 3]).reshape(2, 1)
    groups = x.reshape(2, 2, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / groups.std(2, keepdims=True)
    (y,) = run(converted(model, 21), x=x)
    np.testing.assert_allclose(y, (normal * w + w).reshape(x.shape), atol=1e-4)


@pytest.mark.skipif(native.opset_ranges()[""][1] < 29, reason="needs opset 29")
def test_hamming_window_keeps_its_coefficients():
    model = build("g () => (float[8] y) <int64 n = {8}> { y = HammingWindow(n) }", 17)
    result = converted(model, 29)
    (y,) = onnx.reference.ReferenceEvaluator(result).run(None, {})
    np.testing.assert_allclose(y, run(model)[0], atol=1e-6)
    assert converted(result, 17) == model


def test_only_changed_lines_change():
    model = one_body("r = Relu(x) m = ReduceMean <axes = [1]> (r) y = Neg(m)", 11)
    text = onnxtext.load(model).text.replace(
        '  node { op_type: "Reduce', '  # pool\n  node { op_type: "Reduce'
    )
    result = onnxtext.loads(text).patch("set_opset { to: 18 }").text
    gone = [line.strip() for line in text.splitlines() if line not in result.splitlines()]
    assert [line.split()[0] for line in gone] == ["input:", "attribute", "opset_import"]
    assert '# pool\n  node { op_type: "ReduceMean"' in result


LOOP = """g (float[2,3,4] x) => (float[2,3,4] y) <int64 n = {2}, bool go = {1}> {
  y = Loop(n, go, x) <body = b (int64 i, bool c, float[2,3,4] a) => (bool d, float[2,3,4] z) {
    d = Identity(c)
    s = ReduceSum <axes = [1]> (x)
    t = Add(a, s)
    z = Softmax(t)
  }>
}"""


@pytest.mark.parametrize("ir_version", [3, 8])
def test_subgraphs_are_converted(ir_version):
    model = patched(build(LOOP, 11), f"set_model {{ ir_version: {ir_version} }}")
    result = converted(model, 13)
    assert_same_numbers(model, result)
    assert ("axes_1" in [entry.name for entry in result.graph.input]) == (ir_version == 3)


@pytest.mark.parametrize(
    ("opset", "body"), [(11, "z = Softmax(row)"), (14, "s = Shape(row) z = Reshape(row, s)")]
)
def test_a_scan_keeps_the_shapes_that_onnxruntime_needs(opset, body):
    scan = f"y = Scan <num_scan_inputs = 1, body = b (row) => (z) {{ {body} }}> (x)"
    model = one_body(scan, opset)
    assert_same_numbers(model, converted(model, 13))


FUNCTION = """g (float[2,3,4] x) => (float[?,?,?] y) {
  a = local.F <over = [1]> (x)
  y = local.F SECOND (a)
}
<domain: "local", opset_import: ["" : 12]>
F <over> (p) => (q) { s = Softmax(p) q = ReduceMean <axes: ints = @over> (s) }"""


def test_functions_are_converted():
    model = build(FUNCTION.replace("SECOND", "<over = [0]>"), 12, imports=', "local" : 1')
    result = converted(model, 18)
    assert result.functions[0].opset_import[0].version == 18
    assert_same_numbers(model, result)


NESTED_GELU = """g (float[2,4] x) => (float[2,4] y) { CALLS }
<domain: "local", opset_import: ["" : 20, "local" : 1]>
Outer (a) => (b) { n = Neg(a)  b = local.Inner(n) }
<domain: "local", opset_import: ["" : 20]> Inner (a) => (b) { r = Abs(a)  b = Gelu(r) }"""


def test_a_function_has_the_types_on_which_its_calls_agree():
    calls = "t = local.Outer(x)  y = local.Inner(t)"
    model = build(NESTED_GELU.replace("CALLS", calls), 20, imports=', "local" : 1')
    assert_same_numbers(model, converted(model, 13))
    calls = "t = local.Outer(x)  h = Cast<to=10>(t)  u = local.Inner(h)  y = Cast<to=1>(u)"
    model = build(NESTED_GELU.replace("CALLS", calls), 20, imports=', "local" : 1')
    assert 'the type of its input "r" is unknown' in refusal(model, "set_opset { to: 13 }")


def test_an_axis_with_a_default_points_to_strip():
    model = build("g (float[2] x, int64[1] a = {0}) => (float[1,2] y) { y = Unsqueeze(x, a) }")
    assert "strip { what: INITIALIZER_INPUTS }" in refusal(model, "set_opset { to: 11 }")


def test_an_attribute_that_a_caller_leaves_out_is_refused():
    model = build(FUNCTION.replace("SECOND", ""), 12, imports=', "local" : 1')
    message = refusal(model, "set_opset { to: 18 }")
    assert "function F > ReduceMean" in message
    assert "its axes comes from the function's caller" in message


def test_vendor_operators_stay_and_their_import_can_be_set():
    graph = "g (float[2,3,4] x) => (float[2,3,4] y) { g = com.microsoft.Gelu(x) y = Softmax(g) }"
    model = build(graph, 11, imports=', "com.microsoft" : 1')
    assert_same_numbers(model, converted(model, 13))
    steps = 'set_opset { domain: "com.microsoft" to: 2 } set_opset { domain: "ai.onnx.ml" to: 3 }'
    imports = [(entry.domain, entry.version) for entry in patched(model, steps).opset_import]
    assert imports == [("", 11), ("com.microsoft", 2), ("ai.onnx.ml", 3)]


def test_an_operator_that_was_too_new_is_repaired():
    result = converted(one_body("y = Gelu(x)", 17), 20)
    assert run(result, x=noise(2, 4, 5, 6))[0].shape == (2, 4, 5, 6)


def test_later_steps_see_the_new_opset():
    model = build("g (float[1,3,4] x) => (float[1,3,4] y) { y = Softmax(x) }", 11)
    steps = """set_opset { to: 13 }
    insert { after: "y"
      node { op_type: "ReduceSum" inputs { data: "@in" axes: "a" } output: "@out" }
      initializer { name: "a" data_type: INT64 values: [1] } }"""
    assert dims(patched(model, steps).graph.output[0]) == [1, 1, 4]


@pytest.mark.parametrize(
    ("body", "constants", "opset", "target", "reason"),
    [
        ("y = Trilu(x)", "", 14, 13, "the operator came with opset 14"),
        ('y = DepthToSpace <blocksize = 2, mode = "CRD"> (x)', "", 11, 10, "the attribute mode"),
        ('y = Resize(x, "", s)', SCALES(2, 2), 13, 10, 'is not "asymmetric"'),
        ('y = Pad <mode = "wrap"> (x, p)', "int64[8] p = {0,0,0,1,0,0,0,1}", 19, 18, '"wrap"'),
        ("y = Slice(x, a, a, a, s)", "int64[1] a = {1}, int64[1] s = {2}", 10, 9, "steps"),
        ("d, m = Dropout(x) y = Mul(d, m)", "", 9, 13, "its mask is used"),
        ("y = RoiAlign(x, r, b)", ROIS, 16, 15, '"half_pixel"'),
        ("b = Cast <to = 2> (x) s = Add(b, b) y = Cast <to = 1> (s)", "", 14, 13, "has no UINT8"),
        ("y = Clip(x, a, b)", "float a = {2}, float b = {1}", 13, 10, "min is above its max"),
        (f"y = MaxPool <{POOL}> (x)", "", 12, 22, "last window may start in the padding"),
        ("y = Add(x, x)", "", 13, 6, "opsets before 7"),
        ("y = ImageScaler <scale = 2.0> (x)", "", 8, 13, "experimental"),
        ("y = ConstantFill(x)", "", 8, 13, "experimental"),
        ("y = Softmax <axis = -5> (x)", "", 11, 10, "no axis -5"),
        ("y = Pad(x, p, , a)", "int64[2] p = {1, 1}, int64[1] a = {4}", 18, 17, "no axis 4"),
        ("y = Squeeze(x, x)", "", 13, 11, "is no constant"),
    ],
)
def test_refusals_name_the_node(body, constants, opset, target, reason):
    message = refusal(one_body(body, opset, constants), f"set_opset {{ to: {target} }}")
    assert reason in message
    assert "node that writes" in message
    assert "hint:" in message


def test_an_unknown_opset_is_rejected():
    assert "there are opsets 1 to" in refusal(one_body("y = Relu(x)", 13), "set_opset { to: 999 }")


@pytest.mark.skipif(ONNX_VERSION < (1, 22), reason="an old checker refuses the result")
def test_a_split_that_can_not_run_in_an_untaken_branch_still_loads():
    graph = """g (float[5] x, bool c) => (float[?] y) {
        y = If(c) <then_branch = t () => (float[?] a) { a, p, q, r = Split <num_outputs = 4> (x) },
                   else_branch = e () => (float[?] b) { b = Neg(x) }> }"""
    new, x = patched(build(graph, opset=18), "set_opset { to: 11 }"), noise(5)
    assert np.array_equal(run(new, x=x, c=np.array(False))[0], -x)


def test_pytorchs_fallback_operator_goes_to_any_opset():
    model = one_body('y = ATen <operator = "relu"> (x)', 9, "")
    assert patched(model, "set_opset { to: 13 }").graph == model.graph
