"""Warnings on the files beside a model, which we can read and write but a runtime can't load."""

from __future__ import annotations

from contextlib import suppress

from onnxtext.check.findings import Findings, place_of
from onnxtext.codec.weights.contexts import context_location, files_at
from onnxtext.codec.weights.storage import DataFile
from onnxtext.diagnostics import Code, Error, quoted
from onnxtext.graph.model import Node

MISSING_CONTEXT = Code("context-missing", "The file of an EPContext node is absent.", "warning")
UNLOADABLE_DATA = Code(
    "unloadable-data", "onnx or onnxruntime refuses external data in this form.", "warning"
)


def check_context(findings: Findings, node: Node) -> None:
    location = context_location(node.proto)
    is_missing = location and not any(files_at(findings.model.skeleton, location))
    if location and is_missing and findings.is_first(MISSING_CONTEXT, location):
        index = [item.name for item in node.proto.attribute].index("ep_cache_context")
        findings.report(
            MISSING_CONTEXT,
            f"the compiled file {quoted(location)} is not in the model's folder",
            place_of(node, "attribute", index, "s"),
            location,
            hint="onnxruntime needs it there; onnxtext copies it beside what it writes",
        )


def link_fault(file: DataFile) -> str:
    """Why `onnx.load` refuses a data file, if it does."""
    with suppress(Error, OSError):
        if file.path.is_symlink():
            return "is a symlink"
        if file.locate().stat().st_nlink > 1:
            return "has several hard links"
    return ""
