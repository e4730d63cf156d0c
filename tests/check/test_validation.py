"""Several faults at once, foreign operators, external data, and agreement with onnx.checker."""

import json
import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import pytest
from damaged_models import damaged, samples
from faulty_samples import (
    ERRORS,
    IMPORT,
    OUTPUT_SHAPE,
    RELU,
    VENDOR,
    WITH_BRANCHES,
    added,
    changed,
    codes,
    five_floats,
    problems,
)
from onnx import helper, numpy_helper
from slipped_models import checker_refusal, mutants, runtime_refusal, tally
from support import ONNX_VERSION, build, cli, refusal

import onnxtext
from onnxtext.check.validation import find_problems
from onnxtext.codec.revision import read_file
from onnxtext.graph.model import Model

ONLY_OURS = {
    *("bad-opset", "bad-option", "duplicate-node-name", "empty-graph", "input-count"),
    *("output-count", "reshape-count", "tensor-size", "undefined-value", "unknown-operator"),
    "cannot-run",
}


def errors(model):
    return [item for item in onnxtext.load(model).check() if item.severity == "error"]


def identities(model):
    return sorted((item.code, item.subject) for item in errors(model))


def test_three_faults_are_named_in_one_run():
    text = changed('"Relu"', '"Rectify"', OUTPUT_SHAPE, "", 'name: "fold"', 'name: "add"')
    assert [(item.code, item.subject) for item in problems(text)] == [
        ("missing-shape", "scores"),
        ("unknown-operator", "relu#Rectify"),
        ("duplicate-node-name", "add"),
    ]


def test_faults_of_structure_types_and_shapes_do_not_hide_each_other():
    model = build("""g (float[2] a, float[3] b, int64[2] c)
        => (float[2] w, float[2] x, float[2] y, float[9] z) {
        w = Add(a, c)  x = Add(a, b)  y = Relu(missing)  z = Relu(a)  v = Mul(a, c) }""")
    assert identities(model) == [
        ("inference", "x"),
        ("shape-conflict", "z"),
        ("undefined-value", "missing"),
        ("wrong-type", "v#B=INT64"),
        ("wrong-type", "w#B=INT64"),
    ]


def test_a_wrong_input_type_is_reported_where_it_first_matters():
    chain = " ".join(f"t{n + 1} = Add(t{n}, b)" for n in range(50))
    model = build(f"g (int32[2] t0, float[2] b) => (float[2] t50) {{ {chain} }}")
    assert identities(model) == [("wrong-type", "t1#B=FLOAT")]


def test_many_unrelated_wrong_types_are_all_found():
    chain = " ".join(f"s{n} = Add(t{n}, b) t{n + 1} = Cast<to=6>(s{n})" for n in range(60))
    model = build(f"g (int32[2] t0, float[2] b) => (int32[2] t60) {{ {chain} }}")
    assert [item.code for item in errors(model)] == ["wrong-type"] * 60


def test_two_wrong_declarations_in_one_chain_are_both_found():
    model = build("""g (float[2] x) => (float[7] y) <float[5] a, float[2] b> {
        a = Relu(x)  b = Relu(a)  y = Relu(b) }""")
    assert identities(model) == [("shape-conflict", "a"), ("shape-conflict", "y")]


def test_a_vendor_operator_does_not_switch_off_the_checks_behind_it():
    graph = """g (float[1, 4] x, float[1, 4] y, float[4] b) => (float[1, 4] p, float[?, ?] q) {
        t = acme.Fused(x)  p = Relu(t)  q = Add(y, b) }"""
    model = build(graph, imports=', "acme" : 1')
    assert errors(model) == []
    assert "Add can't broadcast" in refusal(model, 'set_dim { name: "y" axis: 1 to: 5 }')
    broken = build(graph.replace("float[4] b", "float[3] b"), imports=', "acme" : 1')
    assert not checker_refusal(broken)
    assert identities(broken) == [("inference", "q")]


def test_a_declared_type_lets_the_checks_go_on_behind_a_vendor_operator():
    declared = five_floats("value_info", "positive")
    assert codes(added(declared, '"Relu"', '"Fused" domain: "acme"', IMPORT, VENDOR)) == [
        "reshape-count"
    ]


def test_a_fault_in_a_branch_does_not_hide_one_behind_the_if():
    inner = ('"Neg" input: "shifted"', '"MatMul" input: ["shifted", "shifted"]')
    text = changed(*WITH_BRANCHES, *inner, "i: 1", "i: 2")
    assert [item.subject for item in problems(text)] == ["b", "soft"]


def test_a_wrong_reshape_in_a_branch_is_a_warning():
    three = 'initializer { name: "three" dims: 3 data_type: 1 float_data: [1, 2, 3] }'
    reshape = '"Reshape" input: ["three", "target"]'
    text = added(three, *WITH_BRANCHES, '"Neg" input: "shifted"', reshape)
    assert [(item.code, item.severity) for item in problems(text)] == [("reshape-count", "warning")]


def test_constants_that_are_too_new_for_the_opset_hide_nothing():
    constants = " ".join(f"c{n} = Constant<value = int64[3] {{1, 2, 3}}>()" for n in range(40))
    model = build(f"g (int64[2] x) => (int64[2] y) {{ {constants} y = Add(x, c7) }}", opset=8)
    assert [item.code for item in errors(model)].count("wrong-type") == 40
    assert ("inference", "y") in identities(model)


@pytest.mark.parametrize(
    "name",
    [
        "duplicate-node-name",
        "tensor-size: too much",
        "bad-opset",
        "empty-graph",
        "input-count: of a function",
    ],
)
def test_what_only_the_runtime_refuses_is_an_error(name):
    model = onnxtext.loads(ERRORS[name]).to_proto()
    assert not checker_refusal(model)
    assert runtime_refusal(model)
    assert errors(model)


def test_a_reshape_to_another_count_is_an_error_that_the_checker_passes():
    model = build("g (float[4] x) => (float[2,3] y) <int64[2] s = {2,3}> { y = Reshape(x, s) }")
    assert not checker_refusal(model)
    assert identities(model) == [("reshape-count", "y")]


@pytest.mark.parametrize("twins", [(0, 1), (1, 2), (0, 1, 2)])
def test_a_shared_name_is_an_error_just_when_the_runtime_refuses_it(twins):
    model = build("""g (float[2] x) => (float[2] y) {
        c = Constant<value = float[1] {1}>()  t = Add(x, c)  y = Relu(t) }""")
    for index in twins:
        model.graph.node[index].name = "twin"
    assert bool(errors(model)) == bool(runtime_refusal(model)) == (2 in twins)
    assert onnxtext.load(model).check()


def save_externally(model, folder):
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    path = folder / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, size_threshold=0, location="data")
    return path


@pytest.mark.parametrize(
    "target, expected", [("2, 2", []), ("4, 1", ["shape-conflict"]), ("2, 3", ["reshape-count"])]
)
def test_a_reshape_target_is_read_from_the_data_file(tmp_path, target, expected):
    model = build(
        f"g (float[4] x) => (float[2, 2] y) <int64[2] s = {{{target}}}> {{ y = Reshape(x, s) }}"
    )
    assert [item.code for item in errors(save_externally(model, tmp_path))] == expected


def test_a_cut_data_file_is_one_error(tmp_path):
    path = save_externally(onnxtext.loads(changed()).to_proto(), tmp_path)
    (tmp_path / "data").write_bytes(b"1234")
    assert [item.code for item in errors(path)] == ["weights-range"]


def test_a_key_of_external_data_that_the_runtime_refuses(tmp_path):
    path = save_externally(onnxtext.loads(changed()).to_proto(), tmp_path)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data.add(key="lenght", value="16")
    path.write_bytes(model.SerializeToString())
    assert runtime_refusal(str(path))
    assert identities(path) == [("external-key", "bias#lenght")]


@pytest.mark.parametrize("size, expected", [(200, []), (201, [("inference", "y0")])])
def test_a_large_list_of_sizes_is_read_when_inference_needs_it(size, expected):
    outputs = ", ".join(f"y{n}" for n in range(200))
    model = build(f"g (float[{size}] x) => (float[1] y0) {{ {outputs} = Split(x, sizes) }}")
    model.graph.initializer.append(numpy_helper.from_array(np.ones(200, np.int64), "sizes"))
    assert identities(model) == expected


@pytest.mark.parametrize("step, expected", [(1, []), (-1, ["checker"])])
def test_large_sparse_indices_are_checked(step, expected):
    model = build("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    values = numpy_helper.from_array(np.ones(500, np.float32), "few")
    indices = numpy_helper.from_array(np.arange(500)[::step].copy())
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [1000]))
    assert [item.code for item in errors(model)] == expected


def weighty_text(folder):
    model = build("g (float[600] x) => (float[600] y) { t = Add(x, a) y = Add(t, b) }")
    for number, name in enumerate("ab"):
        model.graph.initializer.append(numpy_helper.from_array(np.full(600, number, "f"), name))
    onnxtext.load(model).save(folder / "model.txtpb")
    return folder / "model.txtpb", sorted((folder / "onnx-weights").iterdir())


def test_the_size_of_a_large_tensor_is_checked(tmp_path):
    path, _ = weighty_text(tmp_path)
    path.write_text(path.read_text().replace("dims: 600", "dims: 300", 1))
    assert identities(path) == [("tensor-size", "a")]


@pytest.mark.parametrize("contents", [b"version https://git-lfs.github.com/spec/v1\n", b"x" * 2400])
def test_a_damaged_store_file_is_blamed_and_not_the_dims(tmp_path, contents):
    path, files = weighty_text(tmp_path)
    files[0].write_bytes(contents)
    assert [item.code for item in errors(path)] == ["weights-digest"]


def test_a_store_left_behind_is_one_error(tmp_path):
    path, files = weighty_text(tmp_path)
    for file in files:
        file.unlink()
    (error,) = errors(path)
    assert error.code == "weights-missing"
    assert "1 more tensor" in str(error)


def test_the_checkers_remarks_stay_off_standard_output(tmp_path):
    text = changed('"Relu"', '"Scale"')
    (tmp_path / "old.txtpb").write_text(text)
    result = cli("encode", tmp_path / "old.txtpb")
    assert result.stdout == onnxtext.loads(text).to_bytes()


def test_an_opset_that_is_too_low_is_one_error_for_each_operator():
    model = build("g (float[2] x) => (float[2] y) { a = Gelu(x)  b = Mish(a)  y = Gelu(b) }")
    assert identities(model) == [("operator-too-new", "#Gelu"), ("operator-too-new", "#Mish")]


def test_a_long_unsorted_chain_is_one_error():
    nodes = [helper.make_node("Relu", [f"t{n}"], [f"t{n + 1}"]) for n in range(5000)]
    model = build("g (float[2] t0) => (float[2] t5000) { }")
    model.graph.node.extend(reversed(nodes))
    assert identities(model) == [("unsorted-nodes", "")]


def test_frequent_warnings_are_folded():
    nodes = "".join(
        f'  node {{ op_type: "Flatten" input: "image" output: "f{n}"'
        ' attribute { name: "axis" type: INT } }\n'
        for n in range(30)
    )
    found = problems(changed(RELU, RELU + nodes))
    assert sorted(item.code for item in found) == ["attribute-without-value", "unused-node"]


def assert_agrees_with_the_checker(all_data):
    for data in all_data:
        document = onnxtext.load(data)
        found = document.check()
        assert all(str(item) for item in found)
        assert document.to_bytes(check=False) == data
        ours = {item.code for item in found if item.severity == "error"}
        # An old checker misses some of what a new one refuses.
        assert ours if checker_refusal(data) else ours <= ONLY_OURS or ONNX_VERSION < (1, 22)


def test_damaged_samples_are_refused_whenever_the_checker_refuses():
    assert_agrees_with_the_checker(filter(None, damaged(samples(), 600)))


def small_models(corpus):
    return [onnx.load(path) for path in corpus if path.stat().st_size < 5000]


def test_damaged_corpus_models_are_refused_whenever_the_checker_refuses(corpus):
    assert_agrees_with_the_checker(filter(None, damaged(small_models(corpus), 3000)))


def test_no_false_errors_in_the_corpus(corpus):
    for path in corpus:
        revision = read_file(path)
        found = find_problems(Model(revision.skeleton))
        has_errors = any(item.severity == "error" for item in found)
        assert has_errors == bool(checker_refusal(path.read_bytes())), path


@pytest.mark.parametrize("name", ["minilm", "minilm_quantized", "piper"])
def test_no_problems_in_published_models(real_model, name):
    assert onnxtext.load(real_model(name)).check() == []


def test_slips_are_reported_and_located(corpus):
    rows = tally(mutants(corpus, per_kind=25))
    total = sum(rows.values(), Counter())
    assert total["invalid"] >= 500
    assert total["onnx only"] == 0
    assert total["reported"] >= 0.99 * total["invalid"]
    assert total["located"] >= 0.95 * total["invalid"]
    assert total["one error"] >= 0.95 * total["invalid"]


PRELOADED = """
import json, pickle, sys
from onnxtext import native

def passes(*calls):
    try:
        for call in calls:
            call()
    except native.Refusal:
        return False
    return True

native.preload()
verdicts = [
    passes(lambda: native.check_model(m, noisy=True), lambda: native.infer_shapes(m))
    for m in pickle.load(sys.stdin.buffer)
]
assert "onnx" not in sys.modules and "numpy" not in sys.modules
print(json.dumps(verdicts))
"""


def assert_preloaded_verdicts_are_the_public_ones(all_data):
    command = [sys.executable, "-c", PRELOADED]
    result = subprocess.run(command, input=pickle.dumps(all_data), capture_output=True, check=True)
    verdicts = json.loads(result.stdout)
    assert verdicts == [not checker_refusal(data) for data in all_data]
    assert {*verdicts} == {True, False}


@pytest.mark.skipif(ONNX_VERSION < (1, 22), reason="an old checker crashes on some of these")
def test_the_preloaded_extension_agrees_with_the_public_checker():
    assert_preloaded_verdicts_are_the_public_ones(list(damaged(samples(), 300, seed=1)))


def test_the_preloaded_extension_agrees_on_the_corpus(corpus):
    originals = [path.read_bytes() for path in corpus]
    assert_preloaded_verdicts_are_the_public_ones(
        [*originals, *damaged(small_models(corpus), 1000)]
    )
