"""From a name in the text to its definition and its readers, and renaming it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnxtext.check.findings import definition_of
from onnxtext.codec.text.readable_style import ReadablePrinter
from onnxtext.codec.text.reconcile import reconcile
from onnxtext.codec.weights.destination import Destination
from onnxtext.diagnostics import Error, Span, quoted
from onnxtext.editor.grammar import string_in, string_of
from onnxtext.editor.lsp.buffer import differences
from onnxtext.editor.lsp.open_text import Analysis
from onnxtext.graph.model import Value
from onnxtext.graph.renaming import clashes, note_former_names, rename_values
from onnxtext.patch.engine import Draft
from onnxtext.syntax.splices import Splice
from onnxtext.syntax.tree import Field
from onnxtext.transforms.refusals import REFUSED

_VALUE_NAMES = {
    *(("node", side) for side in ("input", "output")),
    *((entry, "name") for entry in ("input", "output", "value_info", "initializer")),
    ("sparse_initializer", "values", "name"),
    ("input",),
    ("output",),
}
"""The paths within a graph or function that lead to the name of a value."""


def value_at(analysis: Analysis, path: Sequence[Field]) -> Value | None:
    scope, inner = analysis.scope_of(path)
    if scope is None or tuple(field.name for field in inner) not in _VALUE_NAMES:
        return None
    name = string_of(inner[-1])
    # Protobuf gives a name that is not UTF-8 as bytes.
    return scope.find(name) or scope.find(name.encode(errors="surrogateescape"))  # type: ignore[arg-type]


def definition(analysis: Analysis, offset: int) -> Span | None:
    """Where the value, function or parameter at a position is defined."""
    path = analysis.path_at(offset)
    if value := value_at(analysis, path):
        return definition_of(value).span
    if path[-1].name == "op_type" and (node := analysis.node_of(path)):
        function = node.scope.model.function_of(node)
        return function.model.span(function.proto, "name") if function else None
    for param in analysis.tree.root.all("param"):
        if path[-1].text == "$" + string_in(param, "name"):
            return param.span(analysis.tree.source)
    return None


def references(analysis: Analysis, offset: int, *, with_definition: bool = True) -> list[Span]:
    """Every place that names the value at a position, in the order of the text."""
    value = value_at(analysis, analysis.path_at(offset))
    if value is None:
        return []
    defining = definition_of(value).span
    spans = {*_mentions(value), defining} - (set() if with_definition else {defining})
    return sorted(filter(None, spans), key=lambda span: span.start)


def renamable(analysis: Analysis, offset: int) -> tuple[Span, str] | None:
    """The name at a position without its quotes, if it is a value's."""
    path = analysis.path_at(offset)
    value = value_at(analysis, path)
    if value is None or not isinstance(value.name, str):
        return None
    source, start, end = path[-1].span(analysis.tree.source)
    return Span(source, start + 1, end - 1), value.name


def rename(analysis: Analysis, offset: int, name: str) -> list[Splice]:
    """The edits that rename the value at a position, by scope. Raises if that is not safe."""
    value, draft = value_at(analysis, analysis.path_at(offset)), analysis.draft
    if value is None or draft is None or not isinstance(value.name, str):
        raise Error(REFUSED("there is no value here to rename"))
    if analysis.errors:
        raise Error(REFUSED("the text has errors, which may hide readers; mend them first"))
    if not name:
        raise Error(REFUSED("a value can't have an empty name"))
    for _, other in clashes({value: name}):
        place = f" in {other.scope.path}" if other.scope.path else ""
        raise Error(REFUSED(f"the name would clash with {quoted(other.name)}{place}"))
    result = Draft(draft.revision.fork(), draft)
    model, text = result.model, draft.revision.text
    assert text
    scope = dict(zip(draft.model.scopes(), model.scopes(), strict=True))[value.scope]
    rename_values(model, {Value(scope, value.name): name})
    note_former_names(model, {value.name: name})
    printer = ReadablePrinter(model.skeleton.weights, Destination())
    known = result.inherited() if text.known else None
    new = reconcile(text.tree, text.wire, model.skeleton, model.provenance, printer, known)
    return differences(text.tree.source.text, new)


def _mentions(value: Value) -> Iterator[Span | None]:
    model, name = value.scope.model, value.name
    for node in value.readers:
        slots = (slot for slot, read in enumerate(node.inputs) if read == name)
        yield from (model.span(node.proto, "input", slot) for slot in slots)
    for scope in value.scope.walk():
        if scope.find(name) == value:
            yield from (model.span(entry, "name") for entry in scope.declared.get(name, ()))
    if value.scope.is_function:
        slots = (slot for slot, given in enumerate(value.scope.proto.output) if given == name)
        yield from (model.span(value.scope.proto, "output", slot) for slot in slots)
