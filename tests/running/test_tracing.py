"""`--trace` names the node at which two models part."""

import json

import numpy as np
import pytest
from support import noise
from verify_support import model

import onnxtext

W = noise(8, 8) / 3


def traced(old, new, **options):
    return json.loads(json.dumps(onnxtext.verify(old, new, trace=True, **options).to_dict()))


def layers(body, **constants):
    return model(f"g (float[2, 8] x) => (float[2, 8] y) {{ {body} }}", **constants)


OLD = layers("a = MatMul(x, w)  b = LeakyRelu<alpha=0.1>(a)  c = MatMul(b, w)  y = Tanh(c)", w=W)


def test_the_node_is_named_though_all_names_changed():
    body = "p = MatMul(x, v)  q = LeakyRelu<alpha=0.3>(p)  r = MatMul(q, v)  y = Tanh(r)"
    result = traced(OLD, layers(body, v=W))
    first = result["first_difference"]
    assert (first["node"], first["value"], first["old_value"]) == ("LeakyRelu_q", "q", "b")
    assert first["error_before"] == 0 < first["error_after"]
    assert [node["agrees"] for node in result["nodes"]] == [True, False, False, False]
    text = str(onnxtext.verify(OLD, layers(body, v=W), trace=True))
    assert 'first difference: LeakyRelu node "LeakyRelu_q"' in text
    assert 'after Tanh node "Tanh_y"' in text


def test_equal_models_have_no_first_difference():
    result = traced(OLD, OLD)
    assert (result["verdict"], result["first_difference"]) == ("equal", None)
    assert len(result["nodes"]) == 4


def test_a_fusion_is_not_taken_for_the_fault():
    rest = "b = Relu(s)  c = MatMul(b, w)  y = {}(c)"
    old = layers("a = MatMul(x, w)  s = Mul(a, k)  " + rest.format("Tanh"), w=W, k=np.float32(3))
    new = layers("s = MatMul(x, v)  " + rest.format("Sigmoid"), w=W, v=W * 3)
    assert traced(old, new)["first_difference"]["node"] == "Sigmoid_y"


def test_values_are_known_by_their_numbers_where_the_graphs_mislead():
    weights = {"u": W, "v": W.T.copy(), "k": np.float32(2)}
    old = layers("a = MatMul(x, u) b = MatMul(x, v) c = Sin(a) d = Cos(b) y = Mul(c, d)", **weights)
    new = layers(
        """p = Gemm<transB=1>(x, u)  q = Gemm<transB=1>(x, v)
        r = Cos(p)  s = Sin(q)  t = Tanh(s)  y = Mul(r, t)""",
        **weights,
    )
    result = traced(old, new)
    pairs = {node["value"]: node["old_value"] for node in result["nodes"] if node["agrees"]}
    assert pairs == {"p": "b", "q": "a", "r": "d", "s": "c"}
    assert result["first_difference"]["node"] == "Tanh_t"


def test_another_huge_number_in_a_mask_is_not_the_fault():
    body = "c = Less(far, x) m = Where(c, low, x)  s = {}(x)  a = Add(m, s)  y = Softmax(a)"
    far = np.float32([9] * 7 + [-99])
    old = layers(body.format("Sin"), far=far, low=np.float32(-np.inf))
    new = layers(body.format("Cos"), far=far, low=np.float32(-3e38))
    assert traced(old, new)["first_difference"]["node"] == "Cos_s"


def test_an_inserted_node_is_named():
    body = "a = MatMul(x, w) n = Neg(a) b = LeakyRelu<alpha=0.1>(n) c = MatMul(b, w) y = Tanh(c)"
    assert traced(OLD, layers(body, w=W))["first_difference"]["node"] == "Neg_n"


def test_a_bad_scale_stands_out_from_the_noise_of_quantization():
    def rounded(value, result, scale):
        return f"""{value}q = QuantizeLinear({value}, {scale}, zero)
                   {result} = DequantizeLinear({value}q, {scale}, zero)"""

    body = f"""a = MatMul(x, w)  {rounded("a", "ar", "good")}  b = LeakyRelu<alpha=0.1>(ar)
        c = MatMul(b, w)  {rounded("c", "cr", "bad")}  y = Tanh(cr)"""
    new = layers(body, w=W, good=np.float32(0.03), bad=np.float32(0.002), zero=np.int8(0))
    result = traced(OLD, new, inputs={"x": noise(2, 8, seed=1)})
    assert result["first_difference"]["node"] == "DequantizeLinear_ar"
    assert result["largest_step"]["node"] == "DequantizeLinear_cr"


def nested(operator):
    return model(f"""g (float[4] x, bool p, bool q) => (float[4] y) {{
        r = If(p) <then_branch = t () => (float[4] a) {{ a = Relu(x) }},
            else_branch = e () => (float[4] b) {{
                s = Sin(x)
                b = If(q) <then_branch = u () => (float[4] c) {{ m = {operator}(s)  c = Exp(m) }},
                           else_branch = v () => (float[4] d) {{ d = Cos(s) }}> }}>
        y = Tanh(r) }}""")


def test_the_trace_enters_the_branches_that_were_taken():
    first = traced(nested("Neg"), nested("Abs"))["first_difference"]
    assert first["node"] == "Abs_m"
    assert first["branches"] == ['else_branch of If node "If_r"', 'then_branch of If node "If_b"']


def test_the_runs_that_do_not_fail_are_traced():
    graph = "g (float[n, 4] x) => (float[?, 4] y) {{ a = {}(x)  y = Reshape(a, s) }}"
    result = traced(model(graph.format("Sin"), s=[-1, 4]), model(graph.format("Cos"), s=[1, 4]))
    assert [it["code"] for it in result["diagnostics"]] == ["no-longer-runs", "outputs-differ"]
    assert result["first_difference"]["node"] == "Cos_a"


def test_a_changed_batch_is_traced_sample_by_sample():
    mixing = model("g (float[1, 4] x) => (float[1, 4] y) { a = Sin(x)  b = Relu(a)  y = Exp(b) }")
    document = onnxtext.load(mixing)
    steps = 'set_batch { to: "N" }  set_node { match { op_type: "Relu" } op_type: "Abs" }'
    assert traced(document, document.patch(steps))["first_difference"]["node"] == "Relu_b"


@pytest.mark.parametrize("names", ["abc", "pqr"])
def test_the_first_overflow_of_float16_is_named(names):
    a, b, c = names
    old = layers("a = Mul(x, k)  b = Mul(a, a)  c = Sqrt(b)  y = Div(c, k)", k=np.float32(900))
    new = layers(
        f"""h = Cast<to=10>(x)  {a} = Mul(h, k)  {b} = Mul({a}, {a})  {c} = Sqrt({b})
        d = Div({c}, k)  y = Cast<to=1>(d)""",
        k=np.float16(900),
    )
    overflow = traced(old, new)["overflow"]
    assert overflow["node"] == f"Mul_{b}"
    assert overflow["needed"] > 65504
    assert overflow["keep"] == ['keep { name: "Mul_b" }', 'keep { name: "Sqrt_c" }']
