"""Running decoders from onnxruntime's model builder, and judging the recipes on them."""

import re

import numpy as np
from model_copies import exposing_all
from numpy.testing import assert_allclose
from support import FIXTURES, dims, session

import onnxtext

PROMPT = [3, 9, 4, 7, 5]
WINDOW_ROOM = 32
"""The fixed length of the cache of a layer with a sliding window."""
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def with_recipe(model, slug, name, **params):
    """`model` is a proto or a document, and the result a document."""
    document = model if isinstance(model, onnxtext.Document) else onnxtext.load(model)
    result = document.patch(FIXTURES / "recipes" / slug / f"{name}.onnxpatch", params=params)
    assert not [it for it in result.check() if it.code == "cannot-run"]
    return result


class Decoder:
    """One or more stages that run in turn, with the caches that they keep between steps."""

    def __init__(self, *stages, head_size):
        self.stages = [session(stage) for stage in stages]
        self.seen, self.values = 0, {}
        inputs = {it.name: it for stage in self.stages for it in stage.get_inputs()}
        self.ids_type = "i" if "int32" in inputs["input_ids"].type else "q"
        sizes = {"batch_size": 1, "kv_cache_dim": head_size, "past_sliding_length": WINDOW_ROOM}
        numbers = np.random.default_rng(0)
        for name in filter(re.compile("past").match, inputs):
            shape = [sizes.get(d, 0) if isinstance(d, str) else d for d in inputs[name].shape]
            # Whisper's decoder also reads what its encoder has made of the audio.
            self.values[name] = numbers.standard_normal(shape, "f") * ("cross" in name)
        mask = inputs.get("attention_mask")
        self.room = mask.shape[1] if mask and isinstance(mask.shape[1], int) else 0

    def step(self, tokens):
        """All values, by name, after these further tokens."""
        self.seen += len(tokens)
        values = self.values
        values["input_ids"] = np.array([tokens], self.ids_type)
        values["attention_mask"] = np.int64([np.arange(self.room or self.seen) < self.seen])
        for stage in self.stages:
            results = stage.run(None, {it.name: values[it.name] for it in stage.get_inputs()})
            for declared, result in zip(stage.get_outputs(), results, strict=True):
                values[declared.name] = result
        found = dict(values)
        for name in filter(re.compile("past").match, found):
            values[name] = found.get(re.sub("^past(_key_values)?", "present", name), found[name])
        return found

    def generate(self, prompt, count):
        tokens = []
        while len(tokens) < count:
            tokens.append(int(self.step(tokens[-1:] or prompt)["logits"][0, -1].argmax()))
        return tokens


def assert_same_logits(old, stages, head_size, steps=(PROMPT, [6], [8]), last=slice(None)):
    before, after = Decoder(old, head_size=head_size), Decoder(*stages, head_size=head_size)
    for tokens in steps:
        expected, found = before.step(tokens)["logits"][:, last], after.step(tokens)["logits"]
        assert found.shape == expected.shape
        assert_allclose(found, expected, **CLOSE)


def judge_last_token(old, new, head_size):
    assert dims(new.graph.output[0])[:2] == ["batch_size", 1]
    assert_same_logits(old, [new], head_size, last=slice(-1, None))


def judge_hidden_states(old, new, head_size):
    """Returns the states. Each but the last is the sum that its layer's first norm works on."""
    inner, found = (
        Decoder(model, head_size=head_size).step(PROMPT) for model in (exposing_all(old), new)
    )
    firsts = re.compile(r"layers\.\d+/(input|operator)_layernorm/")
    norms = [node for node in old.graph.node if firsts.search(node.name) and "Norm" in node.op_type]
    expected = [sum(inner[name] for name in node.input if name in inner) for node in norms]
    expected.append(inner[next(it for it in old.graph.node if "lm_head" in it.name).input[0]])
    states = [found[f"hidden.{layer}"] for layer in range(len(expected))]
    assert len(new.graph.output) == len(old.graph.output) + len(states)
    assert_allclose(states, expected, **CLOSE)
    return states


def judge_stages(old, first, second, head_size):
    assert max(len(it.graph.node) for it in (first, second)) < 0.7 * len(old.graph.node)
    assert_same_logits(old, [first, second], head_size)


def judge_step(old, new, head_size):
    shapes = [dims(value) for value in (*new.graph.input, *new.graph.output)]
    assert all(isinstance(dim, int) for shape in shapes for dim in shape)
    assert_same_logits(old, [new], head_size, steps=[[token] for token in PROMPT * 3])


def judge_integers(old, new):
    constants = onnxtext.load(old)
    image = np.random.default_rng(0).standard_normal(dims(old.graph.input[0]), "f")
    scale, zero = (constants.tensor(f"image_{what}") for what in ("scale", "zero_point"))
    limits = np.iinfo(zero.dtype)
    integers = np.clip(np.rint(image / scale) + zero, limits.min, limits.max).astype(zero.dtype)
    (found,) = session(new).run(["output"], {"image": integers})
    scale, zero = (constants.tensor(f"output_{what}") for what in ("scale", "zero_point"))
    assert found.dtype == zero.dtype
    (expected,) = session(old).run(None, {"image": image})
    assert_allclose((found.astype("f") - zero) * scale, expected, atol=1e-6)
