import json
import re

import pytest
from diff_support import HOSTILE_NAMES, exported_chain, model_of
from faults import posix
from markdown_it import MarkdownIt
from onnx import helper

import onnxtext

LABEL = r'"(?:[A-Za-z0-9/, _]|#\d+;|<br>)*"'
MERMAID_LINE = re.compile(
    rf"flowchart (TD|LR)|  (n\d+\(?\[{LABEL}\]\)?:::\w+|n\d+ -\.?->(\|{LABEL}\|)? n\d+|end"
    rf"|subgraph s\d+\[{LABEL}\]|(linkStyle|classDef|style) [\w #:,-]+)"
)


def hostile_diff(name):
    body = helper.make_graph([helper.make_node(name, [name], ["o"], name)], name, [], [])
    outer = helper.make_node(name, [name], ["y"], name, domain=name, **{name: body, "s": name})
    new = model_of([outer], inputs=[name])
    new.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    new.metadata_props.add(key=name, value=name)
    new.opset_import.add(domain=name)
    old = model_of([outer])
    del old.graph.node[0].attribute[[a.name for a in outer.attribute].index(name)].g.node[:]
    return onnxtext.diff(old, new)


def fences(markdown, language):
    tokens = MarkdownIt().parse(markdown)
    return [token.content for token in tokens if token.type == "fence" and token.info == language]


@pytest.mark.parametrize("name", HOSTILE_NAMES)
def test_hostile_names_stay_text(name):
    diff = hostile_diff(name)
    assert all(line.isprintable() for line in str(diff).split("\n"))
    assert name in [change["name"] for change in json.loads(json.dumps(diff.to_dict()))["changes"]]

    def outside_of_code(markdown):
        return re.sub(r"(?s)<pre>.*?</pre>", "<pre/>", MarkdownIt().render(markdown))

    assert outside_of_code(diff.to_markdown()) == outside_of_code(hostile_diff("a").to_markdown())
    (picture,) = fences(diff.to_markdown(), "mermaid")
    assert all(map(MERMAID_LINE.fullmatch, picture.splitlines()))
    assert not re.search("direction |#36;#36;|#58;fa|#92;n", picture)


@posix
def test_a_hostile_file_name_stays_code(tmp_path):
    path = tmp_path / "`<b>``.onnx"
    path.write_bytes(exported_chain(["Abs"]).SerializeToString())
    page = MarkdownIt().render(onnxtext.diff(path, path).to_markdown())
    assert page.count("`&lt;b&gt;``.onnx</code>") == 2


def test_the_picture_shows_a_change_between_its_neighbours():
    old = exported_chain(["Sin", "Abs", "Neg", "Cos"])
    new = exported_chain(["Sin", "Abs", "Exp", "Neg", "Cos"])
    (picture,) = fences(onnxtext.diff(old, new).to_markdown(), "mermaid")
    boxes = {box: rest for box, *rest in re.findall(r'(n\d+)\[".*?([A-Z]\w+)<.*:::(\w+)', picture)}
    assert dict(boxes.values()) == {
        "Abs": "plain",
        "Exp": "added",
        "Neg": "changed",
        "Cos": "plain",
    }
    arrows = re.findall(r"(n\d+) (\S+) (n\d+)", picture)
    assert {boxes[a][0] + arrow + boxes[b][0] for a, arrow, b in arrows} == {
        *("Abs-->Exp", "Exp-->Neg", "Abs-.->Neg", "Neg-->Cos")
    }


def test_markdown_fits_a_comment_and_says_what_it_left_out():
    new = model_of(helper.make_node(f"Op{at}{'語' * 30}", ["x"], [f"{at}"]) for at in range(1000))
    new.producer_name = "me"
    markdown = onnxtext.diff(model_of([]), new).to_markdown()
    assert 55_000 < len(markdown.encode()) < 65_536
    *_, nodes, metadata = fences(markdown, "diff")
    left_out = int(re.search(r"to fit a comment: (\d+) changes", markdown)[1])
    assert nodes.count(" = ") + left_out == 1000
    assert "producer_name" in metadata
    assert re.search(r"It shows \d+ of 1,000 changes", markdown)
