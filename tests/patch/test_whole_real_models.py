"""Converting, cutting and joining published models, judged by onnxruntime."""

import json
import tracemalloc

import numpy as np
import onnx
import pytest
from support import build, noise, run

import onnxtext

TOKENS = np.int64([[101, 7592, 2088, 2003, 102], [101, 2748, 102, 0, 0]])
SENTENCES = {
    "input_ids": TOKENS,
    "attention_mask": np.int64(TOKENS > 0),
    "token_type_ids": TOKENS * 0,
}
PHONEMES = np.int64([[1, 20, 59, 24, 27, 2]])
FEEDS = {
    "minilm": SENTENCES,
    # With both noise scales at 0 the voice is deterministic.
    "piper": {"input": PHONEMES, "input_lengths": np.int64([6]), "scales": np.float32([0, 1, 0])},
    "kokoro": {"input_ids": PHONEMES[:, :3], "style": noise(1, 256) / 8, "speed": np.float32([2])},
}


@pytest.fixture(scope="module")
def minilm(real_model):
    path = real_model("minilm")
    return onnxtext.load(path), run(path, **SENTENCES)[0]


@pytest.mark.parametrize(
    ("name", "opsets"), [("minilm", [20]), ("piper", [20, 11]), ("kokoro", [17])]
)
def test_set_opset(real_model, tmp_path, name, opsets):
    path = real_model(name)
    (expected,) = run(path, **FEEDS[name])
    for opset in opsets:
        onnxtext.load(path).patch(f"set_opset {{ to: {opset} }}").save(tmp_path / "out.onnx")
        np.testing.assert_array_equal(run(tmp_path / "out.onnx", **FEEDS[name])[0], expected)


def test_minilm_is_cut_at_a_layer_and_joined_again(minilm, tmp_path):
    model, expected = minilm
    cut = ["/encoder/layer.2/output/LayerNorm/Add_1_output_0", "/Mul_output_0"]
    front = model.patch(f"extract {{ outputs: {json.dumps(cut)} }}")
    model.patch(f"extract {{ inputs: {json.dumps(cut)} }}").save(tmp_path / "back.onnx")
    between = dict(zip(cut, run(front.to_bytes(), **SENTENCES), strict=True))
    np.testing.assert_array_equal(run(tmp_path / "back.onnx", **between)[0], expected)
    links = "".join(f'connect {{ from: "{name}" to: "{name}" }}' for name in cut)
    joined = front.patch(f"append {{ model: $back {links} }}", {"back": tmp_path / "back.onnx"})
    np.testing.assert_array_equal(run(joined.to_bytes(), **SENTENCES)[0], expected)


def test_mean_pooling_is_appended_to_minilm(minilm, tmp_path):
    model, hidden = minilm
    pooling = build("""g (float[B,T,384] tokens, int64[B,T] mask) => (float[B,384] embedding)
      <int64[1] time = {1}, int64[1] last = {2}> {
      column = Unsqueeze(mask, last)
      weights = Cast <to = 1> (column)
      weighted = Mul(tokens, weights)
      total = ReduceSum <keepdims = 0> (weighted, time)
      count = ReduceSum <keepdims = 0> (weights, time)
      embedding = Div(total, count)
    }""")
    onnx.save(pooling, tmp_path / "pooling.onnx")
    steps = """append { model: $pooling
      connect { from: "last_hidden_state" to: "tokens" }
      connect { from: "attention_mask" to: "mask" } }"""
    result = model.patch(steps, {"pooling": tmp_path / "pooling.onnx"})
    mask = SENTENCES["attention_mask"][..., None]
    (found,) = run(result.to_bytes(), **SENTENCES)
    np.testing.assert_allclose(found, (hidden * mask).sum(1) / mask.sum(1), atol=1e-6)


def test_kokoro_is_cut_and_joined_without_reading_its_weights(real_model, tmp_path):
    path, cut = real_model("kokoro"), '"/encoder/bert_encoder/Add_output_0"'
    links = " ".join(f"connect {{ from: {name} to: {name} }}" for name in (cut, '"input_ids"'))
    tracemalloc.start()
    model = onnxtext.load(path)
    back = model.patch(f'extract {{ inputs: [{cut}, "input_ids", "style", "speed"] }}')
    back.save(tmp_path / "back.onnx")
    steps = f"extract {{ outputs: {cut} }} append {{ model: $back {links} }}"
    model.patch(steps, {"back": tmp_path / "back.onnx"}).save(tmp_path / "joined.onnx")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < path.stat().st_size / 3
    found, expected = (run(it, **FEEDS["kokoro"])[0] for it in (tmp_path / "joined.onnx", path))
    np.testing.assert_array_equal(found, expected)
