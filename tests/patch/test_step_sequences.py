"""Random sequences of steps on random graphs. ONNXTEXT_SEQUENCES sets how many seeds are tried."""

import json
import os
import random
import re

import numpy as np
import onnx
import pytest
from nested_graphs import NAMES, Generator
from support import build, noise, session

import onnxtext

SEEDS = range(int(os.environ.get("ONNXTEXT_SEQUENCES", "30")))
PASS_THROUGH = 'g (float[N,2,3] a) => (float[N,2,3] x) { "1" = Neg(a) x = Neg("1") }'


def graphs_of(graph):
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            yield from graphs_of(attribute.g)


def draw_step(rng, model, keeps_meaning):
    """Steps that keep the meaning also keep the positions of the inputs and the first output."""
    graph = model.graph
    nodes = [node for inner in graphs_of(graph) for node in inner.node]
    constants = [tensor.name for tensor in graph.initializer]
    weights = [tensor.name for tensor in graph.initializer if tensor.dims == [3]]
    inputs = [entry.name for entry in graph.input if entry.name not in constants]
    own = inputs + [node.output[0] for node in graph.node]

    def pick(names):
        return json.dumps(rng.choice(names or NAMES))

    value, main, new = pick(own + [node.output[0] for node in nodes]), pick(own), pick(NAMES)
    result, source = pick([entry.name for entry in graph.output]), pick(inputs)
    count = f"count: {rng.choice(['ALL', 'ANY', 1])}"
    identity = 'node { op_type: "Identity" input: "@in" output: "@out" }'
    steps = [
        f"rename {{ from: {value} to: {new} }}",
        f"rename {{ from: [{main}, {result}] to: [{result}, {main}] }}",
        'rename { regex: "^(.)$" to: "\\\\1_2" }',
        "sort { }",
        "prune { }",
        "prune { duplicates: true }",
        "fold { }",
        "inline { }",
        "set_precision { from: FLOAT to: DOUBLE }",
        "set_precision { from: INT64 to: INT32 }",
        f"strip {{ what: {rng.choice(['VALUE_INFO', 'INITIALIZER_INPUTS', 'DOC_STRINGS'])} }}",
        f"infer_shapes {{ all: {rng.choice(['true', 'false'])} }}",
        f"set_opset {{ to: {rng.choice([11, 12, 13, 18, 21])} }}",
        f"set_opset {{ to: {rng.choice([11, 13, 18])} }}",
        f"set_model {{ ir_version: {rng.choice([3, 4, 8, 10])} }}",
        f"set_meta {{ key: {new} value: {value} }}",
        f"add_output {{ name: {main} }}",
        f"insert {{ after: {value} {identity} }}",
        f'insert {{ before {{ op_type: "Sub" }} input: 1 {count} {identity} }}',
        f'remove {{ match {{ op_type: "Identity" }} {count} }}',
        f"""replace {{ {count} find {{ node {{ op_type: "Sub" input: ["@a", "@b"] output: "@y" }} }}
          with {{ node {{ op_type: "Neg" input: "@b" output: {new} }}
                  node {{ op_type: "Add" input: ["@a", {new}] output: "@y" }} }} }}""",
        'set_dim { symbol: "N" to: 2 }',
        f"set_type {{ name: {rng.choice([source, result])} to: DOUBLE }}",
        f"extract {{ inputs: {json.dumps(inputs)} outputs: {json.dumps(graph.output[0].name)} }}",
        f'prepend {{ model: "other.onnx" connect {{ from: "x" to: {source} }} }}',
        f'append {{ model: "other.onnx" connect {{ from: {result} to: "a" }} }}',
    ]
    if not keeps_meaning:
        steps += [
            f"remove {{ match {{ output: {value} }} {count} }}",
            f'set_node {{ match {{ op_type: "Add" }} op_type: "Mul" {count} }}',
            f'set_node {{ match {{ output: {value} }} op_type: "Abs" domain: "" input: {main} }}',
            f"set_tensor {{ name: {pick(weights)} values: [1, 0, 1] }}",
            f"extract {{ outputs: {main} }}",
            f"extract {{ inputs: {json.dumps([*inputs, rng.choice(own or NAMES)])} }}",
            f"freeze {{ name: {pick(inputs[2:3])} values: {rng.choice([0, 1])} }}",
            'freeze { name: "c" values: 1 } fold { }',
            "set_precision { from: FLOAT to: FLOAT16 }",
            f"remove_output {{ name: {result} }}",
            f"remove_input {{ name: {source} }}",
            f"add_input {{ name: {new} type: FLOAT dims: 3 }}",
            f"reorder {{ inputs: {source} outputs: {result} }}",
            'set_batch { to: "B" }',
            f'append {{ model: "self.onnx" connect {{ from: {result} to: "x" }} }}',
            'prepend { model: "other.onnx" }',
        ]
    return rng.choice(steps)


def results_of(data, flag):
    """The outputs for inputs that depend on their position alone."""
    runtime, feeds = session(data), {}
    for position, entry in enumerate(runtime.get_inputs()):
        dtype = entry.type[len("tensor(") : -1].replace("float", "float32")
        shape = [size if isinstance(size, int) else 2 for size in entry.shape]
        data = noise(*shape, seed=position) if shape else flag
        feeds[entry.name] = np.broadcast_to(data, shape).astype(dtype)
    return runtime.run(None, feeds)


def passes_checker(data):
    try:
        onnx.checker.check_model(data, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def accepted(document, steps):
    try:
        result = document.patch(steps)
        return result, result.to_bytes()
    except onnxtext.Error:
        return None, None


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sequence_is_right_or_refused(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = random.Random(seed)
    model, keeps_meaning = Generator(rng).model(), seed % 3 > 0
    onnx.save(build(PASS_THROUGH, rng.choice([11, 13, 18])), "other.onnx")
    onnx.save(model, "self.onnx")
    original = model.SerializeToString()
    binary = onnxtext.load(original)
    text = onnxtext.loads(re.sub(r"(?m)^( *)node \{", r"\1# a comment\n\1node {", binary.text))
    expected = [results_of(original, flag)[0] for flag in (False, True)]
    patch, applied = "", 0
    while applied < 5:
        longer = f"{patch}{draw_step(rng, model, keeps_meaning)}\n"
        _, data = accepted(binary, longer)
        edited, same = accepted(text, longer)
        assert data == same, longer
        if data is None:
            continue
        assert onnxtext.loads(edited.text).to_bytes(check=False) == data, longer
        assert passes_checker(data) or not passes_checker(original), longer
        assert session(data).get_outputs(), longer
        for flag in (False, True) if keeps_meaning else ():
            found = results_of(data, flag)[0]
            np.testing.assert_allclose(found, expected[flag], atol=1e-5, err_msg=longer)
        patch, applied, model = longer, applied + 1, onnx.ModelProto.FromString(data)


def test_a_later_value_cannot_take_a_name_that_a_subgraph_writes():
    model = build("""g (bool c, float[2] x) => (float[2] y, float[2] later) {
      y = If(c) <then_branch = a () => (float[2] u) { u = Neg(x) },
                 else_branch = b () => (float[2] v) { v = Abs(x) }>
      later = Exp(x)
    }""")
    assert accepted(onnxtext.load(model), 'rename { from: "later" to: "u" }') == (None, None)
