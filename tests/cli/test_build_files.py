"""Builds that run again or side by side lose no input and no edit."""

import contextlib
import io
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from faults import contents, finish, posix, signal_at, start
from onnx import numpy_helper
from support import build, cli, noise, run

import onnxtext
from onnxtext import files
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.codec.weights.storage import File

X = noise(1, 32)
BUILD = ["patch", "src/m.onnx", "-e", "prune { }", "-o", "out/m.onnx"]


def train(path, seed):
    model = build("g (float[1, 32] x) => (float[1, 32] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(noise(32, 32, seed=seed), "w"))
    path.parent.mkdir(exist_ok=True)
    path.with_name("m.data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="m.data")


def has_weights(path, seed):
    return np.allclose(run(path, x=X)[0], X @ noise(32, 32, seed=seed), atol=1e-4)


@pytest.fixture
def folder(tmp_path):
    """The source was trained again since the last build."""
    train(tmp_path / "out/m.onnx", 0)
    train(tmp_path / "src/m.onnx", 1)
    return tmp_path


def refused(folder, *arguments):
    before = contents(folder)
    result = cli(*arguments, cwd=folder)
    assert result.returncode and contents(folder) == before
    return result.stderr


def test_force_replaces_the_data_of_the_old_output(folder):
    assert "--force" in refused(folder, *BUILD)
    assert cli(*BUILD, "--force", cwd=folder).returncode == 0
    assert has_weights(folder / "out/m.onnx", 1)
    assert sorted(os.listdir(folder / "out")) == ["m.data", "m.onnx"]


def test_force_with_encode_and_a_gathered_file(folder):
    onnxtext.load(folder / "src/m.onnx").save(folder / "src/m.txtpb")
    arguments = ["encode", "src/m.txtpb", "-o", "out/m.onnx", "--external-data", "m.data"]
    assert cli(*arguments, "--force", cwd=folder).returncode == 0
    assert has_weights(folder / "out/m.onnx", 1)


@pytest.mark.parametrize("old_output", ["absent", "damaged", "link"])
def test_force_leaves_the_data_of_another_model(old_output, folder):
    (folder / "out/m.onnx").rename(folder / "out/other.onnx")
    if old_output == "damaged":
        (folder / "out/m.onnx").write_bytes(b"m.data")
    elif old_output == "link":
        (folder / "out/m.onnx").symlink_to("other.onnx")
    assert "another model may need it" in refused(folder, *BUILD, "--force")


def test_force_leaves_the_data_of_an_input(folder):
    np.save(folder / "w.npy", noise(32, 32, seed=2))
    steps = ["-e", 'set_tensor { name: "w" file: "w.npy" }', "--external-data", "m.data"]
    assert "an input" in refused(folder, "patch", "src/m.onnx", *steps, "--in-place", "--force")


@posix
@pytest.mark.parametrize(("call", "count"), [("unlink", 1), ("replace", 1), ("replace", 2)])
def test_a_kill_never_leaves_the_old_model_beside_the_new_data(call, count, folder):
    killed = start(folder, *BUILD, "--force", prelude=signal_at(call, count, "SIGKILL"))
    assert finish(killed)[1] == -signal.SIGKILL
    assert not (folder / "out/m.onnx").exists() or call == "unlink"
    assert call != "unlink" or has_weights(folder / "out/m.onnx", 0)
    assert cli(*BUILD, "--force", cwd=folder).returncode == 0
    assert has_weights(folder / "out/m.onnx", 1)


@pytest.mark.parametrize("victim", ["p.onnxpatch", "w.npy", "src/../src/m.data", "out/m.data"])
def test_saving_never_replaces_what_the_model_is_made_from(victim, folder):
    np.save(folder / "w.npy", noise(32, 32))
    steps = 'set_tensor { name: "w" file: "w.npy" } append { model: "out/m.onnx" }'
    (folder / "p.onnxpatch").write_text(steps)
    document = onnxtext.load(folder / "src/m.onnx").patch(folder / "p.onnxpatch")
    before = contents(folder)
    with pytest.raises(onnxtext.Error, match="replaces-input"):
        document.save(folder / victim, external_data="new.data")
    assert contents(folder) == before


@pytest.mark.parametrize(
    "command",
    [
        "diff src/m.onnx out/m.onnx -o src/m.data",
        "merge src/m.onnx out/m.onnx src/m.onnx -o src/m.data",
        "patch src/m.onnx -e prune{} --verify --inputs x.npz -o x.npz",
    ],
)
def test_no_command_replaces_data_that_it_reads(command, folder):
    np.savez(folder / "x.npz", x=X)
    assert "replaces-input" in refused(folder, *command.split())


@pytest.mark.parametrize("command", ["decode", "encode"])
def test_a_source_is_not_replaced_under_another_spelling(command, tmp_path):
    document = onnxtext.load(build("g (float[1] x) => (float[1] y) { y = Relu(x) }"))
    source = tmp_path / "m.pb"
    source.write_bytes(document.to_bytes() if command == "decode" else document.text.encode())
    assert "that name is" in refused(tmp_path, command, "m.pb", "-o", source)


def meanwhile(*other):
    """Has another run finish while the command is writing its own result."""
    return f"""
import subprocess, sys
from onnxtext import files
commit = files.Transaction._commit
def late(self):
    subprocess.run([sys.executable, "-m", "onnxtext", *{other!r}], check=True)
    commit(self)
files.Transaction._commit = late"""


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("patch src/m.onnx -e prune{} --in-place", "src/m.onnx"),
        ("patch m.txtpb -e prune{} -o ./m.txtpb", "m.txtpb"),
        ("fmt m.txtpb", "m.txtpb"),
        ("merge src/m.onnx src/m.onnx src/m.onnx -o src/m.onnx", "src/m.onnx"),
        ("patch src/m.onnx -e prune{} -o out/m.onnx --force", "out/m.onnx"),
    ],
)
def test_the_slower_of_two_edits_is_refused(command, path, folder):
    text = onnxtext.load(build("g (float[1] x) => (float[1] y) { y = Relu(x) }")).text
    (folder / "m.txtpb").write_text(text.replace("graph {", "graph   {"))
    other = meanwhile("patch", path, "--in-place", "-e", 'set_meta { key: "first" value: "1" }')
    message, status = finish(start(folder, *command.split(), prelude=other))
    assert status == 1 and "changed-meanwhile" in message
    assert onnxtext.load(folder / path).to_proto().metadata_props[0].key == "first"
    assert has_weights(folder / "out/m.onnx", 0)
    assert not list(folder.rglob(".*"))


@pytest.mark.parametrize(("other_source", "expected"), [("out", 1), ("src", 0)])
def test_two_builds_share_a_data_file_only_if_it_suits_both(other_source, expected, folder):
    (folder / "new").mkdir()
    other = meanwhile("patch", f"{other_source}/m.onnx", "-e", "", "-o", "new/first.onnx")
    message, status = finish(start(folder, *BUILD[:-1], "new/second.onnx", prelude=other))
    assert status == expected
    assert has_weights(folder / "new/first.onnx", int(other_source == "src"))
    if status:
        assert "weights-exist" in message and not (folder / "new/second.onnx").exists()
    else:
        assert has_weights(folder / "new/second.onnx", 1)


def test_an_output_does_not_get_data_that_was_replaced_beside_it(folder):
    arguments = ["patch", "out/m.onnx", "-e", "", "-o", "out/copy.onnx"]
    message, status = finish(start(folder, *arguments, prelude=meanwhile(*BUILD, "--force")))
    assert status and "source-changed" in message and not (folder / "out/copy.onnx").exists()


def test_a_model_without_its_data_still_decodes(folder):
    (folder / "out/m.data").unlink()
    assert cli("decode", "out/m.onnx", "-o", "out/m.txtpb", cwd=folder).returncode == 0


def test_a_document_does_not_read_the_data_of_a_later_build(folder):
    document = onnxtext.load(folder / "out/m.onnx")
    assert cli(*BUILD, "--force", cwd=folder).returncode == 0
    with pytest.raises(onnxtext.Error, match="source-changed"):
        document.tensor("w")
    for copy in ("out/copy.onnx", "copy.onnx"):
        with pytest.raises(onnxtext.Error, match="source-changed"):
            document.save(folder / copy)


@posix
def test_a_build_that_ends_during_a_load_is_noticed(folder, monkeypatch):
    adopt = Skeleton.adopt_data_files

    def late(*arguments):
        assert cli(*BUILD, "--force", cwd=folder).returncode == 0
        adopt(*arguments)

    monkeypatch.setattr(Skeleton, "adopt_data_files", late)
    with pytest.raises(onnxtext.Error, match="source-changed"):
        onnxtext.load(folder / "out/m.onnx")


def test_nobody_writes_between_the_last_look_and_the_rename(tmp_path, monkeypatch):
    path, replace, written = tmp_path / "m", os.replace, []
    path.write_bytes(b"")
    monkeypatch.setattr(os, "replace", lambda *paths: (time.sleep(0.05), replace(*paths)))

    def edit(data, snapshot):
        with contextlib.suppress(onnxtext.Error):
            files.write_bytes(path, data, snapshot)
            written.append(data)

    edits = [(b"x" * size, files.Snapshot(path)) for size in range(1, 5)]
    threads = [threading.Thread(target=edit, args=each) for each in edits]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert written == [path.read_bytes()]
    assert os.listdir(tmp_path) == ["m"]


@pytest.fixture
def stored(tmp_path):
    train(tmp_path / "m.onnx", 0)
    document = onnxtext.load(onnx.load(tmp_path / "m.onnx"))
    document.save(tmp_path / "m.txtpb")
    return document, next((tmp_path / "onnx-weights").iterdir())


@pytest.mark.parametrize("damage", [b"", bytes(4096)], ids=["empty", "zeros"])
def test_decoding_again_mends_the_store(damage, stored, tmp_path):
    document, file = stored
    file.write_bytes(damage)
    document.save(tmp_path / "m.txtpb")
    assert onnxtext.load(tmp_path / "m.txtpb").to_bytes() == document.to_bytes()


def test_a_damaged_store_does_not_replace_a_sound_one(stored, tmp_path):
    document, file = stored
    (tmp_path / "b").mkdir()
    document.save(tmp_path / "b/m.txtpb")
    file.write_bytes(bytes(4096))
    assert refused(tmp_path, "patch", "m.txtpb", "-e", "", "-o", "b/m.txtpb", "--force")


def test_the_store_is_not_mended_through_a_link(stored, tmp_path):
    stored[1].unlink()
    stored[1].symlink_to(tmp_path / "m.onnx")
    before = contents(tmp_path)
    with pytest.raises(onnxtext.Error, match="weights-exist"):
        stored[0].save(tmp_path / "m.txtpb")
    assert contents(tmp_path) == before


def test_threads_share_an_open_file_without_pread(tmp_path, monkeypatch):
    class Hesitant(io.FileIO):
        def read(self, size):
            time.sleep(0.02)
            return super().read(size)

    monkeypatch.delattr(os, "pread", raising=False)
    (tmp_path / "m").write_bytes(b"abcd")
    file = File(tmp_path / "m", opened=Hesitant(tmp_path / "m"))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(file.read, range(4), [1] * 4)) == [b"a", b"b", b"c", b"d"]
