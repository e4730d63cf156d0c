"""The steps that compute, one after another, on random graphs with subgraphs and functions."""

import random

import numpy as np
import onnx
import pytest
from model_copies import required_inputs
from nested_graphs import Generator
from support import noise, patched, run

SHAPE = (2, 2, 3)
STEPS = [
    "fold { }",
    'fold { keep { op_type: "Neg" } }',
    'freeze { name: "c" values: [1] } fold { }',
    'freeze { name: "z" dims: DIMS values: VALUES } fold { }',
    "inline { }",
    "prune { duplicates: true }",
    "set_precision { from: FLOAT to: FLOAT16 }",
]


def outputs(model):
    feeds = {"x": noise(*SHAPE), "z": np.full(SHAPE, 0.5, "f"), "c": np.array(True)}
    return run(model, **{it.name: feeds[it.name] for it in required_inputs(model.graph)})


def passes_full_check(model):
    """It fails where a subgraph's value has the name of an outer one with another shape."""
    try:
        onnx.checker.check_model(model, full_check=True)
    except onnx.shape_inference.InferenceError:
        return False
    return True


@pytest.mark.parametrize("seed", [*range(30), 52, 53, 128])
def test_the_numbers_stay(seed):
    draw = random.Random(seed)
    model = patched(Generator(draw).model(), "sort { }")
    is_sound = passes_full_check(model)
    has_neg = any(node.op_type == "Neg" for node in model.graph.node)
    chosen = [step for step in draw.sample(STEPS, 3) if "Neg" not in step]
    chosen = [STEPS[1], *chosen] if has_neg else chosen
    values = f"{[0.5] * int(np.prod(SHAPE))}"
    result = patched(
        model, " ".join(chosen).replace("VALUES", values).replace("DIMS", str([*SHAPE]))
    )
    assert passes_full_check(result) or not is_sound
    tolerance = 2e-2 if STEPS[-1] in chosen else 1e-5
    for old, new in zip(outputs(model), outputs(result), strict=True):
        np.testing.assert_allclose(new, old, atol=tolerance * max(np.abs(old).max(), 1))
