"""Equal is said only of what was exercised, and is said of equivalent models."""

import numpy as np
import onnx
import pytest
from support import noise
from verify_support import model, verdict, verify_patch, zeroed

import onnxtext
from onnxtext.running.runtime import Runner


def test_an_input_that_had_no_effect_is_named():
    gated = model("""g (float[4] x, float[4] rare) => (float[4] y) <float far = {1e6}>
        { c = Greater(x, far)  y = Where(c, rare, x) }""")
    report = onnxtext.verify(gated, gated)
    assert report.verdict == "partly compared"
    assert 'the input "rare" is read, but had no effect as fed' in str(report)
    assert onnxtext.verify(gated, gated, inputs={"x": [0, 1, 2e6, 3e6]})


@pytest.mark.parametrize(
    "body", ["y = Neg(x)", "s = Shape(other)  y = Reshape(x, s)", "y = CastLike(x, other)"]
)
def test_an_input_whose_values_are_not_read_is_no_gap(body):
    graph = model(f"g (float[4] x, float[4] other) => (float[4] y) {{ {body} }}")
    assert onnxtext.verify(graph, graph)


def test_a_weight_that_an_optimiser_left_as_an_unused_input_is_no_obstacle():
    graph = "g (float[4] x, float[4] w) => (float[4] y) {{ y = Mul(x, {}) }}"
    old, new = model(graph.format("w"), w=noise(4)), model(graph.format("v"), v=noise(4))
    assert onnxtext.verify(old, new)
    assert verdict(old, model(graph.format("w"))) == "not compared"


def rare_branch(operator):
    return model(f"""g (float[4] x) => (float[4] y) <float far = {{1e6}}> {{
        s = ReduceSum<keepdims=0>(x)  c = Greater(s, far)
        y = If(c) <then_branch = t () => (float[4] a) {{ a = {operator}(x) }},
                   else_branch = e () => (float[4] b) {{ b = Relu(x) }}> }}""")


def test_a_changed_node_that_no_run_reached_is_named():
    assert onnxtext.verify(rare_branch("Neg"), rare_branch("Neg"))
    report = onnxtext.verify(rare_branch("Neg"), rare_branch("Abs"))
    assert report.verdict == "partly compared"
    assert 'Abs node "Abs_a"' in str(report)
    far = {"x": np.full(4, 1e6)}
    assert verdict(rare_branch("Neg"), rare_branch("Abs"), inputs=far) == "different"


def test_a_changed_node_that_no_where_chose_is_named():
    def choosing(rare, usual="Sin(x)"):
        return model(f"""g (float[4] x) => (float[4] y) <float far = {{1e6}}>
            {{ s = Cos(x)  c = Greater(s, far)
            a = {rare}(x)  b = {usual}  y = Where(c, a, b) }}""")

    report = onnxtext.verify(choosing("Neg"), choosing("Abs"))
    assert (report.verdict, 'Abs node "Abs_a"' in str(report)) == ("partly compared", True)
    assert onnxtext.verify(choosing("Neg", "Add(x, x)"), choosing("Neg", "Sum(x, x)"))


def test_an_input_may_be_the_condition_of_a_where():
    graph = "g (float[4] x, bool[4] c) => (float[4] y) {{ a = {}(x)  y = Where(c, x, a) }}"
    old, new = (model(graph.format(operator)) for operator in ("Neg", "Abs"))
    assert verdict(old, old) == "equal"
    assert verdict(old, new) == "different"
    assert verdict(old, new, inputs={"c": [True] * 4}) == "partly compared"


@pytest.mark.parametrize("options", [{"tolerance": np.nan}, {"tolerance": -1}, {"seed": -1}])
def test_senseless_settings_are_refused(options):
    with pytest.raises(onnxtext.Error, match="bad-inputs"):
        onnxtext.verify(rare_branch("Neg"), rare_branch("Neg"), **options)


@pytest.mark.parametrize("last", ["Identity(b)", "Div(b, three)"])
def test_a_changed_weight_that_no_run_reached_is_named(last):
    def dead_unit(weights, last):
        return model(
            f"""g (float[2, 8] x) => (float[2, 8] y)
            <float three = {{3}}, float third = {{0.3333333}}>
            {{ s = Sub(x, far)  a = Relu(s)  b = MatMul(a, w)  y = {last} }}""",
            far=np.float32([0] * 7 + [1e6]),
            w=weights,
        )

    rounded = last.replace("Div(b, three)", "Mul(b, third)")
    report = onnxtext.verify(
        dead_unit(noise(8, 8), last), dead_unit(zeroed(noise(8, 8), 7), rounded)
    )
    assert report.verdict == "partly compared"
    assert 'the change in the constant "w" had no effect as fed' in str(report)


TWO_LAYERS = (
    "g (float[n, 8] x) => (float[n, 8] y) { a = MatMul(x, v) b = Relu(a) y = MatMul(b, w) }"
)
MASKED = """g (float[n, 4] x) => (float[n, 4] y) { a = Add(x, mask)  y = Softmax(a) }"""
SHIFT = np.float32([2] + [1] * 7)


@pytest.mark.parametrize(
    ("graph", "old", "new"),
    [
        (
            TWO_LAYERS,
            {"v": noise(8, 8), "w": noise(8, 8)},
            {"v": noise(8, 8) * SHIFT, "w": noise(8, 8) / SHIFT[:, None]},
        ),
        (
            TWO_LAYERS,
            {"v": noise(8, 8), "w": noise(8, 8), "unused": noise(8)},
            {"v": noise(8, 8), "w": noise(8, 8), "unused": zeroed(noise(8), 2)},
        ),
        (MASKED, {"mask": np.float32([0, 0, 0, -3e38])}, {"mask": np.float32([0, 0, 0, -1e4])}),
        (MASKED, {"mask": np.float32([1, 1, 1, 1])}, {"mask": np.float32([0, 0, 0, 0])}),
        ("g (float[2, 4] x) => (float[8] y) { y = Reshape(x, s) }", {"s": [8]}, {"s": [-1]}),
    ],
)
def test_other_constants_with_the_same_meaning_are_equal(graph, old, new):
    report = onnxtext.verify(model(graph, **old), model(graph, **new))
    assert report, str(report)


@pytest.mark.parametrize(
    ("operator", "scale", "factor"),
    [("Add", [0, 0, 0] + [-10000] * 5, 1.1), ("Mul", [640] * 7 + [0.001], [1] * 7 + [10])],
)
def test_large_values_do_not_excuse_errors_in_small_ones(operator, scale, factor):
    graph = f"""g (float[4, 8] x) => (float[4, 8] y)
        {{ s = Sigmoid(x)  t = Mul(s, k)  y = {operator}(t, m) }}"""
    old, new = (model(graph, k=np.float32(k), m=np.float32(scale)) for k in (1, factor))
    assert verdict(old, new) == "different"


@pytest.mark.parametrize("ending", ["Identity", "Relu", "Softmax", "Sigmoid", "Tanh"])
def test_sums_in_another_order_are_equal(ending):
    weights = {"v": noise(64, 64) / 8, "w": noise(64, 64, seed=1) / 8}
    old, new = (
        model(f"g (float[n, 64] x) => (float[n, 64] y) {{ {body}  y = {ending}(b) }}", **weights)
        for body in ("a = MatMul(x, v)  b = MatMul(a, w)", "a = MatMul(v, w)  b = MatMul(x, a)")
    )
    output = onnxtext.verify(old, new).to_dict()["outputs"][0]
    assert output["agrees"]
    assert 0 < output["relative_error"] < 1e-5


def test_an_output_that_the_old_model_does_not_repeat_is_no_difference(monkeypatch):
    run, random = Runner.run, np.random.default_rng(0)
    monkeypatch.setattr(Runner, "run", lambda *given: run(*given) | {"z": random.random(4)})
    graph = "g (float[4] x) => (float[4] y, float[4] z) {{ y = {}(x)  z = Neg(x) }}"
    old, new = (model(graph.format(operator)) for operator in ("Relu", "Abs"))
    report = onnxtext.verify(old, old)
    assert (report.verdict, report.agreeing) == ("partly compared", ["y"])
    assert 'gives another "z" each time' in str(report)
    assert verdict(old, new) == "different"


def test_nans_that_no_data_avoids_do_not_keep_negative_numbers_out():
    graph = "g (float[4] x) => (float[4] y, float[4] z) {{ y = {}(x) d = Sub(x, x) z = Div(d, d) }}"
    assert verdict(model(graph.format("Relu")), model(graph.format("Abs"))) == "different"


def test_errors_are_those_of_numpy():
    old, new = (
        model(f"g (float[4] x) => (float[4] y) {{ y = {op}(x) }}") for op in ("Identity", "Relu")
    )
    output = onnxtext.verify(old, new, inputs={"x": [4, -3, 0, 0]}).to_dict()["outputs"][0]
    figures = [output[key] for key in ("largest_error", "relative_error", "cosine")]
    assert figures == pytest.approx([3, 0.6, 0.8])


def test_sparse_outputs_compare():
    def sparse(number):
        values = onnx.numpy_helper.from_array(np.float32([1, number]), "v")
        places = onnx.numpy_helper.from_array(np.int64([1, 4]))
        tensor = onnx.helper.make_sparse_tensor(values, places, [2, 3])
        built = model("g (float[2] x) => (float[2] y) { y = Neg(x) }")
        built.graph.node.append(onnx.helper.make_node("Constant", [], ["s"], sparse_value=tensor))
        built.graph.output.append(onnx.helper.make_sparse_tensor_value_info("s", 1, [2, 3]))
        return built

    assert onnxtext.verify(sparse(2), sparse(2)).summary == "equal in 2 outputs"
    assert "at [1, 1], 2.0 became 3.0" in str(onnxtext.verify(sparse(2), sparse(3)))


def classifier(operator, labels="1, 2, 3"):
    return model(f"""g (float[n, 3] x) => (seq(map(int64, float)) y)
        {{ p = {operator}(x)  y = ai.onnx.ml.ZipMap<classlabels_int64s=[{labels}]>(p) }}""")


def test_maps_compare():
    assert onnxtext.verify(classifier("Softmax"), classifier("Softmax"))
    assert verdict(classifier("Softmax"), classifier("Sigmoid")) == "different"
    assert verdict(classifier("Softmax"), classifier("Softmax", "2, 1, 3")) == "different"


def test_a_removed_zipmap_is_compared_with_its_map():
    assert verify_patch(classifier("Softmax"), 'extract { outputs: "p" }').agreeing == ["p"]
    for operator, expected in (("Softmax", "equal"), ("Sigmoid", "different")):
        plain = model(f"g (float[n, 3] x) => (float[n, 3] y) {{ y = {operator}(x) }}")
        assert verdict(classifier("Softmax"), plain) == expected


CHAIN = "g (float[n, 8] x) => (float[n, 8] y) { a = Sin(x)  b = Neg(a)  y = Tanh(b) }"
CUT = 'extract { inputs: "a" outputs: "b" }'


@pytest.mark.parametrize("steps", [CUT, 'add_output { name: "a" }'])
def test_cuts_and_exposed_values_are_compared_with_the_inner_ones(steps):
    report = verify_patch(model(CHAIN), steps)
    assert report
    assert len(report.outputs) == (1 if steps == CUT else 2)
    # The files alone tell as much.
    written = onnxtext.load(model(CHAIN)).patch(steps).to_bytes()
    assert onnxtext.verify(model(CHAIN), written).agreeing == report.agreeing


def test_a_fault_inside_a_cut_is_found():
    fault = 'set_node { match { op_type: "Neg" } op_type: "Abs" }'
    assert verify_patch(model(CHAIN), CUT + fault).verdict == "different"


def rarely(body, inputs="float[4] x", **constants):
    return model(
        f"""g ({inputs}) => (float[4] y) <float far = {{1e6}}> {{
        s = ReduceSum<keepdims=0>(x)  c = Greater(s, far)
        y = If(c) <then_branch = t () => (float[4] a) {{ {body} }},
                   else_branch = e () => (float[4] b) {{ b = Relu(x) }}> }}""",
        **constants,
    )


def calling(overload, default):
    built = rarely("a = local.F(x)")
    built.ir_version = 10
    built.graph.node[-1].attribute[0].g.node[0].overload = overload
    for name, operator in (("a", "LeakyRelu"), ("b", "Elu")):
        function = onnx.parser.parse_function(f"""<domain: "local", opset_import: ["": 17]>
            F <k: float = {default}> (i) => (o) {{ o = {operator}<alpha: float = @k>(i) }}""")
        function.overload = name
        built.functions.append(function)
    return built


@pytest.mark.parametrize("call", [("b", 0.5), ("a", 0.25)])
def test_another_call_that_no_run_reached_is_a_gap(call):
    old, new = calling("a", 0.5), calling(*call)
    assert verdict(old, new, inputs={"x": [9e6, -1, -1, -1]}) == "different"
    assert verdict(old, new) == "partly compared"
    assert verdict(old, old) == "equal"


def test_renamed_strings_are_no_change():
    old, new = (rarely(f"a = Cast<to=1>({it})", **{it: ["1", "2", "3", "4"]}) for it in "vw")
    assert verdict(old, new) == "equal"


@pytest.mark.parametrize(("bounds", "sign"), [(", , k", 1), (", k", -1)])
def test_a_huge_bound_is_no_mask(bounds, sign):
    graph = f"g (float[4] x) => (float[4] y) {{ y = Clip(x{bounds}) }}"
    old, new = (model(graph, k=np.float32(sign * k)) for k in (20000, 50000))
    assert verdict(old, new, inputs={"x": np.full(4, sign * 3e4)}) == "different"
    assert verdict(old, new) != "equal"


SWAP = 'rename { from: "p" to: "t0" } rename { from: "q" to: "p" } rename { from: "t0" to: "q" }'


@pytest.mark.parametrize(
    ("steps", "expected"),
    [("", "equal"), ('set_node { match { op_type: "Neg" } input: "p" }', "partly compared")],
)
def test_inputs_that_swapped_their_names_are_followed(steps, expected):
    built = rarely("a = Neg(p)", "float[4] x, float[4] p, float[4] q")
    built.graph.node.append(onnx.helper.make_node("Add", ["p", "q"], ["z"]))
    built.graph.output.append(onnx.helper.make_tensor_value_info("z", 1, [4]))
    assert verify_patch(built, SWAP + steps).verdict == expected


def test_a_condition_that_takes_only_an_inputs_type_is_steered_by_no_data():
    def choosing(operator):
        return model(f"""g (float[4] x) => (float[4] y) <float k = {{1}}, float far = {{9}}>
            {{ t = CastLike(k, x)  c = Greater(t, far)  a = {operator}(x)  y = Where(c, a, x) }}""")

    assert verdict(choosing("Neg"), choosing("Abs")) == "equal"


@pytest.mark.parametrize(
    ("call", "is_random"),
    [
        ("com.microsoft.BitmaskBiasDropout(x, x, x, r, t)", True),
        ("com.microsoft.BiasDropout(x, x, x, r, t)", True),
        ("com.microsoft.BiasDropout(x, x, x, r)", False),
        ("com.microsoft.Sampling(x)", True),
        ("local.Sampling(x)", False),
        ("local.Dropout(x, r, t)", False),
    ],
)
def test_randomness_goes_by_the_operators_domain(call, is_random):
    built = model(
        f"g (float[4] x) => (float[4] y) <float r = {{0.5}}, bool t = {{1}}> {{ y = {call} }}"
    )
    assert ("draws random numbers" in str(onnxtext.verify(built, built))) == is_random


def test_a_list_of_names_says_how_many_it_leaves_out():
    names = [letter * 2 for letter in "abcdefghijkl"]
    inputs = ", ".join(f"float[4] {name}" for name in names)
    built = model(f"g ({inputs}) => (float[4] y) {{ y = Sum({', '.join(names)}) }}")
    with pytest.raises(onnxtext.Error, match='"jj" and 2 more'):
        onnxtext.verify(built, built, inputs={"nothing": [1]})
