"""What is known about an open text: its tree, its model and its problems."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from onnxtext.check.damaged_text import reporting_all_errors
from onnxtext.codec.revision import DamagedText
from onnxtext.codec.schema import MODEL
from onnxtext.diagnostics import Diagnostic, Error, Source
from onnxtext.editor.grammar import Definition, Patch, language_of, parse_text
from onnxtext.editor.lsp.reparsing import reparse
from onnxtext.editor.lsp.rereading import ModelReader
from onnxtext.graph.model import Model, Node, Scope
from onnxtext.patch.engine import Draft
from onnxtext.patch.language.parameters import UNBOUND, Parameters
from onnxtext.patch.language.program import read_steps
from onnxtext.patch.language.reader import Reader
from onnxtext.syntax.tree import Field, Tree


class Analysis:
    """One version of a text. It is void once its `Analyser` has made the next."""

    def __init__(
        self,
        tree: Tree,
        language: Definition | None,
        errors: Sequence[Diagnostic] = (),
        draft: Draft | None = None,
    ) -> None:
        self.tree = tree
        self.language = language
        self.errors = errors
        """Those of the text itself. With any, the model may lack parts."""
        self.draft = draft

    @property
    def model(self) -> Model | None:
        return self.draft.model if self.draft else None

    @cached_property
    def diagnostics(self) -> Sequence[Diagnostic]:
        """What `encode` would report of a model, and `patch` of a patch before it applies it."""
        if self.draft is None:
            return self.errors
        try:
            with reporting_all_errors():
                if self.errors:
                    raise DamagedText(self.draft.revision, self.errors)
            return self.draft.verdict()
        except Error as error:
            return error.diagnostics

    def path_at(self, offset: int) -> list[Field]:
        """The root, and the fields within each other whose text a position touches."""
        path = [self.tree.root]
        while fields := path[-1].fields:
            index = bisect_right(fields, offset, key=lambda field: field.start)
            near = fields[max(0, index - 1) : index + 1]
            on_value = (f for f in near if f.start <= offset < f.end + (f.fields is None))
            on_name = (f for f in near if 0 <= offset - f.name_start < len(f.name))
            if not (found := next(on_value, None) or next(on_name, None)):
                break
            path.append(found)
        return path

    def scope_of(self, path: Sequence[Field]) -> tuple[Scope | None, Sequence[Field]]:
        """The innermost graph or function on a path, and the fields of the path within it."""
        for index in reversed(range(len(path))):
            if path[index] in self.scopes:
                return self.scopes[path[index]], path[index + 1 :]
        return None, path

    def node_of(self, path: Sequence[Field]) -> Node | None:
        scope, inner = self.scope_of(path)
        if scope is None or not inner or inner[0].name != "node":
            return None
        index = bisect_right(scope.nodes, inner[0].start, key=self.start_of)
        return scope.nodes[index - 1] if index else None

    def start_of(self, node: Node) -> int:
        block = self.block_of(node)
        return block.start if block else len(self.tree.source.text)

    def block_of(self, entry: Node | Scope) -> Field | None:
        origin = self.model and self.model.provenance.of(entry.proto)
        return origin.block if origin else None

    @cached_property
    def scopes(self) -> dict[Field, Scope]:
        scopes = self.model.scopes() if self.model else ()
        return {block: scope for scope in scopes if (block := self.block_of(scope))}


class Analyser:
    """Follows a file through its edits, and redoes only what each has touched."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._reader = ModelReader(path)
        self._latest: tuple[Tree, Analysis] | None = None

    def analyse(self, text: str) -> Analysis:
        if self._latest and self._latest[0].source.text == text:
            return self._latest[1]
        source = Source(str(self._path), text)
        latest, self._latest = self._latest, None
        tree = reparse(latest[0], source, parse_text) if latest else parse_text(source)
        self._latest = tree, self._analyse_tree(tree)
        return self._latest[1]

    def forget_files(self) -> None:
        """Have the next analysis look again at the files that the text refers to."""
        self._reader = ModelReader(self._path)
        if self._latest:
            self._latest = self._latest[0], self._analyse_tree(self._latest[0])

    def _analyse_tree(self, tree: Tree) -> Analysis:
        language = language_of(tree)
        if language is MODEL:
            revision, errors = self._reader.read(tree)
            assert revision.text
            return Analysis(revision.text.tree, language, errors, Draft(revision))
        return Analysis(
            tree, language, _patch_errors(tree, self._path) if language is Patch else ()
        )


def _patch_errors(tree: Tree, path: Path) -> list[Diagnostic]:
    try:
        read_steps(tree, Reader(tree.source, path, Parameters(None)))
    except Error as error:
        errors = [found for found in error.diagnostics if found.message != UNBOUND.message]
        return [_shown_in(tree.source, found) for found in errors]
    return []


def _shown_in(source: Source, found: Diagnostic) -> Diagnostic:
    """A fault of an included patch shows at its `include`."""
    if not found.related or (found.span and found.span.source is source):
        return found
    message = f"{found.span or found.file}: {found.message}"
    return replace(found, message=message, span=found.related[-1].span, related=(), fix=None)
