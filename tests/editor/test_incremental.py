"""After any edit, what the server keeps must equal what it would find from scratch."""

import random
import re
from itertools import pairwise

import pytest
from editor_samples import odd_model
from support import build

import onnxtext
from onnxtext.codec.text.reader import Encoder
from onnxtext.editor.grammar import parse_text
from onnxtext.editor.lsp import reparsing
from onnxtext.editor.lsp.buffer import Buffer, difference, differences
from onnxtext.editor.lsp.open_text import Analyser
from onnxtext.syntax.splices import apply_splices

KEYS = [*"\"{}[]:,#\n x1'\\<", "input: ", "attribute { ", "\n  node {\n", "/*", "#@ raw", "é", ""]


def chain(length, prefix, first):
    names = [first, *(f"{prefix}{index}" for index in range(length))]
    pairs = pairwise(names)
    return "\n".join(f"{new} = LeakyRelu<alpha = 0.5>({old})" for old, new in pairs), names[-1]


@pytest.fixture(scope="module")
def saved_text(tmp_path_factory):
    outer, last = chain(25, "a", "x")
    inner, inner_last = chain(25, "b", last)
    model = build(
        f"""main (float[2] x, bool c) => (float[2] y) {{ {outer}
        y = If(c) <then_branch = t () => (float[2] {inner_last}) {{ {inner} }},
                   else_branch = e () => (float[2] z) {{ z = Neg(x) }}> }}"""
    )
    model.graph.initializer.extend(odd_model().graph.initializer)
    path = tmp_path_factory.mktemp("incremental") / "model.txtpb"
    onnxtext.load(model).save(path)
    return path, path.read_text().replace("\n  node", "\n  # A note.\n  node", 9)


def shape(tree):
    return [
        (f.name, f.name_start, f.start, f.value_start, f.end, f.outer_end, f.text, f.comments)
        for f in tree.root.walk()
    ]


def findings(analysis):
    found = [(str(d), d.fix and (d.fix.span[1:], d.fix.text)) for d in analysis.diagnostics]
    if not analysis.draft:
        return found
    skeleton = analysis.draft.revision.skeleton
    wire = skeleton.proto.SerializeToString()
    # Handles are serial numbers.
    for handle, weight in skeleton.weights.items():
        location = (getattr(weight, "stored", None) or weight).__dict__.get("location", "")
        wire = wire.replace(handle.encode(), location.encode())
    return found, wire


@pytest.mark.parametrize("seed", range(8))
def test_random_edits(saved_text, seed):
    path, original = saved_text
    original = original.replace("\n", "\r\n") if seed % 4 == 3 else original
    choose, analyser = random.Random(seed), Analyser(path)
    text = original
    for step in range(16):
        if step % 4 == 0:
            text = original
        else:
            marks = [match.start() for match in re.finditer(r'[{}"\n:]', text)]
            start = choose.choice(marks) if choose.random() < 0.7 else choose.randrange(len(text))
            end = start + choose.choice([0, 0, 1, 1, 5, 200])
            text = text[:start] + choose.choice(KEYS) + text[end:]
        kept, fresh = analyser.analyse(text), Analyser(path).analyse(text)
        assert shape(kept.tree) == shape(fresh.tree)
        assert findings(kept) == findings(fresh)


@pytest.mark.parametrize("old, new", [('"b12"', '"b12x"'), ('"a9"', '"a9'), ("0.5 type", "0.5 {")])
def test_a_keystroke_reads_only_its_neighbourhood(saved_text, monkeypatch, old, new):
    path, text = saved_text
    text = text.replace(
        "\n  node", ("\n  node { op_type: 'Neg' input: 'x' }" * 500) + "\n  node", 1
    )
    analyser = Analyser(path)
    source = analyser.analyse(text).tree.source
    read, encoded = [], []

    def parse(source):
        read.append(len(source.text.split()))
        return parse_text(source)

    def encode(self, message, block, original=Encoder.encode):
        encoded.extend(block.fields if message.name == "NodeProto" else ())
        return original(self, message, block)

    monkeypatch.setattr(Encoder, "encode", encode)
    edited = text.replace(old, new, 1)
    analyser.analyse(edited)
    reparsing.reparse(parse_text(source), type(source)(source.name, edited), parse)
    assert sum(read) < len(text.split()) / 5
    assert len(encoded) < 100


def test_a_restored_weight_is_noticed_on_saving(saved_text, tmp_path):
    path = tmp_path / "model.txtpb"
    analyser = Analyser(path)
    assert analyser.analyse(saved_text[1]).diagnostics[0].severity == "error"
    onnxtext.load(saved_text[0]).save(path)
    analyser.forget_files()
    assert all(d.severity == "warning" for d in analyser.analyse(saved_text[1]).diagnostics)


@pytest.mark.parametrize("units", ["utf-8", "utf-16", "utf-32"])
def test_positions_follow_edits(units):
    choose, buffer = random.Random(0), Buffer("", units)
    encoding = units if units == "utf-8" else f"{units}-le"
    for _ in range(300):
        before = buffer.text
        start = choose.randint(0, len(before))
        end = min(len(before), start + choose.randint(0, 4))
        buffer.replace(
            start, end, "".join(choose.choices("a\r\n\né漢😀\u2028", k=choose.randint(0, 4)))
        )
        text = buffer.text
        assert apply_splices(before, [difference(before, text)]) == text
        assert apply_splices(before, differences(before, text)) == text
        for offset in range(len(text) + 1):
            if text[max(0, offset - 1) : offset + 1] != "\r\n" or not offset:
                *lines, last = re.split("\r\n|\r|\n", text[:offset])
                column = len(last.encode(encoding)) // len("x".encode(encoding))
                assert buffer.position(offset) == (len(lines), column)
                assert buffer.offset(len(lines), column) == offset


def test_positions_beyond_the_ends():
    buffer = Buffer("é\ud83d\r\nb")
    assert (buffer.offset(0, 99), buffer.offset(1, 99), buffer.offset(9, 0)) == (2, 5, 5)
    assert buffer.text.encode()
