"""A merge guards what an edit relied on. ONNXTEXT_SEQUENCES sets how many seeds are tried."""

import os
import random
from pathlib import Path

import onnx
import pytest
from merge_judge import agree, applied, judge, numbers, steps_for
from nested_graphs import Generator
from support import build

from onnxtext.cli import run
from onnxtext.patch.language.program import read_patches
from onnxtext.patch.language.reference import all_steps

SEEDS = range(int(os.environ.get("ONNXTEXT_SEQUENCES", "120")))
CALLS = """g (float[2] x) => (float[2] y) { a = local.F(x)  y = local.F(a) }
    <domain: "local", opset_import: ["": 17]> F (i) => (o) { o = LeakyRelu<alpha = 0.5>(i) }"""
TWINS = """g (float[2] x) => (float[2] y) <float a = {2}, float b = {2}, float c = {3}> {
    p = Mul(x, a)  q = Mul(x, b)  r = Add(p, c)  y = Sub(r, q) }"""
PARTLY_FOLDED = """g (float[2] x) => (float[2] y) <float k = {-2}> {
    t = LeakyRelu<alpha = 0.5>(k)  u = Neg(t)  a = Add(x, u)  y = Mul(a, t) }"""
FOLD_ONE = """replace { find { node { op_type: "Neg" input: "@in" output: "@out" } }
    with { node { op_type: "Constant" output: "@out" attrs { value_float: 1.0 } } } }"""
FUSIBLE = """g (float[2] x) => (float[2] y) <float w = {2}, float g = {3}> {
    c = Mul(x, w)  d = Mul(c, g)  y = Relu(d) }"""
FUSE = 'remove { match { output: "d" } } set_tensor { name: "w" values: 6 }'
ROW_SOFTMAX = """insert { after: "x"
    initializer { name: "flat" values: [1, -1] }  initializer { name: "back" values: [-1, 1, 2] }
    node { op_type: "Reshape" input: ["@in", "flat"] output: "a" }
    node { op_type: "Softmax" input: "a" output: "b" }
    node { op_type: "Reshape" input: ["b", "back"] output: "@out" } }"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def merged(base, *steps):
    """The result's bytes, or None for a conflict."""
    base = base.SerializeToString()
    names = ["base.onnx", "ours.onnx", "theirs.onnx"]
    for name, data in zip(names, [base, *(applied(base, step) for step in steps)], strict=True):
        Path(name).write_bytes(data)
    return None if run(["merge", *names, "-o", "out.onnx"]) else Path("out.onnx").read_bytes()


BROKEN = {
    "the last output": (
        build("g (float[2] x) => (float[2] y, float[2] z) { y = Neg(x)  z = Abs(x) }"),
        'remove_output { name: "y" }',
        'remove_output { name: "z" }',
        "the outputs that the other kept",
    ),
    "a constant that became an attribute": (
        build(
            "g (float[2,2] x) => (float[?,?] y, int64[1] k) <int64[1] axes = {0}> "
            "{ y = ReduceMean(x, axes)  k = Neg(axes) }",
            18,
        ),
        "set_opset { to: 17 }",
        'set_tensor { name: "axes" values: [1] }',
        "copied or folded",
    ),
    "a folded constant": (
        build(
            "g (float[2] x) => (float[2] y) <float k = {2}> "
            "{ n = Neg(k)  a = Add(x, n)  y = Mul(a, k) }"
        ),
        "fold { }",
        'set_tensor { name: "k" values: 3 }',
        "copied or folded",
    ),
    "a frozen and folded input": (
        build("g (float[2] x, float c) => (float[2] y) { n = Neg(c)  y = Add(x, n) }"),
        'freeze { name: "c" values: 1 } fold { }',
        'freeze { name: "c" values: 0 }',
        "copied or folded",
    ),
    "a folded result of a node that stays": (
        build(PARTLY_FOLDED),
        FOLD_ONE,
        'set_node { match { output: "t" } attrs { alpha: 0.25 } }',
        "copied or folded",
    ),
    "a folded result of a constant that stays": (
        build(PARTLY_FOLDED),
        FOLD_ONE,
        'set_tensor { name: "k" values: -4 }',
        "copied or folded",
    ),
    "a new reader within a fusion": (
        build(FUSIBLE),
        FUSE,
        'add_output { name: "c" }',
        "reads the result of that one",
    ),
    "another operator within a fusion": (
        build(FUSIBLE),
        FUSE,
        'set_node { match { output: "c" } op_type: "Add" }',
        "as a fusion does",
    ),
    "a shared constant": (
        build(TWINS),
        "prune { duplicates: true }",
        'set_tensor { name: "a" values: 5 }',
        "shared it",
    ),
    "a shared node": (
        build(TWINS),
        'set_node { match { output: "y" } input: ["r", "p"] }',
        'set_node { match { output: "p" } op_type: "Div" }',
        "shared it",
    ),
    "an inlined function": (
        build(CALLS, imports=', "local": 1'),
        'inline { match { output: "a" } }',
        'set_node { match { op_type: "LeakyRelu" } attrs { alpha: 0.25 } }',
        "inlined or copied",
    ),
    "a folded shape": (
        build("g (float[1,2] x, float[1] z) => (float[?,?] y) { s = Shape(x)  y = Expand(z, s) }"),
        "fold { }",
        'set_dim { name: "x" axis: 1 to: 4 }',
        "changed what goes into it",
    ),
    "a conversion for a size of 1": (
        build("g (float[1,2,1] x) => (float[1,2,?] y) { y = Softmax<axis = 1>(x) }", 11),
        "set_opset { to: 13 }",
        'set_dim { name: "x" axis: 2 to: 2 }',
        "another conversion",
    ),
    "nodes for the old batch": (
        build("g (float[1,1,2] x) => (float[1,1,2] y) { y = Relu(x) }"),
        'set_batch { to: "N" }',
        ROW_SOFTMAX,
        "one side changed sizes",
    ),
}


@pytest.mark.parametrize(("base", "first", "second", "reason"), BROKEN.values(), ids=BROKEN)
def test_a_broken_premise_is_a_conflict(base, first, second, reason, capsys):
    for steps in ((first, second), (second, first)):
        assert merged(base, *steps) is None
        assert reason in capsys.readouterr().err


@pytest.mark.parametrize(
    "first",
    [
        "prune { duplicates: true }",
        "set_opset { to: 11 }",
        'set_batch { to: "N" }',
        'set_size { name: "x" dims: [4] }',
        'set_node { match { output: "y" } op_type: "Add" }',
    ],
)
@pytest.mark.parametrize(
    "second",
    [
        'set_tensor { name: "c" values: 5 }',
        'insert { after: "r" node { op_type: "Sin" input: "@in" output: "@out" } }',
    ],
)
def test_independent_edits_merge(first, second):
    base = build(TWINS)
    expected = numbers(applied(applied(base, first), second))
    assert agree(numbers(merged(base, first, second)), expected, 1e-6)


def test_a_new_batch_merges_with_a_renamed_input():
    base = build("""g (float[1,2] x) => (float[1,4] y)
        <int64[2] size = {1, 2}, float k = {2}>
        { e = Expand(k, size)  y = Concat<axis = 1>(x, e) }""")
    steps = 'set_batch { to: "N" }', 'rename { from: "x" to: "image" }'
    assert agree(numbers(merged(base, *steps)), numbers(applied(base, "".join(steps))), 0)


def test_the_random_steps_span_the_language():
    rng = random.Random(0)
    drawn = read_patches(steps_for(rng, Generator(rng).model(), "ours"), {})
    assert {step.block.name for step in drawn} >= set(all_steps()) - {"include"}


def test_two_random_steps_conflict_or_give_their_numbers_in_sequence():
    outcomes = {seed: judge(seed) for seed in SEEDS}
    assert {seed: it.steps for seed, it in outcomes.items() if it.kind == "wrong"} == {}
    commuting = [it.kind for it in outcomes.values() if it.commute]
    assert commuting.count("merged") > 0.7 * len(commuting)


def merged_models(*models):
    names = ["base.onnx", "ours.onnx", "theirs.onnx"]
    for name, model in zip(names, models, strict=True):
        Path(name).write_bytes(model.SerializeToString())
    return None if run(["merge", *names, "-o", "out.onnx"]) else Path("out.onnx").read_bytes()


def branching(name, read, operator="Neg"):
    return f"""{name} = If(c) <
        then_branch = t () => (float[2] {name}1) {{ {name}1 = {operator}({read}) }},
        else_branch = e () => (float[2] {name}2) {{ {name}2 = Abs({read}) }}>"""


def test_a_shared_node_whose_body_changed_is_a_conflict(capsys):
    def side(operator, second, read):
        nodes = f"{branching('p', 'x', operator)} {second} y = Sin(p)  z = Cos({read})"
        return build(f"g (float[2] x, bool c) => (float[2] y, float[2] z) {{ {nodes} }}")

    twin = branching("q", "x")
    base, sharing = side("Neg", twin, "q"), side("Neg", "", "p")
    assert merged_models(base, sharing, side("Exp", twin, "q")) is None
    assert "shared it" in capsys.readouterr().err


def test_a_folded_node_whose_body_changed_is_a_conflict(capsys):
    def side(operator, u):
        return build(f"""g (float[2] x) => (float[2] y) <bool c = {{1}}, float[2] k = {{1, 2}}>
            {{ {branching("t", "k", operator)}  u = {u}  a = Add(x, u)  y = Mul(a, t) }}""")

    folded = side("Neg", "Constant<value = float[2] {1, 2}>()")
    assert merged_models(side("Neg", "Neg(t)"), folded, side("Exp", "Neg(t)")) is None
    assert "copied or folded" in capsys.readouterr().err


def test_the_order_of_attributes_is_no_premise():
    def side(attributes, u):
        return build(f"""g (float[2] x) => (float[2] y) <float k = {{2}}>
            {{ t = Selu<{attributes}>(k)  u = {u}  a = Add(x, u)  y = Mul(a, t) }}""")

    first, second = "alpha = 1.0, gamma = 3.0", "gamma = 3.0, alpha = 1.0"
    base, folded = side(first, "Neg(t)"), side(first, "Constant<value_float = -6.0>()")
    result = merged_models(base, folded, side(second, "Neg(t)"))
    assert result and agree(numbers(result), numbers(base.SerializeToString()), 0)


def test_the_field_that_holds_a_constant_is_no_premise():
    base, resaved = build(TWINS), build(TWINS)
    tensor = resaved.graph.initializer[0]
    tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), "a"))
    sharing = onnx.load_from_string(applied(base, "prune { duplicates: true }"))
    result = merged_models(base, sharing, resaved)
    assert result and agree(numbers(result), numbers(base.SerializeToString()), 0)


@pytest.mark.parametrize("is_training", [0, 1])
def test_only_a_dropout_that_drops_can_have_been_fused(is_training):
    base = build(f"""g (float[2] x) => (float[2] y)
        <float w = {{2}}, float r = {{0.5}}, bool t = {{{is_training}}}>
        {{ c = Mul(x, w)  d = Dropout(c, r, t)  y = Relu(d) }}""")
    assert (merged(base, FUSE, 'add_output { name: "c" }') is None) == is_training


def test_a_new_reader_within_a_fusion_into_a_body_is_a_conflict(capsys):
    def side(number, rest):
        return build(f"""g (float[2] x, bool b) => (float[2] y) <float g = {{3}}> {{
            c = If(b) <
              then_branch = t () => (float[2] p) <float v = {{{number}}}> {{ p = Mul(x, v) }},
              else_branch = e () => (float[2] q) <float w = {{{number}}}> {{ q = Mul(x, w) }}>
            {rest} }}""")

    base = side(2, "d = Mul(c, g)  y = Relu(d)")
    tapping = onnx.load_from_string(applied(base, 'add_output { name: "c" }'))
    assert merged_models(base, side(6, "y = Relu(c)"), tapping) is None
    assert "reads the result of that one" in capsys.readouterr().err
