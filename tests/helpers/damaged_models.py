"""Models with random damage to any of their fields."""

import random

import onnx
from faulty_samples import ERRORS, WARNINGS, WITH_BRANCHES, WITH_CALL, changed
from google.protobuf import text_format
from google.protobuf.message import Message

NUMBERS = [0, 1, 2, 3, 7, 9, 11, 17, 99, -1, -5, 2**31 - 1]
WORDS = ["", "ai.onnx", "acme", "If", "Constant", "Scale", "Reshape", "body", "value", "a\nb"]


def samples():
    texts = [*[changed(*WITH_BRANCHES), changed(*WITH_CALL)] * 20, *(ERRORS | WARNINGS).values()]
    usable = (text for text in texts if "\\351" not in text and "EXTERNAL" not in text)
    return [text_format.Parse(text, onnx.ModelProto()) for text in usable]


def damage(model, rng):
    slots, pending = [], [model]
    for message in pending:
        for field, value in message.ListFields():
            slots.append((message, field))
            if field.message_type:
                pending += [value] if isinstance(value, Message) else value
    words = [getattr(m, f.name) for m, f in slots if isinstance(getattr(m, f.name), str)]
    message, field = rng.choice(slots)
    content = getattr(message, field.name)
    is_list = not isinstance(content, Message | str | bytes | int | float)
    index = rng.randrange(len(content)) if is_list else None
    old = content[index] if is_list else content
    new = old
    if isinstance(old, str):
        new = rng.choice(rng.choice([WORDS, words, words]))
    elif field.enum_type:
        new = rng.choice(field.enum_type.values).number
    elif isinstance(old, int):
        new = abs(rng.choice(NUMBERS)) if field.name == "uint64_data" else rng.choice(NUMBERS)
    if new is old or rng.random() < 0.2:
        if not is_list:
            message.ClearField(field.name)
        elif rng.random() < 0.5:
            del content[index]
        else:
            content.insert(rng.randrange(len(content)), old)
    elif is_list:
        content[index] = new
    else:
        setattr(message, field.name, new)


def damaged(originals, count, seed=0):
    rng = random.Random(seed)
    for _ in range(count):
        model = onnx.ModelProto()
        model.CopyFrom(rng.choice(originals))
        for _ in range(rng.choice([1, 1, 2, 4])):
            if model.ListFields():
                damage(model, rng)
        data = model.SerializeToString()
        if rng.random() < 0.05:
            data = data.replace(
                rng.choice([b"image", b"Relu", b"axis", b"acme", b"bias"])[:4], b"\xff\xfeab"
            )
        yield data
