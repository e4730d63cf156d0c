"""`onnxtext git diff`, with real git and Git LFS."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from diff_support import model_of
from onnx import helper, numpy_helper
from repositories import commit, git, needs_lfs
from support import cli, noise

from onnxtext.cli import run

pytestmark = pytest.mark.usefixtures("repository")


def save(path, seed=0, *, external=True, operator="Add"):
    nodes = [
        helper.make_node("ReduceSum", ["w"], ["s"]),
        helper.make_node(operator, ["x", "s"], ["y"]),
    ]
    model = model_of(nodes, initializers=[numpy_helper.from_array(noise(999, seed=seed), "w")])
    Path(path).parent.mkdir(exist_ok=True)
    Path(f"{path}.data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=external, location=f"{Path(path).name}.data")


@pytest.fixture
def report(capsys):
    def call(*arguments, status=1):
        capsys.readouterr()
        assert run(["git", "diff", *arguments]) == status
        said = capsys.readouterr()
        return said.out + said.err

    return call


@pytest.mark.parametrize("lfs", [False, pytest.param(True, marks=needs_lfs)])
def test_a_data_file_that_changed_alone(lfs, report, monkeypatch):
    if lfs:
        git("lfs", "install", "--local")
        git("lfs", "track", "*.onnx", "*.data")
    save("models/m.onnx")
    save("models/other.onnx")
    commit("first")
    assert report(status=0) == ""
    save("models/m.onnx", seed=1)
    largest = np.abs(noise(999) - noise(999, seed=1)).max()
    expected = f"999 of 999 values differ, by at most {largest:.3g}"
    assert expected in report()
    commit("second")
    save("models/m.onnx", seed=2)
    monkeypatch.chdir("models")
    for arguments in (["HEAD~1", "HEAD"], ["HEAD~1..HEAD", "--", "m.onnx"], ["HEAD~1...HEAD"]):
        text = report(*arguments)
        assert expected in text
        assert "other.onnx" not in text
    assert report("HEAD~1", "HEAD", "--", "other.onnx", status=0) == ""


def test_a_text_is_read_with_the_store_of_its_revision(report, tmp_path):
    for seed in (0, 1):
        save(tmp_path / "m.onnx", seed, external=False)
        git("rm", "-rq", "--ignore-unmatch", "onnx-weights")
        run(["decode", str(tmp_path / "m.onnx"), "-o", "m.txtpb"])
        Path("settings.txtpb").write_text(f"seed: {seed}\n")
        commit("train")
    (found,) = json.loads(report("HEAD~1", "HEAD", "--format", "json"))
    assert found["old"] == "HEAD~1:m.txtpb"
    assert found["summary"]["weights"]["changed"] == 1


def test_added_removed_and_renamed_models(report):
    save("gone.onnx", 1, external=False)
    save("before.onnx", 2, external=False)
    commit("first")
    os.remove("gone.onnx")
    os.rename("before.onnx", "after.onnx")
    save("new.onnx", 3, external=False)
    commit("second")
    text = report("HEAD~1", "HEAD", "--format", "markdown")
    assert "`HEAD~1:gone.onnx` → `(none)`\n\n```text\nModel      removed" in text
    assert "`(none)` → `HEAD:new.onnx`\n\n```text\nModel      added" in text
    assert "`HEAD~1:before.onnx` → `HEAD:after.onnx`\n\nThe models are the same." in text


def test_a_damaged_model_does_not_hide_the_others(report):
    save("a.onnx")
    save("b.onnx")
    commit("first")
    Path("a.onnx").write_bytes(b"\xff" * 9)
    save("b.onnx", operator="Sub")
    text = report(status=2)
    assert '"Add" -> "Sub"' in text
    assert "a.onnx: error" in text


def test_a_data_file_that_a_revision_lacks_is_not_taken_from_the_work_tree(report):
    Path(".gitignore").write_text("*.data\n")
    save("m.onnx")
    commit("first")
    save("m.onnx", operator="Sub")
    assert "1 unknown" in report(status=2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("is_graph_first", [False, True])
def test_a_text_is_a_model_however_it_was_saved(report, encoding, is_graph_first):
    def write(operator):
        graph = f"graph {{ {model_of([helper.make_node(operator, ['x'], ['y'])]).graph} }}"
        parts = ["ir_version: 8 opset_import { version: 17 }", graph]
        Path("m.txtpb").write_text(" ".join(parts[::-1] if is_graph_first else parts), encoding)

    write("Neg")
    commit("first")
    write("Abs")
    assert '"Neg" -> "Abs"' in report()


def test_a_data_file_behind_a_symlink(report):
    save("m.onnx", seed=1)
    trained = Path("m.onnx.data").read_bytes()
    save("m.onnx")
    os.rename("m.onnx.data", "real.bin")
    try:
        os.symlink("real.bin", "m.onnx.data")
    except OSError:
        pytest.skip("needs symlinks")
    commit("first")
    Path("real.bin").write_bytes(trained)
    commit("second")
    assert "999 of 999 values differ" in report("HEAD~1", "HEAD")


def test_a_data_file_selects_its_model_if_both_changed(report):
    save("m.onnx")
    commit("first")
    save("m.onnx", seed=1, operator="Sub")
    assert "999 of 999 values differ" in report("--", "m.onnx.data")


def test_a_file_that_the_store_lost_is_trouble(report, tmp_path):
    save(tmp_path / "m.onnx", external=False)
    run(["decode", str(tmp_path / "m.onnx"), "-o", "m.txtpb"])
    commit("first")
    git("rm", "-rq", "onnx-weights")
    assert "missing" in report(status=2)


@needs_lfs
def test_pointers_in_the_work_tree_hide_no_change(report, monkeypatch):
    git("lfs", "install", "--local")
    git("lfs", "track", "*.onnx", "*.data")
    for seed in (0, 1):
        save("m.onnx", seed)
        commit("train")
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    os.remove("m.onnx")
    git("checkout", "m.onnx")
    assert "LFS" in report("HEAD~1", status=2)


def test_the_options_of_diff(report):
    save("m.onnx")
    commit("first")
    save("m.onnx", operator="Sub")
    assert 'first difference: Sub node that writes "y"' in report("--verify")
    assert 'op_type: "Sub"' in report("--format", "patch")
    for output in ("m.onnx", "m.onnx.data"):
        assert "would replace" in report("-o", output, status=2)
    assert "paths go behind --" in report("m.onnx", status=2)
    assert "no file that matches" in report("--", "n.onnx", status=2)


def test_a_piped_model_does_not_borrow_the_other_ones_weights():
    save("m.onnx")
    old = Path("m.onnx").read_bytes()
    save("m.onnx", seed=1)
    for arguments in (["-", "m.onnx"], ["m.onnx", "-"], ["-", "m.onnx", "--format", "patch"]):
        result = cli("diff", *arguments, input=old)
        assert result.returncode == 2
        assert "weights are unknown" in result.stdout.decode() + result.stderr


def test_line_end_conversion_spares_the_store(tmp_path):
    tensor = numpy_helper.from_array(np.frombuffer(b"token\n" * 200, np.uint8), "w")
    model = model_of([helper.make_node("Neg", ["x"], ["y"])], initializers=[tensor])
    onnx.save(model, tmp_path / "m.onnx")
    run(["git", "install"])
    run(["decode", str(tmp_path / "m.onnx"), "-o", "m.txtpb"])
    commit("model")
    subprocess.run(["git", "-c", "core.autocrlf=true", "clone", "-q", ".", "../copy"], check=True)
    assert run(["encode", "../copy/m.txtpb", "-o", "out.onnx"]) == 0
    assert onnx.load("out.onnx") == model
