"""Whatever goes wrong, the old files stay whole and no temporary file stays behind."""

import os
import signal
import subprocess

import numpy as np
import onnx
import pytest
from faults import contents, finish, posix, signal_at, start
from onnx import numpy_helper
from support import build, cli, noise, run

import onnxtext

RENAME = 'rename { from: "y" to: "z" }'
X = noise(1, 300)


def layers(seed=0):
    model = build("g (float[1, 300] x) => (float[1, 300] y) { t = MatMul(x, a) y = MatMul(t, b) }")
    for index, name in enumerate("ab"):
        model.graph.initializer.append(
            numpy_helper.from_array(noise(300, 300, seed=seed + index), name)
        )
    return model


@pytest.fixture
def folder(tmp_path):
    onnx.save(layers(), tmp_path / "m.onnx")
    onnx.save(layers(5), tmp_path / "old.onnx")
    return tmp_path


@posix
@pytest.mark.parametrize(
    "arguments",
    [
        ["patch", "m.onnx", "-e", RENAME, "--in-place"],
        ["patch", "m.onnx", "-e", RENAME, "-o", "old.onnx", "--external-data", "w.bin"],
        ["decode", "m.onnx", "-o", "m.txtpb"],
    ],
)
def test_no_room(arguments, folder):
    before = contents(folder)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))"
    message, status = finish(start(folder, *arguments, prelude=limit))
    assert (status, "can't write" in message, "Traceback" in message) == (2, True, False)
    assert contents(folder) == before


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [["decode", "m.onnx"], ["info", "m.onnx"], ["--help"]])
def test_a_full_standard_output(arguments, folder):
    with open("/dev/full", "wb") as full:
        message, status = finish(start(folder, *arguments, stdout=full))
    assert (status, "No space left" in message, "Traceback" in message) == (2, True, False)


@posix
@pytest.mark.parametrize("count", [1, 2])
def test_a_kill_never_parts_a_model_from_its_data(count, folder):
    arguments = ["patch", "m.onnx", "-e", RENAME, "-o", "old.onnx", "--external-data", "w.bin"]
    killed = start(folder, *arguments, prelude=signal_at("replace", count, "SIGKILL"))
    assert finish(killed)[1] == -signal.SIGKILL
    np.testing.assert_array_equal(run(folder / "old.onnx", x=X), run(layers(5), x=X))
    assert cli(*arguments, cwd=folder).returncode == 0
    np.testing.assert_array_equal(run(folder / "old.onnx", x=X), run(layers(), x=X))


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupt_ends_quietly(name, folder):
    before = contents(folder)
    process = start(
        folder, "decode", "m.onnx", "-o", "m.txtpb", prelude=signal_at("replace", 1, name)
    )
    message, status = finish(process)
    assert (message.strip(), status) == ("", 130)
    assert contents(folder) == before


@posix
def test_a_closed_pipe_ends_quietly(folder):
    process = start(folder, "decode", "m.onnx", stdout=subprocess.PIPE)
    assert process.stdout.readline().startswith("# proto-file")
    process.stdout.close()
    assert finish(process) == ("", 141)


@posix
def test_standard_streams_may_be_closed_from_the_start(folder):
    errors, status = finish(start(folder, "check", "-", preexec_fn=lambda: os.close(0)))
    assert ("error[empty-file]" in errors, status) == (True, 1)
    assert finish(start(folder, "check", "absent", preexec_fn=lambda: os.close(2))) == ("", 2)


@posix
def test_a_read_only_folder(folder):
    before = contents(folder)
    folder.chmod(0o555)
    # Root may write anywhere, so it gives up its rights just before it would.
    drop = """from onnxtext import files
enter = files.Transaction.__enter__
files.Transaction.__enter__ = lambda self: (os.geteuid() or os.seteuid(65534), enter(self))[1]"""
    message, status = finish(
        start(folder, "patch", "m.onnx", "-e", RENAME, "--in-place", prelude=drop)
    )
    assert (status, "Permission denied" in message) == (2, True)
    assert contents(folder) == before


@pytest.mark.parametrize("size", [1000, 800_000])
def test_a_source_that_changes_while_it_is_read(size, folder):
    document = onnxtext.load(folder / "m.onnx")
    os.truncate(folder / "m.onnx", size)
    before = contents(folder)
    with pytest.raises(onnxtext.Error, match="source-changed"):
        document.save(folder / "old.onnx")
    assert contents(folder) == before


def test_decodes_into_one_store_at_once(folder):
    processes = [start(folder, "decode", "m.onnx", "-o", f"{n}.txtpb") for n in range(3)]
    assert [finish(process) for process in processes] == [("", 0)] * 3
    assert len(os.listdir(folder / "onnx-weights")) == 2
    for n in range(3):
        assert onnxtext.load(folder / f"{n}.txtpb").to_bytes() == layers().SerializeToString()


def test_without_the_calls_that_other_systems_lack(folder, monkeypatch):
    for name in ("copy_file_range", "pread"):
        monkeypatch.delattr(os, name, raising=False)
    onnxtext.load(folder / "m.onnx").save(folder / "m.txtpb")
    onnxtext.load(folder / "m.txtpb").save(folder / "old.onnx")
    assert (folder / "old.onnx").read_bytes() == layers().SerializeToString()


@posix
def test_long_work_shows_progress_on_a_terminal_only(folder):
    impatient = "from onnxtext.cli import progress; progress._PATIENCE = 0"
    arguments = ["patch", "m.onnx", "-e", "", "-o", "old.onnx"]
    assert finish(start(folder, *arguments, prelude=impatient)) == ("", 0)
    screen, terminal = os.openpty()
    on_terminal = f"{impatient}; os.dup2({terminal}, 2)"
    assert finish(start(folder, *arguments, prelude=on_terminal, pass_fds=[terminal]))[1] == 0
    assert b"100%" in os.read(screen, 4096)


@pytest.mark.parametrize(
    "command",
    [
        ["diff", "link.onnx", "link.onnx", "-o"],
        ["tensor", "link.onnx", "a", "-o"],
        ["edit", "link.onnx", "--record"],
    ],
)
@pytest.mark.parametrize("output", ["link.onnx", "middle.onnx", "m.onnx", "hard.onnx"])
def test_no_name_of_a_model_is_taken_for_another_output(command, output, tmp_path):
    onnx.save(layers(), tmp_path / "m.onnx")
    os.symlink("m.onnx", tmp_path / "middle.onnx")
    os.symlink("middle.onnx", tmp_path / "link.onnx")
    os.link(tmp_path / "m.onnx", tmp_path / "hard.onnx")
    result = cli(*command, output, cwd=tmp_path, env=os.environ | {"VISUAL": "true"})
    assert result.returncode == 2 and "the model" in result.stderr
    assert (tmp_path / output).read_bytes() == layers().SerializeToString()


def test_no_link_on_the_way_to_a_patch_is_replaced(tmp_path):
    onnx.save(layers(), tmp_path / "m.onnx")
    (tmp_path / "real").write_text(RENAME)
    os.symlink("real", tmp_path / "middle")
    os.symlink("middle", tmp_path / "link")
    assert "replaces-input" in cli("patch", "m.onnx", "link", "-o", "middle", cwd=tmp_path).stderr
