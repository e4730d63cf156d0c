import random
from itertools import permutations

import numpy as np
import onnx
import pytest
from support import build, patched, refusal, run

import onnxtext
from onnxtext.transforms import sorting

X = np.float32([-1, 2])


def written(graph):
    return [node.output[0] for node in graph.node]


def names(entries):
    return [entry.name for entry in entries]


def unary(body, constants="", functions="", **header):
    return build(f"g (float[2] x) => (float[2] y) {constants} {{ {body} }} {functions}", **header)


def branch(then, other="v = Abs(x)"):
    graphs = f"then_branch = a () => (float[2] u) {{ {then} }}"
    return f"If(c) <{graphs}, else_branch = b () => (float[2] v) {{ {other} }}>"


def test_sort_counts_captures_and_enters_subgraphs():
    model = unary(f"y = {branch('u = Neg(s) s = Relu(t)')} t = Neg(x)", "<bool c = {1}>")
    result = patched(model, "sort { }")
    onnx.checker.check_model(result, full_check=True)
    assert run(result, x=X)[0].tolist() == [-1, 0]


def test_sort_moves_comments_with_their_nodes():
    text = onnxtext.load(unary("y = Abs(b) a = Neg(x) b = Exp(a)")).text
    text = text.replace('  node { op_type: "Abs"', '  # last\n  node { op_type: "Abs"')
    result = onnxtext.loads(text).patch("sort { }")
    assert written(result.to_proto().graph) == ["a", "b", "y"]
    assert '# last\n  node { op_type: "Abs"' in result.text


def test_sort_names_a_cycle():
    message = refusal(unary("y = Abs(a) a = Add(x, b) b = Neg(a)"), "sort { }")
    assert ("cycle" in message, '"a"' in message, '"b"' in message) == (True, True, True)
    assert '"y"' not in message


def is_valid(order, needs):
    return all(set(needs[node]) <= set(order[:at]) for at, node in enumerate(order))


def test_no_valid_order_moves_fewer_nodes():
    rng = random.Random(0)
    for _ in range(120):
        hidden = rng.sample(range(6), 6)
        earlier = (hidden[: hidden.index(node)] for node in range(6))
        needs = [[other for other in others if rng.random() < 0.4] for others in earlier]
        order = sorting.least_changed_order(needs)
        assert sorted(order) == list(range(6))
        assert is_valid(order, needs)
        valid = (other for other in permutations(range(6)) if is_valid(other, needs))
        assert sorting.count_moved(order) == min(map(sorting.count_moved, valid))


@pytest.mark.parametrize("stray", ["writer", "reader"])
def test_one_stray_node_in_a_large_graph_moves_alone(stray):
    count = 12_000
    needs = [[] for _ in range(count)]
    if stray == "reader":
        needs[0] = list(range(1, count))
    else:
        needs[: count // 2] = [[count - 1]] * (count // 2)
    assert sorting.count_moved(sorting.least_changed_order(needs)) == 1


def test_prune_drops_what_no_output_needs():
    functions = """<domain: "one", opset_import: ["" : 17]> Dead (a) => (b) { b = Neg(a) }
    <domain: "two", opset_import: ["" : 17, "one" : 1]>
    Live (a) => (b) { b = Neg(a) z = one.Dead(a) }"""
    body = f"t = two.Live(x) d = Mul(x, w) e = one.Dead(d) y = {branch('u = Relu(t) z = Neg(e)')}"
    constants = "<bool c = {1}, float w = {2}, float[2] d>"
    result = patched(
        unary(body, constants, functions, imports=', "one" : 1, "two" : 1'), "prune { }"
    )
    assert written(result.graph) == ["t", "y"]
    assert written(result.graph.node[1].attribute[0].g) == ["u"]
    assert (names(result.graph.initializer), names(result.functions)) == (["c"], ["Live"])
    assert not result.graph.value_info
    assert [entry.domain for entry in result.opset_import] == ["", "two"]
    assert [entry.domain for entry in result.functions[0].opset_import] == [""]
    assert run(result, x=X)[0].tolist() == [1, 0]


def test_prune_keeps_inputs_but_for_those_of_dropped_constants():
    graph = "g (float[2] x, float idle, float w = {2}) => (float[2] y) { y = Neg(x) }"
    assert names(patched(build(graph, 9, 3), "prune { }").graph.input) == ["x", "idle"]


def test_prune_keeps_what_annotations_and_training_need():
    model = unary("y = Neg(x)", "<float scale = {2}, float step = {0}, float rate = {1}>")
    annotation = model.graph.quantization_annotation.add(tensor_name="y")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    training = model.training_info.add()
    training.algorithm.CopyFrom(onnx.parser.parse_graph("t () => (float n) { n = Neg(rate) }"))
    training.update_binding.add(key="step", value="n")
    assert patched(model, "prune { }") == model


def described():
    model = unary(
        f"t = Mul(x, w) y = {branch('s = Neg(t) u = Abs(s)')}", "<bool c = {1}, float w = {2}>"
    )
    model = onnx.shape_inference.infer_shapes(model)
    graph, inner = model.graph, model.graph.node[1].attribute[0]
    for message in (model, graph, graph.input[0], graph.initializer[0], inner, inner.g.node[0]):
        message.doc_string = "DOC_STRINGS"
    for node in (graph.node[0], inner.g.node[0]):
        node.metadata_props.add(key="trace", value="NODE_METADATA")
    graph.input.append(onnx.helper.make_tensor_value_info("w", 1, []))
    return model


TRACES = {
    "DOC_STRINGS": lambda model: "DOC_STRINGS" in str(model),
    "NODE_METADATA": lambda model: "NODE_METADATA" in str(model),
    "VALUE_INFO": lambda model: "value_info" in str(model),
    "INITIALIZER_INPUTS": lambda model: len(model.graph.input) > 1,
}


@pytest.mark.parametrize("what", TRACES)
def test_strip_drops_that_and_nothing_else(what):
    result = patched(described(), f"strip {{ what: {what} }}")
    assert [kind for kind, is_present in TRACES.items() if not is_present(result)] == [what]
    assert run(result, x=X)[0].tolist() == [2, 4]


def test_ir_3_needs_its_initializer_inputs():
    model = build("g (float[2] x, float w = {2}) => (float[2] y) { y = Mul(x, w) }", 9, 3)
    step = "strip { what: INITIALIZER_INPUTS }"
    assert "set_model { ir_version: 4 }" in refusal(model, step)
    assert names(patched(model, f"set_model {{ ir_version: 4 }} {step}").graph.input) == ["x"]


@pytest.mark.parametrize(
    "step", ["sort { }", "prune { }", f"strip {{ what: [{', '.join(TRACES)}] }}"]
)
def test_a_tidy_model_keeps_its_bytes(step):
    model = unary(f"y = {branch('u = Neg(x)')}", "<bool c = {1}>")
    assert patched(model, step).SerializeToString() == model.SerializeToString()


@pytest.mark.parametrize(
    ("declared", "nodes"),
    [
        ("<int64[1] n>", "y = Neg(r)  r = {branch}  n = Shape(r)"),
        ("", "r = {branch}  n = Exp(x)  a = Abs(n)  y = Neg(r)"),
    ],
)
def test_sort_renames_an_inner_value_that_would_be_taken_for_an_outer_one(declared, nodes):
    source = "x" if declared else "a"
    branch = f"""If(c) <then_branch = t () => (float[2] u) {{ n = Neg({source})  u = Neg(n) }},
                        else_branch = e () => (float[2] v) {{ v = Abs(x) }}>"""
    body = nodes.format(branch=branch)
    result = patched(
        build(f"g (float[2] x, bool c) => (float[2] y) {declared} {{ {body} }}"), "sort {}"
    )
    onnx.checker.check_model(result, full_check=True)
    expected = -X if declared else -np.exp(X)
    np.testing.assert_allclose(run(result, x=X, c=np.array(True))[0], expected, 1e-5)
