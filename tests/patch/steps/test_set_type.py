import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import build, cli, noise, patched, refusal, run

BYTES = np.arange(3, 243, 40, dtype=np.uint8).reshape(2, 3)
TYPES = {"FLOAT": np.float32, "UINT8": np.uint8, "INT32": np.int32, "FLOAT16": np.float16}


def operators(model):
    return [node.op_type for node in model.graph.node]


def retyped(model, names, to, more="", **feeds):
    """The patched model, which must give the old numbers, in the new type where it was asked."""
    result = patched(model, f"set_type {{ name: {names.split()} to: {to} }} {more}")

    def converted(name, array):
        return array.astype(TYPES[to]) if name in names.split() else array

    new = run(result, **{name: converted(name, array) for name, array in feeds.items()})
    for output, actual, old in zip(model.graph.output, new, run(model, **feeds), strict=True):
        assert_array_equal(actual, converted(output.name, old), strict=True)
    return result


def test_no_uint8_is_left_behind_a_transpose():
    model = build("""g (uint8[2,3] x) => (float[3,2] y) <uint8[3,2] t> {
        t = Transpose(x)  f = Cast<to=1>(t)  y = Sqrt(f)
    }""")
    result = retyped(model, "x", "FLOAT", "expect { no_type: UINT8 }", x=BYTES)
    assert operators(result) == ["Transpose", "Sqrt"]


def test_cast_behind_the_moves_serves_the_new_type():
    model = build(
        "g (float[2,3] x) => (float[3,2] y) { t = Transpose(x) f = Cast<to=1>(t) y = Sqrt(f) }"
    )
    result = retyped(model, "x", "UINT8", x=BYTES.astype(np.float32))
    assert result.graph.node == model.graph.node


def test_integer_division_gets_its_type_back(tmp_path):
    model = build("""g (uint8[2,3] x) => (uint8[3,2] y) <uint8 k = {7}> {
        t = Transpose(x)  [divide] y = Div(t, k)
    }""")
    assert operators(retyped(model, "x", "FLOAT", x=BYTES)) == ["Transpose", "Cast", "Div"]
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    steps = 'set_type { name: "x" to: FLOAT }'
    report = cli("patch", "m.onnx", "-e", steps, "--in-place", cwd=tmp_path).stderr
    assert 'still using UINT8: Div node "divide"' in report


@pytest.mark.parametrize(
    ("names", "nodes"), [("b", ["Cast", "Concat", "Cast"]), ("a b", ["Concat", "Cast"])]
)
def test_one_or_both_of_two_inputs(names, nodes):
    model = build("""g (uint8[2,3] a, uint8[2,3] b) => (float[4,3] y) {
        j = Concat<axis=0>(a, b)  y = Cast<to=1>(j)
    }""")
    result = retyped(model, names, "INT32", a=BYTES, b=BYTES + 1)
    assert operators(result) == nodes
    assert [entry.name for entry in result.graph.input] == ["a", "b"]


def test_a_bit_cast_sees_the_old_type():
    model = build("g (float[2] x) => (int32[2] y) { y = BitCast<to=6>(x) }", 26, 13)
    result = patched(model, 'set_type { name: ["x", "y"] to: DOUBLE }')
    x = np.float32([1.5, -3])
    assert run(result, x=x.astype(np.float64))[0].tolist() == x.view(np.int32).tolist()


def test_token_ids_need_no_cast():
    model = build("""g (int64[2] ids) => (float[1,2] y, int64[1] n)
        <float[3] table = {4,5,6}, int64[1] axes = {0}> {
        n = Shape(ids)  u = Unsqueeze(ids, axes)  y = Gather(table, u)
    }""")
    assert retyped(model, "ids", "INT32", ids=np.array([2, 0])).graph.node == model.graph.node


def test_shape_input_of_a_mover_keeps_its_type():
    model = build("""g (int64[2] s) => (float[?,?] y) {
        e = Expand(s, s)  y = Cast<to=1>(e)
    }""")
    assert operators(retyped(model, "s", "INT32", s=np.array([3, 2]))) == ["Cast", "Expand", "Cast"]


def test_shared_constant_is_copied():
    model = build("""g (uint8[2,3] x) => (float[4,3] y, uint8 z)
        <int64[4] pads = {1,0,1,0}, uint8 fill = {114}> {
        p = Pad(x, pads, fill)  y = Cast<to=1>(p)  z = Identity(fill)
    }""")
    assert operators(retyped(model, "x", "FLOAT", x=BYTES)) == ["Pad", "Identity"]


@pytest.mark.parametrize(
    ("fill", "nodes"), [(7, ["Pad", "Cast", "Neg"]), (0.5, ["Cast", "Pad", "Neg"])]
)
def test_constant_is_converted_only_if_it_fits(fill, nodes):
    model = build(f"""g (float[2,3] x) => (float[4,3] y)
        <int64[4] pads = {{1,0,1,0}}, float fill = {{{fill}}}> {{
        p = Pad(x, pads, fill)  y = Neg(p)
    }}""")
    assert operators(retyped(model, "x", "UINT8", x=BYTES.astype(np.float32))) == nodes


def test_other_outputs_keep_their_type():
    model = build("g (uint8[2,3] x) => (uint8[3,2] y) { y = Transpose(x) }")
    assert operators(retyped(model, "x", "FLOAT", x=BYTES)) == ["Cast", "Transpose"]
    assert operators(retyped(model, "x y", "FLOAT", x=BYTES)) == ["Transpose"]


@pytest.mark.parametrize("condition", [True, False])
def test_readers_in_branches_and_functions(condition):
    model = build(
        """g (uint8[2,3] x, bool c) => (float[3,2] y) {
        y = If(c) <
            then_branch = a () => (float[3,2] p) { t = Transpose(x)  p = Cast<to=1>(t) },
            else_branch = b () => (float[3,2] q) { u = local.F(x)  q = Cast<to=1>(u) }>
        }
        <domain: "local", opset_import: ["" : 17]>
        F (i) => (o) { s = Add(i, i) o = Transpose(s) }""",
        imports=', "local" : 1',
    )
    retyped(model, "x", "FLOAT", x=BYTES, c=np.array(condition))


def test_output_gets_a_cast_and_its_readers_do_not():
    model = build("g (float[2,3] x) => (float[2,3] y, float[2,3] z) { y = Exp(x)  z = Sin(y) }")
    assert operators(retyped(model, "y", "FLOAT16", x=noise(2, 3))) == ["Exp", "Cast", "Sin"]


def test_output_takes_over_a_cast_that_loses_nothing():
    model = build("""g (float[2,3] x) => (uint8[3,2] y) <float zero = {0}> {
        b = Greater(x, zero)  m = Cast<to=2>(b)  y = Transpose(m)
    }""")
    result = retyped(model, "y", "FLOAT", "expect { no_type: UINT8 }", x=noise(2, 3))
    assert operators(result) == operators(model)


def test_output_keeps_a_cast_that_rounds():
    model = build("g (float[2,3] x) => (uint8[2,3] y) { e = Exp(x)  y = Cast<to=2>(e) }")
    assert operators(retyped(model, "y", "FLOAT", x=noise(2, 3))) == ["Exp", "Cast", "Cast"]


def test_there_and_back_restores_the_model():
    model = build("g (int32[3] x) => (int32[3] y) { y = Neg(x) }")
    steps = 'set_type { name: ["x", "y"] to: INT64 } set_type { name: ["x", "y"] to: INT32 }'
    assert patched(model, steps) == model


def test_opset_before_a_working_cast_is_refused():
    model = build("g (bool[3] x) => (bool[3] y) { y = Not(x) }", 1, 3)
    assert "set_opset" in refusal(model, 'set_type { name: "x" to: UINT8 }')


def test_default_is_converted():
    model = build("g (int64 k) => (int64 y) <int64 k = {5}> { y = Neg(k) }")
    assert run(retyped(model, "k", "INT32", k=np.array(3))) == [-5]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ('name: "t" to: FLOAT', 'the model has no input or output "t"'),
        ('name: "x" to: STRING', "outside the model"),
        ('name: "x" to: BFLOAT16', "set_opset"),
        ('name: "k" to: DOUBLE', "is a constant"),
    ],
)
def test_refusals(fields, message):
    graph = "g (float x, float k) => (float y) <float k = {1}> { t = Neg(x) y = Add(t, k) }"
    assert message in refusal(build(graph, 8, 3), f"set_type {{ {fields} }}")
