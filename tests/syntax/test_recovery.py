"""Each slip gives one error that says what to do, and leaves the rest of the text readable."""

import os
import random
import re
from pathlib import Path

import pytest
from slip_samples import MENDABLE, MODEL, OTHERS, changed, read, with_fixes

from onnxtext.codec import schema
from onnxtext.codec.revision import read_file
from onnxtext.codec.text.protoc_style import ProtocPrinter
from onnxtext.codec.weights.destination import Destination
from onnxtext.diagnostics import Source
from onnxtext.syntax.parser import parse
from onnxtext.syntax.quick_parser import MAX_ERRORS
from onnxtext.syntax.recovery import recover

SNAPSHOT = Path(__file__).with_name("slip_messages.txt")


def wire(text):
    revision, errors = read(text)
    assert errors == []
    return revision.text.wire


def outline(tree):
    return [
        (f.name, f.start, f.value_start, f.end, f.text, f.name_start, f.outer_end, f.comments)
        for f in tree.root.walk()
    ]


def test_messages_match_the_snapshot():
    sections = [
        "\n".join([f"=== {name}", *map(str, read(text)[1]), ""])
        for name, text in (MENDABLE | OTHERS).items()
    ]
    if os.environ.get("UPDATE_SNAPSHOTS"):
        SNAPSHOT.write_text("\n".join(sections), "utf-8")
    assert "\n".join(sections) == SNAPSHOT.read_text("utf-8")


@pytest.mark.parametrize("name", MENDABLE | OTHERS)
def test_one_slip_is_one_error_with_a_hint(name):
    _, errors = read((MENDABLE | OTHERS)[name])
    assert len(errors) == 1 + (name == "one brace missing and another surplus")
    assert all(error.span and error.hint for error in errors)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("name", MENDABLE)
def test_the_fix_restores_the_model(name, newline):
    text = MENDABLE[name].replace("\n", newline)
    assert wire(with_fixes(text, read(text)[1])) == wire(MODEL)


def test_unrelated_slips_are_all_reported_in_order():
    text = changed(
        *('"net"', "“net”", "dim_value: 4", "dim_param: 4", '"bias"]', '"bias",]'),
        *('"positive"\n  }', '"positive"', 'output: "y"', 'ouput: "y"', "dims: 4", "dims = 4"),
    )
    _, errors = read(text)
    assert [(error.span.line, error.code) for error in errors] == [
        (3, "bad-character"),
        (7, "bad-value"),
        (17, "punctuation"),
        (20, "missing-brace"),
        (25, "unknown-field"),
        (28, "punctuation"),
    ]
    assert wire(with_fixes(text, errors)) == wire(MODEL)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('rename { from: "a" to: "b"\nset_batch { to: 2 }\nsort {\n  x: 1\n}\n', 1),
        ('rename { from: "a" to: "b" rename { from: "c" to: "d" }', 1),
        ('insert {\n\tnode {\n\t\top_type: "Relu"\n\tafter: "x"\n}\nsort {}\n', 2),
        ('insert {\n  after: "x" }\n  node { op_type: "Relu" }\n}\nsort {}\n', 2),
    ],
)
def test_without_a_schema_the_layout_places_a_brace(text, line):
    [error] = parse(Source("steps", text)).errors
    assert error.span.line == line
    assert parse(Source("steps", with_fixes(text, [error]))).errors == []


@pytest.mark.parametrize("layout", [r"(?m)^ +", r"(?:#.*)?\n *"])
def test_without_indentation_the_schema_places_a_brace(layout):
    text = re.sub(layout, " ", MENDABLE["a node without its closing brace"])
    [error] = read(text)[1]
    assert error.span.start == text.index("node")


def test_sloppy_indentation_is_not_blamed():
    text = changed(
        '  node { op_type: "Add"', 'node { op_type: "Add"', '    input: "sum"', 'input: "sum"'
    )
    text = text.replace("#@ raw\n  }", "#@ raw")
    [error] = read(text)[1]
    assert error.span.start == text.index("initializer")


def test_blocks_stay_paired_with_entries_after_a_damaged_one():
    revision, _ = read(OTHERS["a value for a block"])
    last = revision.skeleton.proto.graph.node[-1]
    span = revision.provenance.span(last, "name")
    assert span.source.text[span.start : span.end] == f'"{last.name}"' == '"soft"'


@pytest.mark.parametrize(
    "text",
    [
        *(piece * 2000 for piece in ["a {", "a: [{", "} ", "a: [", "\\' \"", "/*", "a b\n", "“\n"]),
        "a {" * 2000 + "}" * 2000,
        "<<<<<<< a\n=======\n" * 2000,
    ],
    ids=range(10),
)
def test_heaps_of_errors_are_capped(text):
    assert 1 <= len(parse(Source("heap", text)).errors) <= MAX_ERRORS


def test_any_damage_gives_a_tree_with_sound_offsets():
    generator = random.Random(2)
    pieces = [*"{}<>[](),;:=#\"'\\-+“”\xa0\0\r\n", "//", "/*", "node", "\n=======\n", "[{", ""]
    for _ in range(500):
        text = MODEL
        for _ in range(generator.randint(1, 6)):
            start = generator.randrange(len(text))
            end = start + generator.choice([0, 0, 1, 5, 60])
            text = text[:start] + generator.choice(pieces) + text[end:]
        revision, errors = read(text)
        tree = revision.text.tree
        assert all(0 <= error.span.start <= error.span.end <= len(text) for error in errors), text
        assert all(str(error) for error in errors)
        for block in tree.root.walk():
            starts = [field.start for field in block.fields or ()]
            assert starts == sorted(starts), text
            assert all(block.start <= start <= block.end for start in starts), text
        if not errors:
            assert outline(recover(tree.source)) == outline(tree), text


def texts_of(path):
    revision = read_file(path)
    yield b"".join(revision.render(Destination())).decode()
    wire = revision.skeleton.proto.SerializeToString()
    printer = ProtocPrinter(revision.skeleton.weights, Destination())
    yield b"".join(printer.stream(printer.print(schema.MODEL, wire))).decode()


def test_single_slips_in_decoded_models_are_mended(corpus):
    generator = random.Random(3)
    small = [path for path in corpus if path.stat().st_size < 6000]
    kinds = [("}", ""), ("}", "} }"), ("{", ""), ('"', ""), ('"', "”"), (":", ""), ("]", "")]
    outcomes = []
    for path in generator.sample(small, 100):
        for text in texts_of(path):
            code = re.sub(r'#.*|(?<=")[^"\n]*[^" ,:](?=")', lambda m: "_" * len(m[0]), text)
            for old, new in kinds:
                if places := [match.start() for match in re.finditer(re.escape(old), code)]:
                    place = generator.choice(places)
                    mutant = text[:place] + new + text[place + 1 :]
                    _, errors = read(mutant)
                    if errors:
                        outcomes.append(is_mended(mutant, errors, text))
    assert len(outcomes) > 1000
    assert sum(outcomes) >= 0.995 * len(outcomes)


def is_mended(mutant, errors, original):
    if len(errors) != 1 or not errors[0].fix:
        return False
    mended = read(with_fixes(mutant, errors))[0].text.tree
    meant = read(original)[0].text.tree
    return shape_of(mended) == shape_of(meant)


def shape_of(tree):
    return [(field.name, field.text, len(field.fields or ())) for field in tree.root.walk()]
