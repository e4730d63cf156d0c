"""The patch engine: any steps give a valid model or a refusal, the same on binary and on text."""

from harness import STEPS, fuzz  # isort: split

import atheris
import onnx
from samples import samples

import onnxtext

DOCUMENTS = [onnxtext.load(model) for model in samples()]
TEXTS = [onnxtext.loads(document.text) for document in DOCUMENTS]
NAMES = [f'"{name}"' for name in [*"xyabcmnkrstfoN", "", "new", "@in", "@out", "@a"]]
OPERATORS = [
    f'"{name}"' for name in ("Mul", "Relu", "Add", "Reshape", "Cast", "If", "Identity", "Constant")
]
NUMBERS = ["0", "1", "2", "-1", "3", "13", "16", "20", "9223372036854775807"]
ATTRS = ["{ axis: 0 }", "{ to: INT64 }", "{ perm: [0, 1, 3, 2] }", "{ value { values: [1.0] } }"]
WORDS = {
    "integer": NUMBERS,
    "count": ["1", "2", "ALL", "ANY"],
    "dim": [*NUMBERS, '"N"', '"?"'],
    "type": ["FLOAT", "INT64", "UINT8", "BOOL", "STRING", "FLOAT16", "DOUBLE", "INT32"],
    "number or string": [*NUMBERS, "0.5", '"A"'],
    "regex": ['"."', '"^[xa]$"', '"$"'],
    "path": [],
    "attrs block": ATTRS,
    "inputs block": ['{ A: "x" }', '{ X: "@in" }', '{ shape: "c" }'],
    "outputs block": ['{ Y: "new" }', '{ C: "y" }'],
    "ValueInfoProto": ['{ name: "@out" type { tensor_type { elem_type: 1 } } }'],
}


def value(choices, name, kind):
    pick = choices.PickValueInList
    is_plain_name = kind.name == "name or pattern" and choices.ConsumeIntInRange(0, 3)
    if isinstance(kind.contents, type) and not is_plain_name:
        return block(choices, kind.contents)
    if kind.name == "NodeProto":
        inputs = ", ".join(pick(NAMES) for _ in range(choices.ConsumeIntInRange(0, 2)))
        attrs = pick(["", "", "attrs " + pick(ATTRS)])
        return f"{{ op_type: {pick(OPERATORS)} input: [{inputs}] output: {pick(NAMES)} {attrs} }}"
    if kind.name == "TensorProto":
        return f"{{ name: {pick(NAMES)} values: [{pick(NUMBERS)}, {pick(['1', '0.5'])}] }}"
    return pick(
        OPERATORS if name == "op_type" else WORDS.get(kind.name) or list(kind.choices) or NAMES
    )


def block(choices, definition):
    fields = []
    for name, option in definition.options.items():
        if WORDS.get(option.kind.name) != [] and (option.is_required or choices.ConsumeBool()):
            count = choices.ConsumeIntInRange(1, 4) if option.is_list else 1
            fields += [f"{name}: {value(choices, name, option.kind)}" for _ in range(count)]
    return "{ " + " ".join(fields) + " }"


def step(choices):
    """Random fields seldom make a step that computes, so some are drawn in their usual form."""
    pick = choices.PickValueInList
    if choices.ConsumeIntInRange(0, 2):
        name = pick(list(STEPS))
        return f"{name} {block(choices, STEPS[name])}"
    sizes = [pick(["1", "2", "4", "6", "8", '"H"']) for _ in range(2)]
    answer = pick(["", "keep { }", "follow { }", 'crop: "c"', 'interpolate: "c"'])
    old, new = pick([("FLOAT", "FLOAT16"), ("FLOAT", "DOUBLE"), ("INT64", "INT32")])
    return pick(
        [
            "fold { }",
            "inline { }",
            "prune { duplicates: true }",
            f"set_precision {{ from: {old} to: {new} interface: {pick(['true', 'false'])} }}",
            f'set_size {{ name: "x" dims: [{", ".join(sizes)}] {answer} }}',
            f'set_size {{ name: "x" dims: [1, 4, {", ".join(sizes)}] {answer} }}',
        ]
    )


def outcome(document, steps):
    try:
        result = document.patch(steps)
        return result.to_bytes(), result
    except onnxtext.Error as error:
        assert str(error)
        return None, None


def target(data):
    choices = atheris.FuzzedDataProvider(data)
    index = choices.ConsumeIntInRange(0, len(DOCUMENTS) - 1)
    if choices.ConsumeIntInRange(0, 7) == 7:
        steps = choices.ConsumeBytes(len(data)).decode(errors="replace")
    else:
        steps = "\n".join(step(choices) for _ in range(choices.ConsumeIntInRange(1, 3)))
    try:
        binary, _ = outcome(DOCUMENTS[index], steps)
        if binary is not None:
            onnx.checker.check_model(binary, full_check=True)
            _, text = outcome(TEXTS[index], steps)
            assert onnxtext.loads(text.text).to_bytes() == binary
    except BaseException:
        print(f"On sample {index}:\n{steps}")
        raise


# The provider takes numbers from the end of the data, and bytes from its start.
fuzz(target, [step.example.encode() + b"\x07\x00" for step in STEPS.values()])
