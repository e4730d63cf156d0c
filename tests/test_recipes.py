import decoders
import numpy as np
import onnx
import onnx.compose
import pytest
from doc_examples import blocks, run_page
from numpy.testing import assert_allclose, assert_array_equal
from support import FIXTURES, ROOT, dims, noise, run

import onnxtext


def follow(slug, folder, *names):
    """Run a recipe's page, which must show its patch files. Returns its models of these names."""
    page, fixtures = ROOT / "docs" / "recipes" / f"{slug}.md", FIXTURES / "recipes" / slug
    patches = [path.read_text() for path in sorted(fixtures.glob("*.onnxpatch"))]
    assert blocks(page, "onnxpatch") == patches
    assert run_page(page, folder) >= len(patches)
    return [onnxtext.load(fixtures / f"{name}.txtpb").to_proto() for name in names]


def test_missing_shape(tmp_path):
    [classifier] = follow("missing-shape", tmp_path, "classifier")
    with pytest.raises(onnx.checker.ValidationError, match="Field 'shape' of 'type' is required"):
        onnx.checker.check_model(classifier)
    repaired, images = onnx.load(tmp_path / "out/classifier.onnx"), noise(64, 3, 8, 8)
    onnx.checker.check_model(repaired, full_check=True)
    assert dims(repaired.graph.output[0]) == [64, 2]
    assert_array_equal(run(repaired, image=images), run(classifier, image=images))
    outputs = onnx.load(tmp_path / "out/detector.onnx").graph.output
    assert list(map(dims, outputs)) == [[64, 1], [64, 10, 4], [64, 10], [64, 10]]


def test_resize_to_size(tmp_path):
    [naive] = follow("resize-to-size", tmp_path, "opset11")
    naive.graph.node.append(onnx.helper.make_node("Resize", ["image", "image"], ["resized"]))
    with pytest.raises(onnx.checker.ValidationError, match=r"size 2 not in range \[min=3, max=4\]"):
        onnx.checker.check_model(naive)
    image = noise(1, 3, 4, 4)
    expected = 1 / (1 + np.exp(-np.maximum(image, 0).repeat(2, axis=2).repeat(3, axis=3)))
    for opset in (11, 13):
        model = onnxtext.load(tmp_path / f"out/opset{opset}.txtpb").to_proto()
        assert dims(model.graph.output[0]) == [1, 3, 8, 12]
        assert_allclose(run(model, image=image)[0], expected, atol=1e-6)


def test_snpe_reshape_batch(tmp_path):
    [old] = follow("snpe-reshape-batch", tmp_path, "super_resolution")
    new, images = onnx.load(tmp_path / "out/snpe.onnx"), noise(2, 1, 8, 8)
    assert [node.op_type for node in new.graph.node] == ["Conv", "DepthToSpace"]
    assert_array_equal(run(new, input=images), run(old, input=images))


def test_tensorrt_uint8(tmp_path):
    [old] = follow("tensorrt-uint8", tmp_path, "detector")
    new = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "out/float_input.onnx"))
    declarations = [*new.graph.input, *new.graph.value_info, *new.graph.output]
    assert {entry.type.tensor_type.elem_type for entry in declarations} == {onnx.TensorProto.FLOAT}
    assert new.ir_version == 3
    image = np.random.default_rng(0).integers(256, size=(1, 8, 8, 3), dtype=np.uint8)
    expected = run(old, image_tensor=image)
    assert_array_equal(run(new, image_tensor=image.astype(np.float32)), expected)


def test_unregistered_operator(tmp_path):
    [old] = follow("unregistered-operator", tmp_path, "doubling")
    feeds = {
        "start": np.float32([3]),
        "limit": np.float32([100]),
        "most_steps": np.array(50),
        "go": np.array([True]),
    }
    with pytest.raises(Exception, match="No Op registered for LogicalAnd with domain_version of 6"):
        run(old, **feeds)
    assert run(tmp_path / "out/doubling.onnx", **feeds) == [192]


def test_opencv_bytes(tmp_path):
    [model] = follow("opencv-bytes", tmp_path, "model")
    image = np.random.default_rng(0).integers(256, size=(2, 4, 6, 3), dtype=np.uint8)
    with pytest.raises(Exception, match="Unexpected input data type"):
        run(model, **{"1": image})
    planes = image[..., ::-1].transpose(0, 3, 1, 2).astype(np.float32) / 255
    (expected,) = run(model, **{"1": planes})
    for name in ("inserted", "prepended"):
        (found,) = run(tmp_path / "out" / f"{name}.onnx", **{"1": image})
        assert_allclose(found, expected, atol=1e-6)


def test_chain_models(tmp_path):
    a, b = follow("chain-models", tmp_path, "a", "b")
    b.ir_version = a.ir_version
    with pytest.raises(ValueError, match="different operator set ids for a given domain"):
        onnx.compose.merge_models(a, b, [("weights", "input")])
    scores = noise(4, 2, 3)
    weights = np.exp(scores) / np.exp(scores).sum(axis=(1, 2), keepdims=True)
    (found,) = run(tmp_path / "out" / "chained.onnx", scores=scores)
    assert_allclose(found, weights.sum(axis=1), rtol=1e-5)


def test_device_limits(tmp_path):
    [old] = follow("device-limits", tmp_path, "model")
    new, x = onnx.load(tmp_path / "out/npu.onnx"), noise(2, 4, 2)
    assert [node.op_type for node in new.graph.node] == ["Reshape", "Softmax"]
    assert_array_equal(run(new, x=x), run(old, x=x))


def follow_on_decoder(slug, folder, *results):
    """The fixture's decoder, and the files that a recipe's page makes of it."""
    follow(slug, folder)
    old = onnxtext.load(FIXTURES / "decoder.txtpb").to_proto()
    return [old, *(onnx.load(folder / "out" / f"{name}.onnx") for name in results)]


def test_last_token(tmp_path):
    decoders.judge_last_token(*follow_on_decoder("last-token", tmp_path, "last"), head_size=8)


def test_hidden_states(tmp_path):
    models = follow_on_decoder("hidden-states", tmp_path, "hidden")
    assert len(decoders.judge_hidden_states(*models, head_size=8)) == 5


def test_two_stages(tmp_path):
    decoders.judge_stages(*follow_on_decoder("two-stages", tmp_path, "first", "second"), 8)


def test_decoding_step(tmp_path):
    decoders.judge_step(*follow_on_decoder("decoding-step", tmp_path, "step"), head_size=8)


def test_integer_interface(tmp_path):
    [old] = follow("integer-interface", tmp_path, "quantised")
    decoders.judge_integers(old, onnx.load(tmp_path / "out/integers.onnx"))


def test_static_model(tmp_path):
    [old] = follow("static-model", tmp_path, "model")
    new, image = onnx.load(tmp_path / "out/static.onnx"), noise(1, 3, 8, 8)
    assert dims(new.graph.output[0]) == [1, 64, 2]
    assert_array_equal(run(new, image=image), run(old, image=image))


def test_float16(tmp_path):
    [old] = follow("float16", tmp_path, "model")
    feeds = {"scores": noise(1, 4), "padding": np.bool_([[0, 0, 1, 1]])}
    assert_allclose(run(tmp_path / "out/half.onnx", **feeds), run(old, **feeds), atol=1e-2)


def test_fewer_classes(tmp_path):
    [old] = follow("fewer-classes", tmp_path, "model")
    (expected,) = run(old, features=noise(3, 4))
    (found,) = run(tmp_path / "out/classes.onnx", features=noise(3, 4))
    assert_allclose(found, expected[:, [4, 1]], atol=1e-6)


def test_bgr_weights(tmp_path):
    [old] = follow("bgr-weights", tmp_path, "model")
    bgr = np.random.default_rng(0).integers(256, size=(1, 3, 6, 6)).astype("f")
    mean, deviation = np.float32([[123.7, 116.3, 103.5], [58.4, 57.1, 57.4]])[..., None, None]
    expected = run(old, image=(bgr[:, ::-1] - mean) / deviation)
    assert_allclose(run(tmp_path / "out/bgr.onnx", image=bgr), expected, atol=1e-4)
