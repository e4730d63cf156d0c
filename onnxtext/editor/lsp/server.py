"""The language server. This is the only module that knows the protocol."""

from __future__ import annotations

import asyncio
import gc
import logging
import os
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any

from lsprotocol import types as lsp
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer
from pygls.protocol import LanguageServerProtocol, lsp_method
from pygls.uris import to_fs_path

from onnxtext.analysis.claims import Claims
from onnxtext.diagnostics import Diagnostic, Error, printable
from onnxtext.editor.formatting import format_tree
from onnxtext.editor.lsp import navigation
from onnxtext.editor.lsp.buffer import Buffer, differences
from onnxtext.editor.lsp.completion import Completions, complete
from onnxtext.editor.lsp.hints import hints
from onnxtext.editor.lsp.hover import hover
from onnxtext.editor.lsp.open_text import Analyser, Analysis
from onnxtext.editor.lsp.outline import Symbol, folds, outline
from onnxtext.syntax.splices import Splice

_PAUSE = 0.005
"""Seconds without a change before a text is checked. Changes that have queued up count as one."""
_REST = 0.25
"""Seconds without a change before work that nobody is waiting for is done."""
_ALLOCATIONS_PER_COLLECTION = 100_000
"""A tree has this many objects, and Python's own threshold would scan them again and again."""
_LONGEST_FIX_SHOWN = 60

_COMPLETION_KINDS = {
    "field": lsp.CompletionItemKind.Field,
    "block": lsp.CompletionItemKind.Struct,
    "operator": lsp.CompletionItemKind.Function,
    "attribute": lsp.CompletionItemKind.Property,
    "constant": lsp.CompletionItemKind.EnumMember,
    "value": lsp.CompletionItemKind.Variable,
}
_SYMBOL_KINDS = {
    "graph": lsp.SymbolKind.Namespace,
    "functions": lsp.SymbolKind.Function,
    "node": lsp.SymbolKind.Operator,
    "step": lsp.SymbolKind.Operator,
    "input": lsp.SymbolKind.Variable,
    "output": lsp.SymbolKind.Variable,
    "initializer": lsp.SymbolKind.Constant,
}


class Refusal(JsonRpcException):
    """A request that can't be met. That is an answer for the user, and no fault for the log."""


class OpenFile:
    def __init__(self, item: lsp.TextDocumentItem, units: str) -> None:
        self.uri = item.uri
        self.version = item.version
        self.buffer = Buffer(item.text, units)
        path = to_fs_path(item.uri) or PurePosixPath(item.uri.partition(":")[2]).name
        self.analyser = Analyser(Path(path).absolute())
        self.rests_from = 0.0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def analysis(self) -> Analysis:
        return self.analyser.analyse(self.buffer.text)

    def offset(self, position: lsp.Position) -> int:
        return self.buffer.offset(position.line, position.character)

    def position(self, offset: int) -> lsp.Position:
        return lsp.Position(*self.buffer.position(offset))

    def range(self, start: int, end: int) -> lsp.Range:
        return lsp.Range(self.position(start), self.position(end))

    def location(self, start: int, end: int) -> lsp.Location:
        return lsp.Location(self.uri, self.range(start, end))

    def edits(self, splices: Iterable[Splice]) -> list[lsp.TextEdit]:
        return [lsp.TextEdit(self.range(start, end), text) for start, end, text in splices]

    def infer_types(self) -> None:
        """Do ahead of time what the next hover would have to."""
        if model := self.analysis.model:
            Claims.of(model)

    def schedule(self, seconds: float, work: Callable[[], None]) -> None:
        """This takes the place of any work that is still waiting."""
        self.cancel_work()
        self.rests_from = time.monotonic() + _REST
        self._timer = asyncio.get_running_loop().call_later(seconds, work)

    def cancel_work(self) -> None:
        if self._timer:
            self._timer.cancel()


class Protocol(LanguageServerProtocol):
    """pygls' own copy of a text ends lines at U+2028 too, and is rebuilt for each change."""

    _server: Server

    @lsp_method(lsp.TEXT_DOCUMENT_DID_OPEN)
    def lsp_text_document__did_open(self, params: lsp.DidOpenTextDocumentParams) -> None:
        encoding = self.workspace.position_encoding or lsp.PositionEncodingKind.Utf16
        file = OpenFile(params.text_document, lsp.PositionEncodingKind(encoding).value)
        self._server.files[file.uri] = file
        file.infer_types()
        self._server.check(file)

    @lsp_method(lsp.TEXT_DOCUMENT_DID_CHANGE)
    def lsp_text_document__did_change(self, params: lsp.DidChangeTextDocumentParams) -> None:
        file = self._server.files[params.text_document.uri]
        for change in params.content_changes:
            start, end = 0, len(file.buffer.text)
            if isinstance(change, lsp.TextDocumentContentChangePartial):
                start, end = file.offset(change.range.start), file.offset(change.range.end)
            file.buffer.replace(start, max(start, end), change.text)
        file.version = params.text_document.version
        file.schedule(_PAUSE, partial(self._server.check, file))

    @lsp_method(lsp.TEXT_DOCUMENT_DID_CLOSE)
    def lsp_text_document__did_close(self, params: lsp.DidCloseTextDocumentParams) -> None:
        if file := self._server.files.pop(params.text_document.uri, None):
            file.cancel_work()
            self._server.text_document_publish_diagnostics(
                lsp.PublishDiagnosticsParams(file.uri, [])
            )


class Server(LanguageServer):
    def __init__(self) -> None:
        super().__init__("onnxtext", version("onnxtext"), protocol_cls=Protocol)
        self.files: dict[str, OpenFile] = {}
        self.was_shut_down = False
        self.feature(lsp.SHUTDOWN)(lambda *_: setattr(self, "was_shut_down", True))
        triggers = lsp.CompletionOptions(trigger_characters=['"', "$"])
        fixes = lsp.CodeActionOptions(code_action_kinds=[lsp.CodeActionKind.QuickFix])
        self._answer(lsp.TEXT_DOCUMENT_DID_SAVE, self._saved)
        self._answer(lsp.TEXT_DOCUMENT_COMPLETION, self._completion, triggers)
        self._answer(lsp.TEXT_DOCUMENT_CODE_ACTION, _quick_fixes, fixes)
        self._answer(lsp.TEXT_DOCUMENT_HOVER, _hover)
        self._answer(lsp.TEXT_DOCUMENT_DEFINITION, _definition)
        self._answer(lsp.TEXT_DOCUMENT_REFERENCES, _references)
        self._answer(lsp.TEXT_DOCUMENT_DOCUMENT_HIGHLIGHT, _highlights)
        self._answer(lsp.TEXT_DOCUMENT_PREPARE_RENAME, _prepare_rename)
        self._answer(lsp.TEXT_DOCUMENT_RENAME, _rename)
        self._answer_at_rest(lsp.TEXT_DOCUMENT_INLAY_HINT, _inlay_hints)
        self._answer_at_rest(lsp.TEXT_DOCUMENT_DOCUMENT_SYMBOL, _symbols)
        self._answer_at_rest(lsp.TEXT_DOCUMENT_FOLDING_RANGE, _folding_ranges)
        self._answer(lsp.TEXT_DOCUMENT_FORMATTING, _formatting)

    def check(self, file: OpenFile) -> None:
        found = [_diagnostic(file, problem) for problem in file.analysis.diagnostics]
        self.text_document_publish_diagnostics(
            lsp.PublishDiagnosticsParams(file.uri, found, file.version)
        )
        file.schedule(_REST, file.infer_types)

    def _answer(
        self, method: str, handler: Callable[[OpenFile, Any], object], options: object = None
    ) -> None:
        @self.feature(method, options)
        def answer(params: Any) -> object:
            file = self.files.get(params.text_document.uri)
            try:
                return handler(file, params) if file else None
            except Error as error:
                message = printable(error.diagnostics[0].message)
                raise Refusal(message, lsp.LSPErrorCodes.RequestFailed) from None

    def _answer_at_rest(self, method: str, handler: Callable[[OpenFile, Any], object]) -> None:
        """Editors ask for these on the whole text at each keystroke, which would hold up typing."""

        @self.feature(method)
        async def answer(params: Any) -> object:
            if not (file := self.files.get(params.text_document.uri)):
                return None
            asked_of = file.version
            while file.version == asked_of and (wait := file.rests_from - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            if file.version != asked_of:
                raise Refusal("the text has changed", lsp.LSPErrorCodes.ContentModified)
            return handler(file, params)

    def _saved(self, file: OpenFile, _: lsp.DidSaveTextDocumentParams) -> None:
        file.analyser.forget_files()
        self.check(file)

    def _completion(
        self, file: OpenFile, params: lsp.CompletionParams
    ) -> lsp.CompletionList | None:
        found = complete(file.analysis, file.offset(params.position))
        if found is None:
            return None
        has_snippets = False
        with suppress(AttributeError):
            abilities: Any = self.client_capabilities
            has_snippets = bool(abilities.text_document.completion.completion_item.snippet_support)
        items = [
            _completion_item(file, found, rank, has_snippets)
            for rank in range(len(found.candidates))
        ]
        return lsp.CompletionList(is_incomplete=not found.is_complete, items=items)


def serve() -> int:
    """Serve on standard input and output until the client leaves. Returns the exit status."""
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    gc.enable()
    # onnx's extension prints remarks on old operators, which would garble the protocol.
    protocol_output = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    logging.getLogger("pygls.protocol.json_rpc").addFilter(
        lambda record: not (record.exc_info and record.exc_info[0] is Refusal)
    )
    server = Server()
    server.start_io(sys.stdin.buffer, protocol_output)
    return int(not server.was_shut_down)


def _diagnostic(file: OpenFile, problem: Diagnostic) -> lsp.Diagnostic:
    lines = [problem.message, *(f"note: {text}" for text, span in problem.related if not span)]
    lines += [f"hint: {problem.hint}"] if problem.hint else []
    is_error = problem.severity == "error"
    return lsp.Diagnostic(
        range=file.range(*_extent(problem)),
        message="\n".join(map(printable, lines)),
        severity=lsp.DiagnosticSeverity.Error if is_error else lsp.DiagnosticSeverity.Warning,
        code=problem.code,
        source="onnxtext",
        related_information=[
            lsp.DiagnosticRelatedInformation(file.location(*span[1:]), printable(text))
            for text, span in problem.related
            if span
        ],
    )


def _extent(problem: Diagnostic) -> tuple[int, int]:
    return (problem.span.start, problem.span.end) if problem.span else (0, 0)


def _quick_fixes(file: OpenFile, params: lsp.CodeActionParams) -> list[lsp.CodeAction]:
    """The fixes for the problems on the lines of a range."""
    first, last = params.range.start.line, params.range.end.line
    actions = []
    for problem in file.analysis.diagnostics:
        start, end = map(file.buffer.line, _extent(problem))
        if problem.fix and start <= last and first <= end:
            span, text = problem.fix
            is_plain = (
                0 < len(text) < _LONGEST_FIX_SHOWN and span.start < span.end and text.isprintable()
            )
            title = f"Change to {text}" if is_plain else f"Fix: {problem.hint or problem.message}"
            edit = lsp.WorkspaceEdit({file.uri: file.edits([Splice(*span[1:], text)])})
            actions.append(
                lsp.CodeAction(
                    printable(title),
                    kind=lsp.CodeActionKind.QuickFix,
                    diagnostics=[_diagnostic(file, problem)],
                    is_preferred=True,
                    edit=edit,
                )
            )
    return actions


def _completion_item(
    file: OpenFile, found: Completions, rank: int, has_snippets: bool
) -> lsp.CompletionItem:
    cursor, (label, text, kind, detail, doc) = found.cursor, found.candidates[rank]
    is_snippet = has_snippets and kind == "block"
    if kind == "block":
        text += " $0 }" if is_snippet else " }"
    # Clients match the replaced token against this, and a string's token starts with its quote.
    quote = cursor.typed[:1] if cursor.typed.startswith(('"', "'")) else ""
    return lsp.CompletionItem(
        label,
        kind=_COMPLETION_KINDS[kind],
        detail=detail or None,
        documentation=_markdown(doc) if doc else None,
        sort_text=f"{rank:04}",
        filter_text=quote + label,
        insert_text_format=lsp.InsertTextFormat.Snippet if is_snippet else None,
        text_edit=lsp.TextEdit(file.range(cursor.start, cursor.end), text),
    )


def _markdown(text: str) -> lsp.MarkupContent:
    return lsp.MarkupContent(lsp.MarkupKind.Markdown, text)


def _hover(file: OpenFile, params: lsp.HoverParams) -> lsp.Hover | None:
    found = hover(file.analysis, file.offset(params.position))
    return lsp.Hover(_markdown(found[1]), file.range(*found[0][1:])) if found else None


def _definition(file: OpenFile, params: lsp.DefinitionParams) -> lsp.Location | None:
    span = navigation.definition(file.analysis, file.offset(params.position))
    return file.location(span.start, span.end) if span else None


def _references(file: OpenFile, params: lsp.ReferenceParams) -> list[lsp.Location]:
    offset, with_definition = file.offset(params.position), params.context.include_declaration
    spans = navigation.references(file.analysis, offset, with_definition=with_definition)
    return [file.location(span.start, span.end) for span in spans]


def _highlights(file: OpenFile, params: lsp.DocumentHighlightParams) -> list[lsp.DocumentHighlight]:
    spans = navigation.references(file.analysis, file.offset(params.position))
    return [lsp.DocumentHighlight(file.range(span.start, span.end)) for span in spans]


def _prepare_rename(
    file: OpenFile, params: lsp.PrepareRenameParams
) -> lsp.PrepareRenamePlaceholder | None:
    found = navigation.renamable(file.analysis, file.offset(params.position))
    return lsp.PrepareRenamePlaceholder(file.range(*found[0][1:]), found[1]) if found else None


def _rename(file: OpenFile, params: lsp.RenameParams) -> lsp.WorkspaceEdit:
    splices = navigation.rename(file.analysis, file.offset(params.position), params.new_name)
    return lsp.WorkspaceEdit({file.uri: file.edits(splices)})


def _inlay_hints(file: OpenFile, params: lsp.InlayHintParams) -> list[lsp.InlayHint]:
    start, end = file.offset(params.range.start), file.offset(params.range.end)
    return [
        lsp.InlayHint(file.position(offset), label, lsp.InlayHintKind.Type, padding_left=True)
        if kind == "type"
        else lsp.InlayHint(
            file.position(offset), label, lsp.InlayHintKind.Parameter, padding_right=True
        )
        for offset, label, kind in hints(file.analysis, start, end)
    ]


def _symbols(file: OpenFile, _: lsp.DocumentSymbolParams) -> list[lsp.DocumentSymbol]:
    source = file.analysis.tree.source

    def converted(symbol: Symbol) -> lsp.DocumentSymbol:
        return lsp.DocumentSymbol(
            symbol.name,
            kind=_SYMBOL_KINDS.get(symbol.kind, lsp.SymbolKind.Property),
            range=file.range(symbol.block.start, symbol.block.end),
            selection_range=file.range(*symbol.block.span(source)[1:]),
            detail=symbol.detail,
            children=[*map(converted, symbol.children)] or None,
        )

    return [*map(converted, outline(file.analysis))]


def _folding_ranges(file: OpenFile, _: lsp.FoldingRangeParams) -> list[lsp.FoldingRange]:
    analysis = file.analysis
    found = folds(analysis.tree.root, file.buffer.line) if analysis.language else ()
    return [lsp.FoldingRange(start_line=first, end_line=last) for first, last in found]


def _formatting(file: OpenFile, _: lsp.DocumentFormattingParams) -> list[lsp.TextEdit] | None:
    analysis = file.analysis
    if analysis.language is None or analysis.tree.errors:
        return None
    return file.edits(differences(file.buffer.text, format_tree(analysis.tree, analysis.language)))
