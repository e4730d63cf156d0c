"""Running real git in the folder of the fixture `repository`."""

import shutil
import subprocess

import pytest

needs_lfs = pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")


def git(*arguments):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    return subprocess.run(["git", *arguments], check=True, capture_output=True, text=True).stdout


def commit(message):
    git("add", "-A")
    git("commit", "-m", message)
