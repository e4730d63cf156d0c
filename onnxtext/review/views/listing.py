"""A model's text for reading only: large tensors stand as digests, and no file is written."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtext.codec.binary.reader import NORMALISED
from onnxtext.codec.revision import Revision
from onnxtext.codec.schema import GRAPH
from onnxtext.codec.text.readable_style import ReadablePrinter
from onnxtext.codec.weights.destination import Destination
from onnxtext.codec.weights.handles import Embedded
from onnxtext.codec.weights.storage import DataFile, Storage, digest_of
from onnxtext.diagnostics import Error, printable
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.review.views.neighbourhood import Neighbourhood


class _Nowhere(Destination):
    """Leaves data files alone, so that missing ones and forbidden locations can be shown."""

    def __init__(self) -> None:
        super().__init__(store=True)

    def bring(self, file: DataFile) -> str:
        return file.location


def whole_text(revision: Revision, storage: Storage) -> str:
    """A text is shown as it is written, unless it holds large tensors itself."""
    skeleton = revision.skeleton
    weights = skeleton.weights.values()
    if revision.text and not any(
        isinstance(item, Embedded) and not item.stored for item in weights
    ):
        return revision.text.tree.source.text
    printer = ReadablePrinter(skeleton.weights, _Nowhere())
    text = printer.complete(printer.print(skeleton))
    # Files that differ only in what is normalised would otherwise look the same to git.
    if any(warning.code == NORMALISED.name for warning in skeleton.warnings):
        text += f"# The file's encoding is unusual.\n{_identity(storage)}"
    return text


def note(error: Error, storage: Storage) -> str:
    """What stands for a file that is no model. It holds no path, since git's are temporary."""
    lines = [f"# Not shown: {printable(problem.message)}\n" for problem in error.diagnostics[:1]]
    return "".join(lines) + _identity(storage)


def _identity(storage: Storage) -> str:
    return f"# {storage.size:,} bytes, SHA-256 {digest_of(storage.chunks(0, storage.size))}...\n"


def part_text(model: Model, part: Neighbourhood) -> str:
    """The blocks of the nodes, and of the inputs, outputs and initializers that they touch."""
    printer = ReadablePrinter(model.skeleton.weights, _Nowhere())
    members: dict[Scope, set[Node | Value]] = {}
    items: list[Node | Value] = [*part.nodes, *part.values]
    for item in items:
        members.setdefault(item.scope, set()).add(item)
    shown = set(part.nodes)
    lines: list[str] = []
    for scope in model.scopes():
        # A node's block holds its subgraphs.
        if scope in members and shown.isdisjoint(outer.owner for outer in scope.ancestry):
            lines += (
                [f"# In {printable(scope.path or 'the main graph')}"] if lines or scope.path else []
            )
            for field, wire in _entries(scope, members[scope]):
                lines += printer.block(GRAPH.by_name[field], wire)
    return printer.complete("\n".join([*lines, ""]))


def _entries(scope: Scope, members: set[Node | Value]) -> Iterator[tuple[str, bytes]]:
    def declared(*fields: str) -> Iterator[tuple[str, bytes]]:
        for field in () if scope.is_function else fields:
            for entry in getattr(scope.proto, field):
                name = entry.values.name if field == "sparse_initializer" else entry.name
                if Value(scope, name) in members:
                    yield field, entry.SerializeToString()

    yield from declared("input", "output")
    yield from (("node", node.proto.SerializeToString()) for node in scope.nodes if node in members)
    yield from declared("initializer", "sparse_initializer", "value_info")
