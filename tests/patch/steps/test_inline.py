import numpy as np
import onnx
from support import build, noise, patched, refusal, run

X = noise(2, 3, 4)


def calling(body, *functions, opset=17):
    """Each function comes with its opset."""
    texts = (
        f'<domain: "local", opset_import: ["": {version}, "local": 1]{extra}> {text}'
        for version, text, extra in ((*function, "")[:3] for function in functions)
    )
    graph = f"g (float[2,3,4] x) => (float[2,3,4] y) {{ {body} }}"
    return build("\n".join([graph, *texts]), opset, 10, ', "local": 1')


def inlined(model, expected=None, steps="inline { }"):
    result = patched(model, steps)
    onnx.checker.check_model(result, full_check=True)
    expected = run(model, x=X)[0] if expected is None else expected
    np.testing.assert_allclose(run(result, x=X)[0], expected, 1e-5)
    return result


def leaky(x, slope):
    return np.where(x > 0, x, x * np.float32(slope))


LEAK = 17, "Leak <slope: float = 0.5> (i) => (o) { o = LeakyRelu<alpha: float = @slope>(i) }"
OUTER = 17, "Outer <rate> (i) => (o) { t = Neg(i)  o = local.Leak<slope: float = @rate>(t) }"


def test_references_take_the_argument_or_the_default():
    model = calling("a = local.Leak(x)  y = local.Leak<slope=0.1>(a)", LEAK)
    result = inlined(model, leaky(X, 0.05))
    assert not result.functions and [it.domain for it in result.opset_import] == [""]


def test_nested_calls_pass_references_on():
    body = "a = local.Outer<rate=0.25>(x)  y = local.Outer(a)"
    result = inlined(calling(body, LEAK, OUTER), leaky(-leaky(-X, 0.25), 0.5))
    assert [node.op_type for node in result.graph.node] == ["Neg", "LeakyRelu"] * 2


def test_match_leaves_the_other_calls():
    model = calling("y = local.Outer<rate=0.25>(x)", LEAK, OUTER)
    result = inlined(model, steps='inline { match { op_type: "Outer" } }')
    assert [function.name for function in result.functions] == ["Leak"]
    assert "default would be lost" in refusal(model, 'inline { match { op_type: "Leak" } }')


def test_overloads_are_told_apart():
    model = calling(
        "a = local.F:negative(x)  y = local.F:positive(a)",
        (17, "F (i) => (o) { o = Neg(i) }", ', overload: "negative"'),
        (17, "F (i) => (o) { o = Relu(i) }", ', overload: "positive"'),
    )
    inlined(model, np.maximum(-X, 0))


def test_a_body_at_an_older_opset_keeps_its_meaning():
    model = calling("y = local.F(x)", (11, "F (i) => (o) { o = Softmax<axis=1>(i) }"))
    inlined(model, np.exp(X) / np.exp(X).sum((1, 2), keepdims=True))


def test_names_in_a_body_capture_nothing_of_the_caller():
    function = """F (a, low) => (x) { c = Constant<value=bool{1}>()
        x = If(c) <then_branch = t () => (float[2,3,4] y) { b = Neg(a)  y = Clip(b, low) },
                   else_branch = e () => (float[2,3,4] y) { y = Abs(a) }> }"""
    model = calling("b = Abs(x)  a = local.F(x)  y = Add(a, b)", (17, function))
    inlined(model, np.abs(X) - X)


def test_an_input_that_is_passed_through_and_an_unused_output():
    function = 17, "F (i) => (o, p, q) { o = Identity(i)  p = Neg(i)  q = Abs(i) }"
    result = inlined(calling("y, n = local.F(x)", function), X)
    assert "Abs" not in [node.op_type for node in result.graph.node]


def test_a_function_that_calls_itself_is_refused():
    model = calling("y = local.F(x)", (17, "F (i) => (o) { o = local.F(i) }"))
    assert "calls itself" in refusal(model, "inline { }")


def test_calls_that_multiply_without_bound_are_refused():
    depth = 25
    functions = [
        (17, f"F{n} (i) => (o) {{ t = local.F{n + 1}(i)  o = local.F{n + 1}(t) }}")
        for n in range(depth)
    ]
    model = calling("y = local.F0(x)", *functions, (17, f"F{depth} (i) => (o) {{ o = Neg(i) }}"))
    assert "over 1,000,000 nodes" in refusal(model, "inline { }")


def test_a_value_and_a_node_of_one_name_both_keep_their_known_problems():
    faulty = "F (a) => (b) { t = Abs <z = 1> (a) [t] u = Neg <z = 1> (a) b = Add(t, u) }"
    model = calling("[call] y = local.F(x)", (17, faulty))
    for more in ("", 'rename { kind: NODE regex: "call" to: "other" }'):
        assert not patched(model, "inline { }" + more).functions


def test_a_name_that_is_not_utf8_gives_readable_names():
    model = calling("[QQ] y = local.F(x)", (17, "F (a) => (b) { t = Neg(a) b = Abs(t) }"))
    result = patched(model.SerializeToString().replace(b"QQ", b"Q\xff"), "inline { }")
    assert result.graph.node[0].output == ["Q\ufffd/t"]
