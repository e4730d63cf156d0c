"""Between Git LFS pointers, which git gives to a merge driver, and their contents."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path

from onnxtext.diagnostics import AccessError, Code
from onnxtext.files import reading, writing

LFS_FAILED = Code("lfs-failed", "Git LFS is not installed, or could not fetch or store a file.")

_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n(?:.*\n)*?"
    rb"oid sha256:[0-9a-f]{64}\r?\nsize (\d+)\s*"
)
_LONGEST_POINTER = 1024


def pointed_size(path: Path) -> int | None:
    """The size of the file that a pointer stands for; None if this is no pointer."""
    with reading(path), path.open("rb") as stream:
        pointer = _POINTER.fullmatch(stream.read(_LONGEST_POINTER))
    return int(pointer[1]) if pointer else None


def fetch(pointer: Path, content: Path) -> None:
    _filter("smudge", pointer, content)
    if content.stat().st_size != pointed_size(pointer):
        message = "Git LFS did not give the model's contents"
        raise AccessError(LFS_FAILED(message, hint="run git lfs fetch for both branches"))


def store(content: Path, pointer: Path) -> None:
    _filter("clean", content, pointer)
    if content.stat().st_size != pointed_size(pointer):
        raise AccessError(LFS_FAILED("Git LFS did not store the whole merged model"))


def _filter(name: str, source: Path, target: Path) -> None:
    # Told the model's path, `clean` may cut the data short, and `smudge` may skip an excluded file.
    command = ["git", "lfs", name]
    environment = {**os.environ, "GIT_LFS_SKIP_SMUDGE": "0"}
    with writing(target), source.open("rb") as stdin, target.open("wb") as stdout:
        done = subprocess.run(
            command, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE, env=environment
        )
    if done.returncode:
        lines = os.fsdecode(done.stderr).strip().splitlines() or [""]
        reason = next((line for line in lines if "rror" in line), lines[0])
        hint = "install Git LFS, and run git lfs fetch for both branches"
        raise AccessError(LFS_FAILED(f"git lfs {name} failed: {reason}", hint=hint))
