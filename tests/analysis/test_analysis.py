"""Inferred types, and how they and the declarations follow an edit."""

import onnx.parser
import pytest
from onnx import helper

from onnxtext.analysis.claims import Claims
from onnxtext.analysis.walk import Analysis
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.graph.constants import constant_of, numbers_of
from onnxtext.graph.model import Model, Value
from onnxtext.ops.schemas import attribute_value
from onnxtext.ops.types import ValueType, read_type, write_type
from onnxtext.transforms.declarations import declare, update_declarations
from onnxtext.transforms.tidying import tidy

HEADER = '<ir_version: 9, opset_import: ["": 18, "vendor": 1, "local": 1]>\n'
FLOAT = onnx.TensorProto.FLOAT


def build(text):
    model = Model(Skeleton(onnx.parser.parse_model(HEADER + text)))
    before = model.proto.SerializeToString()
    Claims.of(model)
    assert model.proto.SerializeToString() == before
    return model


def inferred(model, name):
    return str(Analysis.of(model).type_of(Value(model.main, name)))


def declared(model, name, scope=None):
    update_declarations(model)
    return str(read_type(Value(scope or model.main, name).declarations[0].type))


def failures(model):
    return [node.subject for node in model.nodes() if Analysis.of(model).failure_of(node)]


def set_shape(model, name, *dims):
    value = Value(model.main, name)
    declare(value, ValueType(FLOAT, dims))
    update_declarations(model)


def test_writing_a_type_keeps_denotations_and_negative_sizes():
    proto = helper.make_tensor_type_proto(FLOAT, [-1, 3], ["DATA_BATCH", "DATA_CHANNEL"])
    assert str(read_type(proto)) == "FLOAT[?, 3]"
    write_type(proto, ValueType(FLOAT, (None, "C")))
    assert proto == helper.make_tensor_type_proto(FLOAT, [-1, "C"], ["DATA_BATCH", "DATA_CHANNEL"])


def test_constants_and_attributes():
    model = build("""g (float[1] x, int64[1] default) => (float[1] y)
        <int64[1] default = {1}, int64[2] fixed = {2, 3}> {
        listed = Constant<value_ints = [4, 5]>()
        y = Softmax(x)
    }""")
    assert constant_of(Value(model.main, "default")) is None
    assert numbers_of(Value(model.main, "fixed")) == [2, 3]
    assert numbers_of(Value(model.main, "listed")) == [4, 5]
    assert attribute_value(model.main.producers["y"], "axis") == -1


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("t = Concat<axis=0>(n, rest, two) y = Reshape(x, t)", "FLOAT[N, 3*S, 2]"),
        ("t = Concat<axis=0>(n, s, rest, two) y = Reshape(x, t)", "FLOAT[N, S, 3, 2]"),
        ("y = ConstantOfShape(shape)", "FLOAT[N, S, 6]"),
        ("t = Concat<axis=0>(two, shape) y = Expand(x, t)", "FLOAT[2, N, S, 6]"),
        ("y = Slice(x, zero, end)", "FLOAT[N, S, 6]"),
        ("y = Slice(x, zero, two)", "FLOAT[min(2, N), S, 6]"),
        ("y = Slice(x, zero, s, two)", "FLOAT[N, S, min(6, S)]"),
        ("t = Concat<axis=0>(one, two, two) y = Tile(x, t)", "FLOAT[N, 2*S, 12]"),
        ("t = Concat<axis=0>(n, s, two) y = Resize(x, , , t)", "FLOAT[N, S, 2]"),
        ("a = Squeeze(zero) b = Squeeze(s) c = Squeeze(one) y = Range(a, b, c)", "INT64[S]"),
    ],
)
def test_symbols_pass_through_computed_shapes(nodes, expected):
    model = build(f"""g (float[N, S, 6] x) => (int64[3] shape)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}},
         int64[1] rest = {{-1}}, int64[1] end = {{9223372036854775807}}> {{
        shape = Shape(x)
        n = Gather(shape, zero)
        s = Slice(shape, one, two)
        {nodes}
    }}""")
    assert not failures(model)
    assert inferred(model, "y") == expected


def test_every_problem_is_found_and_none_cascades():
    model = build("""g (float[2] x, int64[2] i) => (float[2] y, float[3] z) {
        v = vendor.Op(x)
        bad = Add(x, i)
        y = Add(bad, v)
        z = Relu(x)
    }""")
    assert failures(model) == ["bad"]


def test_unsorted_nodes_cycles_and_undefined_names():
    model = build("""g (float[2] x) => (float[2] y) {
        y = Relu(t)
        t = Relu(x)
        a = Add(b, x)
        b = Add(a, nowhere)
    }""")
    set_shape(model, "x", 5)
    assert declared(model, "y") == "FLOAT[5]"


def test_calls_are_inferred_with_their_attributes():
    model = build("""g (float[2, 3] x) => (float[?, ?] y) {
        y = local.Turn<order = [1, 0]>(x)
        z = local.Forever(x)
    }
    <domain: "local", opset_import: ["": 18]>
    Turn <order> (a) => (b) { b = Transpose<perm: ints = @order>(a) }
    <domain: "local", opset_import: ["local": 1]>
    Forever (a) => (b) { b = local.Forever(a) }""")
    assert inferred(model, "y") == "FLOAT[3, 2]"
    assert not failures(model)


def test_only_what_changed_is_rewritten():
    model = build("""g (float[1, C] x, float[4] other) => (float[1, own] y, float[?] z) {
        y = Relu(x)
        z = Relu(other)
    }""")
    set_shape(model, "x", "N", "C")
    assert (declared(model, "y"), declared(model, "z")) == ("FLOAT[N, own]", "FLOAT[?]")
    assert not model.proto.graph.value_info


@pytest.mark.parametrize(("before", "after"), [("1", "FLOAT[K, ?]"), ("N", "FLOAT[K, 7]")])
def test_sizes_behind_a_vendor_operator(before, after):
    model = build(f"g (float[{before}] x) => (float[K, 7] y) {{ t = vendor.Op(x) y = Relu(t) }}")
    set_shape(model, "x", 8)
    assert declared(model, "y") == after


def test_a_declaration_on_purpose_stays_until_it_agrees_and_then_follows():
    model = build("g (float[1] x) => (float[1] y) { y = Relu(x) }")
    set_shape(model, "y", 2)
    assert declared(model, "y") == "FLOAT[2]"
    set_shape(model, "x", 2)
    set_shape(model, "x", 3)
    assert declared(model, "y") == "FLOAT[3]"


def test_a_passing_failure_loses_nothing():
    model = build("g (float[2] a, float[2] b) => (float[2] y) { t = Add(a, b) y = Relu(t) }")
    set_shape(model, "a", 3)
    assert failures(model)
    set_shape(model, "b", 3)
    assert declared(model, "y") == "FLOAT[3]"
    assert not failures(model)


def test_new_constant_data_is_a_change():
    model = build("g (float[6] x) => (float[2, 3] y) <int64[2] t = {2, 3}> { y = Reshape(x, t) }")
    model.main.initializers["t"].int64_data[:] = [3, 2]
    Value(model.main, "t").redefine()
    tidy(model)
    assert declared(model, "y") == "FLOAT[3, 2]"


def test_bodies_follow_their_outer_values():
    model = build("""g (float[1, 3] x, int64 n, bool c) => (float[1, 3] y, float[T, 1, 3] all) {
        y, all = Loop(n, c, x) <body = b (int64 i, bool go, float[1, 3] acc)
                => (bool again, float[1, 3] next, float[1, 3] each) {
            again = Identity(go)
            next = Add(acc, x)
            each = If(go) <then_branch = t () => (float[1, 3] p) { p = Relu(x) },
                           else_branch = e () => (float[1, 3] q) { q = Neg(acc) }>
        }>
    }""")
    set_shape(model, "x", 8, 3)
    body = model.main.producers["y"].subgraphs[0]
    assert declared(model, "acc", body) == declared(model, "y") == "FLOAT[8, 3]"
    assert declared(model, "all") == "FLOAT[T, 8, 3]"


def test_an_inserted_node_takes_over_a_name_behind_a_vendor_operator():
    model = build("g (float[1] x) => (float[1, 7] y) { y = vendor.Op(x) }")
    Claims.of(model).assume(Value(model.main, "inner"), like=Value(model.main, "y"))
    with model.main.producers["y"].editing() as proto:
        proto.output[0] = "inner"
    model.main.add_node(helper.make_node("Transpose", ["inner"], ["y"]))
    tidy(model)
    assert declared(model, "y") == "FLOAT[7, 1]"


def test_a_long_chain_needs_no_recursion():
    nodes = " ".join(f"v{n + 1} = Relu(v{n})" for n in reversed(range(3000)))
    model = build(f"g (float[1] v0) => (float[1] v3000) {{ {nodes} }}")
    set_shape(model, "v0", "N")
    assert declared(model, "v3000") == "FLOAT[N]"
