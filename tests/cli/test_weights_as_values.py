"""tensor, --embed, and where computed weights go."""

import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import build, cli, noise, run, with_constants

import onnxtext
from onnxtext import cli as commands
from onnxtext.cli import progress

HALVE = "set_precision { from: FLOAT to: FLOAT16 }"
X, W, V = noise(1, 40), noise(40, 40, seed=1), noise(40, 40, seed=2)


@pytest.fixture
def folder(tmp_path):
    """It has m.onnx with the data file m.data, and an empty folder ship/."""
    model = build(
        """g (float[1,40] x) => (float[1,40] y) {
            t = Transpose(w)  p = MatMul(x, t)  q = MatMul(p, v)  y = Add(q, b) }"""
    )
    model = with_constants(model, w=W, v=V, b=np.zeros(40, "f"))
    onnx.save(
        model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0
    )
    (tmp_path / "ship").mkdir()
    return tmp_path


def succeed(folder, *arguments):
    result = cli(*arguments, cwd=folder)
    assert result.returncode == 0, result.stderr
    return result


def assert_runs(path, tolerance=1e-4):
    expected = X @ W.T @ V
    assert_allclose(run(path, x=X)[0], expected, atol=tolerance * abs(expected).max())


def test_tensor_prints_numbers_that_read_back_exactly(folder):
    printed = succeed(folder, "tensor", "m.onnx", "w").stdout.decode()
    assert_array_equal(np.loadtxt(printed.splitlines(), "f"), W)


@pytest.mark.parametrize(
    "array",
    [np.float32(2.5), np.zeros((0, 3), "i8"), np.array(["a", "é"]), W.astype(ml_dtypes.bfloat16)],
    ids=["scalar", "empty", "strings", "bfloat16"],
)
def test_tensor_writes_an_array_that_needs_no_pickle(tmp_path, array):
    onnx.save(with_constants(build("g (float x) => (float x) {}"), c=array), tmp_path / "m.onnx")
    succeed(tmp_path, "tensor", "m.onnx", "c", "-o", "c.npy")
    found = np.load(tmp_path / "c.npy")
    assert found.shape == array.shape
    assert_array_equal(found, array.astype(found.dtype))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["t"], "the step fold stores it"),
        (["x"], "is an input"),
        (["ww"], "there is no value"),
        (["w", "-o", "m.onnx"], "the model's name"),
        (["w", "-o", "m.data"], "m.data"),
    ],
)
def test_tensor_refuses_and_loses_nothing(folder, arguments, message):
    result = cli("tensor", "m.onnx", *arguments, cwd=folder)
    assert result.returncode and message in result.stderr
    assert_runs(folder / "m.onnx")


def test_embedding_through_a_text_gives_the_same_binary(folder):
    succeed(folder, "patch", "m.onnx", "--embed", "-o", "ship/m.onnx")
    assert [path.name for path in (folder / "ship").iterdir()] == ["m.onnx"]
    assert_runs(folder / "ship/m.onnx")
    succeed(folder, "decode", "m.onnx", "-o", "m.txtpb")
    embedded = succeed(folder, "encode", "m.txtpb", "--embed").stdout
    assert embedded == (folder / "ship/m.onnx").read_bytes()
    succeed(folder, "decode", "m.onnx", "--embed", "-o", "ship/m.txtpb")
    assert onnxtext.load(folder / "ship/m.txtpb").to_bytes() == embedded


def test_embedding_over_2_gib_is_refused(tmp_path):
    model = build("g () => (float[600000000] w) {}")
    tensor = model.graph.initializer.add(name="w", dims=[600_000_000], data_type=1, data_location=1)
    tensor.external_data.add(key="location", value="m.data")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with open(tmp_path / "m.data", "wb") as sparse:
        sparse.truncate(2_400_000_000)
    result = cli("patch", "m.onnx", "--embed", "-o", "out.onnx", cwd=tmp_path)
    assert result.returncode == 1 and "leave --embed out" in result.stderr
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize("steps", [HALVE, "fold { }", "fold { }" + HALVE, HALVE + "fold { }"])
def test_what_is_computed_from_a_data_file_goes_into_one(folder, steps):
    succeed(folder, "patch", "m.onnx", "-e", steps, "-o", "ship/out.onnx", "--verify")
    assert (folder / "ship/out.onnx").stat().st_size < 1500
    assert_runs(folder / "ship/out.onnx", 1e-2)


def test_a_long_conversion_shows_progress(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(progress, "_PATIENCE", -1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert not commands.run(["patch", "m.onnx", "-e", HALVE, "-o", "out.onnx"])
    shown = capsys.readouterr().err
    assert "patching" in shown and "writing" in shown and "100%" in shown


def test_converting_in_place_keeps_the_old_data_file(folder):
    data = (folder / "m.data").read_bytes()
    succeed(folder, "patch", "m.onnx", "-e", HALVE, "--in-place")
    succeed(folder, "patch", "m.onnx", "-e", "fold { }", "--in-place")
    assert (folder / "m.data").read_bytes() == data
    assert_runs(folder / "m.onnx", 1e-2)


def test_what_is_computed_from_the_store_goes_there(folder):
    succeed(folder, "decode", "m.onnx", "--embed", "-o", "m.txtpb")
    succeed(folder, "patch", "m.txtpb", "-e", "fold { }" + HALVE, "-o", "ship/m.txtpb")
    assert [path.stat().st_size for path in (folder / "ship/onnx-weights").iterdir()] == [3200] * 2
    assert_runs(onnxtext.load(folder / "ship/m.txtpb").to_bytes(), 1e-2)
