"""Telling git to show and merge models through onnxtext."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from onnxtext.codec.weights.handles import STORE
from onnxtext.diagnostics import AccessError, printable
from onnxtext.files import Transaction, read_bytes, writing
from onnxtext.review.git.commands import GIT_FAILED, git

DRIVER = "onnxtext"
MODELS = f"*.onnx diff={DRIVER} merge={DRIVER} -text"
# A weight that happens to look like text would get its line ends converted.
WEIGHTS = f"**/{STORE}/* -text"
_HEADINGS = (
    "graph|node|input|output|initializer|sparse_initializer|value_info|functions|opset_import"
)
SETTINGS = {
    f"diff.{DRIVER}.textconv": "onnxtext show --",
    f"diff.{DRIVER}.xfuncname": rf"^ *(({_HEADINGS}) \{{.*)$",
    f"merge.{DRIVER}.name": "ONNX models, by node, tensor and field",
    f"merge.{DRIVER}.driver": "onnxtext git merge-driver %O %A %B %P",
    # Git merges several common ancestors first, and ignores a failure there. Taking one of them
    # as the base would then settle their conflict unseen, so the ancestor of both stands in.
    f"merge.{DRIVER}.recursive": f"{DRIVER}-bases",
    f"merge.{DRIVER}-bases.driver": "onnxtext git merge-driver --bases %O %A %B %P || cp %O %A",
}


class Setup:
    """The attributes and configuration of the current repository, or of the user."""

    def __init__(self, *, for_user: bool) -> None:
        self._level = "--global" if for_user else "--local"
        self.attributes = _user_attributes() if for_user else _top_level() / ".gitattributes"
        if self.attributes.is_symlink():
            message = "git does not read a .gitattributes that is a symlink"
            raise AccessError(GIT_FAILED(message, file=str(self.attributes)))

    def install(self) -> Iterator[str]:
        """Yields a line about each thing that it wrote."""
        for key, value in SETTINGS.items():
            if self._setting(key) != value:
                git("config", self._level, "--replace-all", key, value)
                yield f"git config {self._level} {key} '{printable(value)}'"
        lines = self._lines()
        ending = b"\r\n" if lines and lines[0].endswith(b"\r\n") else b"\n"
        missing = [it for it in (WEIGHTS, MODELS) if not any(_says(line, it) for line in lines)]
        ours = [index for index, line in enumerate(lines) if _says(line, MODELS)]
        # The last line wins, and `git lfs track` may have put its drivers behind ours.
        if ours and overridden_files() and any(map(_sets_driver, lines[ours[-1] + 1 :])):
            missing.append(MODELS)
        if missing:
            kept = b"".join(line for line in lines if not _says(line, *missing))
            kept += ending if kept and not kept.endswith(b"\n") else b""
            self._write(kept + b"".join(line.encode() + ending for line in missing))
            yield from (f"{printable(str(self.attributes))}: {line}" for line in missing)

    def uninstall(self) -> Iterator[str]:
        """Yields a line about each thing that it removed."""
        for key in SETTINGS:
            if self._setting(key) is not None:
                git("config", self._level, "--unset-all", key)
                yield f"git config {self._level} {key}"
        lines = self._lines()
        if present := [it for it in (WEIGHTS, MODELS) if any(_says(line, it) for line in lines)]:
            self._write(b"".join(line for line in lines if not _says(line, *present)))
            yield from (f"{printable(str(self.attributes))}: {line}" for line in present)

    def _setting(self, key: str) -> str | None:
        return git("config", self._level, "--get", key, may_fail=True)

    def _lines(self) -> list[bytes]:
        exists = os.path.lexists(self.attributes)
        return read_bytes(self.attributes).splitlines(keepends=True) if exists else []

    def _write(self, data: bytes) -> None:
        if not data:
            with writing(self.attributes):
                self.attributes.unlink()
            return
        with Transaction() as transaction:
            transaction.make_folder(self.attributes.parent)
            with transaction.create(self.attributes) as stream:
                stream.write(data)


def overridden_files() -> list[str]:
    """The models of the current repository to which other attributes give other drivers."""
    top = git("rev-parse", "--show-toplevel", may_fail=True)
    if not top:
        return []
    paths = git("-C", top, "ls-files", "-z", "--", "*.onnx") or "model.onnx\0"
    found = git("-C", top, "check-attr", "-z", "--stdin", "diff", "merge", stdin=paths) or ""
    fields = found.split("\0")
    others = (
        path for path, value in zip(fields[::3], fields[2::3], strict=False) if value != DRIVER
    )
    return list(dict.fromkeys(others))


def _says(line: bytes, *attributes: str) -> bool:
    return any(line.split() == wanted.encode().split() for wanted in attributes)


def _sets_driver(line: bytes) -> bool:
    return not line.startswith(b"#") and any(w in line for w in (b"diff", b"merge", b"binary"))


def _top_level() -> Path:
    top = git("rev-parse", "--show-toplevel", hint="run it in a work tree, or use --global")
    return Path(top or ".")


def _user_attributes() -> Path:
    """Dotfiles are often symlinks, which git follows here."""
    configured = git(
        "config", "--global", "--includes", "--path", "core.attributesFile", may_fail=True
    )
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return Path(os.path.realpath(configured or os.path.join(home, "git", "attributes")))
