"""An editor's side of `onnxtext lsp`, on pygls' client, with blocking calls."""

import asyncio
import sys
from contextlib import closing

from lsprotocol import types as lsp
from pygls.lsp.client import LanguageClient

_PATIENCE = 120


class Editor:
    """Starts a server on entry, and on exit leaves its `status` and its standard error as `log`."""

    def __init__(self, capabilities=None):
        self._capabilities = capabilities or lsp.ClientCapabilities()
        self._loop = asyncio.new_event_loop()
        self._published = asyncio.Queue()
        self._version = 0
        self._client = LanguageClient("editor", "1")
        self._client.server_exit = self._note_exit

        @self._client.feature(lsp.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def publish(params):
            self._published.put_nowait(params)

    def __enter__(self):
        self._wait(self._client.start_io(sys.executable, "-m", "onnxtext", "lsp"))
        parameters = lsp.InitializeParams(self._capabilities)
        self.server = self._wait(self._client.initialize_async(parameters)).capabilities
        self._client.initialized(lsp.InitializedParams())
        return self

    def __exit__(self, *_):
        with closing(self._loop):
            self._wait(self._client.shutdown_async(None))
            self._client.exit(None)
            self._wait(self._client.stop())

    def open(self, path, text):
        """Make this the current file, and return its diagnostics."""
        self.document = lsp.TextDocumentIdentifier(path.as_uri())
        item = lsp.TextDocumentItem(self.document.uri, "onnxtext", self._version, text)
        self._client.text_document_did_open(lsp.DidOpenTextDocumentParams(item))
        return self._diagnostics()

    def edit(self, *edits):
        """Apply text edits, last one first, and return the new diagnostics."""
        self.send_edits(*edits)
        return self._diagnostics()

    def send_edits(self, *edits):
        self._version += 1
        document = lsp.VersionedTextDocumentIdentifier(self._version, self.document.uri)
        changes = [lsp.TextDocumentContentChangePartial(e.range, e.new_text) for e in edits[::-1]]
        self._client.text_document_did_change(lsp.DidChangeTextDocumentParams(document, changes))

    def save(self):
        self._client.text_document_did_save(lsp.DidSaveTextDocumentParams(self.document))
        return self._diagnostics()

    def close(self):
        self._client.text_document_did_close(lsp.DidCloseTextDocumentParams(self.document))
        return self._diagnostics()

    def ask(self, feature, **parameters):
        """The answer to a request on the current file, such as "hover"."""
        return self.answer(self.request(feature, **parameters))

    def request(self, feature, **parameters):
        method = f"textDocument/{feature}"
        request = lsp.METHOD_TO_TYPES[method][2](text_document=self.document, **parameters)
        return self._client.protocol.send_request(method, request)

    def answer(self, request):
        return self._wait(asyncio.wrap_future(request, loop=self._loop))

    def _diagnostics(self):
        """Those of the latest version. A closed file has none, and no version."""
        while (published := self._wait(self._published.get())).version not in (None, self._version):
            pass
        return list(published.diagnostics)

    def _wait(self, pending):
        return self._loop.run_until_complete(asyncio.wait_for(pending, _PATIENCE))

    async def _note_exit(self, process):
        self.status, self.log = process.returncode, (await process.stderr.read()).decode()


def position_of(text, offset, encoding="utf-16-le"):
    before = text[text.rfind("\n", 0, offset) + 1 : offset]
    column = len(before.encode(encoding)) // len("x".encode(encoding))
    return lsp.Position(text.count("\n", 0, offset), column)


def replacement(text, start, end, new):
    return lsp.TextEdit(lsp.Range(position_of(text, start), position_of(text, end)), new)
