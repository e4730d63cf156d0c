"""One state of a model, read from a binary or a text, with the text that it came from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from onnxtext.codec.binary.reader import open_storage, read_binary
from onnxtext.codec.file_guard import explaining
from onnxtext.codec.file_kinds import is_text_path
from onnxtext.codec.schema import MODEL
from onnxtext.codec.text.provenance import Origin, Provenance
from onnxtext.codec.weights.destination import Destination
from onnxtext.codec.weights.handles import HANDLE
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.codec.weights.storage import DataFile, Storage, changed_while_read
from onnxtext.diagnostics import Diagnostic, Error, Source
from onnxtext.files import Snapshot, decode_text, is_stream
from onnxtext.syntax.parser import parse

if TYPE_CHECKING:
    from onnxtext.syntax.tree import Tree

Known = tuple[str, str]
"""The code and subject of a problem that a model had before it was edited."""


class Text(NamedTuple):
    tree: Tree
    wire: bytes
    """The skeleton that the tree encodes to."""
    known: list[Known]
    rules: int
    """The set of rules under which those were listed."""


class Revision:
    """Edit only a `fork`: the original's skeleton must stay what its file says."""

    def __init__(self, skeleton: Skeleton, name: str, text: Text | None = None) -> None:
        self.skeleton = skeleton
        self.name = name
        self.text = text
        self._is_fork = False

    @cached_property
    def provenance(self) -> Provenance:
        provenance = Provenance()
        if self.text:
            source, root, _ = self.text.tree
            provenance.track(self.skeleton.proto, Origin(source, root, root))
        return provenance

    def fork(self) -> Revision:
        fork = Revision(self.skeleton.copy(), self.name, self.text)
        fork.skeleton.warnings += self.skeleton.warnings
        fork._is_fork = True
        if self._is_fork:
            fork.provenance = Provenance()
            fork.provenance.inherit(fork.skeleton.proto, self.skeleton.proto, self.provenance)
        else:
            # Blocks and entries are paired by position, so that must precede any edit.
            _ = fork.provenance
        return fork

    def render(
        self, destination: Destination, known: Iterable[Known] | None = None
    ) -> Iterator[bytes]:
        """The text: the original one with the edits spliced in, or else a new one.

        Files that it refers to are placed at once. `known` replaces its list of known problems.
        """
        from onnxtext.codec.text.readable_style import ReadablePrinter

        destination.bring_contexts(self.skeleton)
        printer = ReadablePrinter(self.skeleton.weights, destination)
        if self.text is None:
            return printer.stream(printer.print(self.skeleton, known or ()))
        from onnxtext.codec.text.reconcile import reconcile

        tree, wire, *_ = self.text
        self._bring_files(destination, wire)
        text = reconcile(tree, wire, self.skeleton, self.provenance, printer, known)
        return printer.stream(text, tree.source.encoding)

    def _bring_files(self, destination: Destination, old_wire: bytes) -> None:
        """Place the files of those tensors whose lines stay as they are."""
        staying = set(HANDLE.findall(self.skeleton.proto.SerializeToString()))
        for handle in dict.fromkeys(HANDLE.findall(old_wire)):
            weight = self.skeleton.weights[handle.decode()] if handle in staying else None
            if isinstance(weight, DataFile):
                destination.bring(weight)
            elif weight is not None and weight.stored:
                destination.keep(weight)


class DamagedText(Error):
    """A model's text has errors. `revision` is what could be read of it."""

    def __init__(self, revision: Revision, errors: Iterable[Diagnostic]) -> None:
        super().__init__(*errors)
        self.revision = revision


def read_file(path: Path, *, as_text: bool | None = None, to_render: bool = True) -> Revision:
    """Read a model in the form that its extension names, unless `as_text` tells it."""
    named_text = is_text_path(path)
    form = named_text if as_text is None else as_text
    snapshot = Snapshot(path)
    storage = open_storage(path)
    revision = read_storage(storage, path.absolute(), str(path), as_text=form, to_render=to_render)
    has_data_file = any(isinstance(it, DataFile) for it in revision.skeleton.weights.values())
    if has_data_file and snapshot.has_changed() and not is_stream(path):
        # The data that was found may be that of the model which took this one's place.
        raise changed_while_read(path)
    return revision


def read_storage(
    storage: Storage, owner: Path, name: str, *, as_text: bool, to_render: bool = True
) -> Revision:
    """`owner` is the file that locations are relative to, and `name` the one for messages.

    Without `to_render`, inline weights are left out of the text that the revision keeps.
    """
    with explaining(storage, name, as_text=as_text):
        if not as_text:
            return Revision(read_binary(storage, owner, name), name)
        if to_render:
            return read_tree(parse_model(decode_text(storage.read(0, storage.size), name)), owner)
        from onnxtext.codec.text.inline_weights import read_hollow

        return read_hollow(storage, name, lambda source: read_tree(parse_model(source), owner))


def parse_model(source: Source) -> Tree:
    return parse(source, schema=MODEL)


def read_tree(tree: Tree, owner: Path) -> Revision:
    revision, errors = read_tree_leniently(tree, owner)
    if errors:
        raise DamagedText(revision, errors)
    return revision


def read_tree_leniently(tree: Tree, owner: Path) -> tuple[Revision, list[Diagnostic]]:
    """As much of the model as the text gives, and the text's errors.

    With errors the revision is only good for finding more problems; see `check.damage`.
    """
    from onnxtext.codec.text.reader import read_text

    tree, skeleton, known, rules, errors = read_text(tree, owner)
    text = Text(tree, skeleton.proto.SerializeToString(), known, rules)
    return Revision(skeleton, tree.source.name, text), errors
