"""The models that differ between two revisions, each read with its own revision's data files."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from onnxtext.codec.binary.reader import open_storage
from onnxtext.codec.file_kinds import TEXT_SUFFIXES, is_text_path
from onnxtext.codec.revision import Revision, read_storage
from onnxtext.codec.weights.handles import STORE
from onnxtext.diagnostics import AccessError, Error, quoted
from onnxtext.files import reading, writing
from onnxtext.review.git import lfs
from onnxtext.review.git.commands import GIT_FAILED, git

_LINK = "120000"
_MOST_LINKS = 8
_MODEL_TEXT = re.compile(
    r"(?m)^[ \t]*(# proto-message: onnx\.ModelProto|ir_version\s*:|opset_import\s*:?\s*\{"
    r"|graph\s*:?\s*\{(?s:.*?)\bop_type\s*:)"
)
_TEXT_HEAD = 1 << 16


class Versions(NamedTuple):
    """A model that was added or removed lacks one. `trouble` says why it could not be read."""

    files: list[Path]
    """Its places in the work tree."""
    old: Revision | None
    new: Revision | None
    trouble: Error | None = None


class Snapshot:
    """The files of a revision, which are copied into `folder` when needed; or the work tree."""

    def __init__(self, top: Path, revision: str | None, folder: Path) -> None:
        self._top, self._label = top, revision
        self._folder = folder if revision else top
        self.tree = revision and _resolved(f"{revision}^{{tree}}", revision)
        self._blobs: dict[str, tuple[str, str]] = {}
        self._fetched: set[str] = set()
        listing = git("-C", str(top), "ls-tree", "-r", "-z", self.tree) if self.tree else ""
        for line in _fields(listing):
            facts, _, path = line.partition("\t")
            mode, kind, name = facts.split()
            if kind == "blob" and ".." not in re.split(r"[/\\]", path):
                self._blobs[path] = mode, name

    @property
    def paths(self) -> list[str]:
        return list(self._blobs)

    def file(self, path: str) -> Path:
        """Where the file is, if the revision has it."""
        target = self._folder / path
        blob = self._blob(path) if path not in self._fetched else None
        self._fetched.add(path)
        if blob:
            with writing(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as stream:
                    git("cat-file", "blob", blob, stdout=stream)
                if lfs.pointed_size(target) is not None:
                    lfs.fetch(target.replace(self._folder.with_suffix(".pointer")), target)
        return target

    def _blob(self, path: str) -> str | None:
        mode, name = self._blobs.get(self.route(path)[-1], (_LINK, ""))
        return None if mode == _LINK else name

    def route(self, path: str) -> list[str]:
        """The symlinks on the way to a file, and then the file. A link is never made."""
        links: list[str] = []
        for _ in range(_MOST_LINKS):
            parts = path.split("/")
            starts = ("/".join(parts[: at + 1]) for at in range(len(parts)))
            link = next((it for it in starts if self._blobs.get(it, ("",))[0] == _LINK), None)
            if link is None:
                break
            links.append(link)
            target = (git("cat-file", "blob", self._blobs[link][1]) or "") + path[len(link) :]
            path = posixpath.normpath(posixpath.join(posixpath.dirname(link), target))
        return [*links, path]

    def is_model(self, path: str) -> bool:
        """Other protobuf texts have the same extensions, so a text must look like a model."""
        if not path.lower().endswith(TEXT_SUFFIXES):
            return path.lower().endswith(".onnx")
        if not (file := self.file(path)).is_file():
            return False
        with reading(file), file.open("rb") as stream:
            head = stream.read(_TEXT_HEAD)
        return bool(_MODEL_TEXT.search(head.decode(json.detect_encoding(head), "replace")))

    def read(self, path: str) -> Revision:
        name = f"{self._label}:{path}" if self._label else path
        file = self.file(path)
        return read_storage(
            open_storage(file), file, name, as_text=is_text_path(file), to_render=False
        )


def changed_models(
    revisions: Sequence[str], paths: Sequence[str], folder: Path
) -> Iterator[Versions]:
    """Without revisions, HEAD and the work tree. `folder` must outlive the results."""
    top = git("rev-parse", "--show-toplevel", hint="run it in a work tree") or "."
    first, second = _ends(revisions)
    old, new = (
        Snapshot(Path(top), first, folder / "old"),
        Snapshot(Path(top), second, folder / "new"),
    )
    trees = list(filter(None, [old.tree, new.tree]))
    changes = _changes(trees, [])
    selected = _changes(trees, paths) if paths else changes
    touched = {path for couple in changes for path in couple if path}
    couples = [
        (before, after)
        for before, after in selected
        if (after and new.is_model(after)) or (before and old.is_model(before))
    ]
    # A model whose own file is the same has changed if a data file beside it has.
    wanted = {path for couple in selected for path in couple if path}
    # A file that is new in the store can only serve a text that has changed.
    fresh = {after for before, after in changes if not before and f"{STORE}/" in (after or "")}
    data = {it for it in touched - fresh if not it.lower().endswith(".onnx")}
    folders = {str(parent) for path in data for parent in Path(path).parents}
    empty_tree = git("hash-object", "-t", "tree", "--stdin") or ""
    named = {after for _, after in _changes([empty_tree, *trees[:1]], paths)} if paths else None
    if paths and not named and not selected:
        raise AccessError(GIT_FAILED(f"git has no file that matches {quoted(paths[0])}"))
    elsewhere = wanted | {before for before, after in changes if before != after}
    for path in old.paths:
        if path not in elsewhere and str(Path(path).parent) in folders:
            routes = map(old.route, _named_data(path, new, old))
            needed = touched.intersection(it for route in routes for it in route)
            if needed and (named is None or path in named or needed & wanted):
                couples.append((path, path))
    for couple in sorted(couples, key=lambda couple: couple[1] or couple[0] or ""):
        files = [Path(top, path) for path in couple if path]
        try:
            yield Versions(files, _with_data(old, couple[0]), _with_data(new, couple[1]))
        except Error as error:
            yield Versions(files, None, None, error)


def _named_data(path: str, new: Snapshot, old: Snapshot) -> set[str]:
    """The work tree spares a copy, but may hold only the pointer of Git LFS."""
    is_pointer = not new.tree and _is_pointer(new.file(path))
    side = old if is_pointer else new
    try:
        return _data_paths(path, side.read(path)) if side.is_model(path) else set()
    except AccessError:
        raise
    except Error:
        return set()


def _is_pointer(file: Path) -> bool:
    is_candidate = file.name.lower().endswith((".onnx", *TEXT_SUFFIXES)) and file.is_file()
    return is_candidate and lfs.pointed_size(file) is not None


def _with_data(side: Snapshot, path: str | None) -> Revision | None:
    if path is None:
        return None
    revision = side.read(path)
    for needed in _data_paths(path, revision):
        side.file(needed)
    return revision


def _data_paths(path: str, revision: Revision) -> set[str]:
    home, files = posixpath.dirname(path), revision.skeleton.named_files()
    return {posixpath.normpath(posixpath.join(home, file.location)) for file in files}


def _ends(revisions: Sequence[str]) -> tuple[str, str | None]:
    if len(revisions) == 1 and (span := re.fullmatch(r"(.*?)(\.\.\.?)(.*)", revisions[0])):
        first, second = span[1] or "HEAD", span[3] or "HEAD"
        if span[2] == "...":
            commits = (_resolved(f"{name}^{{commit}}", name) for name in (first, second))
            first = (git("merge-base", *commits, hint="they have no common ancestor") or "")[:12]
        return first, second
    return revisions[0] if revisions else "HEAD", revisions[1] if revisions[1:] else None


def _resolved(expression: str, name: str) -> str:
    found = git("rev-parse", "--verify", "--quiet", "--end-of-options", expression, may_fail=True)
    if not found:
        hint = "paths go behind --, as in: onnxtext git diff HEAD~1 -- model.onnx"
        raise AccessError(GIT_FAILED(f"there is no revision {quoted(name)}", hint=hint))
    return found


def _changes(trees: Sequence[str], paths: Sequence[str]) -> list[tuple[str | None, str | None]]:
    """Each file's path before and after, from the top of the work tree."""
    options = ["--name-status", "-z", "--find-renames", "--no-relative", "--no-ext-diff"]
    fields = iter(_fields(git("diff", *options, *trees, "--", *paths)))
    found: list[tuple[str | None, str | None]] = []
    for status in fields:
        before = after = next(fields)
        if status[0] in "RC":
            after = next(fields)
        found.append((None if status[0] in "AC" else before, None if status[0] == "D" else after))
    return found


def _fields(output: str | None) -> list[str]:
    return (output or "").split("\0")[:-1]
