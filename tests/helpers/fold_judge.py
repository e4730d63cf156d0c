"""Folds a model whose inputs are frozen, so that onnxruntime judges each operator's evaluator."""

import random

import numpy as np
import onnx
from guarded_runtime import RuntimeFailure
from model_copies import copy_of, frozen, required_inputs, undeclared
from step_judge import WRONG, are_same, first_run

import onnxtext
from onnxtext.ops.schemas import schema_at
from onnxtext.ops.table import entry_for

FOLDED, LEFT = "folded", "left"
# No result is too large here: the evaluator is the subject.
FOLD = "strip { what: INITIALIZER_INPUTS } inline { } fold { max_growth: 1000000000 }"


def can_freeze(model, feeds):
    is_plain = all(value.type.HasField("tensor_type") for value in model.graph.input)
    return is_plain and all(type(feed) is np.ndarray for feed in feeds)


def judge_frozen(runtime, model, feeds):
    """An outcome and its reason; None if onnxruntime does not run the model."""
    if not (ran := first_run(runtime, model, feeds)):
        return None
    document = onnxtext.load(frozen(model, feeds)).patch(FOLD)
    data = document.to_bytes(check=False)
    if onnxtext.load(data).patch(FOLD).to_bytes(check=False) != data:
        return WRONG, "folding again changes it"
    left = onnx.ModelProto.FromString(data).graph.node
    reasons = (line for line in document._draft.reports if line.startswith("  left"))
    outcome = (LEFT, next(reasons, "").partition('": ')[2]) if left else (FOLDED, "")
    if left == model.graph.node:
        return outcome
    try:
        found = runtime.run(data, [])
    except RuntimeFailure as failure:
        return WRONG, str(failure)
    is_same = are_same(ran[1], found, exact=False, share=1e-5)
    return outcome if is_same else (WRONG, "the numbers differ")


def varied(model, feeds, seed):
    """A model of one node with other attributes, data, types and shapes. Many such can't run."""
    draw, copy = random.Random(seed), undeclared(model)
    node = copy.graph.node[0]
    schema = schema_at(node.op_type, node.domain, copy.opset_import[0].version)
    for name, formal in schema.attributes.items() if schema else ():
        present = next((item for item in node.attribute if item.name == name), None)
        value = _other_value(draw, formal, present, entry_for(schema).options.get(name, ""))
        if value is not None and name not in ("to", "dtype") and draw.random() < 0.4:
            (present or node.attribute.add()).CopyFrom(onnx.helper.make_attribute(name, value))
    numbers = np.random.default_rng(draw.getrandbits(32))
    feeds = [_other_data(numbers, feed) for feed in feeds]
    # Powers of integers would overflow, and onnxruntime reduces integers as doubles.
    if draw.random() < 0.3 and node.op_type != "Pow":
        large = 3 if node.op_type.startswith("Reduce") else 2**55 + 1
        dtype, factor = draw.choice([("i8", 3), ("i4", 3), ("i8", large), ("f8", 1), ("u1", 9)])
        feeds = [_as_type(feed, dtype, factor) for feed in feeds]
    if feeds and feeds[0].ndim and draw.random() < 0.4:
        axis, shape = draw.randrange(feeds[0].ndim), feeds[0].shape
        rows = range(max(shape[axis] - draw.choice([1, 2]), 1))
        feeds = [
            it.take(rows, axis, mode="clip") if it.shape == shape and it.size else it
            for it in feeds
        ]
    return declared_for(copy, feeds), feeds


def declared_for(model, feeds):
    """The model, with the inputs that these feeds need, and outputs of any type."""
    for value, feed in zip(required_inputs(model.graph), feeds, strict=True):
        elem = onnx.helper.np_dtype_to_tensor_dtype(feed.dtype)
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(elem, feed.shape))
    del model.graph.output[:]
    for name in filter(None, model.graph.node[0].output):
        model.graph.output.add(name=name)
    return model


def _as_type(feed, dtype, factor):
    if feed.dtype != np.float32:
        return feed
    numbers = np.nan_to_num(feed).clip(-50, 50)
    return np.asarray(numbers if dtype == "f8" else (numbers * 2).astype("i8") * factor).astype(
        dtype
    )


def at_opset(model, opset):
    """The same node with an older meaning, if it has one."""
    copy = copy_of(model)
    copy.opset_import[0].version = opset
    return copy


def _other_value(draw, formal, present, words):
    match formal.type.name:
        case "INT":
            return draw.choice([0, 1, 1, 2, -1])
        case "FLOAT":
            return draw.choice([0.25, 0.5, 2.0])
        case "STRING" if words:
            return draw.choice(words.split())
        case "INTS" if present is not None and present.ints:
            return [size + draw.choice([0, 0, 1]) for size in present.ints]
    return None


def _other_data(numbers, feed):
    if feed.size < 6 or feed.dtype.kind not in "fi" or numbers.random() < 0.2:
        return feed
    if feed.dtype.kind == "i":
        return (numbers.permutation(feed.ravel()).reshape(feed.shape) - 1).astype(feed.dtype)
    data = numbers.standard_normal(feed.shape) * 2
    # Halves make ties, in rounding and in sorting.
    return (np.round(data * 2) / 2 if numbers.random() < 0.3 else data).astype(feed.dtype)
