"""Inherited problems are warnings, and new ones are errors, even beside an inherited one."""

import pytest
from faulty_samples import ERRORS, changed, problems
from support import build, cli, refusal

import onnxtext
from onnxtext.check.baseline import excuse, known_problems

LOOP = """g (bool go, bool[2] flags, float[4] x, float[4] b) => (bool[2] all, float[?] y) {
    all = Loop<body = body (int64 i, bool c, bool[2] seen) => (bool again, bool[2] next) {
        again = Identity(c)  next = LogicalAnd(seen, seen) }>("", go, flags)
    y = Add(x, b) }"""
UNRENAMEABLE = ("weights-missing", "empty-graph")


def as_binary(text):
    return onnxtext.load(onnxtext.loads(text).to_proto())


def blocking(old, new, former_names=None):
    found = excuse(problems(new), known_problems(problems(old)), former_names or {})
    return [item.code for item in found if item.severity == "error"]


@pytest.mark.parametrize("name", [name for name in ERRORS if name != "weights-missing"])
def test_an_inherited_fault_survives_decoding_and_encoding(name):
    binary = as_binary(ERRORS[name])
    assert f"#@ known {name.partition(':')[0]} " in binary.text
    assert onnxtext.loads(binary.text).to_bytes() == binary.to_bytes()


@pytest.mark.parametrize("name", [name for name in ERRORS if name not in UNRENAMEABLE])
def test_an_inherited_fault_survives_renaming(name):
    steps = r"""rename { regex: "^([a-z]+)$" to: "\\1_2" }
                rename { kind: NODE regex: "^" to: "n_" }"""
    document = as_binary(ERRORS[name].replace('name: "soft"', ""))
    assert document.patch(steps).to_bytes() != document.to_bytes()


@pytest.mark.parametrize("name", ERRORS)
def test_an_inherited_fault_does_not_hide_an_unrelated_one(name):
    extra = """
      input { name: "p" type { tensor_type { elem_type: 1 shape { dim { dim_value: 2 } } } } }
      node { op_type: "Flatten" input: "p" output: "q"
        attribute { name: "axis" i: 9 type: INT } }"""
    old = ERRORS[name]
    new = old.replace("graph {", "graph {" + extra, 1)
    # Without a usable import no node can be judged, and such a model runs nowhere.
    is_judged = name not in ("missing-opset: of the default domain", "bad-opset: no version")
    assert ("inference" in blocking(old, new)) == is_judged


def test_a_second_fault_of_one_kind_is_new():
    old = changed('name: "relu"', 'name: "add"')
    assert blocking(old, old) == []
    assert blocking(old, old.replace('name: "fold"', 'name: "add"')) == ["duplicate-node-name"]


def test_another_fault_on_the_same_node_is_new():
    assert blocking(changed('"axis"', '"axes"'), changed('"axis"', '"dim"')) == [
        "unknown-attribute"
    ]
    assert blocking(changed('"Relu"', '"Foo"'), changed('"Relu"', '"Bar"')) == ["unknown-operator"]


def test_a_rename_is_followed_into_a_subject_with_a_detail():
    old = changed('"Relu" name: "relu"', '"Foo" name: "a#b"')
    new = old.replace("a#b", "c")
    assert blocking(old, new) == ["unknown-operator"]
    assert blocking(old, new, {"c": "a#b"}) == []


def test_faults_of_weights_are_never_excused():
    found = problems(ERRORS["weights-missing"])
    assert known_problems(found) == []
    assert excuse(found, [(found[0].code, found[0].subject)], {}) == found


def test_many_inherited_faults_make_one_warning():
    nodes = " ".join(f"t{n + 1} = BatchedNMS_TRT(t{n})" for n in range(30))
    found = onnxtext.load(build(f"g (float[2] t0) => (float[2] t30) {{ {nodes} }}")).check()
    (warning,) = excuse(found, known_problems(found), {})
    assert len(found) == 30
    assert "29 more problems" in str(warning)


def test_an_unknown_operator_in_a_loop_lets_other_edits_be_checked():
    model = build(LOOP)
    (error,) = onnxtext.load(model).check()
    assert error.where == 'Loop node that writes "all" > body > LogicalAnd node that writes "next"'
    assert error.hint.startswith("did you mean And")
    assert onnxtext.load(model).patch('rename { from: "x" to: "z" }').to_bytes()
    assert "Add can't broadcast" in refusal(model, 'set_dim { name: "x" axis: 0 to: 5 }')


def test_a_published_model_with_nodes_out_of_order_opens(tmp_path):
    (tmp_path / "in.onnx").write_bytes(
        onnxtext.loads(ERRORS["unsorted-nodes"]).to_bytes(check=False)
    )
    result = cli("decode", tmp_path / "in.onnx")
    assert result.returncode == 0
    assert "warning[unsorted-nodes]" in result.stderr
    assert "sort { }" in result.stderr


def test_kokoro_stays_editable_and_new_faults_in_it_are_refused(real_model):
    kokoro = onnxtext.load(real_model("kokoro"))
    stft = "/decoder/decoder/generator/STFT"
    known = known_problems(kokoro.check())
    assert known == [("inference", stft)]

    def after(steps):
        return known_problems(excuse(kokoro.patch(steps).check(), known, {}))

    assert after('rename { from: "speed" to: "pace" }') == []
    flatten = 'node { op_type: "Flatten" input: "@in" output: "@out" attrs { axis: 9 } }'
    negation = 'node { op_type: "Not" input: "@in" output: "@out" }'
    cast = 'node { op_type: "Cast" input: "@in" output: "@out" attrs { to: FLOAT } }'
    for steps, code in [
        (f'insert {{ after: "style" {flatten} }}', "inference"),
        (f'insert {{ after: "{stft}_output_0" {negation} }}', "wrong-type"),
        (f'insert {{ before {{ name: "{stft}" }} input: 1 {cast} }}', "wrong-type"),
    ]:
        assert [found for found, _ in after(steps)] == [code]


@pytest.mark.parametrize(
    "steps",
    [
        'rename { from: ["a", "b", "y"] to: ["b", "y", "a"] }',
        'rename { from: ["a", "b", "y"] to: ["b", "y", "a"] } '
        'rename { kind: NODE regex: "$" to: "_" }',
        'rename { kind: NODE from: ["a", "b", "y"] to: ["b", "y", "a"] }',
        'set_node { match { name: "a" } name: "" } set_node { match { name: "b" } name: "a2" }',
    ],
)
def test_inherited_faults_are_followed_where_nodes_and_values_share_names(steps):
    model = build("g (float[2] x) => (float[] y) { a = Foo(x)  b = Bar(a)  y = Neg(b) }")
    for node in model.graph.node:
        node.name = node.output[0]
    document = onnxtext.load(model)
    assert len(known_problems(document.check())) == 3
    assert onnxtext.loads(document.patch(steps).text).to_bytes() == document.patch(steps).to_bytes()


def test_an_inherited_cycle_stays_known_when_nodes_move():
    steps = 'insert { after: "bias" node { op_type: "Identity" input: "@in" output: "@out" } }'
    assert as_binary(ERRORS["cycle"]).patch(steps).to_bytes()


@pytest.mark.parametrize("name", ["in.onnx", "in.txtpb"])
def test_a_dry_run_shows_how_the_known_problems_change(tmp_path, name):
    as_binary(changed('"Relu"', '"Foo"')).save(tmp_path / name)
    steps = 'rename { kind: NODE from: "relu" to: "foo" }'
    lines = cli("patch", tmp_path / name, "-e", steps, "--dry-run").stdout.decode().splitlines()
    assert '-#@ known unknown-operator "relu#Foo"' in lines
    assert '+#@ known unknown-operator "foo#Foo"' in lines


def test_the_step_in_the_hint_mends_a_domain_spelt_out():
    document = as_binary(ERRORS["domain-spelling"])
    (error,) = document.check()
    assert document.patch(error.hint.partition(": ")[2]).check() == []
