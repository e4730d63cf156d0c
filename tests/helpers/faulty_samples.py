"""A small model text, and one fault at a time in it."""

from support import ONNX_VERSION

import onnxtext

MODEL = """\
ir_version: 8
graph {
  name: "net"
  input { name: "image"
    type { tensor_type { elem_type: 1 shape { dim { dim_value: 1 } dim { dim_value: 4 } } } }
  }
  output { name: "scores"
    type { tensor_type { elem_type: 1 shape { dim { dim_value: 2 } dim { dim_value: 2 } } } }
  }
  node { op_type: "Add" name: "add"
    input: ["image", "bias"]
    output: "shifted"
  }
  node { op_type: "Relu" name: "relu"
    input: "shifted"
    output: "positive"
  }
  node { op_type: "Reshape" name: "fold"
    input: ["positive", "target"]
    output: "square"
  }
  node { op_type: "Softmax" name: "soft"
    input: "square"
    output: "scores"
    attribute { name: "axis" i: 1 type: INT }
  }
  initializer { name: "bias" dims: 4 data_type: 1 float_data: [1, 2, 3, 4] }
  initializer { name: "target" dims: 2 data_type: 7 int64_data: [2, 2] }
}
opset_import { version: 13 }
"""
RELU = '  node { op_type: "Relu" name: "relu"\n    input: "shifted"\n    output: "positive"\n  }\n'
AXIS = 'attribute { name: "axis" i: 1 type: INT }'
OUTPUT_SHAPE = " shape { dim { dim_value: 2 } dim { dim_value: 2 } }"
IMPORT = "opset_import { version: 13 }\n"
VENDOR = IMPORT + 'opset_import { domain: "acme" version: 1 }\n'
BRANCHES = """\
  node { op_type: "If" name: "choose"
    input: "flag"
    output: "positive"
    attribute { name: "then_branch" type: GRAPH g { name: "then"
      node { op_type: "Relu" input: "shifted" output: "a" }
      output { name: "a" type { tensor_type { elem_type: 1 } } }
    } }
    attribute { name: "else_branch" type: GRAPH g { name: "else"
      node { op_type: "Neg" input: "shifted" output: "b" }
      output { name: "b" type { tensor_type { elem_type: 1 } } }
    } }
  }
  initializer { name: "flag" data_type: 9 int32_data: 1 }
"""
FUNCTION = """\
functions { name: "Twice" domain: "acme" input: "v" output: "w"
  node { op_type: "Add" input: ["v", "v"] output: "w" }
  opset_import { version: 13 }
}
"""
WITH_BRANCHES = (RELU, BRANCHES)
WITH_CALL = ('"Relu"', '"Twice" domain: "acme"', IMPORT, VENDOR + FUNCTION)


def changed(*replacements):
    text = MODEL
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in text, old
        text = text.replace(old, new, 1)
    return text


def added(entry, *replacements):
    return changed("  initializer {", f"  {entry}\n  initializer {{", *replacements)


def five_floats(field, name):
    tensor_type = "tensor_type { elem_type: 1 shape { dim { dim_value: 5 } } }"
    return f'{field} {{ name: "{name}" type {{ {tensor_type} }} }}'


def problems(text):
    return onnxtext.loads(text).check()


def codes(text):
    return [item.code for item in problems(text) if item.severity == "error"]


ERRORS = {
    "unknown-operator: misspelt": changed('"Relu"', '"Rleu"'),
    "unknown-operator: from another framework": changed('"Add"', '"AddV2"'),
    "unknown-operator: in a subgraph": changed(*WITH_BRANCHES, '"Neg"', '"LogicalNot"'),
    "unknown-operator: of another domain": changed('"Relu"', '"Binarizer"'),
    "unknown-operator: like nothing": changed('"Relu"', '"BatchedNMS_TRT"'),
    "operator-too-new": changed('"Relu"', '"Gelu"'),
    "deprecated-operator": changed('"Reshape"', '"Upsample"'),
    "missing-opset": changed('"Relu"', '"Fused" domain: "acme"'),
    "missing-opset: misspelt": changed('"Relu"', '"Fused" domain: "acne"', IMPORT, VENDOR),
    "missing-opset: of the default domain": changed(IMPORT, ""),
    "domain-spelling": changed('"Relu"', '"Relu" domain: "ai.onnx"'),
    "bad-opset": changed("version: 13", "version: 999"),
    "bad-opset: no version": changed("version: 13", 'domain: ""'),
    "ir-version": changed("ir_version: 8\n", ""),
    "input-count: too few": changed('["image", "bias"]', '"image"'),
    "input-count: an empty slot": changed('"bias"]', '""]'),
    "input-count: of a function": changed(
        *WITH_CALL, 'put: "shifted"\n    o', 'put: ["shifted", "bias"]\n    o'
    ),
    "output-count": changed('output: "positive"', 'output: ["positive", "mask"]'),
    "unknown-attribute: misspelt": changed('"axis"', '"axsi"'),
    "unknown-attribute: now an input": changed(
        '"square"\n', '"square"\n    attribute { name: "shape" ints: 4 type: INTS }\n'
    ),
    "unknown-attribute: too new": changed(
        '"square"\n', '"square"\n    attribute { name: "allowzero" i: 1 type: INT }\n'
    ),
    "missing-attribute": changed('"Relu"', '"Cast"'),
    "duplicate-attribute": changed(AXIS, f"{AXIS}\n    {AXIS}"),
    "attribute-type: none": changed(" type: INT", ""),
    "attribute-type: another field": changed("i: 1", "f: 1"),
    "attribute-type: not the schema's": changed("i: 1 type: INT", "ints: 1 type: INTS"),
    "bad-option": changed(
        '"Relu"', '"Gelu" attribute { name: "approximate" s: "Tanh" type: STRING }', "13", "20"
    ),
    "undefined-value: a misspelt read": changed('input: "shifted"', 'input: "shfited"'),
    "undefined-value: a renamed input": changed('name: "image"', 'name: "pixels"'),
    "undefined-value: an output": changed('name: "scores"', 'name: "score"'),
    "undefined-value: in a function": changed(*WITH_CALL, 'output: "w" }', 'output: "ww" }'),
    "duplicate-value": added('node { op_type: "Abs" input: "image" output: "positive" }'),
    "duplicate-node-name": changed('name: "relu"', 'name: "add"'),
    "missing-name": changed('  name: "net"\n', ""),
    "outer-output": changed(*WITH_BRANCHES, 'name: "b"', 'name: "shifted"'),
    "unsorted-nodes": changed(RELU, "", "  initializer {", RELU + "  initializer {"),
    "cycle": changed('["image", "bias"]', '["positive", "bias"]'),
    "unlisted-initializer": changed("ir_version: 8", "ir_version: 3"),
    "missing-type": changed("elem_type: 1 ", ""),
    "missing-shape": changed(OUTPUT_SHAPE, ""),
    "missing-shape: behind a plug-in": changed(
        OUTPUT_SHAPE, "", '"Softmax"', '"Fused" domain: "acme"', IMPORT, VENDOR
    ),
    "bad-data-type": changed("data_type: 1", "data_type: 77"),
    "type-too-new": added('initializer { name: "tiny" data_type: 17 int32_data: 0 }'),
    "tensor-size: too much": changed("3, 4]", "3, 4, 5]"),
    "tensor-size: too little": changed("float_data: [1, 2, 3, 4]", 'raw_data: "12345678"'),
    "tensor-size: no dims": changed("dims: 4 ", ""),
    "tensor-field": changed("int64_data", "int32_data"),
    "weights-missing": changed(
        "float_data: [1, 2, 3, 4]",
        '\n    data_location: EXTERNAL external_data { key: "location" value: "absent.bin" }',
    ),
    "inference: a broadcast": changed("dims: 4", "dims: 3", "3, 4]", "3]"),
    "inference: an axis": changed("i: 1", "i: 2"),
    "inference: in a subgraph": changed(
        *WITH_BRANCHES, '"Neg" input: "shifted"', '"MatMul" input: ["shifted", "shifted"]'
    ),
    "inference: in a function": changed(*WITH_CALL, '"Add" input: ["v"', '"MatMul" input: ["v"'),
    "wrong-type: two of them": changed("1 float_data", "7 int64_data"),
    "wrong-type: not allowed": changed(
        '"Relu"', '"Not"', "1 shape { dim { dim_value: 2", "9 shape { dim { dim_value: 2"
    ),
    "shape-conflict": changed("dim_value: 2 } }", "dim_value: 3 } }"),
    "shape-conflict: midway": added(five_floats("value_info", "shifted")),
    "shape-conflict: of an initializer": added(five_floats("input", "bias")),
    "type-conflict": added('value_info { name: "shifted" type { tensor_type { elem_type: 9 } } }'),
    "reshape-count": changed("[2, 2]", "[2, 3]"),
    "reshape-count: whatever the batch": changed(
        "dim_value: 1", 'dim_param: "N"', "[2, 2]", "[2, 3]"
    ),
    "duplicate-key": MODEL + 'metadata_props { key: "author" value: "a" }\n' * 2,
    "duplicate-function": changed(*WITH_CALL) + FUNCTION,
    "recursive-function": changed(
        *WITH_CALL,
        '"Add" input: ["v", "v"] output: "w" }',
        '"Twice" domain: "acme" input: "v" output: "w" }\n'
        '  opset_import { domain: "acme" version: 1 }',
    ),
    "not-utf8": changed('"relu"', '"r\\351lu"'),
    "empty-graph": 'ir_version: 8\ngraph { name: "net" }\n' + IMPORT,
    "checker": added(
        'sparse_initializer { dims: 4 values { name: "few" dims: 1 data_type: 1 float_data: 1 } }'
    ),
}
"""Each has one error, whose code starts its name."""

if ONNX_VERSION < (1, 24):
    del ERRORS["type-too-new"], ERRORS["not-utf8"]

WARNINGS = {
    "numeric-symbol": changed("dim_value: 1", 'dim_param: "1"'),
    "fixed-reshape": changed("dim_value: 1", 'dim_param: "N"'),
    "unchecked-operator": changed('"Relu"', '"Fused" domain: "acme"', IMPORT, VENDOR),
    "unchecked-operator: a misspelt call": changed(*WITH_CALL, '"Twice" d', '"Twise" d'),
    "attribute-without-value": changed("i: 1 ", ""),
    "ignored-attribute": changed(
        '"Add"', '"LayerNormalization" attribute { name: "epsilom" f: 0.1 type: FLOAT }', "13", "17"
    ),
    "out-of-range": changed(*WITH_BRANCHES, "int32_data: 1", "int32_data: 300"),
    "unused-node": added('node { op_type: "Abs" input: "image" output: "spare" }'),
    "unused-initializer": added(
        "\n  ".join(f'initializer {{ name: "w{n}" data_type: 7 int64_data: 1 }}' for n in range(9))
    ),
    "stale-name": added('value_info { name: "gone" }'),
    "duplicate-entry": added('value_info { name: "square" }\n  value_info { name: "square" }'),
    "duplicate-import": MODEL + IMPORT,
    "undefined-value: in training": MODEL + 'training_info { algorithm { name: "fit"\n'
    '  node { op_type: "Abs" input: "loss" output: "l" } output { name: "l" } } }\n',
}
"""Each has one warning and no error."""
