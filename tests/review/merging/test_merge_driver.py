"""The merge driver, run by real git and real Git LFS."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from recordings import sample_model
from repositories import needs_lfs
from support import patched

import onnxtext

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")

MODEL = "my models/-net.onnx"
ALPHA = 'set_node { match { name: "act" } attrs { alpha: %s } }'
RENAME = 'rename { from: "w" to: "kernel" }'
WEIGHTS = f'set_tensor {{ name: "w" values: {list(range(1024))} }}'


class Repository:
    def __init__(self, folder, lfs):
        self.folder = folder / "repository"
        (self.folder / MODEL).parent.mkdir(parents=True)
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("GIT_")},
            "HOME": str(folder),
            "XDG_CONFIG_HOME": str(folder),
            "GIT_CONFIG_NOSYSTEM": "1",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        self.run("git init -b main")
        self.run("git config user.name Test")
        self.run("git config user.email test@example.org")
        if lfs:
            self.run("git lfs install --local")
            self.run("git lfs track *.onnx")
        self.run("onnxtext git install")

    def run(self, command, *arguments, status=0):
        options = {"cwd": self.folder, "env": self.environment, "capture_output": True}
        result = subprocess.run([*command.split(), *arguments], **options)
        assert result.returncode == status and b"Traceback" not in result.stderr, result.stderr
        return result

    def commit(self, steps, path):
        if steps is not None:
            onnxtext.load(sample_model()).patch(steps).save(self.folder / path)
        self.run("git add -A")
        self.run("git commit -m edit")

    def diverge(self, ours, theirs, base="", path=MODEL):
        self.commit(base, path)
        self.run("git checkout -b theirs")
        self.commit(theirs, path)
        self.run("git checkout main")
        (self.folder / path).parent.mkdir(exist_ok=True)
        self.commit(ours, path)

    def model(self, path=MODEL):
        return onnxtext.load(self.folder / path).to_proto()


@pytest.fixture(params=[False, pytest.param(True, marks=needs_lfs)], ids=["plain", "lfs"])
def repository(request, tmp_path):
    return Repository(tmp_path, request.param)


def test_a_merge_is_committed_as_the_sides_were(repository):
    repository.diverge(RENAME, WEIGHTS)
    repository.run("git merge theirs --no-edit")
    assert repository.model() == patched(sample_model(), WEIGHTS + RENAME)
    assert not repository.run("git status --porcelain").stdout
    blobs = (repository.run("git cat-file blob", f"{c}:{MODEL}").stdout for c in ("main", "theirs"))
    assert len({blob.startswith(b"version https://git-lfs") for blob in blobs}) == 1


def test_a_conflict_is_resolved_in_the_text(repository):
    repository.diverge(ALPHA % 2, ALPHA % 3 + WEIGHTS)
    assert b"-net.conflict.txtpb" in repository.run("git merge theirs", status=1).stderr
    assert repository.model() == patched(sample_model(), ALPHA % 2)
    text = (repository.folder / MODEL).with_suffix(".conflict.txtpb")
    text.write_text(re.sub(r"(?s)<<<<<<<.*=======\n(.*)>>>>>>> theirs\n", r"\1", text.read_text()))
    repository.run("onnxtext encode", text, "-o", MODEL)
    assert repository.model() == patched(sample_model(), ALPHA % 3 + WEIGHTS)


@pytest.mark.parametrize(("theirs", "status"), [(ALPHA % 3, 1), (WEIGHTS, 0)], ids=["clash", "fit"])
def test_two_common_ancestors(theirs, status, repository):
    repository.diverge(ALPHA % 2, theirs)
    repository.run("git branch ours")
    repository.run("git merge -s ours theirs --no-edit")
    repository.run("git checkout theirs")
    repository.run("git merge -s ours ours --no-edit")
    repository.run("git checkout main")
    repository.run("git merge theirs --no-edit", status=status)
    assert len(list(repository.folder.rglob("*.conflict*"))) == status
    # Where the ancestors fit together, each branch has undone the other's change.
    assert repository.model() == patched(sample_model(), ALPHA % 2 if status else "")


def test_a_file_that_both_branches_added(tmp_path):
    repository = Repository(tmp_path, lfs=False)
    repository.diverge(ALPHA % 2, ALPHA % 3, base=None)
    assert b"both sides added it" in repository.run("git merge theirs", status=1).stderr
    assert (repository.folder / MODEL).with_suffix(".conflict.txtpb").read_text().count(
        "<<<<<<<"
    ) == 1


def test_texts_whose_new_weights_are_not_checked_out_yet(tmp_path):
    repository = Repository(tmp_path, lfs=False)
    with open(repository.folder / ".gitattributes", "a") as attributes:
        attributes.write("*.txtpb merge=onnxtext\n")
    repository.diverge(RENAME, WEIGHTS, path="net.txtpb")
    repository.run("git merge theirs --no-edit")
    assert repository.model("net.txtpb") == patched(sample_model(), WEIGHTS + RENAME)
    assert not repository.run("git status --porcelain").stdout


@needs_lfs
def test_a_work_tree_of_pointers(tmp_path):
    repository = Repository(tmp_path, lfs=True)
    repository.diverge(RENAME, WEIGHTS)
    repository.environment["GIT_LFS_SKIP_SMUDGE"] = "1"
    (repository.folder / MODEL).unlink()
    repository.run("git checkout .")
    assert (repository.folder / MODEL).stat().st_size < 200
    repository.run("git merge theirs --no-edit")
    repository.run("git lfs checkout")
    assert repository.model() == patched(sample_model(), WEIGHTS + RENAME)


@needs_lfs
def test_a_missing_lfs_object_leaves_our_file(tmp_path):
    repository = Repository(tmp_path, lfs=True)
    repository.diverge(RENAME, WEIGHTS)
    pointer = repository.run("git cat-file blob", f"theirs:{MODEL}").stdout.decode()
    next((repository.folder / ".git/lfs").rglob(re.search("sha256:(.*)", pointer)[1])).unlink()
    assert b"git lfs fetch" in repository.run("git merge theirs", status=1).stderr
    assert repository.model() == patched(sample_model(), RENAME)
