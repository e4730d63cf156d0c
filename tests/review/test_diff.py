import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from diff_support import changes, copied, entries, exported_chain, model_of, outline, scrambled
from onnx import helper, numpy_helper
from support import build, cli, noise

import onnxtext

BRANCHING = """g (float[2] x, bool c) => (float[2] y) {
    t = Abs(x)
    u = Neg(x)
    y = If(c) <then_branch = a () => (float[2] p) { p = LeakyRelu<alpha = 0.5>(t) },
               else_branch = b () => (float[2] q) { q = local.F(u) }>
}
<domain: "local", opset_import: ["": 17]> F (i) => (o) { m = Exp(i) o = Sin(m) }"""


def branching(*replacement):
    source = BRANCHING.replace(*replacement) if replacement else BRANCHING
    return build(source, imports=', "local": 1')


def weighted(tensor):
    tensor = numpy_helper.from_array(tensor, "w") if isinstance(tensor, np.ndarray) else tensor
    return model_of([helper.make_node("Add", ["x", "w"], ["y"])], initializers=[tensor])


def difference(old, new):
    (change,) = changes(weighted(old), weighted(new))
    return change["details"][-1]["difference"]


def test_every_form_of_one_model_is_the_same(tmp_path):
    model = weighted(noise(40, 40))
    onnx.save(model, tmp_path / "m.onnx")
    document = onnxtext.load(model)
    document.save(tmp_path / "m.txtpb", check=False)
    forms = [tmp_path / "m.onnx", str(tmp_path / "m.txtpb"), model.SerializeToString(), document]
    for form in [*forms, onnxtext.loads(document.text)]:
        diff = onnxtext.diff(model, form)
        assert not diff
        assert str(diff) == ""


def test_the_report_puts_the_most_important_first():
    old = build("g (float[1,2] x) => (float[1,2] y) <float k = {1}> { t = Add(x, k) y = Abs(t) }")
    new = build(
        "g (float[N,2] x) => (float[1,2] z) <float k = {2}> "
        "{ s = Add(x, k) r = Elu<alpha = 2.0>(s) z = Abs(r) }",
        opset=18,
    )
    new.producer_name = "me"
    assert str(onnxtext.diff(old, new)).splitlines()[2:] == [
        "",
        "Summary",
        "  Interface  changed",
        "  Operators  2 -> 3 nodes",
        "             Elu 0 -> 1",
        "  Weights    none",
        "  Size       4 bytes in tensors",
        "",
        "Interface",
        '~ input "x": type: FLOAT[1, 2] -> FLOAT[N, 2]',
        '~ output "z": name: "y" -> "z"',
        "",
        "Versions",
        '~ opset_import "": 17 -> 18',
        "",
        "Nodes",
        '~ initializer "k" FLOAT[]: values: 1 -> 2',
        '    read by Add "s"',
        '+ Elu before "y"',
        '+     "r" = Elu("t", alpha=2)',
        '      input 0 of Abs "y": "t" -> "r"',
        "",
        "Metadata",
        '+ producer_name: "me"',
        "",
        "Bookkeeping",
        '= renamed: 1 value: "t" -> "s"',
    ]


@pytest.mark.parametrize(
    ("replacement", "scope", "detail"),
    [
        (("0.5", "0.25"), "then_branch", ('attribute "alpha"', "0.5", "0.25")),
        (("(t) }", "(u) }"), "then_branch", ("input 0", '"t" (Abs)', '"u" (Neg)')),
        (("Exp", "Log"), "function F", ("op_type", '"Exp"', '"Log"')),
    ],
)
def test_subgraphs_and_functions_count(replacement, scope, detail):
    (change,) = changes(branching(), branching(*replacement))
    assert change["scope"].endswith(scope)
    assert [tuple(item.values()) for item in change["details"]] == [detail]


def test_the_order_of_inputs_is_interface():
    new = branching("float[2] x, bool c", "bool c, float[2] x")
    assert outline(branching(), new, "interface") == [("changed", "inputs", None)]


def test_renames_and_reordering_take_a_line_each():
    new = scrambled(branching())
    new.graph.node.sort(key=lambda node: node.op_type != "Neg")
    lines = entries(branching(), new)
    assert [line.partition(", such as")[0].partition(": node")[0] for line in lines] == [
        "Bookkeeping",
        "= renamed: 5 nodes, 4 values",
        "= reordered: 1 node",
    ]


def test_a_repeated_change_is_grouped():
    old = exported_chain(["Abs", "Elu"] * 5)
    new = copied(old)
    for node in new.graph.node[1::2]:
        node.attribute.append(helper.make_attribute("alpha", 2.0))
    assert entries(old, new)[1:] == [
        '~ Elu node "Elu_1": attribute "alpha": (none) -> 2',
        '    likewise 4 more: "Elu_{3..9..2}"',
    ]
    assert len(changes(old, new)) == 5


@pytest.mark.parametrize(
    "dtype",
    [
        *(np.float32, np.float64, np.float16, np.int8, np.uint8, np.int64, np.bool_, np.complex64),
        *(ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4, ml_dtypes.float4_e2m1fn),
    ],
)
def test_differences_agree_with_numpy(dtype):
    old, new = (np.abs(noise(150_001, seed=seed)).round().astype(dtype) for seed in (1, 2))
    new[:70_000] = old[:70_000]
    wide = complex if dtype is np.complex64 else float
    gaps = np.abs(old.astype(wide) - new.astype(wide))
    assert difference(old, new) == {
        "elements": gaps.size,
        "different": np.count_nonzero(gaps),
        "largest": gaps.max(),
        "mean": pytest.approx(gaps.mean(), rel=1e-5),
        "not_finite": 0,
        "relative": pytest.approx(np.linalg.norm(gaps) / np.linalg.norm(old.astype(wide)), 1e-4),
    }


def test_a_conversion_is_measured():
    old = noise(100_000)
    new = old.astype(np.float16)
    assert difference(old, new)["largest"] == np.abs(old - new).max()


def test_extreme_values():
    assert difference(np.array([2**62, -(2**63)]), np.array([2**62 + 1, -(2**63)]))["largest"] == 1
    old = np.array([np.nan, np.inf, 1, 3e38, 0], np.float32)
    found = difference(old, np.array([np.nan, np.inf, np.nan, -3e38, -0.0], np.float32))
    assert (found["different"], found["not_finite"]) == (2, 1)
    assert found["largest"] == pytest.approx(6e38)
    json.dumps(found, allow_nan=False)


@pytest.mark.parametrize("size", [3, 2000])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_a_change_of_storage_alone_takes_one_line(tmp_path, size, dtype):
    values = np.arange(size).astype(dtype)
    kind = helper.np_dtype_to_tensor_dtype(values.dtype)
    onnx.save(weighted(values), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    for other in (weighted(helper.make_tensor("w", kind, [size], values)), tmp_path / "m.onnx"):
        assert outline(weighted(values), other) == [("stored", "initializer", "w")]
        assert len(entries(weighted(values), other)) == 2


def test_a_large_constant_is_a_weight():
    old, new = (
        model_of([helper.make_node("Constant", [], ["y"], value=numpy_helper.from_array(values))])
        for values in (noise(500), noise(500) + 1)
    )
    assert outline(old, new, "weights") == [("changed", "node", "y")]


def test_long_values_are_shown_where_they_differ():
    old, new = (
        model_of([helper.make_node("F", ["x"], ["y"], s="a" * 999 + end, n=[0] * 99 + [len(end)])])
        for end in ("b", "cc")
    )
    text = str(onnxtext.diff(old, new))
    assert "from entry 99: [1] -> [2]" in text
    assert 'ab" -> ..."a' in text


def test_exit_status_is_that_of_diff(tmp_path):
    onnx.save(branching(), tmp_path / "a.onnx")
    onnx.save(branching("Exp", "Log"), tmp_path / "b.onnx")
    (tmp_path / "bad.onnx").write_bytes(b"\xff" * 9)
    same = cli("diff", "a.onnx", "a.onnx", cwd=tmp_path)
    assert (same.returncode, same.stdout) == (0, b"")
    different = cli("diff", "a.onnx", "b.onnx", "--format", "json", cwd=tmp_path)
    assert (different.returncode, len(json.loads(different.stdout)["changes"])) == (1, 1)
    assert cli("diff", "a.onnx", "bad.onnx", cwd=tmp_path).returncode == 2
    assert cli("diff", "a.onnx", "b.onnx", "-o", "b.onnx", cwd=tmp_path).returncode == 2
    assert onnx.load(tmp_path / "b.onnx") == branching("Exp", "Log")


def test_missing_data_is_never_taken_for_equal(tmp_path):
    onnx.save(weighted(noise(999)), tmp_path / "a.onnx", save_as_external_data=True, location="d")
    (tmp_path / "d").unlink()
    onnx.save(weighted(noise(999)), tmp_path / "b.onnx")
    result = cli("diff", "a.onnx", "b.onnx", cwd=tmp_path)
    assert result.returncode == 2
    assert b'not compared: the data file "d" is missing' in result.stdout


def test_equal_weights_need_no_numpy(tmp_path):
    model = weighted(noise(999))
    onnx.save(model, tmp_path / "a.onnx")
    onnx.save(scrambled(model), tmp_path / "b.onnx")
    command = [sys.executable, "-X", "importtime", "-m", "onnxtext", "diff", "a.onnx", "b.onnx"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "renamed" in result.stdout
    assert "numpy" not in result.stderr


def test_minilm_renamed_at_random_with_one_changed_operator(real_model):
    path = real_model("minilm")
    new = scrambled(onnx.load(path))
    node = [node for node in new.graph.node if node.op_type == "Erf"][3]
    node.op_type = "Tanh"
    text = "\n".join(entries(path, new))
    assert len(text.splitlines()) < 7
    assert f'~ Erf node "{node.name}": op_type: "Erf" -> "Tanh"' in text
