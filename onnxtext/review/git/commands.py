"""Running git."""

from __future__ import annotations

import os
import subprocess
from typing import BinaryIO

from onnxtext.diagnostics import AccessError, Code

GIT_FAILED = Code("git-failed", "git is not installed, or refused a command.")


def git(
    *arguments: str,
    stdin: str = "",
    stdout: BinaryIO | None = None,
    may_fail: bool = False,
    hint: str = "",
) -> str | None:
    """What it printed, unless that goes to `stdout`. None if it failed, and may."""
    try:
        done = subprocess.run(
            ["git", *arguments],
            input=os.fsencode(stdin),
            stdout=stdout or subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except OSError as error:
        raise AccessError(GIT_FAILED(f"can't run git: {error.strerror}")) from error
    if done.returncode == 0:
        return os.fsdecode(done.stdout or b"").removesuffix("\n")
    if may_fail:
        return None
    reason = os.fsdecode(done.stderr).strip().partition("\n")[0].removeprefix("fatal: ")
    raise AccessError(GIT_FAILED(f"git: {reason}", hint=hint))
