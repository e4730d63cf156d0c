import os
import sys

import pytest
from repositories import git


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """An empty repository as the current folder, with a home of its own."""
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    (tmp_path / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n")
    git("init", str(tmp_path / "work"))
    monkeypatch.chdir(tmp_path / "work")
