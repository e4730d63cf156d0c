"""Real git and Git LFS, in temporary repositories with a home of their own."""

import os
import subprocess
import textwrap
from pathlib import Path

import onnx
import pytest
from diff_support import exported_chain
from onnx import helper, numpy_helper
from repositories import commit, git, needs_lfs
from support import ROOT, noise

from onnxtext.cli import run

pytestmark = pytest.mark.usefixtures("repository")
OUR_LINE = b"*.onnx diff=onnxtext merge=onnxtext -text"
OUR_LINES = b"**/onnx-weights/* -text\n" + OUR_LINE + b"\n"
ATTRIBUTES = Path(".gitattributes")


def save(alpha=1.0, seed=0, name="m.onnx"):
    model = exported_chain(["Elu"] * 5)
    for at, node in enumerate(model.graph.node):
        values = {"a": 1, "b": 2, "c": 3, "late": alpha if at == 2 else 1.0}
        node.attribute.extend(helper.make_attribute(*item) for item in values.items())
    model.graph.initializer.append(numpy_helper.from_array(noise(999, seed=seed), "w"))
    onnx.save(model, name)


def drivers(path="m.onnx"):
    return [line.split()[-1] for line in git("check-attr", "-a", path).splitlines()]


def track_with_lfs():
    git("lfs", "install", "--local")
    git("lfs", "track", "*.onnx")


@pytest.mark.parametrize("lfs", [False, pytest.param(True, marks=needs_lfs)])
def test_diff_log_and_blame(lfs):
    if lfs:
        track_with_lfs()
    assert run(["git", "install"]) == 0
    save()
    commit("first")
    save(alpha=2.5)
    (header,) = [line for line in git("diff").splitlines() if line.startswith("@@")]
    assert header.endswith('@@ node { op_type: "Elu" name: "Elu_2"')
    commit("second")
    assert (int(git("cat-file", "-s", "HEAD:m.onnx")) < 200) == lfs
    assert '+    attribute { name: "late" f: 2.5' in git("log", "-p", "-1")
    # Without a revision, git would pass the converted text through the LFS filter.
    blame = git("blame", "-s", *["HEAD"] * lfs, "--", "m.onnx")
    latest = [line for line in blame.splitlines() if line[0] != "^"]
    assert len(latest) == 1
    assert "f: 2.5" in latest[0]
    save(alpha=2.5, seed=1)
    assert git("diff").count("\n+ ") == 1
    assert not Path("onnx-weights").exists()


def test_a_damaged_file_or_an_odd_name_does_not_abort_a_diff():
    run(["git", "install"])
    save(name="-a b.onnx")
    commit("first")
    Path("-a b.onnx").write_bytes(b"\xff" * 50)
    assert "+# Not shown: " in git("diff")


@needs_lfs
def test_a_pointer_without_its_content_becomes_a_note(monkeypatch):
    track_with_lfs()
    run(["git", "install"])
    save()
    commit("first")
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    assert "+# Not shown: " in git("log", "-p")
    monkeypatch.delenv("GIT_LFS_SKIP_SMUDGE")
    assert "Elu_2" in git("log", "-p")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (None, OUR_LINES),
        (b"*.onnx binary", b"*.onnx binary\n" + OUR_LINES),
        (b"# \xff\r\n", b"# \xff\r\n" + OUR_LINES.replace(b"\n", b"\r\n")),
    ],
)
def test_install_is_idempotent_and_uninstall_undoes_it(before, after, capsys, monkeypatch):
    configuration = Path(".git/config").read_text()
    if before:
        ATTRIBUTES.write_bytes(before)
    with monkeypatch.context() as within:
        os.mkdir("folder")
        within.chdir("folder")
        run(["git", "install"])
    said = capsys.readouterr().err
    assert OUR_LINE.decode() in said
    assert "fresh clone" in said
    assert git("config", "merge.onnxtext.driver") == "onnxtext git merge-driver %O %A %B %P\n"
    run(["git", "install"])
    assert "nothing was changed" in capsys.readouterr().err
    assert ATTRIBUTES.read_bytes() == after
    assert run(["git", "uninstall"]) == 0
    assert Path(".git/config").read_text() == configuration
    assert ATTRIBUTES.read_bytes().strip() == before.strip() if before else not ATTRIBUTES.exists()


@needs_lfs
def test_installing_again_wins_over_later_tracking_and_keeps_the_filter():
    run(["git", "install"])
    track_with_lfs()
    run(["git", "install"])
    assert sorted(drivers()) == ["lfs", "onnxtext", "onnxtext", "unset"]
    run(["git", "uninstall"])
    assert sorted(drivers()) == ["lfs", "lfs", "lfs", "unset"]


def test_overriding_attributes_are_pointed_out(capsys):
    os.mkdir("models")
    Path("models/.gitattributes").write_text("*.onnx binary\n")
    save(name="models/m.onnx")
    commit("first")
    run(["git", "install"])
    assert 'override this for 1 model, such as "models/m.onnx"' in capsys.readouterr().err


@pytest.mark.parametrize("configured", [False, True])
def test_for_the_user(tmp_path, configured):
    if configured:
        (tmp_path / "dotfile").write_text("*.c text\n")
        (tmp_path / "link").symlink_to("dotfile")
        git("config", "--global", "core.attributesFile", "~/link")
    assert run(["git", "install", "--global"]) == 0
    assert drivers().count("onnxtext") == 2
    assert not ATTRIBUTES.exists()
    assert (tmp_path / "link").is_symlink() == configured
    run(["git", "uninstall", "--global"])
    assert drivers() == []
    assert "onnxtext" not in git("config", "--list")


@needs_lfs
def test_the_documented_workflow_posts_a_comment(tmp_path, monkeypatch):
    track_with_lfs()
    for alpha in (1.0, 2.5):
        save(alpha, name="-a b.onnx")
        commit("export")
    save(seed=1, name="new.onnx")
    git("add", "-A")
    git("commit", "--amend", "--no-edit")
    (tmp_path / "gh").write_text('#!/bin/sh\ncat "$5"\n')
    (tmp_path / "gh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    script = (ROOT / "docs/git.md").read_text().split("run: |\n")[1].partition("```")[0]
    posted = subprocess.check_output(["bash", "-eo", "pipefail", "-c", textwrap.dedent(script)])
    assert b'! Elu node "Elu_2": attribute "late": 1 -> 2.5' in posted
    assert "`(none)` → `HEAD:new.onnx`" in posted.decode()


def test_outside_a_repository(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    assert run(["git", "install"]) == 2
    assert "--global" in capsys.readouterr().err
