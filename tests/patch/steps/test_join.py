import numpy as np
import onnx
import pytest
from support import build, dims, noise, patched, refusal, run

import onnxtext


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def step(kind, other, fields=""):
    onnx.save(other, "other.onnx")
    return f'{kind} {{ model: "other.onnx" {fields} }}'


def both_ways(first, second, fields=""):
    """The join of two models, made from either side."""
    results = [
        patched(first, step("append", second, fields)),
        patched(second, step("prepend", first, fields)),
    ]
    for result in results:
        onnx.checker.check_model(result, full_check=True)
    return results


def assert_composes(first, second, x):
    def apply(model, value):
        return run(model, **{model.graph.input[0].name: value})[0]

    results = both_ways(first, second)
    for result in results:
        np.testing.assert_allclose(apply(result, x), apply(second, apply(first, x)), rtol=1e-6)
    return results


def names(entries):
    return [entry.name for entry in entries]


def unary(body, opset=17, shape="2", constants="", functions="", **header):
    graph = f"g (float[{shape}] x) => (float[{shape}] y) {constants} {{ {body} }}"
    return build(f"{graph}\n{functions}", opset, **header)


def numbered(first, second):
    graph = f'g (float[2] "1") => (float[2] "3") {{ [n] "2" = {first}("1") "3" = {second}("2") }}'
    return build(graph)


def test_inner_names_change_and_the_interface_stays():
    for result in assert_composes(numbered("Exp", "Neg"), numbered("Sin", "Abs"), noise(2)):
        assert (names(result.graph.input), names(result.graph.output)) == (["1"], ["3"])


def test_names_that_do_not_clash_stay():
    other = build("g (float[2] a) => (float[2] c) { b = Exp(a) c = Neg(b) }")
    result = patched(unary("t = Sin(x) y = Abs(t)"), step("prepend", other))
    assert [node.output[0] for node in result.graph.node] == ["b", "x", "t", "y"]


@pytest.mark.parametrize("opsets", [(11, 13), (13, 11)])
def test_opsets_are_converted(opsets):
    first, second = (unary("y = Softmax(x)", opset, "2,3,4") for opset in opsets)
    for result in assert_composes(first, second, noise(2, 3, 4)):
        assert [entry.version for entry in result.opset_import] == [13]


def test_a_node_that_cannot_be_converted_is_named():
    other = unary("d, m = Dropout(x) y = Mul(d, m)", 9)
    message = refusal(unary("y = Neg(x)"), step("append", other))
    assert 'Dropout node that writes "d" of the other model can\'t go to opset 17' in message


def with_function(operator):
    functions = f"""<domain: "local", opset_import: ["local" : 1]> F (a) => (b) {{ b = local.G(a) }}
    <domain: "local", opset_import: ["" : 17]> G (a) => (b) {{ b = {operator}(a) }}"""
    return unary("y = local.F(x)", functions=functions, imports=', "local" : 1')


def test_imports_and_functions_are_merged():
    scaler = "y = ai.onnx.ml.Scaler <offset = [1.0], scale = [2.0]> (x)"
    first = unary(scaler, ir_version=7, imports=', "ai.onnx.ml" : 1')
    for result in assert_composes(first, with_function("Exp"), noise(2)):
        assert {entry.domain for entry in result.opset_import} == {"", "ai.onnx.ml", "local"}
        assert result.ir_version == 8


@pytest.mark.parametrize(("operator", "count"), [("Exp", 2), ("Neg", 4)])
def test_functions_of_one_name_are_shared_only_if_equal(operator, count):
    for result in assert_composes(with_function("Exp"), with_function(operator), noise(2)):
        assert len(result.functions) == count


def test_a_vendors_versions_are_never_restamped():
    first, second = (unary("y = v.Op(x)", imports=f', "v" : {version}') for version in (1, 2))
    assert 'set_opset { domain: "v" to: 2 }' in refusal(first, step("append", second))


def test_subgraphs_capture_no_wrong_names():
    def loop(own, inner):
        body = f"(int64 i, bool c, float[2] {own}) => (bool d, float[2] {inner})"
        body += f"{{ d = Identity(c) s = Add({own}, x) {inner} = Mul(s, t) }}"
        constants = "<int64 n = {2}, bool go = {1}>"
        return unary(f"t = Sin(x) y = Loop(n, go, t) <body = b {body}>", constants=constants)

    assert_composes(loop("a", "z"), loop("y", "a"), noise(2))
    assert_composes(loop("y", "a"), unary("s = Neg(x) a = Abs(s) y = Exp(a)"), noise(2))


@pytest.mark.parametrize("versions", [(3, 8), (8, 3), (3, 3)])
def test_the_ir_version_stays_and_constants_stay_constant(versions):
    model = unary("y = Mul(x, w)", constants="<float[2] w = {2, 3}>")
    first, second = (patched(model, f"set_model {{ ir_version: {v} }}") for v in versions)
    for result, version in zip(assert_composes(first, second, noise(2)), versions, strict=True):
        assert result.ir_version == version
        assert len(result.graph.input) == (3 if version == 3 else 1)


PAIR = build(
    "g (float[2] x, float[2] m) => (float[2] s, float[2] d) { s = Add(x, m) d = Sub(x, m) }"
)
X, M = noise(2), noise(2, seed=1)


def test_several_ends_need_connect():
    message = refusal(PAIR, step("append", PAIR))
    assert '2 outputs ("s" and "d")' in message
    assert "connect {" in message


def test_unconnected_ends_stay():
    result = patched(PAIR, step("append", PAIR, 'connect { from: "s" to: "x" }'))
    assert names(result.graph.input) == ["x", "m", "m_2"]
    assert names(result.graph.output) == ["s", "d_2", "d"]
    np.testing.assert_allclose(run(result, x=X, m=M, m_2=X), [X + M + X, X + M - X, X - M])


def test_an_input_can_be_shared():
    fields = 'connect { from: "s" to: "x" } connect { from: "m" to: "m" }'
    for result in both_ways(PAIR, PAIR, fields):
        assert names(result.graph.input) == ["x", "m"]
        assert any(np.allclose(found, X + 2 * M) for found in run(result, x=X, m=M))


def test_one_value_can_feed_two_inputs():
    fields = 'connect { from: "y" to: "x" } connect { from: "y" to: "m" }'
    for result in both_ways(unary("y = Neg(x)"), PAIR, fields):
        np.testing.assert_allclose(run(result, x=X), [-2 * X, 0 * X])


def test_inputs_that_are_outputs_too():
    through = build("g (float[2] x) => (float[2] x) { }")
    assert_composes(through, unary("y = Neg(x)"), X)
    assert_composes(unary("y = Neg(x)"), through, X)
    assert_composes(through, through, X)


def test_symbols_that_meet_become_one_and_others_stay_apart():
    first = build("g (float[N,K] x) => (float[N,1] y) { y = ReduceMax <axes = [1]> (x) }")
    second = build("g (float[B,1] a, float[1,K] b) => (float[B,K] z) { z = Add(a, b) }")
    result = patched(first, step("append", second, 'connect { from: "y" to: "a" }'))
    assert dims(result.graph.output[0]) == ["N", "K_2"]
    assert run(result, x=noise(2, 3), b=noise(1, 5))[0].shape == (2, 5)


def test_sizes_follow_from_the_model_in_front():
    result = patched(unary("y = Neg(x)", shape="N"), step("prepend", unary("y = Abs(x)")))
    assert dims(result.graph.output[0]) == [2]


@pytest.mark.parametrize(
    ("declared", "fields", "expected"),
    [
        ("double[2]", "", '"y" is FLOAT[2], but "a" takes DOUBLE[2]'),
        ("float[3]", "", "takes FLOAT[3]"),
        ("float[2]", 'connect { from: "y" to: "x" }', 'no input "x"'),
        ("float[2]", 'connect { from: "b" to: "a" }', 'no value "b"'),
    ],
)
def test_ends_that_do_not_fit(declared, fields, expected):
    other = build(f"g ({declared} a) => ({declared} b) {{ b = Neg(a) }}")
    assert expected in refusal(unary("y = Neg(x)"), step("append", other, fields))


def test_comments_and_metadata_come_along(tmp_path):
    other = unary("y = Abs(x)")
    onnx.helper.set_model_props(other, {"labels": "cat"})
    text = onnxtext.load(other).text.replace("  node {", "  # no signs\n  node {")
    (tmp_path / "other.txtpb").write_text(text)
    main = onnxtext.loads(onnxtext.load(unary("y = Neg(x)")).text)
    result = main.patch('append { model: "other.txtpb" }')
    assert '# no signs\n  node { op_type: "Abs"' in result.text
    assert result.to_proto().metadata_props == other.metadata_props


def test_the_other_models_problems_do_not_block(tmp_path):
    unsorted = unary("y = Neg(t) t = Abs(x)")
    result = onnxtext.load(unary("t = Sin(x) y = Exp(t)")).patch(step("append", unsorted))
    assert [warning.severity for warning in result.save("out.txtpb")] == ["warning"]
    (y,) = run(onnxtext.load("out.txtpb").to_bytes(), x=X)
    np.testing.assert_allclose(y, -np.exp(np.sin(X)), rtol=1e-6)


@pytest.mark.parametrize("kind", ["prepend", "append"])
@pytest.mark.parametrize("output", ["out/m.onnx", "a/m.onnx", "a/m.txtpb"])
def test_both_models_may_name_the_same_data_file(tmp_path, kind, output):
    weights = {folder: noise(600, seed=seed) for seed, folder in enumerate("ab")}
    (tmp_path / "out").mkdir()
    for folder, weight in weights.items():
        model = unary("y = Add(x, w)", shape="600")
        tensor = onnx.numpy_helper.from_array(weight)
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=tensor))
        (tmp_path / folder).mkdir()
        external = {"save_as_external_data": True, "convert_attribute": True, "location": "w.data"}
        onnx.save(model, tmp_path / folder / "model.onnx", **external)
    onnxtext.load("a/model.onnx").patch(f'{kind} {{ model: "b/model.onnx" }}').save(output)
    binary = (tmp_path / output).with_suffix(".onnx")
    onnxtext.load(output).save(binary)
    (y,) = run(binary, x=np.zeros(600, np.float32))
    np.testing.assert_array_equal(y, weights["a"] + weights["b"])


def test_a_node_that_the_join_renames_keeps_its_known_problem():
    steps = step("append", unary("[n] y = Neg <z = 1> (x)"))
    steps += 'rename { kind: NODE from: "n_2" to: "last" }'
    assert patched(unary("[n] y = Abs(x)"), steps).graph.node[1].name == "last"
