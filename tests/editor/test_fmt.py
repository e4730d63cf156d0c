import random
import re
from collections import Counter

import pytest
from editor_samples import nested_model, odd_model, protoc_text
from google.protobuf import text_format
from oracles import protoc
from support import FIXTURES, cli

import onnxtext
from onnxtext.diagnostics import Source
from onnxtext.editor.formatting import format_tree
from onnxtext.editor.grammar import language_of, parse_text
from onnxtext.editor.lexers import PatchLexer
from onnxtext.patch.language.reference import all_steps

HEADER = "# proto-file: onnx.proto\n# proto-message: onnx.ModelProto\n"
PATCH = "steps.onnxpatch"


def formatted(text, name="model.txtpb"):
    tree = parse_text(Source(name, text))
    return format_tree(tree, language_of(tree))


def decoded(model):
    """What decode prints, less the line on rules: fmt can't know which ones a text has met."""
    return onnxtext.load(model).text.replace("#@ rules 2\n", "")


def encoded(text):
    return onnxtext.loads(text).to_bytes(check=False)


def comments(text):
    blocks = parse_text(Source("", text)).root.walk()
    return Counter(comment.text for block in blocks for comment in block.comments or ())


def meaning(text):
    fields = parse_text(Source(PATCH, text)).root.walk()
    return [(f.name, f.text, len(f.fields or ()), bool(f.brackets)) for f in fields]


def scrambled(text, seed):
    """The same fields, with comments, blank lines and line breaks strewn between the tokens."""
    choose = random.Random(seed)
    rate = choose.choice([0.02, 0.1, 0.4])
    gaps = ["\n", "\n\n", " # note {n} }}\n", "\n# note {n}\n", "\n\n#note {n}\n\n", " # FLOAT\n"]
    tokens = [token for _, _, token in PatchLexer().get_tokens_unprocessed(text) if token.strip()]
    pieces = []
    for number, token in enumerate(tokens):
        gap = choose.choice(gaps).format(n=number) if choose.random() < rate else " "
        pieces += [gap, token, "\n" * token.startswith("#")]
    return "".join(pieces)


def test_protocs_text_becomes_what_decode_prints(tmp_path):
    data = (FIXTURES / "classifier.onnx").read_bytes()
    assert formatted(protoc_text(data, tmp_path / "m.onnx")) == decoded(data)


@pytest.mark.parametrize(
    "style", [{"as_one_line": True}, {"pointy_brackets": True, "use_short_repeated_primitives": 1}]
)
def test_other_layouts_become_the_same(style):
    text = text_format.MessageToString(nested_model(), **style)
    # Numbers keep their spelling, and Python writes 1.0 where protoc writes 1.
    assert formatted(text).replace(".0", "") == decoded(nested_model())


def test_decoded_text_stays():
    text = onnxtext.load(odd_model()).text
    assert all(mark in text for mark in ("#@ nan", "#@ unknown", "#@ raw", "# values:"))
    assert formatted(text) == text


def test_small_raw_data_becomes_numbers():
    model = odd_model()
    model.DiscardUnknownFields()
    text = protoc("decode", model.SerializeToString()).decode()
    assert formatted(text) == decoded(model)


def test_comments_stay_with_their_fields():
    text = """# Licence

opset_import { version: 13 }  # pinned
graph {
  # The head.
  node {
    input: "a"  # data
    input: 'b'
    input: "c"
    name: "n"  # public
    op_type: "Sum"
  }


  # After a gap.
  node < op_type: "Cast", attribute [{ i: FLOAT; name: "to" }] >
  name: "g"
  # The end.
}
"""
    assert formatted(text) == HEADER + (
        """# Licence

graph {
  name: "g"
  # The head.
  node { op_type: "Sum"
    name: "n"  # public
    input: "a"  # data
    input: ["b", "c"]
  }

  # After a gap.
  node { op_type: "Cast"
    attribute { name: "to" i: 1 }  # FLOAT
  }
  # The end.
}
opset_import { version: 13 }  # pinned
"""
    )


def test_directives_keep_their_block_and_order():
    text = """ir_version: 8
opset_import { version: 13  #@ unknown f80703
}
graph {
  node { op_type: "A" }  #@ unknown f80701
  name: "g"  #@ unknown f80702
}"""
    assert encoded(formatted(text)) == encoded(text)


@pytest.mark.parametrize("seed", range(40))
def test_any_layout_of_a_model_keeps_bytes_and_comments(seed):
    model = odd_model()
    del model.graph.initializer[-1]
    decoded = onnxtext.load(model).text
    model.DiscardUnknownFields()
    text = scrambled(decoded if seed % 2 else text_format.MessageToString(model), seed)
    result = formatted(text)
    assert encoded(result) == encoded(text)
    assert not comments(text) - comments(result)
    assert formatted(result) == result


def all_examples():
    return "\n".join(step.example for step in all_steps().values()) + "\n"


def test_a_patch_keeps_its_order_and_short_steps():
    text = """version:1
rename{to:["b"],from:["a"];}   # why


insert { after: "b"
      node { op_type: "Pad" output: "@out"
  attrs { pads: [] t: [{ dims: 1 }] } input: "@in" } }"""
    assert formatted(text, PATCH) == (
        """version: 1
rename { to: ["b"] from: ["a"] }  # why

insert { after: "b"
  node { op_type: "Pad"
    output: "@out"
    attrs { pads: [] t: [{ dims: 1 }] }
    input: "@in"
  }
}
"""
    )


def test_the_fixture_patch_is_formatted():
    text = (FIXTURES / "deploy.onnxpatch").read_text()
    assert formatted(text, PATCH) == text


@pytest.mark.parametrize("seed", range(30))
def test_any_layout_of_a_patch_keeps_meaning_and_comments(seed):
    nested = 'insert { node { attrs { a: [{ }, { x: [] }] } } initializer { name: "a" dims: 1 } }'
    text = scrambled(all_examples() + nested, seed)
    result = formatted(text, PATCH)
    assert meaning(result) == meaning(text)
    assert comments(result) == comments(text)
    assert formatted(result, PATCH) == result


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_command_keeps_encoding_and_line_ends(tmp_path, encoding):
    path = tmp_path / "model.txtpb"
    path.write_bytes("ir_version:8 # größe\r\ngraph{name:'é'}".encode(encoding))
    assert cli("fmt", path).returncode == 0
    wanted = HEADER + 'ir_version: 8  # größe\ngraph {\n  name: "é"\n}\n'
    assert path.read_bytes() == wanted.replace("\n", "\r\n").encode(encoding)


def test_check_changes_nothing_and_errors_spare_the_other_files(tmp_path):
    texts = {"a.txtpb": "ir_version: 8 graph {", "b.onnxpatch": "sort{}", "c.txtpb": "layer{x:1}"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    checked = cli("fmt", "--check", "b.onnxpatch", cwd=tmp_path)
    assert (checked.returncode, checked.stderr) == (1, "would reformat b.onnxpatch\n")
    assert (tmp_path / "b.onnxpatch").read_text() == "sort{}"
    result = cli("fmt", *texts, cwd=tmp_path)
    assert result.returncode == 1
    assert re.findall(r"\[([\w-]+)\]:", result.stderr) == ["unexpected-end", "other-message"]
    texts["b.onnxpatch"] = "sort { }\n"
    assert {name: (tmp_path / name).read_text() for name in texts} == texts
    assert cli("fmt", "--check", "b.onnxpatch", "c.txtpb", cwd=tmp_path).returncode == 0


def test_standard_input_and_binaries():
    assert (
        cli("fmt", "-", input=b"rename{from:'a' to:$b}").stdout == b"rename { from: 'a' to: $b }\n"
    )
    result = cli("fmt", "--check", FIXTURES / "classifier.onnx")
    assert result.returncode == 1
    assert "wrong-form" in result.stderr


def test_the_corpus_keeps_bytes_and_comments(corpus, monkeypatch):
    for seed, path in enumerate(corpus):
        monkeypatch.chdir(path.parent)
        data = path.read_bytes()
        full = onnxtext.load(path).text
        assert formatted(full) == full, path
        plain = protoc_text(data, path)
        result = formatted(plain)
        assert encoded(result) == encoded(plain), path
        if not re.search("#@ (known|proto3|packing|nan|unknown)|-nan", full):
            assert result == decoded(path), path
        if len(full) < 5000:
            text = scrambled(full, seed)
            result = formatted(text)
            assert encoded(result) == data, path
            assert not comments(text) - comments(result), path
            assert formatted(result) == result, path
