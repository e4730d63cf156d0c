"""The `amend` step as people may write it, and the guards that recorded patches use."""

import pytest
from doc_examples import blocks
from recordings import node_called, sample_model
from support import ROOT, build, patched, refusal

import onnxtext

GRAPH = "at { graph { } }"
ACT = 'at { graph { } node { name: "act" } }'


def test_nothing_is_tidied():
    steps = """amend { set { at { graph { } node { name: "scale" } }
      old { input: ["c", "two"] } new { input: ["b", "b"] } } }"""
    result = patched(sample_model(), steps)
    assert len(result.graph.node) == len(sample_model().graph.node)


def test_all_changes_name_entries_as_they_were():
    steps = f"""amend {{
      set {{ {ACT} old {{ name: "act" }} new {{ name: $name }} }}
      add {{ {GRAPH} after {{ node {{ name: "act" }} }}
        new {{ node {{ op_type: "Abs" input: "b" output: "e" }} }} }}
      move {{ {GRAPH} after {{ node {{ name: "act" }} }} entries {{ node {{ output: "two" }} }} }}
    }}
    set_node {{ match {{ name: $name }} attrs {{ alpha: 1 }} }}"""
    result = patched(sample_model(), steps, name="leaky")
    assert [node.output[0] for node in result.graph.node[:5]] == ["a", "b", "e", "two", "c"]
    assert node_called(result, "leaky").attribute[0].f == 1


def test_the_example_in_the_docs():
    steps = blocks(ROOT / "docs/recorded-patches.md", "onnxpatch")[-1]
    graph = onnxtext.load(sample_model()).patch(steps).to_proto().graph
    assert [entry.name for entry in (*graph.input, *graph.initializer)] == [
        "flag",
        "x",
        "w",
        "shape",
    ]
    assert graph.node[2].op_type == "Abs" and graph.node[5].input == ["b", "two"]


def test_added_entries_bring_their_comments():
    steps = 'amend { add { new {\n# why\nmetadata_props { key: "k" value: "v" }\n} } }'
    text = onnxtext.loads(onnxtext.load(sample_model()).text).patch(steps).text
    assert '# why\nmetadata_props { key: "k"' in text


DIM = 'graph { } input { name: "x" } type { } tensor_type { } shape { } dim'


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("", "amend needs one of"),
        ("set { at { graf { } } old { } new { } }", 'did you mean "graph"'),
        ("set { at { graph: 1 } old { } new { } }", "has no block"),
        ("set { old { graph { } } new { } }", "graph is a block"),
        (f'set {{ {ACT} old {{ nme: "a" }} new {{ }} }}', "did you mean"),
        (f'set {{ {ACT} old {{ }} new {{ op_type: "Abs" }} }}', "differs in its op_type"),
        (f"set {{ at {{ {DIM} {{ index: 0 }} }} old {{ }} new {{ dim_value: 1 }} }}", "dim_param"),
        (f"set {{ at {{ {DIM} {{ }} }} old {{ }} new {{ }} }}", "2 times"),
        (f"set {{ at {{ {DIM} {{ index: -1 }} }} old {{ }} new {{ }} }}", "has no dim -1"),
        (f'drop {{ {GRAPH} old {{ node {{ name: "gone" }} }} }}', 'graph has no node "gone"'),
        (f'drop {{ {GRAPH} old {{ node {{ name: "act" }} }} }}', "differs in its input"),
        (f'add {{ {GRAPH} new {{ node {{ name: "act" }} }} }}', 'already has node "act"'),
        ("add { new { graph { } } }", "already has graph"),
        (f"add {{ {GRAPH} new {{ node {{ attrs {{ axis: 1 }} }} }} }}", "without inputs and attrs"),
        (f'add {{ {GRAPH} after {{ input {{ name: "x" }} }} new {{ node {{ }} }} }}', "one entry"),
        (
            'add { at { graph { } input { name: "x" } type { } } new { map_type { } } }',
            "already has tensor_type",
        ),
        ("move { entries { graph { } } }", "only the entries of a list"),
        (
            f'move {{ {GRAPH} entries {{ node {{ name: "act" }} node {{ name: "act" }} }} }}',
            "twice",
        ),
    ],
)
def test_refusals(change, expected):
    assert expected in refusal(sample_model(), f"amend {{ {change} }}")


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ('name: "shape" values: [-1, 4, 8]', 'name: "shape" values: [-1, 4]'),
        ('name: "two" values: 2', 'name: "two" values: "2"'),
        ('name: "a"', 'name: "a" values: 1'),
        ('key: "author" value: "a"', 'key: "author" value: "b"'),
        ('key: "other" count: 0', 'key: "other"'),
    ],
)
def test_expect_guards_values_and_metadata(good, bad):
    assert patched(sample_model(), f"expect {{ {good} }}") == sample_model()
    assert "unmet-expectation" in refusal(sample_model(), f"expect {{ {bad} }}")


LESS_EXACT = """infer_shapes { all: true }
amend { drop { at { graph { } }
  old { value_info { name: "t" type { tensor_type { elem_type: 1 shape { dim { } } } } } } } }"""


def test_a_first_version_is_not_refused_over_shapes_that_are_now_more_exact():
    model = build("g (float[2] x) => (float[?] y) { t = Concat <axis = 0> (x, x) y = Neg(t) }")
    assert not patched(model, "version: 1 " + LESS_EXACT).graph.value_info
    assert "shape" in refusal(model, "version: 2 " + LESS_EXACT)
