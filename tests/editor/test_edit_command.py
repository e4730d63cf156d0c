"""`onnxtext edit`, with shell scripts as editors."""

import os
import shlex
import signal
import sys

import numpy as np
import onnx
import pytest
from recordings import sample_model, save
from support import patched

import onnxtext
from onnxtext.cli import run

pexpect = pytest.importorskip("pexpect")
pytestmark = pytest.mark.skipif(os.name != "posix", reason="the editors are shell scripts")


def replacing(old, new):
    return f'sed {shlex.quote(f"s/{old}/{new}/")} "$1" > new.tmp; mv new.tmp "$1"'


GOOD, BAD = replacing('"Neg"', '"Abs"'), replacing('"Neg"', '"Abz"')
EDITED = 'set_node { match { name: "negate" } op_type: "Abs" }'


@pytest.fixture
def editor(tmp_path, monkeypatch):
    """Makes a script the editor, in a folder that holds only m.onnx."""
    monkeypatch.chdir(tmp_path)
    save(sample_model(), tmp_path / "m.onnx")
    monkeypatch.setenv("EDITOR", "false")
    handler = signal.getsignal(signal.SIGHUP)
    yield lambda script: monkeypatch.setenv("VISUAL", shlex.join(["sh", "-c", script, "sh"]))
    signal.signal(signal.SIGHUP, handler)


def spawn():
    return pexpect.spawn(sys.executable, ["-m", "onnxtext", "edit", "m.onnx"], timeout=120)


def finish(terminal):
    terminal.expect(pexpect.EOF)
    terminal.close()
    assert b"Traceback" not in terminal.before
    return terminal.exitstatus


def assert_kept():
    assert onnx.load("m.onnx") == sample_model()
    os.remove("m.onnx")
    assert onnxtext.load("m.edit.txtpb").to_proto() == patched(sample_model(), EDITED)


def test_saves_shows_and_records_without_copying_weights(editor, capfd):
    editor(f"{GOOD}; ls")
    assert run(["edit", "m.onnx", "--record", "p.onnxpatch"]) == 0
    shown = capfd.readouterr().out
    assert (
        shown.startswith("m.edit.txtpb\nm.onnx\n---") and '+        node { op_type: "Abs"' in shown
    )
    assert onnx.load("m.onnx") == patched(sample_model(), EDITED)
    assert sorted(os.listdir()) == ["m.onnx", "p.onnxpatch"]
    with open("p.onnxpatch") as patch:
        assert patched(sample_model(7), patch.read()) == patched(sample_model(7), EDITED)


@pytest.mark.parametrize("script", ["true", 'echo "# only a comment" >> "$1"', "exit 3"])
def test_no_change_means_no_write(script, editor):
    editor(script)
    before = os.stat("m.onnx")
    assert run(["edit", "m.onnx"]) == (script == "exit 3")
    assert os.stat("m.onnx").st_ino == before.st_ino and os.listdir() == ["m.onnx"]


def test_texts_as_output_and_as_model(editor):
    editor(f'{GOOD}; echo "# one" >> "$1"')
    assert run(["edit", "m.onnx", "-o", "m.txtpb"]) == 0
    editor('echo "# two" >> "$1"')
    assert run(["edit", "m.txtpb"]) == 0
    with open("m.txtpb") as text:
        assert text.read().endswith("# one\n# two\n")
    assert onnxtext.load("m.txtpb").to_proto() == patched(sample_model(), EDITED)
    assert onnx.load("m.onnx") == sample_model()


def test_without_a_terminal_an_error_keeps_the_text(editor, capfd):
    os.mkdir("out")
    onnx.save(sample_model(), "x.onnx", save_as_external_data=True, location="data")
    editor(BAD)
    assert run(["edit", "x.onnx", "-o", "out/y.onnx"]) == 1
    assert "kept in out/y.edit.txtpb" in capfd.readouterr().err
    editor(replacing("Abz", "Abs"))
    assert run(["edit", "out/y.edit.txtpb", "-o", "out/y.onnx"]) == 0
    assert onnx.load("out/y.onnx").graph.node == patched(sample_model(), EDITED).graph.node


@pytest.mark.parametrize("ending", ["kill -KILL $$", "exit 1"])
def test_a_failed_editor_loses_nothing(ending, editor):
    editor(f"{GOOD}; {ending}")
    assert run(["edit", "m.onnx"]) == 1
    assert_kept()


@pytest.mark.parametrize("change", ["cp other m.onnx", "mv other m.onnx"])
def test_a_model_that_changed_meanwhile_is_left(change, editor, tmp_path, capfd):
    other = patched(sample_model(), 'set_model { producer_name: "someone" }')
    save(other, tmp_path / "other")
    editor(f"{GOOD}; {change}")
    assert run(["edit", "m.onnx"]) == 1
    assert "changed on disk" in capfd.readouterr().err and onnx.load("m.onnx") == other
    assert onnxtext.load("m.edit.txtpb").to_proto() == patched(sample_model(), EDITED)


def test_weights_that_were_overwritten_meanwhile_are_reported(editor, tmp_path, capfd):
    save(sample_model(7), tmp_path / "other")
    editor(f"{GOOD}; cp m.onnx earlier.onnx; cp other m.onnx")
    assert run(["edit", "m.onnx"]) == 1
    assert "not all of its weights" in capfd.readouterr().err
    assert run(["decode", "earlier.onnx", "-o", "earlier.txtpb"]) == 0
    assert onnxtext.load("m.edit.txtpb").to_proto() == patched(sample_model(), EDITED)


@pytest.mark.parametrize("options", [[], ["--no-check"]])
def test_an_emptied_text_cancels(options, editor):
    editor(': > "$1"')
    assert run(["edit", "m.onnx", *options]) == 1
    assert onnx.load("m.onnx") == sample_model() and os.listdir() == ["m.onnx"]


def test_a_missing_editor_is_named(editor, monkeypatch, capfd):
    monkeypatch.setenv("VISUAL", "no-such-editor --wait")
    assert run(["edit", "m.onnx"]) == 2
    assert "no-such-editor" in capfd.readouterr().err and os.listdir() == ["m.onnx"]


def test_an_error_a_reopening_and_a_save_at_a_terminal(editor):
    mend = replacing('op_type: "Abz"', 'op_type: "Abs"')
    editor(f'if grep -q Abz "$1"; then cp "$1" seen; {mend}; else {BAD}; fi')
    terminal = spawn()
    terminal.expect("Edit again")
    terminal.sendline("")
    assert finish(terminal) == 0
    assert onnx.load("m.onnx") == patched(sample_model(), EDITED)
    with open("seen") as seen:
        lines = seen.read().split("\n")
    number = int(lines[1].split()[2].rstrip(":"))
    assert "Abz" in lines[1] and lines[number - 2].lstrip().startswith("#!!")
    assert 'op_type: "Abz"' in lines[number - 1]


def test_equal_weights_keep_their_different_storage(editor):
    model, values = sample_model(), list(range(1000))
    model.graph.initializer.add(name="typed", data_type=7, dims=[1000], int64_data=values)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(values), "raw"))
    onnx.save(model, "m.onnx")
    editor(GOOD)
    assert run(["edit", "m.onnx"]) == 0
    assert onnx.load("m.onnx") == patched(model, EDITED)


def test_an_editor_that_reads_single_keys_keeps_the_interrupt(editor):
    editor(f'trap "" INT; stty -icanon; echo ready; read key; stty icanon; {GOOD}')
    terminal = spawn()
    terminal.expect("ready")
    terminal.sendintr()
    terminal.sendline("")
    assert finish(terminal) == 0
    assert onnx.load("m.onnx") == patched(sample_model(), EDITED)


@pytest.mark.parametrize("how", ["ctrl-c", signal.SIGTERM, signal.SIGHUP])
def test_an_interruption_loses_nothing(how, editor):
    editor(f"{GOOD}; echo ready; exec sleep 100")
    terminal = spawn()
    terminal.expect("ready")
    terminal.sendintr() if how == "ctrl-c" else terminal.kill(how)
    assert finish(terminal) == 130
    assert_kept()
