"""A small model text, and slips of the hand in it."""

import codecs
from pathlib import Path

from onnxtext.codec.revision import parse_model, read_tree_leniently
from onnxtext.diagnostics import Source

MODEL = """\
ir_version: 8
graph {
  name: "net"
  input { name: "x"
    type { tensor_type {
      elem_type: 1  # FLOAT
      shape { dim { dim_param: "N" } dim { dim_value: 4 } }
    } }
  }
  output { name: "y"
    type { tensor_type {
      elem_type: 1  # FLOAT
      shape { dim { dim_param: "N" } dim { dim_value: 4 } }
    } }
  }
  node { op_type: "Add" name: "add"
    input: ["x", "bias"]
    output: "sum"
  }
  node { op_type: "Relu" name: "relu"
    input: "sum"
    output: "positive"
  }
  node { op_type: "Softmax" name: "soft"
    input: "positive"
    output: "y"
    attribute { name: "axis" i: 1 type: INT }
  }
  initializer { name: "bias" dims: 4 data_type: 1  # FLOAT
    float_data: [1, -2, 3, 4]  #@ raw
  }
}
opset_import { version: 13 }
"""
NODE = '  node { op_type: "Add" name: "add"\n    input: ["x", "bias"]\n    output: "sum"\n  }\n'


def changed(*replacements):
    text = MODEL
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in text
        text = text.replace(old, new, 1)
    return text


def conflict(*sides):
    return changed('    output: "sum"\n', "".join(f"{line}\n" for line in sides))


MENDABLE = {
    "curly quotes": changed('"Add"', "“Add”"),
    "one curly quote": changed('"Add"', '"Add”'),
    "a node pasted with curly quotes": changed(NODE, NODE.replace('"', "”")),
    "a node pasted with no-break spaces": changed(NODE, NODE.replace(" ", "\xa0")),
    "curly quotes saved as Windows-1252": changed('"Add"', "\udc93Add\udc94"),
    "a zero-width space": changed('"relu"', '\u200b"relu"'),
    "a typographic minus": changed("-2", "\u22122"),
    "Ctrl-Z at the end": MODEL + "\x1a",
    "no closing quote": changed('"Add"', '"Add'),
    "no closing quote at the end of a line": changed('"relu"', '"relu'),
    "no closing quote in a list": changed('"x", ', '"x, '),
    "no opening quote": changed('"Add"', 'Add"'),
    "no quotes": changed('"Add"', "Add"),
    "mixed quotes": changed('"relu"', "\"relu'"),
    "a node without its closing brace": changed('"sum"\n  }', '"sum"'),
    "a dim without its closing brace": changed('"N" }', '"N"'),
    "a tensor without its closing brace": changed("#@ raw\n  }", "#@ raw"),
    "a type without both closing braces": changed("    } }\n", ""),
    "the graph without its closing brace": changed("  }\n}\n", "  }\n"),
    "the last block without its closing brace": changed("13 }", "13"),
    "no opening brace": changed('node { op_type: "Add"', 'node op_type: "Add"'),
    "a doubled brace": changed("INT }", "INT } }"),
    "a doubled opening brace": changed("attribute {", "attribute {{"),
    "a brace too early": changed('name: "soft"', 'name: "soft" }'),
    "a brace after the end": MODEL + "}\n",
    "one brace missing and another surplus": changed('"sum"\n  }', '"sum"', "INT }", "INT } }"),
    "the other kind of brace": changed("INT }", "INT >"),
    "a trailing comma": changed('"bias"]', '"bias",]'),
    "a doubled comma": changed("3, 4]", "3,, 4]"),
    "no commas": changed("1, -2, 3, 4", "1 -2 3 4"),
    "no closing bracket": changed('"bias"]', '"bias"'),
    "no brackets": changed('["x", "bias"]', '"x", "bias"'),
    "round brackets": changed("[1, -2, 3, 4]", "(1, -2, 3, 4)"),
    "a plus sign": changed("3, 4]", "+3, 4]"),
    "no colon": changed('op_type: "Relu"', 'op_type "Relu"'),
    "equals signs": MODEL.replace(":", " ="),
    "a quoted field name": changed('name: "net"', '"name": "net"'),
    "a comment with slashes": changed("# FLOAT", "// FLOAT"),
    "a comment with stars": changed('name: "add"', '/* first */ name: "add"'),
    "CR line ends": MODEL.replace("\n", "\r"),
    "a leftover conflict marker": conflict('    output: "sum"', ">>>>>>> tuning"),
    "a misspelt field": changed('output: "sum"', 'ouput: "sum"'),
    "a misspelt block": changed('node { op_type: "Add"', 'nodes { op_type: "Add"'),
    "a field in camel case": changed("op_type", "opType"),
    "another word for a field": changed("data_type", "dtype"),
    "a number as dim_param": changed("dim_value: 4", "dim_param: 4"),
    "a symbol as dim_value": changed('dim_param: "N"', 'dim_value: "N"'),
    "a quoted number": changed("dims: 4", 'dims: "4"'),
    "a boolean": changed("i: 1", "i: true"),
    "a type in numpy's spelling": changed("elem_type: 1", "elem_type: float32"),
    "an enum in lower case": changed("type: INT", "type: int"),
}
"""The fixes for each of these give MODEL's bytes back."""

OTHERS = {
    "a merge conflict": conflict(
        "<<<<<<< HEAD", '    output: "sum"', "=======", '    output: "total"', ">>>>>>> tuning"
    ),
    "a merge conflict with its base": conflict(
        "<<<<<<< HEAD", '    output: "a"', "||||||| base", "  }", "=======", "  }", ">>>>>>> tuning"
    ),
    "a reserved name": changed('name: "net"', 'name: "net"\n  domain: "example"'),
    "an attribute written as a field": changed(
        'attribute { name: "axis" i: 1 type: INT }', "axis: 1"
    ),
    "a field too far out": changed('output { name: "y"', 'output { name: "y" elem_type: 1'),
    "a field too far in": changed('name: "net"', 'name: "net" producer_name: "me"'),
    "a field twice": changed('name: "add"', 'name: "add" name: "plus"'),
    "both kinds of dim": changed('"N"', '"N" dim_value: 1'),
    "a list for one value": changed("i: 1", "i: [1, 2]"),
    "a fraction for an integer": changed("i: 1", "i: 0.5"),
    "a Windows path": changed('"net"', r'"C:\models"'),
    "an unquoted path": changed('"add"', "/layer/Add"),
    "a string over two lines": changed('"net"', '"net\n  second line"'),
    "no value": changed('"Relu"', ""),
    "nested lists": changed("[1, -2, 3, 4]", "[[1, -2], [3, 4]]"),
    "a note without its hash": changed(NODE, f"  this adds the bias\n{NODE}"),
    "a block without a name": changed('node { op_type: "Add"', '{ op_type: "Add"'),
    "a value for a block": changed(NODE, f'  node: "add"\n{NODE}'),
    "a text cut short": MODEL[: MODEL.index("bias") + 2],
}


def read(text):
    return read_tree_leniently(parse_model(Source("net.txtpb", text)), Path("net.txtpb"))


def with_fixes(text, errors):
    for span, replacement in sorted((error.fix for error in errors), key=lambda f: -f.span.start):
        text = text[: span.start] + replacement + text[span.end :]
    return text


WAYS_TO_SAVE = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 3).encode(),
    "tabs": lambda text: text.replace("  ", "\t").encode(),
    "trailing spaces": lambda text: text.replace("\n", " \n").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "PowerShell": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "UTF-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "UTF-16 without a BOM": lambda text: text.encode("utf-16-le"),
    "a Windows-1252 comment": lambda text: f"# Größe\n{text}".encode("cp1252"),
}
