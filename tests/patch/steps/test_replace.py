import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import build, cli, noise, patched, refusal, run

import onnxtext

A, B, C = (noise(3, seed=seed) for seed in range(3))
ABC = "g (float[3] a, float[3] b, float[3] c) => "
DISTRIBUTE = """replace {
  find {
    node { op_type: "Sub" input: ["@a", "@b"] output: "@d" }
    node { op_type: "Mul" input: ["@c", "@d"] output: "@y" }
  }
  with {
    node { op_type: "Mul" input: ["@c", "@a"] output: "@left" }
    node { op_type: "Mul" input: ["@c", "@b"] output: "@right" name: "scale" }
    node { op_type: "Sub" input: ["@left", "@right"] output: "@y" }
  }
  count: $count
}"""
SQUARE = """replace {
  find {
    node { op_type: "Pow" input: ["@x", "@two"] output: "@y" }
    constant { name: "@two" values: 2 }
  }
  with { node { op_type: "Mul" input: ["@x", "@x"] output: "@y" } }
  count: ALL
}"""


def operators(graph):
    return [node.op_type for node in graph.node]


def replaced(model, steps, more_feeds=None, **params):
    """The patched model, which must give the old numbers."""
    feeds = {"a": A, "b": B, "c": C, **(more_feeds or {})}
    result = patched(model, steps, **params)
    for new, old in zip(run(result, **feeds), run(model, **feeds), strict=True):
        assert_allclose(new, old, atol=1e-6)
    return result


@pytest.mark.parametrize("product", ["Mul(c, d)", "Mul(d, c)"])
def test_mul_commutes(product):
    model = build(f"{ABC} (float[3] y) <float[3] d> {{ d = Sub(a, b)  y = {product} }}")
    graph = replaced(model, DISTRIBUTE, count=1).graph
    assert operators(graph) == ["Mul", "Mul", "Sub"]
    assert not graph.value_info


def test_sub_does_not_commute():
    model = build(f"{ABC} (float[3] y) {{ d = Sub(b, a)  y = Mul(c, d) }}")
    steps = DISTRIBUTE.replace('"@a"', '"a"')
    assert 'at Sub node that writes "d", its input "b" is not "a"' in refusal(model, steps, count=1)


def test_a_match_may_read_the_result_of_another():
    model = build(f"""{ABC} (float[3] y) {{
        d = Sub(a, b)  m = Mul(c, d)  e = Sub(m, a)  y = Mul(e, m)
    }}""")
    graph = replaced(model, DISTRIBUTE, count=2).graph
    assert [node.name for node in graph.node if node.name] == ["scale", "scale_2"]
    assert "matches 2 times, and count is 1" in refusal(model, DISTRIBUTE, count=1)


def test_matches_do_not_overlap():
    model = build(f"{ABC} (float[3] y) {{ p = Neg(a)  q = Neg(p)  y = Neg(q) }}")
    steps = """replace {
      find { node { op_type: "Neg" input: "@x" output: "@t" }
             node { op_type: "Neg" input: "@t" output: "@y" } }
      with { node { op_type: "Identity" input: "@x" output: "@y" } }
    }"""
    assert operators(replaced(model, steps).graph) == ["Identity", "Neg"]


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        ("(float[3] y, float[3] d) { d = Sub(a, b)  y = Mul(c, d) }", "is an output of the graph"),
        (
            """(float[3] y, float[3] z) <bool k = {1}> { d = Sub(a, b)  y = Mul(c, d)
                z = If(k) <then_branch = t () => (float[3] p) { [spy] p = Neg(d) },
                           else_branch = e () => (float[3] q) { q = Neg(a) }> }""",
            'is also read by If node that writes "z" > then_branch > Neg node "spy"',
        ),
    ],
)
def test_inner_value_with_another_reader_is_no_match(graph, reason, tmp_path):
    model = build(ABC + graph)
    assert f'the inner value "d" {reason}' in refusal(model, DISTRIBUTE, count="ALL")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    result = cli("patch", tmp_path / "m.onnx", "-e", DISTRIBUTE, "--set", "count=ANY", "--dry-run")
    assert (result.returncode, result.stdout) == (0, b"")
    assert reason in result.stderr


def test_constants_of_either_kind_in_any_scope():
    model = build(
        f"""{ABC} (float[3] y, float[3] z)
            <float two = {{2}}, float three = {{3}}, bool k = {{1}}> {{
            p = Pow(a, two)  cube = Pow(p, three)  y = local.F(cube)
            z = If(k) <then_branch = t () => (float[3] r) {{ r = Pow(b, two) }},
                       else_branch = e () => (float[3] s) {{ s = Neg(a) }}>
        }}
        <domain: "local", opset_import: ["" : 17]>
        F (i) => (o) {{ e = Constant<value_int = 2>()  o = Pow(i, e) }}""",
        imports=', "local" : 1',
    )
    result = replaced(model, SQUARE)
    assert operators(result.graph) == ["Mul", "Pow", "F", "If"]
    assert operators(result.graph.node[3].attribute[0].g) == ["Mul"]
    assert operators(result.functions[0]) == ["Mul"]
    assert [tensor.name for tensor in result.graph.initializer] == ["three", "k"]


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        ("(float[3] y) <float k = {3}> { y = Pow(a, k) }", '"k", for "@two", holds [3]'),
        ("(float[3] y) <float[3] k = {2,2,2}> { y = Pow(a, k) }", "is FLOAT[3]"),
        ("(float[3] y) { y = Pow(a, b) }", "is no constant"),
        ("(float[3] y) { k = Neg(b)  y = Pow(a, k) }", "it comes from Neg node"),
        ("(float[3] y) { y = Neg(a) }", 'the model has no "Pow" node'),
    ],
)
def test_miss_names_the_constant(graph, reason):
    assert reason in refusal(build(ABC + graph), SQUARE)


def test_miss_at_an_input_with_a_default_points_to_strip():
    model = build("g (float[3] a, float k = {2}) => (float[3] y) { y = Pow(a, k) }")
    strip = "strip { what: INITIALIZER_INPUTS }"
    assert strip in refusal(model, SQUARE)
    assert operators(patched(model, strip + SQUARE).graph) == ["Mul"]


def test_an_attribute_becomes_a_value_through_a_constant_node():
    model = build(ABC + "(float[3] y) { y = LeakyRelu<alpha = 0.3>(a) }")
    steps = """replace {
      find { node { op_type: "LeakyRelu" input: "@x" output: "@y" attrs { alpha: "@a" } } }
      with { %s }
    }"""
    prelu = 'node { op_type: "PRelu" input: ["@x", "%s"] output: "@y" }'
    field = 'attrs { value_float: "@a" }'
    assert field in refusal(model, steps % (prelu % "@a"))
    replaced(model, steps % f'node {{ op_type: "Constant" output: "k" {field} }} {prelu % "k"}')


def test_a_new_name_is_unique_in_all_scopes():
    model = build("""g (float[3] a) => (float[3] y) <bool k = {1}> {
        t = Neg(a)
        y = If(k) <then_branch = p () => (float[3] r) { own = Abs(t)  r = Add(own, t) },
                   else_branch = q () => (float[3] s) { s = Abs(t) }> }""")
    steps = """replace {
      find { node { input: "@x" output: "t" } }
      with {
        node { op_type: "Neg" input: "@x" output: "own" }
        node { op_type: "Identity" input: "own" output: "t" }
      }
    }"""
    result, a = patched(model, steps), noise(3)
    assert result.graph.node[0].output == ["own_2"]
    assert run(result, a=a)[0].tolist() == run(model, a=a)[0].tolist()


def test_miss_is_explained_by_the_closest_candidate():
    model = build(f"""{ABC} (float[3] y) {{
        far = Mul(a, b)  e = Exp(far)  s = Softmax<axis=0>(e)  [near] y = Add(s, c)
    }}""")
    steps = """replace {
      find {
        node { op_type: "Exp" output: "@e" }
        node { op_type: "Softmax" input: "@e" output: "@s" attrs { axis: $axis } }
        node { op_type: $last input: ["@s", "@c"] output: "@y" }
      }
      with { node { op_type: "Identity" input: "@c" output: "@y" } }
    }"""
    found = refusal(model, steps, axis=0, last="Mul")
    assert "fits 2 of the 3 nodes" in found
    assert 'at Add node "near", its op_type is "Add"' in found
    assert "<steps>:5:9" in found
    assert "its axis is 0" in refusal(model, steps, axis=-1, last="Add")


def test_attributes_and_constants_pass_through_placeholders():
    model = build(f"""{ABC} (float[3] y, float[3] z) <float k = {{0.25}}> {{
        p = LeakyRelu<alpha=0.5>(a)  q = LeakyRelu(p)  y = Neg(q)  z = PRelu(b, k)
    }}""")
    steps = """
    replace {
      find { node { op_type: "LeakyRelu" inputs { X: "@x" } output: "@y" attrs { alpha: "@a" } } }
      with {
        node { op_type: "Constant" output: "@slope" attrs { value_float: "@a" } }
        node { op_type: "PRelu" input: ["@x", "@slope"] output: "@y" }
      }
      count: 2
    }
    replace {
      find { node { op_type: "PRelu" input: ["@x", "@k"] output: "@y" } constant { name: "@k" } }
      with { node { op_type: "LeakyRelu" input: "@x" output: "@y" attrs { alpha: "@k" } } }
      count: 3
    }"""
    graph = replaced(model, steps).graph
    assert operators(graph) == ["LeakyRelu", "LeakyRelu", "Neg", "LeakyRelu"]
    assert not graph.initializer
    wide = build(f"{ABC} (float[3] y) <float[3] k = {{1,2,3}}> {{ y = PRelu(a, k) }}")
    steps = steps.replace("count: 2", "count: ANY").replace("count: 3", "")
    assert '"@k" does not suit alpha, which takes FLOAT' in refusal(wide, steps)


SIBLINGS = """replace {
  find {
    node { op_type: "Add" input: ["@x", "@p"] output: "@sum" }
    node { op_type: "Mul" input: ["@x", "@q"] output: "@product" }
  }
  with {
    node { op_type: "Sum" input: ["@x", "@p"] output: "@sum" }
    node { op_type: "Einsum" input: ["@x", "@q"] output: "@product" attrs { equation: "i,i->i" } }
  }
}"""


def test_pattern_with_two_results():
    model = build(f"""{ABC} (float[3] y, float[3] m) {{
        s = Add(a, b)  y = Neg(s)  n = Abs(c)  m = Mul(n, a)
    }}""")
    assert sorted(operators(replaced(model, SIBLINGS).graph)) == ["Abs", "Einsum", "Neg", "Sum"]


def test_match_whose_input_depends_on_its_result_is_none():
    model = build(f"{ABC} (float[3] m) {{ s = Add(a, b)  n = Neg(s)  m = Mul(a, n) }}")
    assert "inputs are computed from it" in refusal(model, SIBLINGS)


def test_nodes_that_the_replacement_reads_stay():
    model = build(f"{ABC} (float[3] y, float[3] r) {{ r = Relu(a)  y = Abs(r) }}")
    steps = """replace {
      find { node { op_type: "Relu" output: "@r" }
             node { op_type: "Abs" input: "@r" output: "@y" } }
      with { node { op_type: "Identity" input: "@r" output: "@y" } }
    }"""
    assert operators(replaced(model, steps).graph) == ["Relu", "Identity"]


@pytest.mark.parametrize(
    "steps",
    [
        'set_node { match { op_type: "Gelu" } domain: "com.microsoft" }',
        """replace {
          find { node { op_type: "Gelu" input: "@x" output: "@y" } }
          with { node { op_type: "Gelu" domain: "com.microsoft" input: "@x" output: "@y" } }
        }""",
    ],
)
def test_sizes_behind_a_vendors_operator_stay_declared(steps):
    model = build(f"{ABC} (float[3] y) {{ t = Gelu(a)  y = Neg(t) }}", 20, 9)
    assert replaced(model, steps).graph.output == model.graph.output


def test_own_name_may_be_that_of_the_result():
    model = build(f"{ABC} (float[3] y) {{ y = Identity(a) }}")
    steps = """replace {
      find { node { op_type: "Identity" input: "@x" output: "@y" } }
      with { node { op_type: "Neg" input: "@x" output: "y" }
             node { op_type: "Neg" input: "y" output: "@y" } }
    }"""
    assert [node.output for node in replaced(model, steps).graph.node] == [["y_2"], ["y"]]


def test_new_constant_at_ir_3():
    steps = """replace {
      find { node { op_type: "Neg" input: "@x" output: "@y" } }
      with {
        initializer { name: "minus" data_type: FLOAT values: -1 }
        node { op_type: "Mul" input: ["@x", "minus"] output: "@y" }
      }
      count: 2
    }"""
    result = replaced(build(f"{ABC} (float[3] y) {{ n = Neg(a)  y = Neg(n) }}", 8, 3), steps)
    assert [entry.name for entry in result.graph.input][3:] == ["minus", "minus_2"]


def test_blocks_paste_from_a_text_with_their_comments():
    model = build(f"""{ABC} (float[3] y) {{
        k = Constant<value = float {{1}}>()  [shift] s = Add(a, k)  y = Mul(s, k)
    }}""")
    text = onnxtext.load(model).text
    pasted = text[text.index('node { op_type: "Constant"') : text.index('node { op_type: "Mul"')]
    new = '# Equal.\nnode { op_type: "Sum" input: ["a", "k"] output: "s" }'
    steps = f"replace {{ find {{ {pasted} }} with {{\n{new} }} }}"
    assert operators(replaced(model, steps).graph) == ["Constant", "Sum", "Mul"]
    assert '  # Equal.\n  node { op_type: "Sum"' in onnxtext.loads(text).patch(steps).text


def test_long_chain_and_wide_fan():
    size = 300
    chain = " ".join(f"d{n} = Sub(y{n}, b) y{n + 1} = Mul(c, d{n})" for n in range(size))
    model = build(f"{ABC} (float[3] y{size}) {{ y0 = Neg(a) {chain} }}")
    result = onnxtext.load(model).patch(DISTRIBUTE, {"count": size}).to_proto()
    feeds = {"a": A, "b": B, "c": np.float32([0.5, -0.5, 0.9])}
    assert_allclose(run(result, **feeds), run(model, **feeds), rtol=1e-4)
    fan = " ".join(f"s{n} = Add(a, b) m{n} = Mul(a, c)" for n in range(size))
    model = build(f"{ABC} (float[3] s0) {{ {fan} }}")
    result = onnxtext.load(model).patch(SIBLINGS[:-1] + "count: ALL }").to_proto()
    assert set(operators(result.graph)) == {"Sum", "Einsum"}


NEG = 'node { op_type: "Neg" input: "@x" output: "@y" }'


@pytest.mark.parametrize(
    ("find", "new", "message"),
    [
        (NEG, NEG.replace("@y", "@z"), 'nothing here writes "@y"'),
        (NEG, NEG.replace("@x", "@xx"), '"@xx" is no value of the pattern'),
        (NEG + NEG, NEG, 'two nodes write "@y"'),
        (NEG + NEG.replace("@", "@_"), NEG, "not all connected"),
        (NEG + 'constant { name: "@k" }', NEG, 'no node reads "@k"'),
        ('node { op_type: "Neg" }', NEG, "has no output"),
        (NEG, NEG[:-1] + 'attrs { k: "@x" } }', "only a constant can become an attribute"),
    ],
)
def test_wrong_pattern_fails_for_any_model(find, new, message):
    model = build(f"{ABC} (float[3] y) {{ y = Abs(a) }}")
    assert message in refusal(model, f"replace {{ find {{ {find} }} with {{ {new} }} }}")
