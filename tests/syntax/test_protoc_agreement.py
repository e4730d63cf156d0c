"""The parser and encoder take what real protoc takes, with the same result, and no more."""

import random
from pathlib import Path

import google.protobuf
import pytest
from oracles import protoc

from onnxtext.codec.schema import MODEL
from onnxtext.codec.text.reader import Encoder
from onnxtext.diagnostics import Source
from onnxtext.protos import ModelProto
from onnxtext.syntax.parser import parse
from onnxtext.syntax.recovery import recover


def source_of(data):
    return Source("text", data.decode(errors="surrogateescape"))


def ours(data, as_protoc=True):
    tree = parse(source_of(data), schema=MODEL)
    encoder = Encoder(tree.source, Path("text"), as_protoc=as_protoc)
    wire = encoder.encode(MODEL, tree.root)
    if tree.errors or encoder.diagnostics:
        return None
    return ModelProto.FromString(wire).SerializeToString()


def attribute(body):
    return f"graph {{ node {{ attribute {{ {body} }} }} }}"


def tensor(body):
    return f"graph {{ initializer {{ {body} }} }}"


def dim(body):
    return f"graph {{ input {{ type {{ tensor_type {{ shape {{ dim {{ {body} }} }} }} }} }} }}"


def each(wrap, template, words):
    return [wrap(template % word) for word in words.split()]


RESERVED = [
    "graph { ir_version: 3 }",
    'graph { producer_version: "1" name: "g" }',
    'graph { domain: "d" }',
    'graph { producer_tag { anything: [1, 2] } name: "g" }',
    attribute("v: 1"),
    "functions { since_version: 1 status: STABLE }",
]
# The protoc that goes with protobuf 4 refuses a separator behind a reserved name.
if not google.protobuf.__version__.startswith("4."):
    RESERVED.append('graph { domain: "d", name: "g" }')
ACCEPTED = {
    "blocks": [
        "graph {}",
        "graph <>",
        "graph: {}",
        "graph: < node { attribute <> } >",
        "graph{node{}node{}}",
        'graph { name: "g" } ir_version: 3',
        "opset_import [{ version: 1 }, < version: 2 >]",
        "opset_import: [{ version: 1 }]",
    ],
    "lists": [
        tensor("dims: []"),
        "opset_import []",
        "opset_import: [ # nothing\n ]",
        tensor("dims: 1 dims: [2, 3] dims: [] dims: 4"),
        tensor("dims: [1 , # one\n 2]"),
        "opset_import {} opset_import [{}, {}] opset_import {}",
    ],
    "separators": [
        "ir_version: 1, model_version: 2;",
        "graph {}; opset_import [{}], ir_version: 1",
        tensor("dims: [1]; dims: [], dims: 2,"),
        "ir_version:\r\f\v\t1",
    ],
    "comments": [
        "ir_version # a\n : # b\n - # c\n 1 # d\n , # e",
        "graph # a\n { # b\n }#",
        "# \udcff\udcfe \u2028 \r more\nir_version: 1\n",
        'doc_string: "# kept"',
    ],
    "strings": [
        "doc_string: 'a\"b'",
        'doc_string: "a\'b"',
        "doc_string: \"a\" 'b' # c\n \"d\"''",
        attribute('strings: "a" "b"'),
        attribute('strings: ["a" "b", "c"]'),
        'doc_string: "a\rb\tc"\n',
        'doc_string: "größe “x” \xa0"',
        attribute('s: "\udcff\udcfe"'),
        r'doc_string: "\303" "\244"',
        'doc_string: "a"domain:"b"',
        attribute('s: "' + r"\001\\\"" * 400 + '"'),
        attribute('s: "' + r"\377" * 400 + r'\?\400\x4"'),
        attribute('s: "' + r"\377" * 400 + r'\\" "\1"'),
    ],
    "escapes": each(
        attribute,
        's: "%s"',
        r"""\a\b\f\n\r\t\v\\\'\"\? \0 \7 \18 \101 \1011 \400 \777 \x4 \x41 \x414 \X41 \u00e4
        \U0001F600 \ud83d\ude00 \U0000d83d\ude00 \ud83d \ude00 \ud83d\u0041 \U00110000""",
    ),
    "integers": [
        *each(attribute, "i: %s", "0 -0 010 -010 0x1F 0X1f -0x10 00 9223372036854775807"),
        *each(attribute, "i: %s", "-9223372036854775808 -0x8000000000000000"),
        *each(tensor, "int32_data: %s", "2147483647 -2147483648"),
        tensor("uint64_data: [18446744073709551615, 0xFFFFFFFFFFFFFFFF]"),
        attribute("i: - 1"),
    ],
    "floats": [
        *each(attribute, "f: %s", "1 1f 1F .5 5. 5.f 1E+3f 1e-3 0 -0 -0.0 0.1 0e0 0f 1e39 -1e39"),
        *each(attribute, "f: %s", "inf -inf Infinity -INFINITY nan NaN -nan 1e-46 1e-45 1e400"),
        *each(attribute, "f: %s", "3.40282356e38 3.40282357e38 16777217 99999999999999999999999"),
        *each(tensor, "double_data: %s", "0.1 1e400 1e-400 5e-324 1f -nan"),
        attribute("f: - inf"),
    ],
    "enums": each(attribute, "type: %s", "INT UNDEFINED 2 0x2 02"),
    "dims": [dim('dim_param: "1"'), dim("dim_value: -1"), dim("")],
    "reserved names": RESERVED,
    "line ends": ["# a\r\nir_version: 1\r\ngraph {\r\n}\r\n", "ir_version: 1\rgraph {\r}\r"],
    "nothing": ["", " \n", "# only a comment"],
}
REFUSED = {
    "blocks": [
        "graph {>",
        "graph <}",
        "graph {",
        "graph {}}",
        "graph",
        "graph:",
        "graph: 1",
        "ir_version {}",
        "ir_version 1",
        "ir_version:: 1",
        "ir_version = 1",
        "{ ir_version: 1 }",
        "graph { {} }",
        tensor("dims [1]"),
        tensor("dims []"),
    ],
    "lists": [
        "ir_version: [1]",
        "ir_version: []",
        "graph: [{}]",
        "opset_import: [{},]",
        "opset_import: [{} {}]",
        "opset_import: [{}, 1]",
        "opset_import: [{}",
        *each(tensor, "dims: %s", "[1,] [,1] [1,,2] [1;2] [[1]] [1 1] (1) [{}] 1,2"),
        tensor("dims: [1 2]"),
    ],
    "separators": ["ir_version: 1,,", "ir_version: 1;,", ", ir_version: 1", "graph { ; }"],
    "comments": ["// a\nir_version: 1", "ir_version: 1 /* a */", "# a\0b\nir_version: 1"],
    "strings": [
        'doc_string: "a\nb"',
        'doc_string: "a\0b"',
        'doc_string: "a',
        "doc_string: \"a'",
        r'doc_string: "a\"',
        'doc_string: """a\nb"""',
        "doc_string: a",
        "doc_string: 1",
        'doc_string: -"a"',
    ],
    "escapes": each(attribute, 's: "%s"', r"\8 \e \/ \x \xg \u123 \U0001F60 \U00200000 \N"),
    "integers": [
        *each(attribute, "i: %s", '08 +1 1_000 0b1 0o7 1L 1.0 1e3 true "1" 1a 0x --1 - 1f inf'),
        *each(attribute, "i: %s", "9223372036854775808 0xFFFFFFFFFFFFFFFF -9223372036854775809"),
        *each(tensor, "int32_data: %s", "2147483648 0xFFFFFFFF -2147483649"),
        *each(tensor, "uint64_data: %s", "-1 -0 18446744073709551616"),
        "ir_version: 1model_version: 2",
    ],
    "floats": each(attribute, "f: %s", '0x1 010 01.5 00 +1.0 inff nanf 1e 1e+ . 1.2.3 1ff "1" 1d'),
    "enums": each(attribute, "type: %s", 'int "INT" AttributeProto.INT 99 -1 2.0 true'),
    "dims": [dim("dim_param: 1"), dim("dim_param: N"), tensor("data_type: FLOAT")],
    "fields": [
        "ir_version: 1 ir_version: 1",
        "graph {} graph {}",
        dim('dim_value: 1 dim_param: "N"'),
        "graph { input { type { tensor_type {} sequence_type {} } } }",
        *each(str, "%s: 1", 'nothing IR_VERSION irVersion 1 "ir_version" [ir_version] $a'),
    ],
    "characters": [
        "\ufeffir_version: 1",
        "ir_version:\xa01",
        "doc_string: “a”",
        "ir_version: 1\n\x1a",
        "ir_version: 1".encode("utf-16").decode(errors="surrogateescape"),
        "ir_version: 1".encode("utf-16-le").decode(),
    ],
}


def encoded(texts):
    return [text.encode(errors="surrogateescape") for text in texts]


@pytest.mark.parametrize("topic", ACCEPTED)
def test_what_protoc_accepts_gives_its_bytes(topic):
    for data in encoded(ACCEPTED[topic]):
        expected = protoc("encode", data)
        assert expected is not None, data
        assert ours(data) == expected, data
        assert recover(source_of(data), schema=MODEL).errors == [], data
        if topic != "reserved names":
            assert ours(data, as_protoc=False) == expected, data


@pytest.mark.parametrize("topic", REFUSED)
def test_what_protoc_refuses_is_refused(topic):
    for data in encoded(REFUSED[topic]):
        assert protoc("encode", data) is None, data
        assert ours(data) is None, data


def test_what_protoc_drops_silently_is_refused():
    swallowed = "# header\rir_version: 1\r"
    for data in encoded([*RESERVED, swallowed]):
        assert protoc("encode", data) is not None, data
        assert ours(data, as_protoc=False) is None, data


def test_texts_with_random_edits_get_protocs_verdict():
    generator = random.Random(1)
    texts = [text for texts in ACCEPTED.values() for text in texts if len(text) < 200]
    pieces = [*"{}<>[]:,;-.\"'\\ \n01xef", "# c\n", "name", "[]", "{}"]
    verdicts = []
    for _ in range(600):
        text = generator.choice(texts)
        start = generator.randint(0, len(text))
        text = text[:start] + generator.choice(pieces) + text[start + generator.randint(0, 1) :]
        [data] = encoded([text + "\n"])
        verdicts.append(protoc("encode", data))
        assert ours(data) == verdicts[-1], data
    assert 50 < verdicts.count(None) < 550
