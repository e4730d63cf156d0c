"""The limits of `expect`, and `check --expect`, which lists all that breaks them."""

import json

import onnx
import pytest
from support import build, cli, patched, refusal

import onnxtext
from onnxtext.patch.language.program import read_patches
from onnxtext.patch.targets import Target

FLATTEN = """g (float[n, 4, 2] x) => (float[n, 8] y) <int64[1] zero = {0}, int64[1] rest = {-1}> {
    s = Shape(x)  b = Gather(s, zero)  t = Concat<axis = 0>(b, rest)
    r = Reshape(x, t)  y = Erf(r) }"""
CALL = """g (float[4] x) => (float y) { y = local.Count(x) }
    <domain: "local", opset_import: ["" : 17]>
    Count (a) => (b) { i = NonZero(a)  f = Cast<to = 1>(i)  b = ReduceSum<keepdims = 0>(f) }"""


def offenders(model, steps):
    """The hints, by subject."""
    survey = Target(read_patches([steps], {})).survey(onnxtext.load(model)._draft)
    return {it.subject: it.hint for group in survey.offenders.values() for it in group}


def test_a_model_within_the_limits_passes():
    model = build("g (float[2] x) => (float[2] y) { y = Relu(x) }", opset=13)
    assert patched(model, 'expect { only_ops: ["Relu"] static: true max_opset: 13 }') == model
    assert patched(build(FLATTEN), "expect { static: false }") == build(FLATTEN)


def test_a_patch_is_refused_with_every_broken_limit_of_its_step():
    message = refusal(build(FLATTEN), "expect { only_ops: [] static: true max_opset: 13 }")
    assert all(part in message for part in ['operator "Erf"', "a free size", "has opset 17"])


def test_an_operator_of_a_vendor_goes_by_its_domain():
    model = build("g (float[2] x) => (float[2] y) { y = v.Relu(x) }", imports=', "v" : 1')
    assert list(offenders(model, 'expect { only_ops: "Relu" }')) == ["y"]
    assert not offenders(model, 'expect { only_ops: "v.Relu" static: true }')


def test_functions_are_looked_into():
    model = build(CALL, imports=', "local" : 1')
    found = offenders(model, 'expect { only_ops: ["Cast", "ReduceSum"] }')
    assert found == {"y": "inline { } mends this", "i": ""}
    assert not offenders(model, 'expect { only_ops: "local.Count" }')
    assert list(offenders(model, "expect { static: true }")) == ["i"]


def test_a_free_size_is_told_where_it_first_appears():
    graph = """g (float[n] x, float[?] z) => (int64[1, ?] y, float[?] e) {
        r = Relu(x)  i = NonZero(r)  y = Neg(i)  u = v.Op(z)  e = Neg(u) }"""
    found = offenders(build(graph, imports=', "v" : 1'), "expect { static: true }")
    assert list(found) == ["x", "z", "i", "u"]
    assert 'set_shape { name: "x" dims: [SIZE] }' in found["x"]


def test_a_size_that_grows_in_a_loop_is_not_static():
    graph = """g (float[1] x, int64 n) => (float y) {
        l = Loop(n, "", x) <body = b (int64 i, bool c, float[?] a) => (bool d, float[?] e) {
            d = Identity(c)  e = Concat<axis = 0>(a, x) }>
        y = ReduceSum<keepdims = 0>(l) }"""
    assert list(offenders(build(graph), "expect { static: true }")) == ["a"]


def test_a_size_that_is_static_only_by_declaration_is_a_warning():
    graph = "g (float[4] x) => (int64[1, 3] y) { y = NonZero(x) }"
    [warning] = onnxtext.load(build(graph)).patch("expect { static: true }").check()
    assert (warning.code, warning.severity) == ("unproven-expectation", "warning")


def test_a_hint_is_given_only_where_its_step_helps():
    found = offenders(build(FLATTEN), 'expect { only_ops: "Reshape" }')
    assert found.pop("y") == ""
    assert set(found.values()) == {"once the inputs have fixed sizes, fold { } mends this"}
    steps = 'set_dim { symbol: "n" to: 3 } fold { } expect { only_ops: ["Reshape", "Erf"] }'
    assert len(patched(build(FLATTEN), steps).graph.node) == 2
    assert "set_opset { to: 13 }" in offenders(build(FLATTEN), "expect { max_opset: 13 }")[""]


def test_the_nodes_that_hold_a_model_at_its_opset_are_named():
    target = Target(read_patches(["expect { max_opset: 8 }"], {}))
    opset, *obstacles = target.survey(onnxtext.load(build(FLATTEN))._draft).by_kind()
    assert not opset.hint and any("Erf" in it.message for it in obstacles)


@pytest.fixture
def check(tmp_path):
    chain = " ".join(f"v{n + 1} = Erf(v{n})" for n in range(12))
    model = build(f"g (float[1] v0) => (float[1] v12) {{ {chain} }}")
    onnx.save(model, tmp_path / "m.onnx")
    onnxtext.load(model).save(tmp_path / "m.txtpb")

    def check(steps, *arguments):
        (tmp_path / "t.onnxpatch").write_text(steps)
        return cli("check", "--expect", "t.onnxpatch", *arguments, cwd=tmp_path)

    return check


def test_every_failure_is_listed(check):
    steps = """expect { name: "absent" } expect { name { regex: "^v1." } type: INT8 }
        expect { match { op_type: "Erf" } count: 0 } expect { max_opset: $most }"""
    result = check(steps, "m.onnx", "--set", "most=13")
    assert result.returncode == 1 and result.stderr.count("not INT8") == 3
    assert all(f'Erf node that writes "v{n + 1}"' in result.stderr for n in range(12))
    assert '"absent"' in result.stderr and "has opset 17" in result.stderr


def test_tools_get_each_offender_at_its_line(check, tmp_path):
    result = check('expect { only_ops: "Relu" name: "absent" }', "m.txtpb", "--format", "json")
    missing, *nodes = json.loads(result.stdout)
    lines = (tmp_path / "m.txtpb").read_text().splitlines()
    assert missing["line"] is None and "t.onnxpatch:1" in missing["message"]
    assert len(nodes) == 12
    blocks = ["".join(lines[it["line"] - 1 :]).partition("}")[0] for it in nodes]
    assert all(f'output: "v{n + 1}"' in block for n, block in enumerate(blocks))


@pytest.mark.parametrize(
    ("steps", "status"), [("expect { static: true }", 0), ("prune { }", 2), ("", 2)]
)
def test_a_target_holds_expect_steps_only(steps, status, check):
    assert check(steps, "m.onnx").returncode == status


def with_function(graph, function):
    header = '<domain: "local", opset_import: ["" : 17, "local" : 1, "v" : 1]>'
    functions = "".join(f"\n{header} {it}" for it in function.split(";"))
    return build(graph + functions, imports=', "local" : 1, "v" : 1')


def doubts(model, steps):
    found = onnxtext.load(model).patch(steps).check()
    return [it.message for it in found if it.code == "unproven-expectation"]


def test_each_call_has_its_own_ranks():
    model = with_function(
        """g (float[2] x, float[2, 3] p) => (float[2] y, float[2, 3] q) {
            y = local.F(x)  q = local.F(p) }""",
        "F (a) => (b) { k = Constant<value_ints = [0]>()  u = Unsqueeze(a, k)  b = Squeeze(u, k) }",
    )
    assert list(offenders(model, "expect { max_rank: 2 }")) == ["u"]
    assert not doubts(model, "expect { max_rank: 3 static: true }")


def test_each_call_has_its_own_types():
    model = with_function(
        """g (float[2] x) => (float[2] y, float[2] q) {
            y = local.F<T = 11>(x)  q = local.F<T = 10>(x) }""",
        "F <T> (a) => (b) { u = Cast<to: int = @T>(a)  b = Cast<to = 1>(u) }",
    )
    assert list(offenders(model, "expect { no_type: DOUBLE }")) == ["u"]
    assert not doubts(model, "expect { no_type: INT8 }")
    assert "is FLOAT16[2], not DOUBLE" in refusal(model, 'expect { name: "u" type: DOUBLE }')


def test_a_size_that_is_free_in_one_call_is_not_static():
    model = with_function(
        """g (float[4] x, int64[1] n) => (float y, float q) <int64[1] k = {4}> {
            y = local.F(x, k)  q = local.F(x, n) }""",
        "F (a, s) => (b) { u = Tile(a, s)  b = ReduceSum<keepdims = 0>(u) }",
    )
    assert list(offenders(model, "expect { static: true }")) == ["u"]


@pytest.mark.parametrize("limit", ["max_rank: 4", "no_type: DOUBLE"])
@pytest.mark.parametrize(("node", "count"), [("local.F", 1), ("Relu", 0)])
def test_what_is_unknown_in_a_function_that_runs_is_a_warning(limit, node, count):
    graph = f"g (float[2] x) => (float[2] y) {{ y = {node}(x) }}"
    model = with_function(graph, "F (a) => (b) { u = v.Op(a)  b = CastLike(a, u) }")
    assert len(doubts(model, f"expect {{ {limit} }}")) == count


def test_a_rank_that_is_only_declared_is_a_warning():
    graph = """g (float[4] x, int64[n] s) => (float y) <float[2, 2] z> {
        z = Reshape(x, s)  y = ReduceSum<keepdims = 0>(z) }"""
    [message] = doubts(build(graph), "expect { max_rank: 4 }")
    assert "may be stale" in message and '"z"' in message


def test_expect_sees_the_attributes_that_calls_pass_and_edits_do_not():
    model = with_function(
        """g (float[2, 2] x) => (float[2, 2] y, float[2, 2] q) {
            y = local.G<n = 0>(x)  q = local.F(x) }""",
        "F <m> (a) => (b) { b = Softmax<axis: int = @m>(a) };"
        "G <n> (c) => (d) { d = local.F<m: int = @n>(c) }",
    )
    match = 'match {{ op_type: "Softmax" attrs {{ axis: {} }} }}'.format
    for axis, names in ((0, ["b"]), (-1, ["b"]), (1, [])):
        assert list(offenders(model, f"expect {{ {match(axis)} count: 0 }}")) == names
    assert "matches 1 node" in refusal(model, f"expect {{ {match(0)} count: 0 }}")
    assert "comes from the function's caller" in refusal(model, f"remove {{ {match(0)} }}")


def test_a_selector_takes_an_operator_as_only_ops_does():
    model = build("g (float[2] x) => (float[2] y) { y = v.Foo(x) }", imports=', "v" : 1')
    for name, names in (("v.Foo", ["y"]), ("Foo", ["y"]), ("w.Foo", [])):
        assert (
            list(offenders(model, f'expect {{ match {{ op_type: "{name}" }} count: 0 }}')) == names
        )


def test_type_and_dims_are_both_told():
    message = refusal(build(FLATTEN), 'expect { name: "x" type: DOUBLE dims: [3] }')
    assert "not DOUBLE" in message and "not [3]" in message


def test_a_selector_that_does_not_suit_hides_no_offenders(check):
    steps = 'expect { match { op_type: "Erf" attrs { later: 1 } } count: 0 only_ops: "Relu" }'
    fault, *nodes = json.loads(check(steps, "m.txtpb", "--format", "json").stdout)
    assert (fault["code"], fault["line"], len(nodes)) == ("bad-step", None, 12)
    assert "t.onnxpatch:1" in fault["message"]
