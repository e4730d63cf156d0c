"""The server as a process, driven over standard input and output by pygls' client."""

import pytest
from editor_client import Editor, position_of, replacement
from editor_samples import nested_text
from lsprotocol import types as lsp
from pygls.exceptions import JsonRpcException
from support import build, cli

import onnxtext

# The comment holds characters at which Python, but not the protocol, ends a line.
TEXT = nested_text().replace('"active"', '"😀é"').replace("graph {", "# \u2028\x0c\ngraph {", 1)
WHOLE = lsp.Range(lsp.Position(0, 0), lsp.Position(10**6, 0))


@pytest.fixture(scope="module")
def editor():
    with Editor() as editor:
        yield editor
    assert (editor.status, editor.log) == (0, "")


@pytest.fixture
def opened(editor, tmp_path):
    assert editor.open(tmp_path / "my model é.txtpb", TEXT) == []
    yield editor
    assert editor.close() == []


def range_of(snippet, text=TEXT):
    start = text.index(snippet)
    return replacement(text, start, start + len(snippet), "").range


def test_a_problem_appears_and_its_quick_fix_removes_it(opened):
    (problem,) = opened.edit(lsp.TextEdit(range_of('"weight"'), '"wieght"'))
    assert (problem.code, problem.range) == ("undefined-value", range_of('"weight"'))
    assert problem.related_information[0].location.uri == opened.document.uri
    context = lsp.CodeActionContext([problem])
    (action,) = opened.ask("codeAction", range=problem.range, context=context)
    assert action.title == 'Change to "weight"'
    assert opened.edit(*action.edit.changes[opened.document.uri]) == []


def test_hover_and_navigation(opened):
    position = range_of('"weight"').start
    found = opened.ask("hover", position=position)
    assert "FLOAT[4, 2]" in found.contents.value
    assert found.range == range_of('"weight"')
    target = position_of(TEXT, TEXT.rindex('"weight"'))
    assert opened.ask("definition", position=position).range.start == target
    readers = opened.ask("references", position=target, context=lsp.ReferenceContext(False))
    assert [reader.range.start for reader in readers] == [position]
    assert len(opened.ask("documentHighlight", position=position)) == 2


def test_rename(opened):
    position = range_of("😀").start
    prepared = opened.ask("prepareRename", position=position)
    assert (prepared.placeholder, prepared.range) == ("😀é", range_of("😀é"))
    with pytest.raises(JsonRpcException, match='would clash with "scores"'):
        opened.ask("rename", position=position, new_name="scores")
    edits = opened.ask("rename", position=position, new_name="new").changes[opened.document.uri]
    assert [edit.new_text for edit in edits] == ["new", "new"]
    assert opened.edit(*edits) == []
    assert '"new": FLOAT[N, 4]' in opened.ask("hover", position=position).contents.value


def test_completion_hints_outline_and_folding(opened):
    items = opened.ask("completion", position=range_of('weight"').start).items
    assert (items[0].label, items[0].detail) == ("😀é", "FLOAT[N, 4]")
    assert items[0].text_edit == lsp.TextEdit(range_of('"weight"'), '"😀é"')
    hints = {hint.label: hint.position for hint in opened.ask("inlayHint", range=WHOLE)[:3]}
    assert hints["B:"] == range_of('"weight"').start
    graph = opened.ask("documentSymbol")[0]
    assert (graph.name, graph.children[3].detail) == ("main", "Relu")
    fold = opened.ask("foldingRange")[0]
    assert (fold.start_line, fold.end_line) == (graph.range.start.line, graph.range.end.line)


def test_hints_for_a_text_that_has_changed_since_are_refused(opened):
    blank_line = replacement(TEXT, 0, 0, "\n")
    opened.send_edits(blank_line)
    request = opened.request("inlayHint", range=WHOLE)
    opened.edit(blank_line)
    with pytest.raises(JsonRpcException, match="has changed"):
        opened.answer(request)


def test_formatting(opened):
    options = lsp.FormattingOptions(4, True)
    assert not opened.ask("formatting", options=options)
    opened.edit(lsp.TextEdit(range_of('é", "weight"'), 'é"  ,\n"weight"'))
    assert opened.edit(*opened.ask("formatting", options=options)) == []
    assert not opened.ask("formatting", options=options)


def test_patches_and_other_messages(editor, tmp_path):
    (problem,) = editor.open(tmp_path / "a.onnxpatch", 'renam { from: $a to: "b" }')
    assert "did you mean rename?" in problem.message
    items = editor.ask("completion", position=lsp.Position(0, 26)).items
    assert "rename { }" in [item.text_edit.new_text for item in items]
    assert editor.open(tmp_path / "other.txtpb", "layer { type: ") == []
    assert editor.ask("formatting", options=lsp.FormattingOptions(2, True)) is None


def test_remarks_of_onnx_stay_out_of_the_protocol(editor, tmp_path):
    model = build("g (float[2] x) => (float[2] y) { y = Scale<scale = 2.0>(x) }", opset=9)
    found = editor.open(tmp_path / "old.txtpb", onnxtext.load(model).text)
    assert editor.save() == found != []


def test_a_client_that_counts_bytes(tmp_path):
    general = lsp.GeneralClientCapabilities(position_encodings=["utf-8", "utf-16"])
    with Editor(lsp.ClientCapabilities(general=general)) as editor:
        text = TEXT.replace('"weight"]', '"wieght"]').replace("\n", "\r\n")
        (problem,) = editor.open(tmp_path / "model.txtpb", text)
    assert editor.server.position_encoding == "utf-8"
    assert problem.range.start == position_of(text, text.index('"wieght"'), "utf-8")


def test_the_server_ends_with_its_input():
    result = cli("lsp", "--stdio")
    assert (result.returncode, result.stdout, result.stderr) == (1, b"", "")
