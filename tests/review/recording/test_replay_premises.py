"""A recording guards what its edit relied on, and can leave storage out."""

import numpy as np
import onnx
import pytest
from diff_support import copied
from onnx import numpy_helper
from recordings import assert_law
from support import build, noise, patched, refusal, run

import onnxtext
from onnxtext.cli import run as run_command


def ending_in(operator):
    graph = f"g (float[1,2,2] x) => (float[1,2,2] y) {{ a = Relu(x)  y = {operator}(a) }}"
    return build(graph, opset=11)


def test_a_recorded_opset_change_converts_the_nodes_that_came_later(tmp_path):
    old, later = ending_in("Neg"), ending_in("Softmax")
    text = assert_law(old, patched(old, "set_opset { to: 13 }"), tmp_path)
    x = noise(1, 2, 2)
    np.testing.assert_allclose(run(patched(later, text), x=x)[0], run(later, x=x)[0], 1e-6)


def test_a_version_that_was_changed_by_hand_is_replayed_exactly(tmp_path):
    new = ending_in("Softmax")
    new.opset_import[0].version = 13
    assert "set_opset" in assert_law(ending_in("Softmax"), new, tmp_path)


def test_a_folded_constant_must_still_be_the_same(tmp_path):
    def model(k):
        nodes = "n = Neg(k)  a = Add(x, n)  y = Mul(a, k)"
        return build(f"g (float[2] x) => (float[2] y) <float k = {{{k}}}> {{ {nodes} }}")

    text = assert_law(model(2), patched(model(2), "fold { }"), tmp_path)
    assert '"k"' in refusal(model(3), text)


@pytest.mark.parametrize("size", [2, 40])
@pytest.mark.parametrize("source", ["w", "n"])
def test_a_folded_weight_that_stays_must_still_be_the_same(tmp_path, size, source):
    def model(seed):
        ends = f"(float[1,{size}] x) => (float[1,{size}] y)"
        nodes = f"n = Neg(w)  t = Transpose({source})  a = MatMul(x, n)  y = MatMul(a, t)"
        result = build(f"g {ends} {{ {nodes} }}")
        result.graph.initializer.append(numpy_helper.from_array(noise(size, size, seed=seed), "w"))
        return result

    new = model(0)
    del new.graph.node[1]
    folded = (noise(size, size) if source == "w" else -noise(size, size)).T
    new.graph.initializer.append(numpy_helper.from_array(folded, "t"))
    assert_law(model(0), new, tmp_path)
    assert "differs in its data" in refusal(model(1), tmp_path / "edit.onnxpatch")


@pytest.mark.parametrize("last", ["x", "w"])
def test_a_weight_that_was_folded_to_one_number_must_still_be_the_same(tmp_path, last):
    def model(seed, operator="ReduceMax"):
        nodes = f"m = {operator}(w)  k = Cast<to = 1>(m)  a = Mul(x, k)  y = Add(a, {last})"
        result = build(f"g (float[40] x) => (float[40] y) {{ {nodes} }}")
        result.graph.initializer.append(numpy_helper.from_array(noise(40, seed=seed), "w"))
        return result

    assert_law(model(0), patched(model(0), "fold { }"), tmp_path)
    assert "differs in its data" in refusal(model(1), tmp_path / "edit.onnxpatch")
    # Its size does not change in training.
    text = assert_law(model(0, "Size"), patched(model(0, "Size"), "fold { }"), tmp_path)
    assert "Size" not in [node.op_type for node in patched(model(1, "Size"), text).graph.node]


def test_a_node_behind_a_folded_result_must_still_be_the_same(tmp_path):
    def model(alpha, negated="u = Neg(t)"):
        nodes = f"t = LeakyRelu<alpha = {alpha}>(k)  {negated}  a = Add(x, u)  y = Mul(a, t)"
        return build(f"g (float[2] x) => (float[2] y) <float k = {{-2}}> {{ {nodes} }}")

    text = assert_law(model(0.5), model(0.5, "u = Constant<value_float = 1.0>()"), tmp_path)
    assert "differs in its attribute" in refusal(model(0.25), text)


@pytest.mark.parametrize("size", [1, 2, 400])
@pytest.mark.parametrize("changed", ["v", "w"])
def test_weights_that_were_shared_must_still_be_equal(tmp_path, size, changed):
    def model(**seeds):
        result = build(
            f"g (float[{size}] x) => (float[{size}] y) {{ a = Add(x, v) y = Mul(a, w) }}"
        )
        for name in "vw":
            data = noise(size, seed=seeds.get(name, 0))
            result.graph.initializer.append(numpy_helper.from_array(data, name))
        return result

    assert_law(model(), patched(model(), "prune { duplicates: true }"), tmp_path)
    assert f'"{changed}"' in refusal(model(**{changed: 1}), tmp_path / "edit.onnxpatch")


def test_nodes_that_were_shared_must_still_be_alike(tmp_path):
    def model(alpha):
        nodes = f"t = Elu<alpha = {alpha}>(x)  u = Elu<alpha = 0.5>(x)  a = Neg(u)  y = Mul(a, t)"
        return build(f"g (float[2] x) => (float[2] y) {{ {nodes} }}")

    new = patched(model(0.5), 'set_node { match { output: "a" } input: "t" }')
    assert "differs in its attribute" in refusal(model(0.25), assert_law(model(0.5), new, tmp_path))


def test_a_fused_result_may_have_no_new_reader(tmp_path):
    old = build("""g (float[2] x) => (float[2] y) <float w = {2}, float g = {3}> {
        c = Mul(x, w)  d = Mul(c, g)  y = Relu(d) }""")
    new = patched(old, 'remove { match { output: "d" } } set_tensor { name: "w" values: 6 }')
    later = copied(old)
    later.graph.node.append(onnx.helper.make_node("Neg", ["c"], ["z"]))
    later.graph.output.append(onnx.helper.make_tensor_value_info("z", 1, [2]))
    assert 'input: "c"' in refusal(later, assert_law(old, new, tmp_path))


def test_a_folded_shape_must_still_be_the_same(tmp_path):
    def model(size):
        nodes = "s = Shape(x)  y = Expand(z, s)"
        return build(f"g (float[{size}] x, float[1] z) => (float[?] y) {{ {nodes} }}")

    text = assert_law(model(2), patched(model(2), "fold { }"), tmp_path)
    assert "not [2]" in refusal(model(3), text)


def test_an_inlined_function_that_stays_must_still_be_the_same(tmp_path):
    def model(operator):
        return build(
            f"""g (float[2] x) => (float[2] y) {{ a = local.F(x)  y = local.F(a) }}
            <domain: "local", opset_import: ["": 17]>
            F (i) => (o) {{ m = Sin(i) o = {operator}(m) }}""",
            imports=', "local": 1',
        )

    new = patched(model("Neg"), 'inline { match { output: "a" } }')
    text = assert_law(model("Neg"), new, tmp_path)
    assert "differs in its node" in refusal(model("Abs"), text)


@pytest.mark.parametrize("is_external", [(True, False), (False, True), (True, True)])
def test_ignore_storage_records_the_edit_alone(tmp_path, is_external):
    def save(folder, alpha, seed, external):
        nodes = f"a = MatMul(x, w)  y = LeakyRelu<alpha = {alpha}>(a)"
        model = build(f"g (float[1,64] x) => (float[1,64] y) {{ {nodes} }}")
        model.graph.initializer.append(numpy_helper.from_array(noise(64, 64, seed=seed), "w"))
        (tmp_path / folder).mkdir()
        path = tmp_path / folder / "m.onnx"
        onnx.save(model, path, save_as_external_data=external, location=f"{folder}.data")
        return str(path)

    old, new = save("old", 0.5, 0, is_external[0]), save("new", 0.25, 0, is_external[1])
    patch = tmp_path / "edit.onnxpatch"
    options = ["--format", "patch", "--ignore-storage", "-o", str(patch)]
    assert run_command(["diff", old, new, *options]) == 1
    assert [line.split()[0] for line in patch.read_text().splitlines()[2:]] == ["set_node"]
    retrained = onnxtext.load(save("later", 0.5, 1, True)).patch(patch)
    left = onnxtext.diff(retrained, save("wanted", 0.25, 1, True)).to_dict()["changes"]
    assert {change["action"] for change in left} == {"stored"}
