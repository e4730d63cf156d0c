"""Warnings on the files beside a model, which we can read and write but a runtime can't load."""

from __future__ import annotations

from contextlib import suppress

from onnxtext.check.findings import Findings, place_of
from onnxtext.codec.weights.contexts import context_location, files_at
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.codec.weights.storage import DataFile
from onnxtext.diagnostics import Code, Diagnostic, Error, quoted
from onnxtext.graph.model import Node

MISSING_CONTEXT = Code("context-missing", "The file of an EPContext node is absent.", "warning")
UNLOADABLE_DATA = Code(
    "unloadable-data", "onnx or onnxruntime refuses external data in this form.", "warning"
)
UNUSED_DATA = Code("unused-data", "A result uses less than half of its data file.", "warning")

_PAGE = 1 << 12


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


def little_used_files(skeleton: Skeleton) -> list[Diagnostic]:
    """A data file goes along whole, which is a waste for a part that was cut out of a model."""
    if not any(isinstance(weight, DataFile) for weight in skeleton.weights.values()):
        return []
    used: dict[DataFile, dict[object, int]] = {}
    for tensor, file in skeleton.weighty_tensors():
        if isinstance(file, DataFile) and (data := skeleton.data_of(tensor)) is not None:
            copies = 1 + sum(is_prepacked(entry.key) for entry in tensor.external_data)
            used.setdefault(file, {})[data.extent] = copies * data.raw_size
    return [
        UNUSED_DATA(
            f"the result uses {sum(sizes.values()):,} of the {file.size:,} bytes "
            f"in {quoted(file.location)}",
            subject=file.location,
            hint="--external-data FILE would write only those, and leave the rest behind",
        )
        for file, sizes in used.items()
        # Writers pad each tensor to a whole page.
        if 2 * sum(size + -size % _PAGE for size in sizes.values()) < file.size
    ]


def is_prepacked(key: str | bytes) -> bool:
    """onnxruntime can store a weight a second time, in the layout that its kernels want."""
    return isinstance(key, str) and key.startswith("prepacked_")


def link_fault(file: DataFile) -> str:
    """Why `onnx.load` refuses a data file, if it does."""
    with suppress(Error, OSError):
        if file.path.is_symlink():
            return "is a symlink"
        if file.locate().stat().st_nlink > 1:
            return "has several hard links"
    return ""
