"""A Reshape must keep the number of elements, which onnx's inference does not check."""

from __future__ import annotations

from math import prod
from typing import Any

from onnxtext.check.findings import Findings, definition_of, place_of
from onnxtext.check.rules.trial import InferredTypes
from onnxtext.check.rules.type_rules import input_notes, spell_type
from onnxtext.codec.datatypes import INT64
from onnxtext.diagnostics import Code, Related, quoted
from onnxtext.graph.application import MAX_RANK
from onnxtext.graph.constants import constant_of
from onnxtext.graph.members import Node, Value
from onnxtext.graph.types import Dim, read_type, spell_dims
from onnxtext.syntax.literals import spell_string

RESHAPE_COUNT = Code("reshape-count", "A Reshape's target holds another number of elements.")
FIXED_RESHAPE = Code(
    "fixed-reshape", "A Reshape's constant target fits only one size of a symbolic dim.", "warning"
)


def check_reshape(findings: Findings, node: Node, types: InferredTypes) -> bool:
    """Returns whether the node keeps the model from running."""
    shape = node.input(1)
    target = _constant_target(shape) if shape else None
    source = types.of(node.input(0)) if target is not None else None
    if shape is None or target is None or source is None or source.dims is None:
        return False
    allows_zero = (attribute := node.attribute("allowzero")) is not None and attribute.i
    copied = {axis for axis, size in enumerate(target) if size == 0 and not allows_zero}
    if any(axis >= len(source.dims) or source.dims[axis] == 0 for axis in copied):
        return False
    rest = [dim for axis, dim in enumerate(source.dims) if axis not in copied]
    known = prod(dim for dim in rest if isinstance(dim, int))
    unknown = [dim for dim in rest if not isinstance(dim, int)]
    wanted = prod(size for axis, size in enumerate(target) if axis not in copied)
    fits = wanted % known == 0 if unknown and known else wanted == known
    change = f"{spell_type(source)} to {spell_dims(target)}"
    place = place_of(node, "input", 1)
    if fits:
        if known and len(unknown) == 1 and _is_input_symbol(findings, unknown[0]):
            message = f"reshaping {change} works only while {unknown[0]} is {wanted // known}"
            hint = "write -1 for that axis; set_batch does so throughout a model"
            findings.report(FIXED_RESHAPE, message, place, node.subject, hint=hint)
        return False
    has = f"a multiple of {known:,}" if unknown and known else f"{known:,}"
    notes = input_notes(node, types, [0])
    notes.append(Related(f"the target is {quoted(shape.name)}", definition_of(shape).span))
    step = f"set_tensor {{ name: {spell_string(shape.name)} values: [...] }}"
    is_in_branch = any(scope.owner and scope.owner.op_type == "If" for scope in node.scope.ancestry)
    findings.report(
        RESHAPE_COUNT,
        f"can't reshape {change}: the data has {has} elements"
        f"{' beside the copied axes' * bool(copied)}, and the target {wanted:,}",
        place,
        node.subject,
        related=notes,
        hint=f"correct the target, where -1 stands for the rest: {step}",
        as_warning=is_in_branch,
    )
    return not is_in_branch


def _constant_target(shape: Value) -> list[int] | None:
    """The target's sizes, unless they are computed or leave one to be worked out."""
    tensor = constant_of(shape)
    if tensor is None or tensor.data_type != INT64 or len(tensor.dims) != 1:
        return None
    is_short = tensor.dims[0] <= MAX_RANK
    sizes: list[Any] | None = shape.scope.model.skeleton.numbers(tensor) if is_short else None
    return None if sizes is None or min(sizes, default=0) < 0 else sizes


def _is_input_symbol(findings: Findings, dim: Dim) -> bool:
    """Whether a dim is a symbol of the model's inputs that no warning has named yet."""
    if not isinstance(dim, str) or dim.isdigit() or not findings.is_first(FIXED_RESHAPE, dim):
        return False
    declared = (read_type(entry.type) for entry in findings.model.proto.graph.input)
    return not dim.startswith("unk__") and any(
        each and dim in (each.dims or ()) for each in declared
    )
