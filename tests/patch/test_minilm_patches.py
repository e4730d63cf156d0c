from collections import Counter

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import FIXTURES, run

import onnxtext

IDS = np.random.default_rng(0).integers(1000, 30000, size=(2, 9))
MASK = np.int64([[1] * 9, [1] * 5 + [0] * 4])
FEEDS = {"input_ids": IDS, "attention_mask": MASK, "token_type_ids": np.zeros_like(IDS)}


@pytest.fixture(scope="module")
def minilm(real_model):
    return onnxtext.load(real_model("minilm"))


@pytest.fixture(scope="module")
def tokens(real_model):
    return run(real_model("minilm"), **FEEDS)[0]


def test_layer_norms_and_gelus_are_fused(minilm, tokens):
    data = minilm.patch(FIXTURES / "minilm/fuse.onnxpatch").to_bytes()
    counts = Counter(node.op_type for node in onnx.load_from_string(data).graph.node)
    assert [counts[name] for name in ("LayerNormalization", "Gelu")] == [13, 6]
    assert not counts.keys() & {"ReduceMean", "Erf"}
    assert_allclose(run(data, **FEEDS)[0], tokens, atol=2e-5)


def test_mean_pooling_is_appended(minilm, tokens):
    data = minilm.patch(FIXTURES / "minilm/mean_pooling.onnxpatch").to_bytes()
    states, embeddings = run(data, **FEEDS)
    assert_array_equal(states, tokens)
    assert_allclose(embeddings, [tokens[0].mean(axis=0), tokens[1, :5].mean(axis=0)], atol=1e-6)


def test_inputs_are_narrowed_and_frozen(minilm, tokens):
    steps = f"""set_type {{ name: ["input_ids", "attention_mask"] to: INT32 }}
        freeze {{ name: "token_type_ids" values: {[0] * 9} dims: [1, 9] }}"""
    feeds = {"input_ids": IDS.astype(np.int32), "attention_mask": MASK.astype(np.int32)}
    assert_array_equal(run(minilm.patch(steps).to_bytes(), **feeds)[0], tokens)
