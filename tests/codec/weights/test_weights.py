"""The weight store, external data, and the rules on locations."""

import difflib
import hashlib
import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import build, cli, noise, run

import onnxtext

X = noise(2, 32)
RENAME = 'rename { from: "y" to: "z" }'


def linear(seed=0):
    model = build("""g (float[2, 32] x) => (float[4, 16] y) <int64[2] target = {4, 16}> {
        a = MatMul(x, w)  b = MatMul(a, v)  y = Reshape(b, target) }""")
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.array([4, 16]), "target"))
    model.graph.initializer.append(numpy_helper.from_array(noise(32, 32, seed=seed), "w"))
    value = helper.make_tensor("", 1, [32, 32], noise(32, 32, seed=9))
    model.graph.node.insert(0, helper.make_node("Constant", [], ["v"], value=value))
    return model


def with_data_file(folder, seed=0, threshold=1024):
    folder.mkdir(exist_ok=True)
    path = folder / "m.onnx"
    onnx.save(
        linear(seed), path, save_as_external_data=True, location="m.data", size_threshold=threshold
    )
    return path


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_store_holds_each_large_tensor_under_its_digest(tmp_path):
    onnxtext.load(linear()).save(tmp_path / "m.txtpb")
    stored = files_in(tmp_path / "onnx-weights")
    assert len(stored) == 2
    assert all(hashlib.sha256(data).hexdigest()[:32] == path.name for path, data in stored.items())
    assert onnxtext.load(tmp_path / "m.txtpb").to_bytes() == linear().SerializeToString()


def test_a_changed_tensor_is_one_line_and_one_file(tmp_path):
    for seed in (0, 1):
        onnxtext.load(linear(seed)).save(tmp_path / f"{seed}.txtpb")
    lines = [(tmp_path / f"{seed}.txtpb").read_text().split("\n") for seed in (0, 1)]
    assert [line[0] for line in difflib.ndiff(*lines) if line[0] in "+-"] == ["-", "+"]
    assert len(files_in(tmp_path / "onnx-weights")) == 3


@pytest.mark.parametrize(
    ("options", "count"),
    [(["--weights", "inline"], 0), (["--threshold", 8], 3), (["--threshold", 5000], 0)],
)
def test_what_goes_into_the_store(options, count, tmp_path):
    data = linear().SerializeToString()
    cli("decode", "-o", tmp_path / "m.txtpb", *options, input=data)
    assert len(files_in(tmp_path / "onnx-weights")) == count
    assert cli("encode", tmp_path / "m.txtpb").stdout == data


@pytest.mark.parametrize("output", [[], ["-o", "out.onnx"]])
def test_a_damaged_store_is_refused_even_unchecked(output, tmp_path):
    onnxtext.load(linear()).save(tmp_path / "m.txtpb")
    next((tmp_path / "onnx-weights").iterdir()).write_bytes(bytes(4096))
    before = files_in(tmp_path)
    result = cli("encode", "m.txtpb", "--no-check", *output, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, b"")
    assert "weights-digest" in result.stderr
    assert files_in(tmp_path) == before


def test_a_text_takes_its_store_into_another_folder(tmp_path):
    (tmp_path / "b").mkdir()
    onnxtext.load(linear()).save(tmp_path / "m.txtpb")
    onnxtext.load(tmp_path / "m.txtpb").save(tmp_path / "b" / "m.txtpb")
    assert onnxtext.load(tmp_path / "b" / "m.txtpb").to_bytes() == linear().SerializeToString()


def test_patching_a_binary_writes_no_store(tmp_path):
    onnx.save(linear(), tmp_path / "m.onnx")
    onnxtext.load(tmp_path / "m.onnx").patch(RENAME).save(tmp_path / "m.onnx")
    assert os.listdir(tmp_path) == ["m.onnx"]
    np.testing.assert_array_equal(run(tmp_path / "m.onnx", x=X), run(linear(), x=X))


@pytest.mark.parametrize("through_text", [False, True])
def test_a_data_file_comes_along(through_text, tmp_path):
    source = with_data_file(tmp_path / "a")
    (tmp_path / "b").mkdir()
    if through_text:
        onnxtext.load(source).save(source := tmp_path / "m.txtpb")
    document = onnxtext.load(source).patch(RENAME)
    for _ in range(2):
        document.save(tmp_path / "b" / "m.onnx")
    assert (tmp_path / "b" / "m.data").read_bytes() == (tmp_path / "a" / "m.data").read_bytes()
    np.testing.assert_array_equal(run(tmp_path / "b" / "m.onnx", x=X), run(linear(), x=X))


def test_a_reshape_target_in_a_data_file_is_read_on_demand(tmp_path):
    document = onnxtext.load(with_data_file(tmp_path, threshold=0))
    assert document.check() == []
    with pytest.raises(onnxtext.Error, match=r"\[4, 16\]"):
        document.patch('set_shape { name: "y" dims: [8, 8] }').to_bytes()


def test_another_data_file_is_never_overwritten(tmp_path):
    source, other = with_data_file(tmp_path / "a"), with_data_file(tmp_path / "b", seed=1)
    before = files_in(tmp_path)
    with pytest.raises(onnxtext.Error, match="weights-exist"):
        onnxtext.load(source).save(other, check=False)
    assert files_in(tmp_path) == before


def test_external_data_gathers_all_large_tensors_and_does_not_grow(tmp_path):
    onnxtext.load(linear()).save(tmp_path / "m.txtpb")
    sizes = set()
    for _ in range(2):
        result = cli("encode", "m.txtpb", "-o", "m.onnx", "--external-data", "m.bin", cwd=tmp_path)
        assert result.returncode == 0
        sizes.add((tmp_path / "m.bin").stat().st_size)
    assert sizes == {8192}
    np.testing.assert_array_equal(run(tmp_path / "m.onnx", x=X), run(linear(), x=X))


def test_external_data_in_a_text(tmp_path):
    onnxtext.load(linear()).save(tmp_path / "m.txtpb")
    onnxtext.load(tmp_path / "m.txtpb").save(tmp_path / "n.txtpb", external_data="n.bin")
    onnxtext.load(tmp_path / "n.txtpb").save(tmp_path / "n.onnx")
    assert (tmp_path / "n.onnx").stat().st_size < 1000
    np.testing.assert_array_equal(run(tmp_path / "n.onnx", x=X), run(linear(), x=X))


@pytest.mark.parametrize(
    "location", ["../m.data", "sub/../../m.data", "{outside}", "link", "..\\\\m.data"]
)
@pytest.mark.parametrize("suffix", [".onnx", ".txtpb"])
def test_a_location_may_not_leave_the_folder(location, suffix, tmp_path):
    text = onnxtext.load(with_data_file(tmp_path)).text
    inner = tmp_path / "inner"
    inner.mkdir()
    if location == "link":
        (inner / "link").symlink_to(tmp_path / "m.data")
    location = location.format(outside=(tmp_path / "m.data").as_posix())
    (inner / "m.txtpb").write_text(text.replace('"m.data"', f'"{location}"'))
    with pytest.raises(onnxtext.Error, match="weights-location"):
        onnxtext.load(inner / "m.txtpb").save(inner / f"out{suffix}", check=False)
    assert set(os.listdir(inner)) - {"link"} == {"m.txtpb"}


def test_a_model_cache_of_symlinks_is_read_and_never_written_through(tmp_path):
    with_data_file(tmp_path / "blobs")
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for name in ("m.onnx", "m.data"):
        (snapshot / name).symlink_to(tmp_path / "blobs" / name)
    blobs = files_in(tmp_path / "blobs")
    document = onnxtext.load(snapshot / "m.onnx").patch(RENAME)
    document.save(tmp_path / "out.onnx")
    np.testing.assert_array_equal(run(tmp_path / "out.onnx", x=X), run(linear(), x=X))
    with pytest.raises(onnxtext.Error, match="another folder"):
        document.save(snapshot / "m.onnx")
    assert files_in(tmp_path / "blobs") == blobs


def test_saving_over_a_symlink_replaces_the_link(tmp_path):
    onnx.save(linear(), tmp_path / "blob")
    (tmp_path / "m.onnx").symlink_to(tmp_path / "blob")
    onnxtext.load(tmp_path / "m.onnx").patch(RENAME).save(tmp_path / "m.onnx")
    assert (tmp_path / "blob").read_bytes() == linear().SerializeToString()
    assert onnx.load(tmp_path / "m.onnx").graph.output[0].name == "z"
