import numpy as np
import onnx.compose
import pytest
from doc_examples import blocks, run_page
from support import FIXTURES, ROOT, noise, run

import onnxtext


def follow(slug, folder):
    """Run a recipe's page, and return the folder of its fixtures."""
    page, fixtures = ROOT / "docs" / "recipes" / f"{slug}.md", FIXTURES / "recipes" / slug
    patches = [path.read_text() for path in sorted(fixtures.glob("*.onnxpatch"))]
    assert blocks(page, "onnxpatch") == patches
    assert run_page(page, folder) == len(patches)
    return fixtures


def test_opencv_bytes(tmp_path):
    model = onnxtext.load(follow("opencv-bytes", tmp_path) / "model.txtpb").to_bytes()
    image = np.random.default_rng(0).integers(256, size=(2, 4, 6, 3), dtype=np.uint8)
    with pytest.raises(Exception, match="Unexpected input data type"):
        run(model, **{"1": image})
    planes = image[..., ::-1].transpose(0, 3, 1, 2).astype(np.float32) / 255
    (expected,) = run(model, **{"1": planes})
    for name in ("inserted", "prepended"):
        (found,) = run(tmp_path / "out" / f"{name}.onnx", **{"1": image})
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_chain_models(tmp_path):
    fixtures = follow("chain-models", tmp_path)
    a, b = (onnxtext.load(fixtures / f"{name}.txtpb").to_proto() for name in "ab")
    b.ir_version = a.ir_version
    with pytest.raises(ValueError, match="different operator set ids for a given domain"):
        onnx.compose.merge_models(a, b, [("weights", "input")])
    scores = noise(4, 2, 3)
    weights = np.exp(scores) / np.exp(scores).sum(axis=(1, 2), keepdims=True)
    (found,) = run(tmp_path / "out" / "chained.onnx", scores=scores)
    np.testing.assert_allclose(found, weights.sum(axis=1), rtol=1e-5)
