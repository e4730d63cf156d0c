"""The server's features, without the protocol. A | in a snippet marks the position."""

import random
from pathlib import Path

import numpy as np
import pytest
from editor_samples import nested_model, nested_text, odd_model
from support import FIXTURES, build, noise, run

import onnxtext
from onnxtext.editor.lsp import navigation
from onnxtext.editor.lsp.buffer import Buffer
from onnxtext.editor.lsp.completion import complete
from onnxtext.editor.lsp.hints import hints
from onnxtext.editor.lsp.hover import hover
from onnxtext.editor.lsp.open_text import Analyser
from onnxtext.editor.lsp.outline import folds, outline
from onnxtext.patch.language.reference import all_steps
from onnxtext.syntax.splices import apply_splices

TEXT = nested_text()
PATCH = "steps.onnxpatch"


def analysed(text, name="model.txtpb"):
    return Analyser(Path(name).absolute()).analyse(text)


def at(snippet, text=TEXT):
    return analysed(text), text.index(snippet.replace("|", "")) + snippet.index("|")


def lines_of(spans):
    return [TEXT.split("\n")[span.line - 1].strip() for span in spans]


def offered(text, name="model.txtpb"):
    found = complete(analysed(text.replace("|", ""), name), text.index("|"))
    return found and [candidate.text for candidate in found.candidates]


def offered_in_model(old, new):
    assert old in TEXT
    return offered(TEXT.replace(old, new, 1))


def codes(text, name="model.txtpb"):
    return [(found.code, found.severity) for found in analysed(text, name).diagnostics]


def test_errors_of_the_text_do_not_hide_those_of_the_graph():
    assert codes(TEXT) == []
    broken = TEXT.replace('"Softmax"', '"Softmx"').replace('name: "relu"', 'name: "relu')
    assert [code for code, _ in codes(broken)] == ["missing-quote", "unknown-operator"]


def test_known_problems_are_warnings_and_survive_a_rename():
    text = onnxtext.load(build("g (float[2] x) => (float[2] y) { a = Nope(x) y = Neg(a) }")).text
    assert codes(text) == [("unknown-operator", "warning")]
    renamed = apply_splices(text, navigation.rename(*at('output: "|a"', text), "b"))
    assert codes(renamed) == [("unknown-operator", "warning")]


@pytest.mark.parametrize(
    "text",
    [
        "",
        'node { name: "a" op: "Const" }',
        "name: 'net' layer { type: ",
        "# proto-message: other.Config\nir_version: 1",
        'graph { node { calculator: "A" } }',
    ],
)
def test_other_messages_get_no_answers(text):
    analysis = analysed(text)
    assert not analysis.diagnostics
    assert not any([complete(analysis, 0), hover(analysis, 0), outline(analysis)])


def test_definitions_follow_scopes():
    def definition(snippet):
        return navigation.definition(*at(snippet))

    outer, inner = definition('input: "|x"'), definition('["|x", "scores"]')
    assert lines_of([outer, inner]) == ['input { name: "x"'] * 2
    assert outer.column < inner.column
    assert lines_of([definition('["x", "sc|ores"]')]) == ['output: "scores"']
    assert lines_of([definition('"wei|ght"]')])[0].startswith('initializer { name: "weight"')
    assert lines_of([definition('"Tw|ice"')])[0].startswith('functions { name: "Twice"')
    assert definition('"Re|lu"') is None


def test_references_reach_into_subgraphs_and_skip_shadowed_names():
    assert lines_of(navigation.references(*at('output: "sc|ores"'), with_definition=False)) == [
        'input: ["steps", "flag", "scores"]',
        'input: ["x", "scores"]',
    ]
    assert lines_of(navigation.references(*at('name: "|x"'))) == ['input { name: "x"', 'input: "x"']
    assert len(navigation.references(*at('["|x", "x"]'))) == 3


@pytest.mark.parametrize(
    "snippet, count",
    [('name: "|x"', 2), ('["|x", "scores"]', 2), ('"sc|ores"', 3), ('"doub|led"', 2), ('"|y"', 2)],
)
def test_renaming_changes_only_the_name_and_keeps_the_numbers(snippet, count):
    splices = navigation.rename(*at(snippet), 'né"w')
    renamed = apply_splices(TEXT, splices)
    assert len(splices) == renamed.count('"né\\"w"') == count
    model = onnxtext.loads(renamed).to_proto()
    feeds = {"flag": np.array(True)}
    wanted = run(nested_model(), x=noise(3, 4), **feeds)
    np.testing.assert_array_equal(
        run(model, **feeds, **{model.graph.input[0].name: noise(3, 4)}), wanted
    )


@pytest.mark.parametrize("name, reason", [("active", "clash"), ("go", "clash"), ("", "empty")])
def test_unsafe_renames_are_refused(name, reason):
    with pytest.raises(onnxtext.Error, match=reason):
        navigation.rename(*at('"sc|ores"'), name)


def test_a_damaged_text_is_not_renamed():
    with pytest.raises(onnxtext.Error, match="has errors"):
        navigation.rename(*at('"sc|ores"', TEXT.replace('input: "total"', 'inptu: "total"')), "s")


@pytest.mark.parametrize(
    "snippet, wanted",
    [
        ('"sc|ores"', '"scores": FLOAT[N, 2]\nwritten by MatMul node "project"; read by 2 nodes'),
        ('"wei|ght"]', "values: [1, 2, 3, 4, 5, 6, 7, 8]\nan initializer"),
        ('"wei|ght"]', "`B` (T)"),
        ('"Soft|max"', "Softmax(input: T) -> output: T\n```\n\nSince opset 13."),
        ('"ax|is"', "`axis` (INT, default -1)"),
        ("i: 1|1", "`DOUBLE`"),
        ('"Tw|ice"', "Twice(x) -> doubled"),
        ("attri|bute", "AttributeProto, repeated"),
    ],
)
def test_hover(snippet, wanted):
    assert wanted in hover(*at(snippet))[1]


def test_hover_follows_the_models_opset():
    old = TEXT.replace("version: 17", "version: 11")
    assert "Since opset 11." in hover(*at('"Soft|max"', old))[1]


def test_hover_gives_statistics_of_a_stored_weight(tmp_path):
    path = tmp_path / "model.txtpb"
    onnxtext.load(odd_model()).save(path)
    text = path.read_text()
    found = hover(analysed(text, path), text.index('"long"'))[1]
    deviation = np.arange(300).std()
    assert f"300 values: from 0 to 299, mean 149.5, standard deviation {deviation:.4g}" in found


def test_a_name_stays_text_in_a_hover():
    text = TEXT.replace('"scores"', '"s\\n```\\n# [a](b)"').replace('"N"', '"\\n```"')
    lines = hover(*at('output: "s|\\n', text))[1].split("\n")
    assert [line for line in lines if line.startswith(("```", "#"))] == ["```text", "```"]


def test_hints_give_types_and_input_names_within_the_range():
    start, end = TEXT.index('"project"'), TEXT.index("body")
    found = [
        (TEXT[hint.offset - 3 :][:6], hint.label) for hint in hints(analysed(TEXT), start, end)
    ]
    assert found == [
        (': ["ac', "A:"),
        ('", "we', "B:"),
        ('es"\n  ', "FLOAT[N, 2]"),
        (': ["st', "M:"),
        ('", "fl', "cond:"),
        ('", "sc', "v_initial:"),
        ('al"\n  ', "FLOAT[N, 2]"),
    ]


def test_outline_and_folds():
    analysis = analysed(TEXT)
    graph, *_, function = outline(analysis)
    loop = next(symbol for symbol in graph.children if symbol.detail == "Loop")
    assert (graph.name, function.name, loop.name) == ("main", "Twice", "loop")
    assert [symbol.name for symbol in loop.children[0].children][-2:] == ["again", "next"]
    lines = TEXT.split("\n")
    ranges = list(folds(analysis.tree.root, Buffer(TEXT).line))
    assert [first for first, _ in ranges] == [
        number for number, line in enumerate(lines) if line.count("{") > line.count("}")
    ]
    assert all(lines[last].strip().startswith("}") for _, last in ranges)


def test_outline_of_a_subgraph_whose_name_is_not_utf_8():
    graph, *_ = outline(analysed(TEXT.replace('name: "body"', r'name: "\377"')))
    loop = next(symbol for symbol in graph.children if symbol.detail == "Loop")
    assert loop.children[0].name == r"\xff"


def test_completion_of_fields_leaves_out_those_that_are_given():
    found = offered_in_model('output: "soft"', 'output: "soft"\n    do|')
    assert {"doc_string: ", "attribute {", "input: "} <= set(found)
    assert "op_type: " not in found
    assert "output" in offered_in_model('output: "soft"', 'out|: "soft"')


@pytest.mark.parametrize("typed", ['"|"', '"So|', "|", '"So|ft"'])
def test_completion_of_operators_follows_the_opset(typed):
    found = offered_in_model('"Softmax"', typed)
    assert '"LayerNormalization"' in found
    assert '"Mish"' not in found


def test_completion_of_attributes_types_and_symbols():
    assert offered_in_model('"axis"', '"|') == ['"axis"']
    assert "INTS" in offered_in_model("type: INT", "type: I|")
    assert offered_in_model("elem_type: 1", "elem_type: |")[:2] == ["1", "2"]
    assert "16" in offered_in_model("i: 11", "i: |")
    assert offered_in_model("dim_value: 4", 'dim_param: "|"') == ['"N"']
    assert offered_in_model("# FLOAT", "# FL|") is None


@pytest.mark.parametrize("typed", ['["x", "|"]', '["x", |', '["x",\n "|', '"x" input: |'])
def test_completion_of_the_values_in_scope(typed):
    names = ["again", "i", "go", "x", "scores", "active", "flag", "weight", "steps"]
    assert offered_in_model('["x", "scores"]', typed) == [f'"{name}"' for name in names]


def test_completion_in_patches_comes_from_the_steps():
    assert {f"{name} {{" for name in all_steps()} < set(offered("ren|", PATCH))
    assert offered('rename { from: "a" kind: | }', PATCH) == ["VALUE", "NODE", "DIM"]
    assert offered('rename { kind: DIM regex: "a" |', PATCH) == [
        "from: ",
        "to: ",
        "unique: ",
        "within {",
    ]
    assert "attrs {" in offered("insert { node { | } }", PATCH)
    node = 'insert { node { op_type: "Gather" %s } }'
    assert offered(node % "attrs { | }", PATCH) == ["axis: "]
    assert offered(node % "inputs { | }", PATCH) == ["data: ", "indices: "]
    assert offered(node % 'output: "t" input: "|"', PATCH) == ['"@in"', '"@out"', '"t"']
    assert "FLOAT" in offered("insert { initializer { data_type: | } }", PATCH)
    assert offered('param { name: "n" } set_dim { to: $| }', PATCH) == ["$n"]


def test_a_patch_has_diagnostics_hover_and_outline():
    assert codes((FIXTURES / "deploy.onnxpatch").read_text(), PATCH) == []
    assert codes('param { name: "a" } rename { from: $a to: $b }', PATCH) == []
    assert codes('param { name: "a" default: "x" } set_dim { name: "x" axis: $a to: 1 }', PATCH)
    text = 'param { name: "a" }\nrename { from: $a to: "b" knid: DIM }'
    analysis = analysed(text, PATCH)
    assert [found.fix.text for found in analysis.diagnostics] == ["kind"]
    assert "Renames values" in hover(analysis, text.index("rename"))[1]
    assert navigation.definition(analysis, text.index("$a")).line == 1
    assert [symbol.name for symbol in outline(analysis)] == ["param", "rename"]


@pytest.mark.parametrize("seed", range(6))
def test_half_typed_text_always_gets_an_answer(seed):
    choose = random.Random(seed)
    examples = "\n".join(step.example for step in all_steps().values())
    name, original = (PATCH, examples) if seed % 3 == 2 else ("model.txtpb", TEXT)
    analyser = Analyser(Path(name).absolute())
    for _ in range(25):
        start = choose.randrange(len(original))
        end = start + choose.choice([0, 1, 3, 30, len(original)])
        text = original[:start] + choose.choice([*'"{}[:\n', "", "\\377", "x"]) + original[end:]
        analysis = analyser.analyse(text)
        spans = [found.span for found in analysis.diagnostics]
        for offset in (start, start + 1, *choose.sample(range(len(text)), 1)):
            offset = min(offset, len(text))
            spans += [
                navigation.definition(analysis, offset),
                *navigation.references(analysis, offset),
            ]
            spans += (hover(analysis, offset) or [])[:1]
            if found := complete(analysis, offset):
                assert found.cursor.start <= offset <= found.cursor.end
                assert "\n" not in text[found.cursor.start : found.cursor.end]
        assert all(span.source.text == text and span.start <= span.end for span in spans if span)
        assert all(hint.offset <= len(text) for hint in hints(analysis, 0, len(text)))
        assert all(symbol.name for symbol in outline(analysis))


def test_hover_and_completion_know_onnxruntimes_operators():
    text = (FIXTURES / "decoder.txtpb").read_text()
    assert "seqlens_k" in hover(*at('op_type: "GroupQuery|Attention"', text))[1]
    assert '"MatMulNBits"' in offered(text.replace('"GroupQueryAttention"', '"|"', 1))
    assert '"local_window_size"' in offered(text.replace('"num_heads"', '"|"', 1))
    steps = 'set_node { match { op_type: "MatMulNBits" } attrs { | } }'
    assert any("accuracy_level" in word for word in offered(steps, PATCH))


def test_hover_gives_no_statistics_of_a_damaged_weight(tmp_path):
    path = tmp_path / "model.txtpb"
    onnxtext.load(odd_model()).save(path)
    for stored in (tmp_path / "onnx-weights").iterdir():
        stored.write_bytes(bytes(stored.stat().st_size))
    text = path.read_text()
    assert "300 values: unreadable" in hover(analysed(text, path), text.index('"long"'))[1]
